//! Every decision about one replica: its role, who may write and read, what is committed, and what
//! becomes of an ISR change. It does no I/O, and acts only through a [`Shell`].

use std::cmp::Ordering;
use std::time::Duration;

use kafka_protocol::ResponseError;
use ottla_wire::ids::{BrokerId, LeaderEpoch, Offset, ZnodeVersion};
use ottla_zk_schema::topics::PartitionState;

use super::follower::{Answer, Follower, LogShape, Step};
use super::leader::{IsrChange, Leader, Uptime};
use super::reads::{Audience, Bounds, Reading};
use crate::cluster::{PartitionInfo, Stop};
use crate::log::Offsets;

/// The replica's log and those who wait on it. None of these calls may wait for anything. They are
/// calls, and not a list of effects, so that an append allocates nothing for them.
pub trait Shell: LogShape {
    /// A producer that waits for its write to be committed.
    type Waiter;

    fn now(&self) -> Uptime;
    /// Notes that this epoch starts at the log's end.
    fn begin_epoch(&mut self, epoch: LeaderEpoch);
    fn set_high_watermark(&mut self, offset: Offset);
    fn has_given_up(waiter: &Self::Waiter) -> bool;
    fn acknowledge(&mut self, waiter: Self::Waiter, verdict: Verdict);
    /// Has the state znode read and shown to [`Replica::isr_read`], until that says that it is done.
    fn propose(&mut self, change: IsrChange);
    /// These have delayed fetches look again.
    fn wake_followers(&mut self);
    fn wake_consumers(&mut self);
}

pub type Verdict = Result<(), ResponseError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    Leader,
    All,
}

#[derive(Clone, Debug)]
enum Role {
    /// Stopped, or the partition has no leader.
    Idle,
    /// It has yet to take up its role in this epoch.
    Deferred,
    Leader(Leader),
    Follower(Follower),
}

/// What LeaderAndIsr has made of the replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    /// The role and the epoch are as they were.
    None,
    Lead(LeaderEpoch),
    Follow(BrokerId),
    Idle,
    /// The log is being truncated. The replica has left its old role, and must be assigned this one again.
    Deferred,
}

/// What to do about an ISR change, now that its state znode has been read.
#[derive(Clone, Debug, PartialEq)]
pub enum IsrStep {
    /// Write this if the znode is still at the change's version, and report with [`Replica::isr_written`].
    Write(PartitionState),
    /// The znode has moved on, perhaps by a write of ours whose reply was lost. Tell the controller.
    Overtaken,
    /// This replica no longer leads in that epoch.
    Obsolete,
    /// The znode is gone, unreadable, or older than it has been. Read it again later.
    Retry,
}

/// What a follower's fetch says of it.
#[derive(Clone, Copy, Debug)]
pub struct FollowerFetch {
    pub follower: BrokerId,
    pub epoch: Option<LeaderEpoch>,
    pub start: Option<Offset>,
    pub offset: Offset,
    /// False for a broker that the controller does not list as alive.
    pub may_join: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct FollowerStanding {
    pub is_in_sync: bool,
    /// Commits wait for it: it is in the ISR, or about to be.
    pub is_awaited: bool,
    /// It keeps asking for the same records, and so may be finding them damaged.
    pub is_stuck: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub me: BrokerId,
    pub max_lag: Duration,
    pub peers_know_epochs: bool,
    /// Consumers are sent to followers, which must then hear of each new high watermark at once.
    pub followers_serve_reads: bool,
}

#[derive(Debug)]
pub struct Replica<W> {
    rules: Rules,
    min_insync: usize,
    /// Never goes back. `None` before the first LeaderAndIsr.
    epoch: Option<LeaderEpoch>,
    role: Role,
    /// While it is set, the replica does not lead and nothing here touches the log.
    is_truncating: bool,
    /// Writes with `acks=all`, each with its end. Empty unless the replica leads.
    uncommitted: Vec<(Offset, W)>,
}

impl<W> Replica<W> {
    pub fn new(rules: Rules, min_insync: usize) -> Self {
        Self {
            rules,
            min_insync,
            epoch: None,
            role: Role::Idle,
            is_truncating: false,
            uncommitted: Vec::new(),
        }
    }

    pub fn epoch(&self) -> Option<LeaderEpoch> {
        self.epoch
    }

    pub fn as_leader(&self) -> Option<&Leader> {
        if let Role::Leader(leader) = &self.role { Some(leader) } else { None }
    }

    pub fn set_min_insync(&mut self, min_insync: usize, shell: &mut impl Shell<Waiter = W>) {
        self.min_insync = min_insync;
        self.advance(shell);
    }

    pub fn assign(
        &mut self,
        info: &PartitionInfo,
        shell: &mut impl Shell<Waiter = W>,
    ) -> Result<Transition, ResponseError> {
        let Rules { me, max_lag, peers_know_epochs, .. } = self.rules;
        match (Some(info.leader_epoch).cmp(&self.epoch), &mut self.role) {
            (Ordering::Less, _) => return Err(ResponseError::StaleControllerEpoch),
            (Ordering::Equal, Role::Leader(leader)) => {
                // A new controller restates every partition, and each fetch that is woken looks at all of its own.
                if leader.restate(info, shell.now()) {
                    self.role_changed(shell);
                }
                return Ok(Transition::None);
            }
            (Ordering::Equal, Role::Follower(_)) => return Ok(Transition::None),
            // A stopped leader may have changed the ISR since this request was made.
            (Ordering::Equal, Role::Idle) if info.leader == Some(me) => return Ok(Transition::None),
            _ => self.epoch = Some(info.leader_epoch),
        }
        let (role, transition) = match info.leader {
            _ if self.is_truncating => (Role::Deferred, Transition::Deferred),
            None => (Role::Idle, Transition::Idle),
            Some(leader) if leader == me => {
                shell.begin_epoch(info.leader_epoch);
                let leader = Leader::new(me, info, shell.offsets().end, max_lag, shell.now());
                (Role::Leader(leader), Transition::Lead(info.leader_epoch))
            }
            Some(leader) => {
                (Role::Follower(Follower::new(leader, shell, peers_know_epochs)), Transition::Follow(leader))
            }
        };
        self.role = role;
        self.role_changed(shell);
        Ok(transition)
    }

    pub fn stop(&mut self, stop: &Stop, shell: &mut impl Shell<Waiter = W>) -> Result<(), ResponseError> {
        if stop.leader_epoch.is_some() && stop.leader_epoch < self.epoch {
            return Err(ResponseError::FencedLeaderEpoch);
        }
        self.role = Role::Idle;
        self.role_changed(shell);
        Ok(())
    }

    fn role_changed(&mut self, shell: &mut impl Shell<Waiter = W>) {
        if self.as_leader().is_none() {
            // Now, as a replica that follows may truncate these writes and then lead again.
            for (_, waiter) in self.uncommitted.drain(..) {
                shell.acknowledge(waiter, Err(ResponseError::NotLeaderOrFollower));
            }
        }
        self.advance(shell);
        shell.wake_followers();
        shell.wake_consumers();
    }

    /// The leader's state, for a request that believes in `epoch`, if it names one.
    fn leader(&mut self, epoch: Option<LeaderEpoch>) -> Result<&mut Leader, ResponseError> {
        self.serving(epoch)?.ok_or(ResponseError::NotLeaderOrFollower)
    }

    /// Like [`Self::leader`], for a request that a follower may serve too. A follower gives `None`.
    fn serving(&mut self, epoch: Option<LeaderEpoch>) -> Result<Option<&mut Leader>, ResponseError> {
        match (epoch.map(|epoch| Some(epoch).cmp(&self.epoch)), &mut self.role) {
            (Some(Ordering::Less), _) => Err(ResponseError::FencedLeaderEpoch),
            (Some(Ordering::Greater), _) => Err(ResponseError::UnknownLeaderEpoch),
            (_, Role::Leader(leader)) => Ok(Some(leader)),
            (_, Role::Follower(_)) if !self.is_truncating => Ok(None),
            _ => Err(ResponseError::NotLeaderOrFollower),
        }
    }
}

/// Leading.
impl<W> Replica<W> {
    /// The epoch to stamp a write with. If it names an `epoch`, it is taken only in that one.
    pub fn admit_write(
        &mut self,
        epoch: Option<LeaderEpoch>,
        acks: Acks,
    ) -> Result<LeaderEpoch, ResponseError> {
        let min_insync = self.min_insync;
        if !self.leader(epoch)?.has_quorum(min_insync) && acks == Acks::All {
            return Err(ResponseError::NotEnoughReplicas);
        }
        Ok(self.epoch.unwrap_or_default())
    }

    /// Follows an admitted write, which ends at `end`, before any other call. Says whether the writer has
    /// to wait, and only then calls `waiter`. A duplicate waits too, for its original.
    pub fn appended(
        &mut self,
        end: Offset,
        acks: Acks,
        waiter: impl FnOnce() -> W,
        shell: &mut impl Shell<Waiter = W>,
    ) -> bool {
        shell.wake_followers();
        let waits = self.advance(shell) < Some(end) && acks == Acks::All;
        if waits {
            self.uncommitted.push((end, waiter()));
        }
        waits
    }

    pub fn follower_fetched(
        &mut self,
        fetch: FollowerFetch,
        shell: &mut impl Shell<Waiter = W>,
    ) -> Result<FollowerStanding, ResponseError> {
        let (FollowerFetch { follower, offset, .. }, min_insync) = (fetch, self.min_insync);
        let leader = self.leader(fetch.epoch)?;
        let offsets = shell.offsets();
        if !leader.has_follower(follower) {
            return Err(ResponseError::NotLeaderOrFollower);
        } else if !(offsets.start..=offsets.end).contains(&offset) {
            return Err(ResponseError::OffsetOutOfRange);
        }
        let now = shell.now();
        leader.fetched(follower, offset, offsets.end, now);
        leader.follower_starts_at(follower, fetch.start);
        if fetch.may_join
            && let Some(change) = leader.expand(follower, offsets.high_watermark, min_insync)
        {
            shell.propose(change);
        }
        let standing = FollowerStanding {
            is_in_sync: leader.isr().contains(&follower),
            is_awaited: leader.awaits(follower, now),
            is_stuck: leader.is_stuck(follower),
        };
        self.advance(shell);
        Ok(standing)
    }

    /// See [`Leader::held`].
    pub fn follower_held(&mut self, follower: BrokerId) {
        if let Role::Leader(leader) = &mut self.role {
            leader.held(follower);
        }
    }

    pub fn drop_laggards(&mut self, shell: &mut impl Shell<Waiter = W>) {
        if let Role::Leader(leader) = &mut self.role {
            if let Some(change) = leader.shrink(shell.offsets().end, self.min_insync, shell.now()) {
                shell.propose(change);
            }
            self.advance(shell);
        }
    }

    /// `found` is the state znode, read after every earlier write of this change has landed or failed.
    pub fn isr_read(
        &mut self,
        change: &IsrChange,
        found: Option<(PartitionState, ZnodeVersion)>,
        shell: &mut impl Shell<Waiter = W>,
    ) -> IsrStep {
        let is_open = self.as_leader().is_some_and(|leader| leader.is_proposing(change));
        match found.filter(|(state, _)| state.leader_epoch >= change.leader_epoch) {
            Some((state, version))
                if version > change.version || state.leader_epoch > change.leader_epoch =>
            {
                self.isr_stored(state.leader_epoch, version, &state.isr, shell);
                IsrStep::Overtaken
            }
            _ if !is_open => IsrStep::Obsolete,
            Some((state, version)) if version == change.version => {
                IsrStep::Write(state.with_isr(change.isr.clone(), change.quorum))
            }
            // To drop it would leave the proposal open for good, and no other could be made.
            _ => IsrStep::Retry,
        }
    }

    pub fn isr_written(&mut self, change: &IsrChange, shell: &mut impl Shell<Waiter = W>) {
        self.isr_stored(change.leader_epoch, change.version.next(), &change.isr, shell);
    }

    fn isr_stored(
        &mut self,
        epoch: LeaderEpoch,
        version: ZnodeVersion,
        isr: &[BrokerId],
        shell: &mut impl Shell<Waiter = W>,
    ) {
        if let Role::Leader(leader) = &mut self.role {
            leader.stored(epoch, version, isr);
            self.advance(shell);
        }
    }

    /// Moves a leader's high watermark as far as it may go, and answers those who waited for that.
    fn advance<S: Shell<Waiter = W>>(&mut self, shell: &mut S) -> Option<Offset> {
        let Role::Leader(leader) = &self.role else { return None };
        debug_assert!(!self.is_truncating, "a leader's log is never truncated");
        let offsets = shell.offsets();
        let committed = leader.committed(offsets.end, self.min_insync, shell.now());
        let high_watermark = committed.unwrap_or_default().max(offsets.high_watermark);
        if high_watermark > offsets.high_watermark {
            shell.set_high_watermark(high_watermark);
            shell.wake_consumers();
            if self.rules.followers_serve_reads {
                shell.wake_followers();
            }
        }
        let has_quorum = leader.has_quorum(self.min_insync);
        let is_over = |(end, waiter): &mut (Offset, W)| {
            *end <= high_watermark || !has_quorum || S::has_given_up(waiter)
        };
        for (end, waiter) in self.uncommitted.extract_if(.., is_over) {
            let verdict = (end <= high_watermark).then_some(());
            shell.acknowledge(waiter, verdict.ok_or(ResponseError::NotEnoughReplicasAfterAppend));
        }
        Some(high_watermark)
    }
}

/// Being read.
impl<W> Replica<W> {
    /// The leader's offsets, for a request that believes in `epoch`.
    pub fn bounds(
        &mut self,
        epoch: Option<LeaderEpoch>,
        log: &impl LogShape,
    ) -> Result<Bounds, ResponseError> {
        self.reading(&Audience::OfLeader, epoch, Offset(0), log).map(|reading| reading.bounds)
    }

    /// For a fetch of `offset` that believes in `epoch`.
    pub fn reading(
        &mut self,
        audience: &Audience,
        epoch: Option<LeaderEpoch>,
        offset: Offset,
        log: &impl LogShape,
    ) -> Result<Reading, ResponseError> {
        let (current, tells_followers) = (self.epoch.unwrap_or_default(), self.rules.followers_serve_reads);
        let leader = match audience {
            Audience::OfAnyReplica(_) => self.serving(epoch)?,
            Audience::OfLeader | Audience::Follower(_) => Some(self.leader(epoch)?),
        };
        let Offsets { start, last_stable, high_watermark, end } = log.offsets();
        let caught_up = leader.as_ref().is_some_and(|leader| high_watermark >= leader.epoch_start());
        let (preferred_replica, has_news) = match (leader, audience) {
            (Some(leader), Audience::OfAnyReplica(near)) => (leader.preferred_replica(near, offset), false),
            (Some(leader), Audience::Follower(id)) => {
                (None, tells_followers && leader.tell(*id, high_watermark))
            }
            _ => (None, false),
        };
        let bounds = Bounds { epoch: current, start, last_stable, high_watermark, end, caught_up };
        Ok(Reading { bounds, preferred_replica, has_news })
    }

    /// For a reader whose log ends at `offset`, in the epoch `last`: the last epoch that it shares with
    /// this log and that epoch's end, if it has gone past that.
    pub fn divergence(
        &mut self,
        epoch: Option<LeaderEpoch>,
        last: LeaderEpoch,
        offset: Offset,
        on_any_replica: bool,
        log: &impl LogShape,
    ) -> Result<Option<(LeaderEpoch, Offset)>, ResponseError> {
        if self.serving(epoch)?.is_none() && !on_any_replica {
            return Err(ResponseError::NotLeaderOrFollower);
        }
        let found = log.epoch_end(last).filter(|_| offset >= log.offsets().start);
        let (ours, end) = found.ok_or(ResponseError::OffsetOutOfRange)?;
        Ok((ours < last || end < offset).then_some((ours, end)))
    }
}

/// Following.
impl<W> Replica<W> {
    pub fn followed(&self) -> Option<BrokerId> {
        if let Role::Follower(follower) = &self.role { Some(follower.leader) } else { None }
    }

    /// What to do next in following `leader`, and in which epoch. `None` unless this replica follows it.
    /// After [`Step::Truncate`] the log is the caller's, until it calls [`Self::truncated`].
    pub fn next_step(&mut self, leader: BrokerId, log: &impl LogShape) -> Option<(LeaderEpoch, Step)> {
        let epoch = self.epoch.filter(|_| self.followed() == Some(leader))?;
        let step = self.follower(epoch).map_or(Step::Wait, |follower| follower.step(log));
        self.is_truncating |= matches!(step, Step::Truncate(_));
        Some((epoch, step))
    }

    /// A truncation that `succeeded` is over, and any other will be asked for again.
    pub fn truncated(&mut self, succeeded: bool, shell: &mut impl Shell<Waiter = W>) {
        self.is_truncating = false;
        if let (Role::Follower(follower), true) = (&mut self.role, succeeded) {
            follower.truncated();
        }
        shell.wake_consumers();
    }

    /// Takes in the answer to a question that was asked in `epoch`, unless that is over.
    pub fn answered(&mut self, epoch: LeaderEpoch, answer: Answer, log: &impl LogShape) {
        if let Some(follower) = self.follower(epoch) {
            follower.answered(answer, log);
        }
    }

    /// Whether records that were asked for in `epoch` may be appended.
    pub fn admit_records(&mut self, epoch: LeaderEpoch) -> bool {
        self.follower(epoch).is_some()
    }

    /// For admitted records whose append has to restart the log. It counts as a truncation.
    pub fn begin_restart(&mut self) {
        self.is_truncating = true;
    }

    /// Follows the append of admitted records. Gives the offset to which the log's start is to move.
    pub fn replicated(
        &mut self,
        leader_high_watermark: Offset,
        leader_start: Option<Offset>,
        shell: &mut impl Shell<Waiter = W>,
    ) -> Option<Offset> {
        let offsets = shell.offsets();
        let high_watermark = leader_high_watermark.min(offsets.end).max(offsets.high_watermark);
        let start =
            leader_start.map(|start| start.min(high_watermark)).filter(|start| *start > offsets.start);
        if high_watermark > offsets.high_watermark || start.is_some() {
            shell.set_high_watermark(high_watermark);
            shell.wake_consumers();
        }
        start
    }

    fn follower(&mut self, epoch: LeaderEpoch) -> Option<&mut Follower> {
        match &mut self.role {
            Role::Follower(follower) if self.epoch == Some(epoch) && !self.is_truncating => Some(follower),
            _ => None,
        }
    }
}
