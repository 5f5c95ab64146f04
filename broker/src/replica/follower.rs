//! A follower's decisions: where its log diverges from the leader's, and what to do next. No I/O.

use ottla_wire::ids::{BrokerId, LeaderEpoch, Offset};

use crate::log::Offsets;

/// What the machines need to know of their own log.
pub trait LogShape {
    fn offsets(&self) -> Offsets;
    /// `None` if the log is empty or in a format without epochs.
    fn latest_epoch(&self) -> Option<LeaderEpoch>;
    /// The largest epoch here that is not above `epoch`, and the offset at which it ends.
    fn epoch_end(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Ask(Question),
    Truncate(Truncation),
    /// A truncation is under way.
    Wait,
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

/// What the leader says, when it is not records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// Its largest epoch that is not above the one asked for, and that epoch's end.
    EpochEnd(Option<(LeaderEpoch, Offset)>),
    Range {
        start: Offset,
        end: Offset,
    },
    /// It has no such offset as the one fetched.
    OutOfRange,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Truncation {
    /// Drop this offset and all after it.
    To(Offset),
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
    /// Nothing is asked until this has been done.
    due: Option<Truncation>,
}

impl Follower {
    /// `leader_knows_epochs` is false in a cluster from before Kafka 0.11.
    pub fn new(leader: BrokerId, log: &impl LogShape, leader_knows_epochs: bool) -> Self {
        match log.latest_epoch().filter(|_| leader_knows_epochs) {
            Some(epoch) => Self { leader, stage: Stage::Reconciling(epoch), due: None },
            None => {
                Self { leader, stage: Stage::Fetching, due: truncation(log.offsets().high_watermark, log) }
            }
        }
    }

    pub fn step(&self, log: &impl LogShape) -> Step {
        match (self.due, self.stage) {
            (Some(truncation), _) => Step::Truncate(truncation),
            (_, Stage::Reconciling(epoch)) => Step::Ask(Question::EpochEnd(epoch)),
            (_, Stage::Fetching) => Step::Ask(Question::Records(log.offsets().end)),
            (_, Stage::Ranging) => Step::Ask(Question::Range),
        }
    }

    pub fn truncated(&mut self) {
        self.due = None;
    }

    pub fn answered(&mut self, answer: Answer, log: &impl LogShape) {
        match answer {
            Answer::EpochEnd(found) => self.due = self.epoch_ended(found, log),
            Answer::OutOfRange => self.stage = Stage::Ranging,
            Answer::Range { start, end } => {
                let ours = log.offsets();
                let all_expired = ours.start < start && ours.end <= start;
                self.due = if all_expired { Some(Truncation::Restart(start)) } else { truncation(end, log) };
                self.stage = Stage::Fetching;
            }
        }
    }

    fn epoch_ended(
        &mut self,
        found: Option<(LeaderEpoch, Offset)>,
        log: &impl LogShape,
    ) -> Option<Truncation> {
        // A leader forgets epochs with their records, so the answer holds only above its log's start.
        let asked = std::mem::replace(&mut self.stage, Stage::Ranging);
        // A leader whose log is in an old format has no epochs to compare.
        let Some((their_epoch, their_end)) = found else {
            return truncation(log.offsets().high_watermark, log);
        };
        let Some((our_epoch, our_end)) = log.epoch_end(their_epoch) else {
            return truncation(their_end, log);
        };
        if our_epoch < their_epoch && asked != Stage::Reconciling(our_epoch) {
            // We never had that epoch, so the logs may diverge earlier still.
            self.stage = Stage::Reconciling(our_epoch);
        }
        truncation(our_end.min(their_end), log)
    }
}

fn truncation(to: Offset, log: &impl LogShape) -> Option<Truncation> {
    (to < log.offsets().end).then_some(Truncation::To(to))
}
