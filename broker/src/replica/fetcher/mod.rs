//! Following: one task and one connection for each broker that leads something of ours.

mod divergence;
mod pace;
mod records;
mod session;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use kafka_protocol::ResponseError;
use ottla_client::{ClientError, Connection, ConnectionOptions};
use ottla_wire::ids::{BrokerId, LeaderEpoch, Topic, TopicPartition};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use self::pace::Pace;
use self::session::Session;
use super::context::ReplicaContext;
use super::follower::{Question, Step};
use super::partition::Partition;
use super::throttles::Throttles;
use crate::cluster::DialError;
use crate::cluster::codec::by_topic;
use crate::log::LogError;

/// Most refusals mean only that the leader has yet to get its own LeaderAndIsr, so the pause starts short.
const FIRST_PAUSE: Duration = Duration::from_millis(10);

/// Between looks at a partition that waits for its disk.
const DISK_PAUSE: Duration = Duration::from_millis(20);
/// Truncations and syncs at once, over all fetchers, so that a slow disk cannot take every blocking thread.
const DISK_WORK_AT_ONCE: usize = 64;

type DiskWork = JoinHandle<Result<(), String>>;

/// Runs to its end even if the handle is dropped.
fn disk_work(work: impl FnOnce() -> Result<(), LogError> + Send + 'static) -> DiskWork {
    static TURNS: Semaphore = Semaphore::const_new(DISK_WORK_AT_ONCE);
    tokio::spawn(async move {
        let _turn = TURNS.acquire().await;
        let outcome = tokio::task::spawn_blocking(work).await.map_err(|error| error.to_string())?;
        outcome.map_err(|error| error.to_string())
    })
}

#[derive(Default)]
struct Inbox {
    added: Mutex<Vec<(Arc<Partition>, Pace)>>,
    filled: Notify,
}

type Running = (Arc<Inbox>, AbortOnDropHandle<()>);

pub(super) struct Fetchers {
    context: Arc<ReplicaContext>,
    throttles: Arc<Throttles>,
    running: Mutex<HashMap<BrokerId, Running>>,
}

impl Fetchers {
    pub fn new(context: Arc<ReplicaContext>, throttles: Arc<Throttles>) -> Self {
        Self { context, throttles, running: Mutex::default() }
    }

    /// The partition leaves that fetcher by itself, once it follows another leader or none.
    pub fn follow(&self, leader: BrokerId, partition: Arc<Partition>, is_in_sync: bool) {
        let mut running = self.running.lock();
        let (inbox, _) = running.entry(leader).or_insert_with(|| {
            let fetcher = Fetcher {
                context: self.context.clone(),
                throttles: self.throttles.clone(),
                leader,
                followed: BTreeMap::new(),
                touched: BTreeSet::new(),
                session: Session::default(),
                turn: 0,
            };
            let inbox = Arc::<Inbox>::default();
            (inbox.clone(), AbortOnDropHandle::new(tokio::spawn(fetcher.run(inbox))))
        });
        inbox.added.lock().push((partition, Pace::new(is_in_sync)));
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
    /// It is left out of fetches until this is done, and the other partitions go on.
    disk_work: Option<DiskWork>,
    pace: Pace,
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
    throttles: Arc<Throttles>,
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
            for (partition, pace) in std::mem::take(&mut *inbox.added.lock()) {
                self.touched.insert(partition.id.clone());
                let disk_work = self.followed.remove(&partition.id).and_then(|before| before.disk_work);
                self.followed.insert(
                    partition.id.clone(),
                    Followed { partition, pause: None, fetching: None, disk_work, pace },
                );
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
            let work =
                self.followed.get_mut(&id).and_then(|it| it.disk_work.take_if(|work| work.is_finished()));
            if let Some(Ok(outcome)) = work.and_then(|work| tokio::task::unconstrained(work).now_or_never()) {
                self.note(&id, outcome);
            }
            let Some(followed) = self.followed.get_mut(&id) else { continue };
            let paused_until = followed.pause.map(|(until, _)| until).filter(|until| *until > now);
            let mut ready = followed.disk_work.as_ref().map(|_| now + DISK_PAUSE).or(paused_until);
            if ready.is_none() {
                let Some((epoch, step)) = followed.partition.next_step(self.leader) else {
                    self.followed.remove(&id);
                    self.session.forget(id);
                    continue;
                };
                let partition = followed.partition.clone();
                match step {
                    Step::Ask(Question::EpochEnd(about)) => epochs.push(Asked { partition, epoch, about }),
                    Step::Ask(Question::Range) => ranges.push(Asked { partition, epoch, about: () }),
                    Step::Ask(Question::Records(about)) => {
                        followed.fetching = Some(epoch);
                        self.session.keep(&id);
                        fetches.push(Asked { partition, epoch, about });
                        continue;
                    }
                    Step::Truncate(truncation) => {
                        followed.disk_work = Some(disk_work(move || partition.truncate(truncation)));
                        ready = Some(now + DISK_PAUSE);
                    }
                    Step::Wait => ready = Some(now + DISK_PAUSE),
                }
            }
            next_ready = next_ready.into_iter().chain(ready).min();
            followed.fetching = None;
            self.session.forget(id.clone());
            self.touched.insert(id);
        }
        next_ready = next_ready.into_iter().chain(self.hold_back(&mut fetches)).min();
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

    fn me(&self) -> kafka_protocol::messages::BrokerId {
        self.context.membership.me.id.0.into()
    }
}

fn nest<T, P>(asked: &[Asked<T>], entry: impl Fn(&Asked<T>) -> P) -> impl Iterator<Item = (Topic, Vec<P>)> {
    by_topic(asked.iter().map(|asked| (asked.partition.id.topic.clone(), entry(asked)))).into_iter()
}
