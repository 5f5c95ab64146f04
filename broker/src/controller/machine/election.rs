//! The one decision of who leads a partition and who is in its ISR.

use std::collections::{BTreeMap, BTreeSet};

use ottla_wire::ids::{BrokerId, LeaderEpoch, Offset};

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
    pub prefer_first: bool,
    /// The operator accepts a leader from outside the ISR.
    pub forced: bool,
}

pub struct Election<'a> {
    /// In order of preference.
    pub replicas: &'a [BrokerId],
    pub leader: Option<BrokerId>,
    pub isr: &'a [BrokerId],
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
    /// Start a new epoch.
    Change {
        leader: Option<BrokerId>,
        isr: Vec<BrokerId>,
    },
    /// Find out how far these replicas' logs go, and come back.
    Ask(Vec<BrokerId>),
}

impl Election<'_> {
    pub fn decide(&self) -> Verdict {
        let trusted = narrow(self.isr.to_vec(), |id| !self.reasons.lost_tail.contains(id));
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
            || !self.reasons.lost_tail.is_empty()
            || leader.is_some_and(|leader| self.reasons.bounced.contains(&leader));
        if must_fence || leader != self.leader || isr.len() != self.isr.len() {
            Verdict::Change { leader, isr }
        } else if leader.is_none() {
            self.choose_by_log()
        } else {
            Verdict::Keep
        }
    }

    fn choose_among(&self, up: Vec<BrokerId>) -> (Option<BrokerId>, Vec<BrokerId>) {
        let steady = prefer(up, |id| !self.leaving.contains(id));
        let isr = prefer(steady, |id| !self.reasons.bounced.contains(id));
        let preferred = self.replicas.first().filter(|_| self.reasons.prefer_first);
        let mut candidates = preferred.into_iter().chain(&self.leader).chain(self.replicas).chain(&isr);
        (candidates.find(|id| isr.contains(id)).copied(), isr)
    }

    /// With no member of the ISR to lead, the longest log does.
    fn choose_by_log(&self) -> Verdict {
        // An empty ISR says that its last member lost its tail. Some replica has all that was
        // committed, and only a comparison of them all tells which.
        let all_present = self.isr.is_empty() && self.live.len() == self.replicas.len();
        if !(all_present || self.unclean_allowed || self.reasons.forced) {
            return Verdict::Keep;
        }
        let unheard = narrow(self.live.clone(), |id| !self.log_ends.contains_key(id));
        if self.live.len() > 1 && !unheard.is_empty() {
            return Verdict::Ask(unheard);
        }
        match self.live.iter().rev().max_by_key(|id| self.log_ends.get(id)) {
            Some(best) => Verdict::Change { leader: Some(*best), isr: vec![*best] },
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
