//! One replica: its machine and its log under one lock, and whoever waits on them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use ottla_wire::ids::{BrokerId, LeaderEpoch, Offset, TopicPartition, ZnodeVersion};
use ottla_wire::records::Prepared;
use ottla_wire::version::ClusterVersion;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::delayed::{Alarm, DelayedFetches};
use super::follower::{Cut, Follower, LogShape, Question};
use super::leader::{IsrChange, Uptime};
use super::machine::{Replica, Role, Rules, Transition};
use crate::cluster::{PartitionInfo, Stop};
use crate::config::TopicSettings;
use crate::log::{Appended, Log, LogError};

/// How much of a log is checked when a follower cannot get past a point in it.
const VERIFIED_BYTES: usize = 16 << 20;

fn now() -> Uptime {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    Leader,
    All,
}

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

/// Whose read it is, which decides how far it may see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    /// Up to the log's end.
    Replica,
    /// Up to the high watermark.
    Consumer,
    /// Up to the first open transaction.
    ReadCommitted,
}

/// Who a fetch is for, which decides the replicas that may serve it.
#[derive(Clone, Debug)]
pub enum Audience {
    Follower(BrokerId),
    /// A consumer from before KIP-392.
    OfLeader,
    /// A consumer, with the brokers that it would rather read from.
    OfAnyReplica(Vec<BrokerId>),
}

/// What a fetch finds at a replica.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub bounds: Bounds,
    pub preferred_replica: Option<BrokerId>,
    /// A follower is to be answered now, as its own consumers wait for this high watermark.
    pub has_news: bool,
}

/// A replica's offsets at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub epoch: LeaderEpoch,
    pub start: Offset,
    pub last_stable: Offset,
    pub high_watermark: Offset,
    pub end: Offset,
    /// False while an earlier leader may have shown a higher watermark.
    pub caught_up: bool,
}

impl Bounds {
    pub fn limit(&self, reader: Reader) -> Offset {
        match reader {
            Reader::Replica => self.end,
            Reader::Consumer => self.high_watermark,
            Reader::ReadCommitted => self.last_stable,
        }
    }
}

type Verdict = Result<(), ResponseError>;

/// The outcome of an append, which may have to wait for the followers.
pub struct Commit {
    /// A log whose `flush.messages` asks for a sync first.
    unsynced: Option<Arc<Log>>,
    verdict: Option<oneshot::Receiver<Verdict>>,
}

impl Commit {
    pub async fn wait(self, deadline: tokio::time::Instant) -> Verdict {
        if let Some(log) = self.unsynced {
            flush(log).await?;
        }
        let Some(verdict) = self.verdict else { return Ok(()) };
        let verdict =
            tokio::time::timeout_at(deadline, verdict).await.map_err(|_| ResponseError::RequestTimedOut)?;
        verdict.unwrap_or(Err(ResponseError::NotLeaderOrFollower))
    }
}

pub(super) async fn flush(log: Arc<Log>) -> Verdict {
    let flushed = tokio::task::spawn_blocking(move || log.flush()).await;
    flushed.map_err(|_| ResponseError::UnknownServerError)?.map_err(|error| error.code())
}

struct State {
    replica: Replica,
    settings: Arc<TopicSettings>,
    uncommitted: Vec<(Offset, oneshot::Sender<Verdict>)>,
    followers: DelayedFetches,
    consumers: DelayedFetches,
}

pub(super) type IsrChanges = mpsc::UnboundedSender<(Arc<Partition>, IsrChange)>;

pub struct Partition {
    pub id: TopicPartition,
    pub log: Arc<Log>,
    pub produced_bytes: AtomicU64,
    pub fetched_bytes: AtomicU64,
    state: Mutex<State>,
    /// Holds at most one change for each partition and epoch.
    isr_changes: IsrChanges,
    followers_serve_reads: bool,
}

impl LogShape for Log {
    fn start(&self) -> Offset {
        self.offsets().start
    }

    fn end(&self) -> Offset {
        self.offsets().end
    }

    fn high_watermark(&self) -> Offset {
        self.offsets().high_watermark
    }

    fn latest_epoch(&self) -> Option<LeaderEpoch> {
        Log::latest_epoch(self)
    }

    fn epoch_end(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.end_of_epoch(epoch)
    }
}

impl Partition {
    pub(super) fn new(
        id: TopicPartition,
        log: Arc<Log>,
        settings: Arc<TopicSettings>,
        isr_changes: IsrChanges,
        followers_serve_reads: bool,
    ) -> Self {
        let (followers, consumers) = Default::default();
        let state =
            State { replica: Replica::default(), settings, uncommitted: Vec::new(), followers, consumers };
        let (produced_bytes, fetched_bytes) = Default::default();
        Self {
            id,
            log,
            produced_bytes,
            fetched_bytes,
            state: Mutex::new(state),
            isr_changes,
            followers_serve_reads,
        }
    }

    pub fn settings(&self) -> Arc<TopicSettings> {
        self.state.lock().settings.clone()
    }

    /// Appends as the leader, and if `epoch` is given, only as the leader of that epoch.
    pub fn append(
        &self,
        records: Prepared,
        epoch: Option<LeaderEpoch>,
        acks: Acks,
    ) -> Result<(Appended, Commit), Refusal> {
        let mut state = self.state.lock();
        let min_insync = state.settings.min_insync_replicas;
        if !state.replica.leader(epoch)?.has_quorum(min_insync) && acks == Acks::All {
            return Err(ResponseError::NotEnoughReplicas.into());
        }
        let size = records.size() as u64;
        let appended = self.log.append(records, state.replica.epoch().unwrap_or_default())?;
        self.produced_bytes.fetch_add(size, Ordering::Relaxed);
        state.followers.wake();
        let high_watermark = self.advance(&mut state);
        // A duplicate waits too, for its original.
        let waiting = (acks == Acks::All && appended.next > high_watermark).then(|| {
            let (verdict, waiting) = oneshot::channel();
            state.uncommitted.push((appended.next, verdict));
            waiting
        });
        Ok((
            appended,
            Commit { unsynced: self.log.flush_is_due().then(|| self.log.clone()), verdict: waiting },
        ))
    }

    /// The leader's offsets, for a request that believes in `epoch`.
    pub fn bounds(&self, epoch: Option<LeaderEpoch>) -> Result<Bounds, ResponseError> {
        let mut state = self.state.lock();
        let epoch_start = state.replica.leader(epoch)?.epoch_start();
        Ok(self.bounds_in(&state, epoch_start))
    }

    fn bounds_in(&self, state: &State, epoch_start: Offset) -> Bounds {
        let offsets = self.log.offsets();
        Bounds {
            epoch: state.replica.epoch().unwrap_or_default(),
            start: offsets.start,
            last_stable: offsets.last_stable,
            high_watermark: offsets.high_watermark,
            end: offsets.end,
            caught_up: offsets.high_watermark >= epoch_start,
        }
    }

    /// For a fetch of `offset` that believes in `epoch`. The alarm rings for `slot` when that reader may
    /// have more to see, or the role changes.
    pub fn reading(
        &self,
        audience: &Audience,
        epoch: Option<LeaderEpoch>,
        offset: Offset,
        alarm: &Arc<Alarm>,
        slot: usize,
    ) -> Result<Reading, ResponseError> {
        let mut state = self.state.lock();
        let (epoch_start, preferred_replica) = match (state.replica.serving(epoch)?, audience) {
            (Some(leader), Audience::OfAnyReplica(near)) => {
                (leader.epoch_start(), leader.preferred_replica(near, offset))
            }
            (Some(leader), _) => (leader.epoch_start(), None),
            (None, Audience::OfAnyReplica(_)) => (Offset(0), None),
            (None, _) => return Err(ResponseError::NotLeaderOrFollower),
        };
        let (bounds, mut has_news) = (self.bounds_in(&state, epoch_start), false);
        if let Audience::Follower(follower) = audience {
            state.followers.add(alarm, slot);
            has_news = self.followers_serve_reads
                && state.replica.leader(None)?.tell(*follower, bounds.high_watermark);
        } else {
            state.consumers.add(alarm, slot);
        }
        Ok(Reading { bounds, preferred_replica, has_news })
    }

    /// For a reader whose log ends at `offset`, in the epoch `last`: the last epoch that it shares with
    /// this log and that epoch's end, if it has gone past that.
    pub fn divergence(
        &self,
        epoch: Option<LeaderEpoch>,
        last: LeaderEpoch,
        offset: Offset,
        on_any_replica: bool,
    ) -> Result<Option<(LeaderEpoch, Offset)>, ResponseError> {
        let mut state = self.state.lock();
        if state.replica.serving(epoch)?.is_none() && !on_any_replica {
            return Err(ResponseError::NotLeaderOrFollower);
        }
        let found = self.log.end_of_epoch(last).filter(|_| offset >= self.log.offsets().start);
        let (ours, end) = found.ok_or(ResponseError::OffsetOutOfRange)?;
        Ok((ours < last || end < offset).then_some((ours, end)))
    }

    /// Notes a follower's fetch, and says whether it is in the ISR. Only one that `may_join` is taken in.
    pub fn follower_fetched(
        self: &Arc<Self>,
        follower: BrokerId,
        start: Option<Offset>,
        offset: Offset,
        epoch: Option<LeaderEpoch>,
        may_join: bool,
    ) -> Result<bool, ResponseError> {
        let mut state = self.state.lock();
        let min_insync = state.settings.min_insync_replicas;
        let leader = state.replica.leader(epoch)?;
        let offsets = self.log.offsets();
        if !leader.has_follower(follower) {
            return Err(ResponseError::NotLeaderOrFollower);
        } else if !(offsets.start..=offsets.end).contains(&offset) {
            return Err(ResponseError::OffsetOutOfRange);
        }
        leader.fetched(follower, offset, offsets.end, now());
        leader.follower_starts_at(follower, start);
        if leader.is_stuck(follower) {
            // Damage takes the log offline, and that is reported where it happens.
            let log = self.log.clone();
            tokio::task::spawn_blocking(move || log.verify(offset, VERIFIED_BYTES));
        }
        if may_join {
            self.propose(leader.expand(follower, offsets.high_watermark, min_insync));
        }
        let is_in_sync = leader.isr().contains(&follower);
        self.advance(&mut state);
        Ok(is_in_sync)
    }

    /// Has every waiting fetch look again, as when the log's start has moved.
    pub fn wake_readers(&self) {
        let mut state = self.state.lock();
        state.followers.wake();
        state.consumers.wake();
    }

    /// The first offset that the leader, or a follower among the `running` brokers, still has.
    pub fn lowest_start(&self, running: &[BrokerId]) -> Result<Offset, ResponseError> {
        let followers = self.state.lock().replica.leader(None)?.lowest_follower_start(running);
        let own = self.log.offsets().start;
        Ok(followers.map_or(own, |start| start.min(own)))
    }

    /// Whether this replica leads with followers missing from its ISR.
    pub fn is_under_replicated(&self) -> bool {
        self.state.lock().replica.leader(None).is_ok_and(|leader| leader.is_under_replicated())
    }

    /// Moves the high watermark as far as it may go, and answers those who waited for that.
    fn advance(&self, state: &mut State) -> Offset {
        let min_insync = state.settings.min_insync_replicas;
        let offsets = self.log.offsets();
        let committed = state
            .replica
            .leader(None)
            .ok()
            .and_then(|leader| leader.committed(offsets.end, min_insync, now()));
        let high_watermark = committed.unwrap_or_default().max(offsets.high_watermark);
        if high_watermark > offsets.high_watermark {
            self.log.set_high_watermark(high_watermark);
            state.consumers.wake();
            if self.followers_serve_reads {
                state.followers.wake();
            }
        }
        let verdict = |end: Offset| state.replica.verdict(end, high_watermark, min_insync);
        for (end, waiter) in
            state.uncommitted.extract_if(.., |(end, waiter)| waiter.is_closed() || verdict(*end).is_some())
        {
            // A producer that gave up no longer listens.
            let _ = verdict(end).map(|verdict| waiter.send(verdict));
        }
        high_watermark
    }

    fn propose(self: &Arc<Self>, change: Option<IsrChange>) {
        // The writer is gone only while the broker stops.
        let _ = change.map(|change| self.isr_changes.send((self.clone(), change)));
    }

    fn role_changed(&self, state: &mut State) {
        self.advance(state);
        state.followers.wake();
        state.consumers.wake();
    }

    pub(super) fn configure(&self, settings: Arc<TopicSettings>, version: ClusterVersion) {
        let mut state = self.state.lock();
        self.log.configure(settings.clone(), version);
        state.settings = settings;
        self.advance(&mut state);
    }

    /// May block on the disk.
    pub(super) fn assign(&self, info: &PartitionInfo, rules: &Rules) -> Result<Transition, Refusal> {
        let mut state = self.state.lock();
        let transition = state.replica.assign(info, &*self.log, rules, now())?;
        let prepared = match transition {
            Transition::Lead(epoch) => {
                self.log.begin_epoch(epoch);
                Ok(())
            }
            Transition::Follow(_, Some(cut)) => self.cut(cut),
            _ => Ok(()),
        };
        if prepared.is_err() {
            state.replica.role = Role::Idle;
        }
        self.role_changed(&mut state);
        Ok(prepared.map(|()| transition)?)
    }

    pub(super) fn stop(&self, stop: &Stop) -> Result<(), ResponseError> {
        let mut state = self.state.lock();
        state.replica.stop(stop)?;
        self.role_changed(&mut state);
        Ok(())
    }

    pub(super) fn drop_laggards(self: &Arc<Self>) {
        let mut state = self.state.lock();
        let min_insync = state.settings.min_insync_replicas;
        if let Ok(leader) = state.replica.leader(None) {
            self.propose(leader.shrink(self.log.end(), min_insync, now()));
            self.advance(&mut state);
        }
    }

    pub(super) fn isr_stored(&self, epoch: LeaderEpoch, version: ZnodeVersion, isr: &[BrokerId]) {
        let mut state = self.state.lock();
        if let Ok(leader) = state.replica.leader(None) {
            leader.stored(epoch, version, isr);
            self.advance(&mut state);
        }
    }

    /// What to ask `leader` next, and in which epoch. `None` unless this replica follows it.
    pub(super) fn question(&self, leader: BrokerId) -> Option<(LeaderEpoch, Question)> {
        let mut state = self.state.lock();
        let epoch = state.replica.epoch()?;
        let follower = state.replica.follower(epoch).filter(|follower| follower.leader == leader)?;
        Some((epoch, follower.question(&*self.log)))
    }

    /// Hands the follower an answer, unless its epoch is over. May block on the disk.
    pub(super) fn answer(
        &self,
        epoch: LeaderEpoch,
        take: impl FnOnce(&mut Follower, &Log) -> Option<Cut>,
    ) -> Result<(), LogError> {
        let mut state = self.state.lock();
        let cut = state.replica.follower(epoch).and_then(|follower| take(follower, &self.log));
        let Some(cut) = cut else { return Ok(()) };
        state.consumers.wake();
        self.cut(cut).inspect_err(|_| state.replica.role = Role::Idle)
    }

    /// Appends the leader's records, unless their epoch is over.
    pub(super) fn replicate(
        &self,
        epoch: LeaderEpoch,
        records: &[u8],
        high_watermark: Offset,
        leader_start: Option<Offset>,
    ) -> Result<(), LogError> {
        let mut state = self.state.lock();
        if state.replica.follower(epoch).is_none() {
            return Ok(());
        }
        if !records.is_empty() {
            self.log.append_replicated(records)?;
        }
        let offsets = self.log.offsets();
        let high_watermark = high_watermark.min(offsets.end).max(offsets.high_watermark);
        self.log.set_high_watermark(high_watermark);
        let start =
            leader_start.map(|start| start.min(high_watermark)).filter(|start| *start > offsets.start);
        if high_watermark > offsets.high_watermark || start.is_some() {
            state.consumers.wake();
        }
        start.map_or(Ok(()), |start| self.log.advance_start(start).map(drop))
    }

    fn cut(&self, cut: Cut) -> Result<(), LogError> {
        let offsets = self.log.offsets();
        match cut {
            Cut::At(offset) if offset < offsets.high_watermark => {
                tracing::warn!(
                    "partition {}: cutting committed records {offset} to {}, which the leader does not have",
                    self.id,
                    offsets.high_watermark
                );
            }
            Cut::At(offset) => {
                tracing::info!("partition {}: cutting the log from {} to {offset}", self.id, offsets.end)
            }
            Cut::Restart(offset) => {
                tracing::info!(
                    "partition {}: behind the leader's retention; starting again at {offset}",
                    self.id
                );
            }
        }
        match cut {
            Cut::At(offset) => self.log.truncate_to(offset).map(drop),
            Cut::Restart(offset) => self.log.restart_at(offset),
        }
    }
}

/// Kafka checks for laggards twice in each period.
pub(super) fn lag_check_interval(max_lag: Duration) -> Duration {
    (max_lag / 2).max(Duration::from_millis(1))
}
