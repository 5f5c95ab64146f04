//! Following: one task and one connection for each broker that leads something of ours.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest, OffsetForLeaderEpochRequest};
use ottla_wire::client::{ClientError, Connection, ConnectionOptions};
use ottla_wire::ids::{BrokerId, LeaderEpoch, Offset, Topic, TopicPartition};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::follower::{Cut, Follower, Question};
use super::partition::flush;
use super::session::Session;
use super::{EARLIEST, LATEST, Partition, ReplicaContext};
use crate::cluster::codec::by_topic;
use crate::cluster::{DialError, versions};
use crate::log::Log;

/// Most refusals mean only that the leader has yet to get its own order, so the pause starts short.
const FIRST_PAUSE: Duration = Duration::from_millis(10);

#[derive(Default)]
struct Inbox {
    added: Mutex<Vec<Arc<Partition>>>,
    filled: Notify,
}

type Running = (Arc<Inbox>, AbortOnDropHandle<()>);

pub(super) struct Fetchers {
    context: Arc<ReplicaContext>,
    running: Mutex<HashMap<BrokerId, Running>>,
}

impl Fetchers {
    pub fn new(context: Arc<ReplicaContext>) -> Self {
        Self { context, running: Mutex::default() }
    }

    /// The partition leaves that fetcher by itself, once it follows another leader or none.
    pub fn follow(&self, leader: BrokerId, partition: Arc<Partition>) {
        let mut running = self.running.lock();
        let (inbox, _) = running.entry(leader).or_insert_with(|| {
            let fetcher = Fetcher {
                context: self.context.clone(),
                leader,
                followed: BTreeMap::new(),
                touched: BTreeSet::new(),
                session: Session::default(),
                turn: 0,
            };
            let inbox = Arc::<Inbox>::default();
            (inbox.clone(), AbortOnDropHandle::new(tokio::spawn(fetcher.run(inbox))))
        });
        inbox.added.lock().push(partition);
    }

    /// Puts the calls to [`Self::follow`] into effect.
    pub fn wake(&self) {
        let running = self.running.lock();
        running
            .values()
            .filter(|(inbox, _)| !inbox.added.lock().is_empty())
            .for_each(|(inbox, _)| inbox.filled.notify_one());
    }
}

struct Followed {
    partition: Arc<Partition>,
    /// Until when it rests after a failure, and for how long it did.
    pause: Option<(Instant, Duration)>,
    /// The epoch in which its records are being asked for.
    fetching: Option<LeaderEpoch>,
}

/// A question about one partition.
struct Asked<T> {
    partition: Arc<Partition>,
    epoch: LeaderEpoch,
    about: T,
}

#[derive(Debug, thiserror::Error)]
enum Unreachable {
    #[error("the controller does not list it as alive")]
    NotAlive,
    #[error(transparent)]
    Dial(#[from] DialError),
    #[error(transparent)]
    Client(#[from] ClientError),
    #[error(transparent)]
    Refused(ResponseError),
    /// A poll is not waited out when there are new partitions to start on.
    #[error("interrupted")]
    Interrupted,
}

struct Fetcher {
    context: Arc<ReplicaContext>,
    leader: BrokerId,
    followed: BTreeMap<TopicPartition, Followed>,
    /// Those whose question may have changed. Within a session the others need no thought.
    touched: BTreeSet<TopicPartition>,
    session: Session,
    /// Where the next fetch starts in the list, so that a busy partition cannot starve the rest.
    turn: usize,
}

impl Fetcher {
    async fn run(mut self, inbox: Arc<Inbox>) {
        let mut connection = None;
        let mut pause = Duration::ZERO;
        loop {
            for partition in std::mem::take(&mut *inbox.added.lock()) {
                self.touched.insert(partition.id.clone());
                self.followed
                    .insert(partition.id.clone(), Followed { partition, pause: None, fetching: None });
            }
            if connection.is_none() {
                self.session = Session::default();
            }
            match self.round(&mut connection, &inbox.filled).await {
                Ok(()) => pause = Duration::ZERO,
                Err(Unreachable::Interrupted) => connection = None,
                Err(error) => {
                    if pause == FIRST_PAUSE {
                        tracing::warn!(
                            "cannot fetch from broker {}, and will keep trying: {error}",
                            self.leader
                        );
                    }
                    connection = None;
                    pause = self.longer(pause);
                    // New partitions cut the pause short.
                    let _ = tokio::time::timeout(pause, inbox.filled.notified()).await;
                }
            }
        }
    }

    fn longer(&self, pause: Duration) -> Duration {
        (pause * 2).min(self.context.settings.fetch_backoff).max(FIRST_PAUSE)
    }

    async fn round(
        &mut self,
        connection: &mut Option<Connection>,
        added: &Notify,
    ) -> Result<(), Unreachable> {
        let (mut epochs, mut ranges, mut fetches) = (Vec::new(), Vec::new(), Vec::new());
        let now = Instant::now();
        let mut next_ready: Option<Instant> = None;
        let mut due = std::mem::take(&mut self.touched);
        if !self.session.is_open() {
            due = self.followed.keys().cloned().collect();
        }
        for id in due {
            let Some(followed) = self.followed.get_mut(&id) else { continue };
            let Some((epoch, question)) = followed.partition.question(self.leader) else {
                self.followed.remove(&id);
                self.session.forget(id);
                continue;
            };
            let partition = followed.partition.clone();
            match (followed.pause, question) {
                (Some((until, _)), _) if until > now => {
                    next_ready = Some(next_ready.map_or(until, |next| next.min(until)))
                }
                (_, Question::EpochEnd(about)) => epochs.push(Asked { partition, epoch, about }),
                (_, Question::Range) => ranges.push(Asked { partition, epoch, about: () }),
                (_, Question::Records(about)) => {
                    followed.fetching = Some(epoch);
                    self.session.keep(&id);
                    fetches.push(Asked { partition, epoch, about });
                    continue;
                }
            }
            followed.fetching = None;
            self.session.forget(id.clone());
            self.touched.insert(id);
        }
        // Each partition that is not left in `touched` is being fetched.
        let is_fetching = self.followed.len() > self.touched.len();
        if epochs.is_empty() && ranges.is_empty() && !is_fetching {
            match next_ready {
                Some(until) => drop(tokio::time::timeout_at(until, added.notified()).await),
                None => {
                    *connection = None;
                    added.notified().await;
                }
            }
            return Ok(());
        }
        let connection = match connection {
            Some(connection) => connection,
            None => connection.insert(self.connect().await?),
        };
        if !epochs.is_empty() || !ranges.is_empty() {
            next_ready = Some(now);
            self.reconcile(connection, epochs).await?;
            self.find_ranges(connection, ranges).await?;
        }
        if !is_fetching {
            return Ok(());
        }
        let wait = self.context.settings.fetch_wait;
        let wait = next_ready.map_or(wait, |next| wait.min(next.saturating_duration_since(now)));
        self.fetch(connection, fetches, wait, added).await
    }

    async fn connect(&self) -> Result<Connection, Unreachable> {
        let context = &self.context;
        let leader = context.metadata.view().brokers.get(&self.leader).cloned();
        let options = ConnectionOptions {
            timeout: context.settings.socket_timeout + context.settings.fetch_wait,
            max_response_bytes: i32::MAX as usize,
            ..ConnectionOptions::new(&format!("broker-{}-fetcher", context.membership.me.id))
        };
        Ok(context.dialer.dial(&leader.ok_or(Unreachable::NotAlive)?, options).await?)
    }

    /// Rests a partition whose question failed, and ends the rest of one whose question did not.
    fn note(&mut self, id: &TopicPartition, outcome: Result<(), String>) {
        let before = self
            .followed
            .get(id)
            .and_then(|followed| followed.pause)
            .map_or(Duration::ZERO, |(_, pause)| pause);
        let pause = self.longer(before);
        if let Err(cause) = &outcome
            && pause != before
            && pause == self.longer(pause)
        {
            tracing::warn!(
                "partition {id} cannot follow broker {}, and will keep trying: {cause}",
                self.leader
            );
        }
        if let Some(followed) = self.followed.get_mut(id) {
            followed.pause = outcome.err().map(|_| (Instant::now() + pause, pause));
        }
    }

    /// Hands over answers that may cut logs, off the runtime's threads.
    async fn apply<T: Send + 'static, A: Send + 'static>(
        &mut self,
        answered: Vec<(Asked<T>, Result<A, ResponseError>)>,
        take: fn(&mut Follower, &Log, A) -> Option<Cut>,
    ) {
        let outcomes = tokio::task::spawn_blocking(move || {
            let apply_one = |(asked, answer): (Asked<T>, Result<A, ResponseError>)| {
                let outcome = answer.map_err(|code| code.to_string()).and_then(|answer| {
                    asked
                        .partition
                        .answer(asked.epoch, |follower, log| take(follower, log, answer))
                        .map_err(|e| e.to_string())
                });
                (asked.partition.id.clone(), outcome)
            };
            answered.into_iter().map(apply_one).collect::<Vec<_>>()
        });
        for (id, outcome) in outcomes.await.unwrap_or_default() {
            self.note(&id, outcome);
        }
    }

    async fn reconcile(
        &mut self,
        connection: &Connection,
        asked: Vec<Asked<LeaderEpoch>>,
    ) -> Result<(), ClientError> {
        let Some(version) =
            versions::offset_for_leader_epoch(self.context.version).filter(|_| !asked.is_empty())
        else {
            return Ok(());
        };
        let topics = nest(&asked, |asked| {
            OffsetForLeaderPartition::default()
                .with_partition(asked.partition.id.partition)
                .with_current_leader_epoch(asked.epoch.0)
                .with_leader_epoch(asked.about.0)
        });
        let topics = topics.map(|(topic, all)| {
            OffsetForLeaderTopic::default().with_topic(topic.to_wire()).with_partitions(all)
        });
        let request =
            OffsetForLeaderEpochRequest::default().with_replica_id(self.me()).with_topics(topics.collect());
        let response = connection.call(&request, version).await?;
        let answers = response.topics.iter().flat_map(|topic| {
            topic
                .partitions
                .iter()
                .map(|p| (topic.topic.as_str(), p.partition, p.error_code, (p.leader_epoch, p.end_offset)))
        });
        let answered = pair(asked, answers).map(|(asked, answer)| {
            // Version 0 does not say which epoch it found.
            let read = |(epoch, end)| {
                Some((LeaderEpoch::from_wire(epoch).unwrap_or(asked.about), Offset::from_wire(end)?))
            };
            let answer = answer.map(read);
            (asked, answer)
        });
        self.apply(answered.collect(), |follower, log, answer| follower.epoch_ended(answer, log)).await;
        Ok(())
    }

    async fn find_ranges(
        &mut self,
        connection: &Connection,
        asked: Vec<Asked<()>>,
    ) -> Result<(), ClientError> {
        if asked.is_empty() {
            return Ok(());
        }
        let request = |timestamp| {
            let topics = nest(&asked, |asked| {
                ListOffsetsPartition::default()
                    .with_partition_index(asked.partition.id.partition)
                    .with_current_leader_epoch(asked.epoch.0)
                    .with_timestamp(timestamp)
            });
            let topics = topics.map(|(topic, all)| {
                ListOffsetsTopic::default().with_name(topic.to_wire()).with_partitions(all)
            });
            ListOffsetsRequest::default().with_replica_id(self.me()).with_topics(topics.collect())
        };
        let version = versions::list_offsets(self.context.version);
        let (earliest, latest) = (request(EARLIEST), request(LATEST));
        let (starts, ends) =
            tokio::try_join!(connection.call(&earliest, version), connection.call(&latest, version))?;
        let [starts, ends] = [&starts, &ends].map(|response| {
            response.topics.iter().flat_map(|topic| {
                topic.partitions.iter().map(|p| {
                    let offset = Offset::from_wire(p.old_style_offsets.first().copied().unwrap_or(p.offset));
                    (topic.name.as_str(), p.partition_index, p.error_code, offset)
                })
            })
        });
        let (asked, starts): (Vec<_>, Vec<_>) = pair(asked, starts).unzip();
        let answered = pair(asked, ends).zip(starts).map(|((asked, end), start)| {
            (asked, start.and_then(|start| start.zip(end?).ok_or(ResponseError::OffsetNotAvailable)))
        });
        self.apply(answered.collect(), |follower, log, (start, end)| follower.ranged(start, end, log)).await;
        Ok(())
    }

    async fn fetch(
        &mut self,
        connection: &Connection,
        mut asked: Vec<Asked<Offset>>,
        wait: Duration,
        added: &Notify,
    ) -> Result<(), Unreachable> {
        let (settings, version) = (&self.context.settings, versions::fetch(self.context.version));
        // From version 3 on a response has a limit as a whole, and the first partitions get it.
        let first = if version >= 3 { self.turn.checked_rem(asked.len()).unwrap_or(0) } else { 0 };
        asked.rotate_left(first);
        let topics = nest(&asked, |asked| {
            FetchPartition::default()
                .with_partition(asked.partition.id.partition)
                .with_current_leader_epoch(asked.epoch.0)
                .with_fetch_offset(asked.about.0)
                .with_log_start_offset(asked.partition.log.offsets().start.0)
                .with_partition_max_bytes(settings.fetch_partition_bytes)
        });
        let topics =
            topics.map(|(topic, all)| FetchTopic::default().with_topic(topic.to_wire()).with_partitions(all));
        let request = FetchRequest::default()
            .with_replica_id(self.me())
            .with_max_wait_ms(wait.as_millis().try_into().unwrap_or(i32::MAX))
            .with_min_bytes(settings.fetch_min_bytes)
            .with_max_bytes(settings.fetch_response_bytes)
            .with_topics(topics.collect());
        let request = if version >= 7 { self.session.enrol(request) } else { request };
        let response = tokio::select! {
            response = connection.fetch(&request, version) => response?,
            () = added.notified() => return Err(Unreachable::Interrupted),
        };
        if let Some(error) = ResponseError::try_from_code(response.error_code) {
            return Err(Unreachable::Refused(error));
        }
        self.session.answered(response.session_id);
        let answers = response.responses.iter().flat_map(|topic| {
            let name = Topic::new(&topic.topic).ok();
            topic
                .partitions
                .iter()
                .filter_map(move |data| Some((name.as_ref()?.partition(data.partition_index), data)))
        });
        let mut unsynced = Vec::new();
        for (index, (id, data)) in answers.enumerate() {
            let Some(Followed { partition, fetching: Some(epoch), .. }) = self.followed.get(&id) else {
                continue;
            };
            let (partition, epoch) = (partition.clone(), *epoch);
            let answer = ResponseError::try_from_code(data.error_code).map_or(Ok(data), Err);
            let outcome = match answer {
                Ok(data) => {
                    let records = data.records.as_deref().unwrap_or_default();
                    if !records.is_empty() {
                        self.turn = first + index + 1;
                    }
                    let start = Offset::from_wire(data.log_start_offset);
                    partition
                        .replicate(epoch, records, Offset(data.high_watermark), start)
                        .map_err(|e| e.to_string())
                }
                Err(ResponseError::OffsetOutOfRange) => {
                    let note = |follower: &mut Follower, _: &Log| {
                        follower.out_of_range();
                        None
                    };
                    partition.answer(epoch, note).map_err(|error| error.to_string())
                }
                Err(code) => Err(code.to_string()),
            };
            self.note(&id, outcome);
            self.touched.insert(id);
            unsynced.extend(partition.log.flush_is_due().then(|| flush(partition.log.clone())));
        }
        // The next fetch acknowledges these records. A sync that fails takes its log offline.
        futures::future::join_all(unsynced).await;
        Ok(())
    }

    fn me(&self) -> kafka_protocol::messages::BrokerId {
        self.context.membership.me.id.0.into()
    }
}

fn nest<T, P>(asked: &[Asked<T>], entry: impl Fn(&Asked<T>) -> P) -> impl Iterator<Item = (Topic, Vec<P>)> {
    by_topic(asked.iter().map(|asked| (asked.partition.id.topic.clone(), entry(asked)))).into_iter()
}

/// Matches answers (topic, partition, error code, value) to questions. One that is missing failed.
fn pair<'a, T, A>(
    asked: Vec<Asked<T>>,
    answers: impl Iterator<Item = (&'a str, i32, i16, A)>,
) -> impl Iterator<Item = (Asked<T>, Result<A, ResponseError>)> {
    let mut by_topic: HashMap<&str, HashMap<i32, Result<A, ResponseError>>> = HashMap::new();
    for (topic, partition, code, value) in answers {
        by_topic
            .entry(topic)
            .or_default()
            .insert(partition, ResponseError::try_from_code(code).map_or(Ok(value), Err));
    }
    asked.into_iter().map(move |asked| {
        let id = &asked.partition.id;
        let answer =
            by_topic.get_mut(id.topic.as_str()).and_then(|partitions| partitions.remove(&id.partition));
        (asked, answer.unwrap_or(Err(ResponseError::UnknownServerError)))
    })
}
