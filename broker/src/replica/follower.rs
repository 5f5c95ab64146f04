//! A follower's decisions: where its log parts from the leader's, and what to ask next. No I/O.

use ottla_wire::ids::{BrokerId, LeaderEpoch, Offset};

/// What the machines need to know of their own log.
pub trait LogShape {
    fn start(&self) -> Offset;
    fn end(&self) -> Offset;
    fn high_watermark(&self) -> Offset;
    /// `None` if the log is empty or in a format without epochs.
    fn latest_epoch(&self) -> Option<LeaderEpoch>;
    /// The largest epoch here that is not above `epoch`, and the offset at which it ends.
    fn epoch_end(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)>;
}

/// What to ask the leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Question {
    /// Where this epoch ends in its log.
    EpochEnd(LeaderEpoch),
    Records(Offset),
    /// Where its log starts and ends.
    Range,
}

/// What to do to the log before the next question.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// Drop this offset and all after it.
    At(Offset),
    /// Drop everything, and go on from here.
    Restart(Offset),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Reconciling(LeaderEpoch),
    Ranging,
    Fetching,
}

#[derive(Clone, Debug)]
pub struct Follower {
    pub leader: BrokerId,
    stage: Stage,
}

impl Follower {
    /// `leader_knows_epochs` is false in a cluster from before Kafka 0.11.
    pub fn new(leader: BrokerId, log: &impl LogShape, leader_knows_epochs: bool) -> (Self, Option<Cut>) {
        match log.latest_epoch().filter(|_| leader_knows_epochs) {
            Some(epoch) => (Self { leader, stage: Stage::Reconciling(epoch) }, None),
            None => (Self { leader, stage: Stage::Fetching }, cut_at(log.high_watermark(), log)),
        }
    }

    pub fn question(&self, log: &impl LogShape) -> Question {
        match self.stage {
            Stage::Reconciling(epoch) => Question::EpochEnd(epoch),
            Stage::Fetching => Question::Records(log.end()),
            Stage::Ranging => Question::Range,
        }
    }

    /// `answer` is the leader's largest epoch that is not above the one asked for, and its end.
    pub fn epoch_ended(&mut self, answer: Option<(LeaderEpoch, Offset)>, log: &impl LogShape) -> Option<Cut> {
        // A leader forgets epochs with their records, so the answer holds only above its log's start.
        let asked = std::mem::replace(&mut self.stage, Stage::Ranging);
        // A leader whose log is in an old format has no epochs to compare.
        let Some((their_epoch, their_end)) = answer else { return cut_at(log.high_watermark(), log) };
        let Some((our_epoch, our_end)) = log.epoch_end(their_epoch) else { return cut_at(their_end, log) };
        if our_epoch < their_epoch && asked != Stage::Reconciling(our_epoch) {
            // We never had that epoch, so the logs may part earlier still.
            self.stage = Stage::Reconciling(our_epoch);
        }
        cut_at(our_end.min(their_end), log)
    }

    /// The leader has no such offset as the one fetched.
    pub fn out_of_range(&mut self) {
        self.stage = Stage::Ranging;
    }

    pub fn ranged(&mut self, their_start: Offset, their_end: Offset, log: &impl LogShape) -> Option<Cut> {
        self.stage = Stage::Fetching;
        let all_expired = log.start() < their_start && log.end() <= their_start;
        if all_expired { Some(Cut::Restart(their_start)) } else { cut_at(their_end, log) }
    }
}

fn cut_at(offset: Offset, log: &impl LogShape) -> Option<Cut> {
    (offset < log.end()).then_some(Cut::At(offset))
}
