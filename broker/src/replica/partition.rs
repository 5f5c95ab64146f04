//! One replica's shell: its machine under a lock, its log, and whoever waits on them.
//!
//! The lock is never held across a sync or a truncation, so a slow disk cannot stop the runtime's threads.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Weak};
use std::time::Instant;

use kafka_protocol::ResponseError;
use ottla_wire::ids::{BrokerId, LeaderEpoch, Offset, ProducerIdAndEpoch, TopicPartition, ZnodeVersion};
use ottla_wire::records::{Prepared, ProduceRules, Producer};
use ottla_wire::version::ClusterVersion;
use ottla_zk_schema::topics::PartitionState;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::delayed::{Alarm, DelayedFetches};
use super::follower::{Answer, LogShape, Step, Truncation};
use super::leader::{IsrChange, Uptime};
use super::machine::{
    Acks, FollowerFetch, FollowerStanding, IsrStep, Replica, Rules, Shell, Transition, Verdict,
};
use super::reads::{Audience, Bounds, Reading};
use crate::cluster::{PartitionInfo, Stop};
use crate::config::TopicSettings;
use crate::log::{Appended, Log, LogError, Offsets, Opening};

/// How much of a log is checked when a follower cannot get past a point in it.
const VERIFIED_BYTES: usize = 16 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Role(#[from] ResponseError),
    #[error(transparent)]
    Log(#[from] LogError),
}

impl Refusal {
    pub fn code(&self) -> ResponseError {
        match self {
            Self::Role(code) => *code,
            Self::Log(error) => error.code(),
        }
    }
}

/// The outcome of an append, which may have to wait for the followers.
pub struct Commit {
    /// A log whose `flush.messages` asks for a sync first.
    unsynced: Option<Arc<Log>>,
    verdict: Option<oneshot::Receiver<Verdict>>,
}

impl Commit {
    pub async fn wait(self, deadline: tokio::time::Instant) -> Verdict {
        if let Some(log) = self.unsynced {
            let flushed = tokio::task::spawn_blocking(move || log.flush()).await;
            flushed.map_err(|_| ResponseError::UnknownServerError)?.map_err(|error| error.code())?;
        }
        let Some(verdict) = self.verdict else { return Ok(()) };
        let verdict =
            tokio::time::timeout_at(deadline, verdict).await.map_err(|_| ResponseError::RequestTimedOut)?;
        verdict.unwrap_or(Err(ResponseError::NotLeaderOrFollower))
    }
}

/// What was seen of a producer before its write was verified. The write is taken only if that still holds.
#[derive(Clone, Copy, Debug)]
pub struct Guard {
    epoch: LeaderEpoch,
    opening: Opening,
}

impl Guard {
    /// The transaction has records here already, so its coordinator need not be asked.
    pub fn is_open(&self) -> bool {
        self.opening.is_open
    }
}

/// What became of a leader's records.
pub(super) enum Replicated {
    Done,
    /// They are for [`Partition::restart_with`], which must now be called.
    NeedsRestart,
}

type Waiter = oneshot::Sender<Verdict>;

struct State {
    replica: Replica<Waiter>,
    settings: Arc<TopicSettings>,
    followers: DelayedFetches,
    consumers: DelayedFetches,
}

pub(super) type IsrChanges = mpsc::UnboundedSender<(Arc<Partition>, IsrChange)>;

pub struct Partition {
    pub id: TopicPartition,
    pub log: Arc<Log>,
    pub produced_bytes: AtomicU64,
    pub fetched_bytes: AtomicU64,
    this: Weak<Self>,
    state: Mutex<State>,
    /// Holds at most one change for each partition and epoch.
    isr_changes: IsrChanges,
}

/// The machine's [`Shell`], for as long as the lock is held.
struct Locked<'a> {
    partition: &'a Partition,
    followers: &'a mut DelayedFetches,
    consumers: &'a mut DelayedFetches,
}

impl LogShape for Locked<'_> {
    fn offsets(&self) -> Offsets {
        self.partition.log.offsets()
    }

    fn latest_epoch(&self) -> Option<LeaderEpoch> {
        self.partition.log.latest_epoch()
    }

    fn epoch_end(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.partition.log.end_of_epoch(epoch)
    }
}

impl Shell for Locked<'_> {
    type Waiter = Waiter;

    fn now(&self) -> Uptime {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed()
    }

    fn begin_epoch(&mut self, epoch: LeaderEpoch) {
        self.partition.log.begin_epoch(epoch);
    }

    fn set_high_watermark(&mut self, offset: Offset) {
        self.partition.log.set_high_watermark(offset);
    }

    fn has_given_up(waiter: &Waiter) -> bool {
        waiter.is_closed()
    }

    fn acknowledge(&mut self, waiter: Waiter, verdict: Verdict) {
        // A producer that gave up no longer listens.
        let _ = waiter.send(verdict);
    }

    fn propose(&mut self, change: IsrChange) {
        // The writer is gone only while the broker stops.
        let _ = self.partition.this.upgrade().map(|this| self.partition.isr_changes.send((this, change)));
    }

    fn wake_followers(&mut self) {
        self.followers.wake();
    }

    fn wake_consumers(&mut self) {
        self.consumers.wake();
    }
}

impl Partition {
    pub(super) fn new(
        log: Arc<Log>,
        rules: Rules,
        settings: Arc<TopicSettings>,
        isr_changes: IsrChanges,
    ) -> Arc<Self> {
        let (followers, consumers, produced_bytes, fetched_bytes) = Default::default();
        let replica = Replica::new(rules, settings.min_insync_replicas);
        let (id, state) =
            (log.partition().clone(), Mutex::new(State { replica, settings, followers, consumers }));
        Arc::new_cyclic(|this| Self {
            id,
            log,
            produced_bytes,
            fetched_bytes,
            this: this.clone(),
            state,
            isr_changes,
        })
    }

    fn with<T>(&self, act: impl FnOnce(&mut Replica<Waiter>, &mut Locked<'_>) -> T) -> T {
        let State { replica, followers, consumers, .. } = &mut *self.state.lock();
        act(replica, &mut Locked { partition: self, followers, consumers })
    }

    pub fn settings(&self) -> Arc<TopicSettings> {
        self.state.lock().settings.clone()
    }

    /// What a leader's records are prepared by. No other replica's log is asked, as it may be busy.
    pub fn produce_rules(&self) -> Result<ProduceRules, ResponseError> {
        self.with(|replica, _| replica.admit_write(None, Acks::Leader).map(|_| self.log.produce_rules()))
    }

    /// As the leader, for a transactional write with this first sequence number.
    pub fn guard(&self, producer: ProducerIdAndEpoch, first_sequence: i32) -> Result<Guard, ResponseError> {
        self.with(|replica, _| {
            let epoch = replica.admit_write(None, Acks::Leader)?;
            Ok(Guard { epoch, opening: self.log.offer(Producer { first_sequence, ..producer.into() }) })
        })
    }

    /// Holds for as long as no marker is appended.
    pub fn check_guard(&self, guard: Guard) -> Result<(), ResponseError> {
        self.with(|replica, _| self.admit_guard(replica, guard))
    }

    fn admit_guard(&self, replica: &mut Replica<Waiter>, guard: Guard) -> Result<(), ResponseError> {
        // Under another leader in between, the log may have been truncated.
        replica
            .admit_write(Some(guard.epoch), Acks::Leader)
            .map_err(|_| ResponseError::NotLeaderOrFollower)?;
        if self.log.has_ended_since(guard.opening) { Err(ResponseError::InvalidTxnState) } else { Ok(()) }
    }

    /// Appends as the leader, and if `epoch` is given, only as the leader of that epoch.
    pub fn append(
        &self,
        records: Prepared,
        epoch: Option<LeaderEpoch>,
        guard: Option<Guard>,
        acks: Acks,
    ) -> Result<(Appended, Commit), Refusal> {
        self.with(|replica, shell| {
            let (epoch, size) = (replica.admit_write(epoch, acks)?, records.size() as u64);
            guard.map_or(Ok(()), |guard| self.admit_guard(replica, guard))?;
            let appended = self.log.append(records, epoch)?;
            self.produced_bytes.fetch_add(size, Ordering::Relaxed);
            let mut verdict = None;
            let waiter = || {
                let (waiter, waiting) = oneshot::channel();
                verdict = Some(waiting);
                waiter
            };
            replica.appended(appended.next, acks, waiter, shell);
            Ok((appended, Commit { unsynced: self.log.flush_is_due().then(|| self.log.clone()), verdict }))
        })
    }

    /// See [`Replica::bounds`].
    pub fn bounds(&self, epoch: Option<LeaderEpoch>) -> Result<Bounds, ResponseError> {
        self.with(|replica, shell| replica.bounds(epoch, shell))
    }

    /// See [`Replica::reading`]. The alarm rings for `slot` when that reader may have more to see, or
    /// the role changes.
    pub fn reading(
        &self,
        audience: &Audience,
        epoch: Option<LeaderEpoch>,
        offset: Offset,
        alarm: &Arc<Alarm>,
        slot: usize,
    ) -> Result<Reading, ResponseError> {
        self.with(|replica, shell| {
            let reading = replica.reading(audience, epoch, offset, shell)?;
            match audience {
                Audience::Follower(_) => shell.followers.add(alarm, slot),
                Audience::OfLeader | Audience::OfAnyReplica(_) => shell.consumers.add(alarm, slot),
            }
            Ok(reading)
        })
    }

    /// See [`Replica::divergence`].
    pub fn divergence(
        &self,
        epoch: Option<LeaderEpoch>,
        last: LeaderEpoch,
        offset: Offset,
        on_any_replica: bool,
    ) -> Result<Option<(LeaderEpoch, Offset)>, ResponseError> {
        self.with(|replica, shell| replica.divergence(epoch, last, offset, on_any_replica, shell))
    }

    pub fn follower_fetched(&self, fetch: FollowerFetch) -> Result<FollowerStanding, ResponseError> {
        let standing = self.with(|replica, shell| replica.follower_fetched(fetch, shell))?;
        if standing.is_stuck {
            // Damage takes the log offline, and that is reported where it happens.
            let log = self.log.clone();
            tokio::task::spawn_blocking(move || log.verify(fetch.offset, VERIFIED_BYTES));
        }
        Ok(standing)
    }

    /// See [`Replica::follower_held`].
    pub fn follower_held(&self, follower: BrokerId) {
        self.with(|replica, _| replica.follower_held(follower));
    }

    /// Has every delayed fetch look again, as when the log's start has moved.
    pub fn wake_readers(&self) {
        self.with(|_, shell| {
            shell.wake_followers();
            shell.wake_consumers();
        });
    }

    /// The first offset that the leader, or a follower among the `running` brokers, still has.
    pub fn lowest_start(&self, running: &[BrokerId]) -> Result<Offset, ResponseError> {
        self.with(|replica, shell| {
            let leader = replica.as_leader().ok_or(ResponseError::NotLeaderOrFollower)?;
            let own = shell.offsets().start;
            Ok(leader.lowest_follower_start(running).map_or(own, |start| start.min(own)))
        })
    }

    /// Whether this replica leads with followers missing from its ISR.
    pub fn is_under_replicated(&self) -> bool {
        self.with(|replica, _| replica.as_leader().is_some_and(|leader| leader.is_under_replicated()))
    }

    pub(super) fn configure(&self, settings: Arc<TopicSettings>, version: ClusterVersion) {
        self.log.configure(settings.clone(), version);
        self.with(|replica, shell| replica.set_min_insync(settings.min_insync_replicas, shell));
        self.state.lock().settings = settings;
    }

    pub(super) fn assign(&self, info: &PartitionInfo) -> Result<Transition, ResponseError> {
        self.with(|replica, shell| replica.assign(info, shell))
    }

    pub(super) fn stop(&self, stop: &Stop) -> Result<(), ResponseError> {
        self.with(|replica, shell| replica.stop(stop, shell))
    }

    pub(super) fn drop_laggards(&self) {
        self.with(|replica, shell| replica.drop_laggards(shell));
    }

    pub(super) fn isr_read(
        &self,
        change: &IsrChange,
        found: Option<(PartitionState, ZnodeVersion)>,
    ) -> IsrStep {
        self.with(|replica, shell| replica.isr_read(change, found, shell))
    }

    pub(super) fn isr_written(&self, change: &IsrChange) {
        self.with(|replica, shell| replica.isr_written(change, shell));
    }

    /// After [`Step::Truncate`], [`Self::truncate`] must be called.
    pub(super) fn next_step(&self, leader: BrokerId) -> Option<(LeaderEpoch, Step)> {
        self.with(|replica, shell| replica.next_step(leader, shell))
    }

    pub(super) fn answered(&self, epoch: LeaderEpoch, answer: Answer) {
        self.with(|replica, shell| replica.answered(epoch, answer, shell));
    }

    /// Appends the leader's records, unless their epoch is over.
    pub(super) fn replicate(
        &self,
        epoch: LeaderEpoch,
        records: &[u8],
        high_watermark: Offset,
        leader_start: Option<Offset>,
    ) -> Result<Replicated, LogError> {
        self.with(|replica, shell| {
            if !replica.admit_records(epoch) {
                return Ok(Replicated::Done);
            }
            if !records.is_empty() {
                if self.log.may_restart_on_append() {
                    replica.begin_restart();
                    return Ok(Replicated::NeedsRestart);
                }
                self.log.append_replicated(records)?;
            }
            let start = replica.replicated(high_watermark, leader_start, shell);
            start.map(|start| self.log.advance_start(start)).transpose().map(|_| Replicated::Done)
        })
    }

    /// Waits for the disk.
    pub(super) fn restart_with(&self, records: &[u8]) -> Result<(), LogError> {
        self.truncated(self.log.append_replicated(records).map(drop))?;
        if self.log.flush_is_due() { self.log.flush() } else { Ok(()) }
    }

    /// Waits for the disk.
    pub(super) fn truncate(&self, truncation: Truncation) -> Result<(), LogError> {
        let (id, Offsets { high_watermark, end, .. }) = (&self.id, self.log.offsets());
        self.truncated(match truncation {
            Truncation::To(offset) => {
                if offset < high_watermark {
                    tracing::warn!(
                        "partition {id}: truncating committed records {offset} to {high_watermark}, which the leader does not have"
                    );
                } else {
                    tracing::info!("partition {id}: truncating the log from {end} to {offset}");
                }
                self.log.truncate_to(offset).map(drop)
            }
            Truncation::Restart(offset) => {
                tracing::info!("partition {id}: behind the leader's retention; starting again at {offset}");
                self.log.restart_at(offset)
            }
        })
    }

    fn truncated(&self, outcome: Result<(), LogError>) -> Result<(), LogError> {
        self.with(|replica, shell| replica.truncated(outcome.is_ok(), shell));
        outcome
    }
}
