//! Fetch sessions: a reader lists its partitions once, and from then on only changes travel.
//!
//! A session lives and ends with its connection. A partition with nothing to read rests until its
//! alarm rings, so a fetch costs what its busy partitions cost.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use ottla_wire::ids::Offset;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::messages::{Answer, Asked, SessionRequest, TopicKey};
use crate::replica::Alarm;

/// Partitions in all sessions together. Past that, readers are served without one.
const PARTITIONS_IN_ALL: usize = 500_000;
/// No topic has a longer name, and a session does not keep one.
const LONGEST_NAME: usize = 249;
const NO_SESSION: i32 = -1;
const NEW_SESSION: i32 = 0;

pub(super) struct SessionBudget(Arc<Semaphore>);

impl Default for SessionBudget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(PARTITIONS_IN_ALL)))
    }
}

struct Entry {
    asked: Asked,
    /// The high watermark and the log's start, as the reader last heard them.
    told: Option<(Offset, Offset)>,
    is_awake: bool,
}

pub struct Session {
    id: i32,
    pub(super) alarm: Arc<Alarm>,
    next_epoch: i32,
    by_topic_id: bool,
    entries: Vec<Option<Entry>>,
    free: Vec<usize>,
    slots: HashMap<(TopicKey, i32), usize>,
    /// The slots to read next, in that order.
    awake: Vec<usize>,
    all_woken: Instant,
    share: OwnedSemaphorePermit,
}

impl Session {
    pub fn id(&self) -> i32 {
        self.id
    }

    /// The session that a request belongs to, with its changes made. `None` if it is to have none.
    pub(super) fn of(
        request: &SessionRequest,
        asked: &[Asked],
        current: Option<Self>,
        budget: &SessionBudget,
    ) -> Result<Option<Self>, ResponseError> {
        let update = |session: Self| session.updated(asked, &request.forgotten, budget);
        match request.epoch {
            NO_SESSION => Ok(None),
            NEW_SESSION => {
                drop(current);
                Ok(Self::new(request.by_topic_id, budget).and_then(update))
            }
            epoch => match current.filter(|session| session.id == request.id) {
                None => Err(ResponseError::FetchSessionIdNotFound),
                Some(session) if session.next_epoch != epoch => Err(ResponseError::InvalidFetchSessionEpoch),
                Some(session) if session.by_topic_id != request.by_topic_id => {
                    Err(ResponseError::FetchSessionTopicIdError)
                }
                Some(session) => update(session).map(Some).ok_or(ResponseError::FetchSessionIdNotFound),
            },
        }
    }

    fn new(by_topic_id: bool, budget: &SessionBudget) -> Option<Self> {
        Some(Self {
            id: fastrand::i32(1..),
            alarm: Arc::default(),
            next_epoch: NEW_SESSION,
            by_topic_id,
            entries: Vec::new(),
            free: Vec::new(),
            slots: HashMap::new(),
            awake: Vec::new(),
            all_woken: Instant::now(),
            share: budget.0.clone().try_acquire_many_owned(0).ok()?,
        })
    }

    /// `None` if it has outgrown what may be kept.
    fn updated(
        mut self,
        asked: &[Asked],
        forgotten: &[(TopicKey, i32)],
        budget: &SessionBudget,
    ) -> Option<Self> {
        self.next_epoch = self.next_epoch.checked_add(1).unwrap_or(1);
        for of_topic in asked.chunk_by(|a, b| a.topic == b.topic) {
            let TopicKey { name, id } = &of_topic[0].topic;
            // A copy, or the name would keep the whole request in memory.
            let name = (name.len() <= LONGEST_NAME).then(|| StrBytes::from_string(name.to_string()))?;
            let topic = TopicKey { name, id: *id };
            for asked in of_topic {
                self.put(Asked { topic: topic.clone(), ..*asked }, budget)?;
            }
        }
        for key in forgotten {
            if let Some(slot) = self.slots.remove(key) {
                self.entries[slot] = None;
                self.free.push(slot);
            }
        }
        let entries = &self.entries;
        self.awake.retain(|slot| entries[*slot].is_some());
        (!self.slots.is_empty()).then_some(self)
    }

    fn put(&mut self, asked: Asked, budget: &SessionBudget) -> Option<()> {
        let key = (asked.topic.clone(), asked.partition);
        let known = self.slots.get(&key).copied();
        let slot = match known.or_else(|| self.free.pop()) {
            Some(slot) => slot,
            None => {
                self.share.merge(budget.0.clone().try_acquire_owned().ok()?);
                self.entries.push(None);
                self.entries.len() - 1
            }
        };
        let asked = Asked { slot, ..asked };
        match &mut self.entries[slot] {
            Some(entry) => entry.asked = asked,
            vacant => {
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
    pub(super) fn answered(&mut self, slot: usize, answer: &Answer) -> bool {
        let Some(entry) = &mut self.entries[slot] else { return false };
        let now = answer.bounds.ok().map(|bounds| (bounds.high_watermark, bounds.start));
        let is_news = std::mem::replace(&mut entry.told, now) != now || now.is_none();
        let has_records = answer.records.size() > 0;
        entry.is_awake = false;
        if has_records {
            // It comes back behind those that had to wait.
            self.alarm.mark(slot);
        } else if !answer.rests {
            self.wake(slot);
        }
        is_news || has_records || answer.diverging.is_some() || answer.preferred_replica.is_some()
    }
}
