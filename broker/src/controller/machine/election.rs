//! The one decision of who leads a partition and who is in its ISR.

use std::collections::{BTreeMap, BTreeSet};

use ottla_wire::ids::{BrokerId, LeaderEpoch, Offset};
use ottla_zk_schema::topics::PartitionState;

/// How far a replica's log goes. The order of the fields is the order of merit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogEnd {
    pub last_epoch: Option<LeaderEpoch>,
    pub offset: Offset,
}

/// What has happened since the state znode was last found to be right.
#[derive(Clone, Debug, Default)]
pub struct Reasons {
    /// These registered anew, and have forgotten what they knew.
    pub bounced: BTreeSet<BrokerId>,
    /// These may have lost records that they once had.
    pub lost_tail: BTreeSet<BrokerId>,
    /// The replicas must hear of a new assignment, and they act only on a new epoch.
    pub reassigned: bool,
    /// The leader holds on to an ISR change that was refused, until it gets a new epoch.
    pub refused_proposal: bool,
    pub prefer_first: bool,
    /// The operator accepts a leader from outside the ISR.
    pub forced: bool,
}

pub struct Election<'a> {
    /// In order of preference.
    pub replicas: &'a [BrokerId],
    pub state: &'a PartitionState,
    pub min_insync: usize,
    /// Replicas whose broker is registered and whose disk works.
    pub live: Vec<BrokerId>,
    /// Replicas that are shutting down, or being moved away, and should give up what they can.
    pub leaving: Vec<BrokerId>,
    pub reasons: &'a Reasons,
    pub unclean_allowed: bool,
    /// What the replicas said when they were asked in this epoch.
    pub log_ends: &'a BTreeMap<BrokerId, LogEnd>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Keep,
    /// Store this, in a new epoch.
    Change(PartitionState),
    /// Find out how far these replicas' logs go, and come back.
    Ask(Vec<BrokerId>),
}

impl Election<'_> {
    pub fn decide(&self) -> Verdict {
        let trusted = narrow(self.state.isr.clone(), |id| !self.reasons.lost_tail.contains(id));
        let up = narrow(trusted.clone(), |id| self.live.contains(id));
        let (leader, isr) = if up.is_empty() {
            // Each of the absent members has every committed record, so all stay eligible.
            (None, trusted)
        } else {
            self.choose_among(up)
        };
        // An epoch also ends the old leader's plans, such as adding a replica on the word of a fetch
        // from before that replica lost its tail.
        let must_fence = self.reasons.reassigned
            || self.reasons.refused_proposal
            || !self.reasons.lost_tail.is_empty()
            || leader.is_some_and(|leader| self.reasons.bounced.contains(&leader));
        let state = self.state_with(leader, isr);
        if must_fence || state != *self.state {
            Verdict::Change(state)
        } else if leader.is_none() {
            self.choose_outside_isr()
        } else {
            Verdict::Keep
        }
    }

    fn state_with(&self, leader: Option<BrokerId>, isr: Vec<BrokerId>) -> PartitionState {
        let mut state = self.state.clone().with_isr(isr, self.min_insync.min(self.replicas.len()));
        state.eligible.retain(|id| self.replicas.contains(id) && !self.reasons.lost_tail.contains(id));
        PartitionState { leader, ..state }
    }

    fn choose_among(&self, up: Vec<BrokerId>) -> (Option<BrokerId>, Vec<BrokerId>) {
        let steady = prefer(up, |id| !self.leaving.contains(id));
        let isr = prefer(steady, |id| !self.reasons.bounced.contains(id));
        let preferred = self.replicas.first().filter(|_| self.reasons.prefer_first);
        let mut candidates = preferred.into_iter().chain(&self.state.leader).chain(self.replicas).chain(&isr);
        (candidates.find(|id| isr.contains(id)).copied(), isr)
    }

    /// With no member of the ISR to lead, the longest log of those that may be trusted does.
    fn choose_outside_isr(&self) -> Verdict {
        // An empty ISR says that its last member lost its tail. The longest log of all is only a last
        // resort: it may belong to a leader that was deposed before it could commit.
        let eligible = narrow(self.live.clone(), |id| self.state.eligible.contains(id));
        let all_present = self.live.len() == self.replicas.len();
        let is_safe = self.state.isr.is_empty() && (all_present || !eligible.is_empty());
        if !(is_safe || self.unclean_allowed || self.reasons.forced) {
            return Verdict::Keep;
        }
        let candidates = if eligible.is_empty() { self.live.clone() } else { eligible };
        let unheard = narrow(candidates.clone(), |id| !self.log_ends.contains_key(id));
        if candidates.len() > 1 && !unheard.is_empty() {
            return Verdict::Ask(unheard);
        }
        // A log that retention has emptied has no epoch to show, but no shorter log may pass it.
        let floor = self.log_ends.values().filter(|end| end.last_epoch.is_none()).map(|end| end.offset).max();
        let merit = |id: &&BrokerId| self.log_ends.get(id).filter(|end| Some(end.offset) >= floor);
        match candidates.iter().rev().max_by_key(merit) {
            Some(best) => {
                let mut state = self.state_with(Some(*best), vec![*best]);
                // After an unclean election the new leader's log is the truth, and theirs is not.
                state.eligible.retain(|_| self.state.eligible.contains(best));
                Verdict::Change(state)
            }
            None => Verdict::Keep,
        }
    }
}

fn narrow(mut brokers: Vec<BrokerId>, keep: impl Fn(&BrokerId) -> bool) -> Vec<BrokerId> {
    brokers.retain(keep);
    brokers
}

/// Narrows, unless that would leave none.
fn prefer(brokers: Vec<BrokerId>, keep: impl Fn(&BrokerId) -> bool) -> Vec<BrokerId> {
    if brokers.iter().any(&keep) { narrow(brokers, keep) } else { brokers }
}
