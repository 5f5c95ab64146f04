//! Fetch sessions: a reader lists its partitions once, and from then on only changes travel.
//!
//! A session lives and ends with its connection. A partition with nothing to read rests until its
//! alarm rings, so a fetch costs what its busy partitions cost.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, TopicName};
use kafka_protocol::protocol::StrBytes;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use uuid::Uuid;

use crate::replica::Alarm;

/// Partitions in all sessions together. Past that, readers are served without one.
const PARTITIONS_IN_ALL: usize = 500_000;
/// No topic has a longer name, and a session does not keep one.
const LONGEST_NAME: usize = 249;
const NO_SESSION: i32 = -1;
const NEW_SESSION: i32 = 0;

pub struct SessionBudget(Arc<Semaphore>);

impl Default for SessionBudget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(PARTITIONS_IN_ALL)))
    }
}

/// A topic by its name, or from v13 by its id.
pub(super) type TopicKey = (TopicName, Uuid);

#[derive(Clone)]
pub(super) struct Asked {
    pub topic: TopicKey,
    pub partition: FetchPartition,
    /// Its place in the session, if there is one.
    pub slot: usize,
}

impl Asked {
    pub fn all_in(topics: Vec<FetchTopic>) -> impl Iterator<Item = Self> {
        topics.into_iter().flat_map(|topic| {
            let key = (topic.topic, topic.topic_id);
            topic.partitions.into_iter().map(move |partition| Self { topic: key.clone(), partition, slot: 0 })
        })
    }
}

struct Entry {
    asked: Asked,
    /// The high watermark and the log's start, as the reader last heard them.
    told: Option<(i64, i64)>,
    is_awake: bool,
}

pub struct Session {
    pub(super) id: i32,
    pub(super) alarm: Arc<Alarm>,
    next_epoch: i32,
    by_id: bool,
    entries: Vec<Option<Entry>>,
    free: Vec<usize>,
    slots: HashMap<(TopicKey, i32), usize>,
    /// The slots to read next, in that order.
    awake: Vec<usize>,
    all_woken: Instant,
    share: OwnedSemaphorePermit,
}

impl Session {
    /// The session that a request belongs to, with its changes made. `None` if it is to have none.
    pub(super) fn of(
        request: &FetchRequest,
        current: Option<Self>,
        by_id: bool,
        budget: &SessionBudget,
    ) -> Result<Option<Self>, ResponseError> {
        match request.session_epoch {
            NO_SESSION => Ok(None),
            NEW_SESSION => {
                drop(current);
                Ok(Self::new(by_id, budget).and_then(|session| session.updated(request, budget)))
            }
            epoch => match current.filter(|session| session.id == request.session_id) {
                None => Err(ResponseError::FetchSessionIdNotFound),
                Some(session) if session.next_epoch != epoch => Err(ResponseError::InvalidFetchSessionEpoch),
                Some(session) if session.by_id != by_id => Err(ResponseError::FetchSessionTopicIdError),
                Some(session) => {
                    session.updated(request, budget).map(Some).ok_or(ResponseError::FetchSessionIdNotFound)
                }
            },
        }
    }

    fn new(by_id: bool, budget: &SessionBudget) -> Option<Self> {
        Some(Self {
            id: fastrand::i32(1..),
            alarm: Arc::default(),
            next_epoch: NEW_SESSION,
            by_id,
            entries: Vec::new(),
            free: Vec::new(),
            slots: HashMap::new(),
            awake: Vec::new(),
            all_woken: Instant::now(),
            share: budget.0.clone().try_acquire_many_owned(0).ok()?,
        })
    }

    /// `None` if it has outgrown what may be kept.
    fn updated(mut self, request: &FetchRequest, budget: &SessionBudget) -> Option<Self> {
        self.next_epoch = self.next_epoch.checked_add(1).unwrap_or(1);
        for topic in &request.topics {
            // A copy, or the name would keep the whole request in memory.
            let name = (topic.topic.len() <= LONGEST_NAME)
                .then(|| StrBytes::from_string(topic.topic.to_string()))?;
            let key = (name.into(), topic.topic_id);
            for partition in &topic.partitions {
                self.put(&key, partition.clone().with_unknown_tagged_fields([].into()), budget)?;
            }
        }
        for topic in &request.forgotten_topics_data {
            for number in &topic.partitions {
                if let Some(slot) = self.slots.remove(&((topic.topic.clone(), topic.topic_id), *number)) {
                    self.entries[slot] = None;
                    self.free.push(slot);
                }
            }
        }
        let entries = &self.entries;
        self.awake.retain(|slot| entries[*slot].is_some());
        (!self.slots.is_empty()).then_some(self)
    }

    fn put(&mut self, topic: &TopicKey, partition: FetchPartition, budget: &SessionBudget) -> Option<()> {
        let key = (topic.clone(), partition.partition);
        let known = self.slots.get(&key).copied();
        let slot = match known.or_else(|| self.free.pop()) {
            Some(slot) => slot,
            None => {
                self.share.merge(budget.0.clone().try_acquire_owned().ok()?);
                self.entries.push(None);
                self.entries.len() - 1
            }
        };
        match &mut self.entries[slot] {
            Some(entry) => entry.asked.partition = partition,
            vacant => {
                let asked = Asked { topic: topic.clone(), partition, slot };
                *vacant = Some(Entry { asked, told: None, is_awake: false });
                self.slots.insert(key, slot);
            }
        }
        self.wake(slot);
        Some(())
    }

    fn wake(&mut self, slot: usize) {
        if let Some(Some(entry)) = self.entries.get_mut(slot)
            && !std::mem::replace(&mut entry.is_awake, true)
        {
            self.awake.push(slot);
        }
    }

    /// The partitions to add to the fetch in hand. None rests for longer than `longest_rest`.
    pub(super) fn take_awake(&mut self, longest_rest: Duration) -> Vec<Asked> {
        self.alarm.take_rung().into_iter().for_each(|slot| self.wake(slot));
        if self.all_woken.elapsed() >= longest_rest {
            self.all_woken = Instant::now();
            (0..self.entries.len()).for_each(|slot| self.wake(slot));
        }
        self.awake.drain(..).filter_map(|slot| Some(self.entries[slot].as_ref()?.asked.clone())).collect()
    }

    /// Notes a partition's answer, and says whether the reader needs to hear it.
    pub(super) fn answered(
        &mut self,
        slot: usize,
        data: &PartitionData,
        has_records: bool,
        rests: bool,
    ) -> bool {
        let Some(entry) = &mut self.entries[slot] else { return false };
        let now = Some((data.high_watermark, data.log_start_offset)).filter(|_| data.error_code == 0);
        let is_news = std::mem::replace(&mut entry.told, now) != now || now.is_none();
        entry.is_awake = false;
        if has_records {
            // It comes back behind those that had to wait.
            self.alarm.mark(slot);
        } else if !rests {
            self.wake(slot);
        }
        is_news || has_records || data.diverging_epoch.end_offset >= 0
    }
}
