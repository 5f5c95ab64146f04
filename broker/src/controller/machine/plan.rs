//! What ZooKeeper should be told next.

use std::collections::BTreeMap;

use ottla_wire::ids::{BrokerId, LeaderEpoch, Topic, TopicPartition, ZnodeVersion};
use ottla_zk_schema::topics::{Assignment, PartitionState};

use super::election::{Election, Reasons, Verdict};
use super::{Controller, Placement, Stored};

/// Every write is also conditional on the version of `/controller_epoch`.
#[derive(Clone, Debug, PartialEq)]
pub enum Write {
    /// Set at this version, or create if there is none. Answer with `StateWritten` or `State`.
    State(TopicPartition, PartitionState, Option<ZnodeVersion>),
    /// Set at the version given. Answer with `Topic`.
    Assignment(Topic, Stored<Assignment>),
    /// Remove the topic's znodes. Answer with `Topic`.
    RemoveTopic(Topic),
    /// Delete a broker's lost-tail mark if it is at this version. It needs no answer, but the round
    /// must not go on until it is gone or has another version.
    ClearMark(BrokerId, ZnodeVersion),
}

enum Step {
    Done,
    State(PartitionState, Option<ZnodeVersion>),
    Place(Placement),
}

impl Controller {
    /// The next writes, which do not depend on each other. None means that the round's writes are done.
    pub fn writes(&mut self) -> Vec<Write> {
        let mut writes = Vec::new();
        let mut assignments: BTreeMap<Topic, Stored<Assignment>> = BTreeMap::new();
        for id in std::mem::take(&mut self.unsettled) {
            match self.step(&id) {
                Step::Done => continue,
                Step::State(state, version) => writes.push(Write::State(id.clone(), state, version)),
                Step::Place(placement) => {
                    let Some(topic) = self.topics.get(&id.topic) else { continue };
                    let assignment =
                        assignments.entry(id.topic.clone()).or_insert_with(|| topic.assignment.clone());
                    placement.store(&mut assignment.value, id.partition);
                }
            }
            self.unsettled.insert(id);
        }
        writes
            .extend(assignments.into_iter().map(|(topic, assignment)| Write::Assignment(topic, assignment)));
        if writes.is_empty() {
            // Only now does no ISR rest on a marked broker, so a successor need not look again.
            for (id, broker) in &mut self.brokers {
                writes
                    .extend(broker.registered.lost_tail.take().map(|version| Write::ClearMark(*id, version)));
            }
            for topic in std::mem::take(&mut self.unsettled_topics) {
                writes.extend(self.advance_deletion(topic));
            }
        }
        writes
    }

    fn step(&mut self, id: &TopicPartition) -> Step {
        let (Ok((_, partition)), Some(placement), Some(topic)) =
            (self.find(id), self.placement(id), self.topics.get(&id.topic))
        else {
            return Step::Done;
        };
        let wanted = partition.target.as_ref().map(|target| placement.heading_for(target));
        if let Some(wanted) = wanted.filter(|wanted| *wanted != placement) {
            return Step::Place(wanted);
        }
        let live: Vec<BrokerId> =
            placement.replicas.iter().copied().filter(|b| self.is_live(*b, id)).collect();
        let Some(stored) = partition.state.clone() else { return self.first_state(id, live) };

        let sound = |broker: &BrokerId| {
            self.is_steady(*broker, id)
                && !partition.reasons.lost_tail.contains(broker)
                && !partition.reasons.bounced.contains(broker)
        };
        let sound_isr: Vec<BrokerId> = stored.value.isr.iter().copied().filter(sound).collect();
        let finishing = placement.can_finish(&sound_isr, topic.policy.min_insync);
        let leaves = |b: &BrokerId| self.is_shutting_down(*b) || finishing && placement.removing.contains(b);
        let election = Election {
            replicas: &placement.replicas,
            state: &stored.value,
            min_insync: topic.policy.min_insync,
            leaving: live.iter().copied().filter(leaves).collect(),
            live,
            // The ISR that we know may be stale, and a conditional write proves that it is not.
            reasons: &Reasons {
                reassigned: partition.reasons.reassigned || finishing && !partition.sealed,
                ..partition.reasons.clone()
            },
            unclean_allowed: topic.policy.unclean_election,
            log_ends: &partition.log_ends,
        };
        let verdict = election.decide();
        let controller_epoch = self.epoch;
        let Some(partition) = self.partition_mut(id) else { return Step::Done };
        partition.target = None;
        partition.proposal.take_if(|proposal| proposal.version != stored.version);
        match verdict {
            Verdict::Change(state) => {
                partition.sealing = finishing;
                let leader_epoch = stored.value.leader_epoch.next();
                let state = PartitionState { leader_epoch, controller_epoch, ..state };
                Step::State(state, Some(stored.version))
            }
            Verdict::Keep if finishing => Step::Place(placement.finished()),
            Verdict::Keep if let Some(proposal) = &partition.proposal => {
                partition.sealing = false;
                // A Kafka leader may commit with any ISR, so none that leaves stays eligible.
                let state = stored.value.with_isr(proposal.isr.clone(), 0);
                Step::State(PartitionState { controller_epoch, ..state }, Some(stored.version))
            }
            Verdict::Keep => {
                (partition.reasons, partition.sealed) = (Reasons::default(), false);
                self.unsettled_topics.insert(id.topic.clone());
                Step::Done
            }
            Verdict::Ask(brokers) => {
                let unasked: Vec<BrokerId> =
                    brokers.into_iter().filter(|b| partition.asked.insert(*b)).collect();
                for broker in unasked {
                    self.news.asked.entry(broker).or_default().push((id.clone(), stored.value.leader_epoch));
                }
                Step::Done
            }
        }
    }

    fn first_state(&self, id: &TopicPartition, mut isr: Vec<BrokerId>) -> Step {
        isr.retain(|broker| self.is_steady(*broker, id));
        let Some(leader) = isr.first().copied() else { return Step::Done };
        let state = PartitionState {
            leader: Some(leader),
            leader_epoch: LeaderEpoch(0),
            isr,
            controller_epoch: self.epoch,
            ..PartitionState::default()
        };
        Step::State(state, None)
    }

    /// The znodes go last, when every replica has deleted its log: an absent broker is waited for,
    /// or its old records would turn up in the next topic of that name.
    fn advance_deletion(&mut self, topic: Topic) -> Option<Write> {
        let state = self.topics.get_mut(&topic).filter(|state| state.delete_requested)?;
        if !std::mem::replace(&mut state.deleting, true) {
            for (number, replicas) in &state.assignment.value.partitions {
                let id = topic.partition(*number);
                for broker in replicas {
                    self.doomed.insert((id.clone(), *broker), None);
                    self.news.doomed.insert((id.clone(), *broker));
                }
                self.news.deleted.insert(id);
            }
        }
        let next = self.doomed.range((topic.partition(0), BrokerId(0))..).next();
        next.is_none_or(|((id, _), _)| id.topic != topic).then_some(Write::RemoveTopic(topic))
    }
}
