//! The controller's decisions. No I/O.
//!
//! A shell drives it in rounds: [`Controller::observe`] what happened; make [`Controller::writes`] and
//! observe their outcomes until there are no more; then send [`Controller::messages`]. So brokers hear
//! only of what ZooKeeper already holds.

mod announce;
mod election;
mod plan;
mod proposal;
mod reassignment;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use announce::Message;
pub use election::LogEnd;
use election::Reasons;
use kafka_protocol::ResponseError;
use ottla_wire::ids::{
    BrokerEpoch, BrokerId, ControllerEpoch, LeaderEpoch, Topic, TopicPartition, ZnodeVersion,
};
use ottla_zk_schema::topics::{Assignment, PartitionState};
pub use plan::Write;
pub use proposal::{INELIGIBLE_REPLICA, Proposal};
pub use reassignment::Placement;

use crate::cluster::BrokerInfo;

/// A znode's payload at a version.
#[derive(Clone, Debug, PartialEq)]
pub struct Stored<T> {
    pub value: T,
    pub version: ZnodeVersion,
}

#[derive(Clone, Debug)]
pub struct Registered {
    pub info: BrokerInfo,
    pub epoch: BrokerEpoch,
    /// The version of its mark, if it says that it may have lost records.
    pub lost_tail: Option<ZnodeVersion>,
}

/// The topic settings that bear on elections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    pub unclean_election: bool,
    pub min_insync: usize,
}

#[derive(Clone, Debug)]
pub enum Event {
    /// Every registered broker.
    Brokers(Vec<Registered>),
    /// A topic znode, read or just written, or `None` if it is gone.
    Topic(Topic, Option<Stored<Assignment>>),
    Policy(Topic, Policy),
    /// A state znode as it was read, or `None` if there is none.
    State(TopicPartition, Option<Stored<PartitionState>>),
    /// The partition is left alone until its state znode can be read.
    StateUnreadable(TopicPartition),
    /// A [`Write::State`] is known to have succeeded. Any other outcome is settled by reading back.
    StateWritten(TopicPartition, Stored<PartitionState>),
    DeleteTopic(Topic),
    /// The broker may have lost a disk. What it still has shows in its answer to a full LeaderAndIsr.
    DiskEvent(BrokerId),
    /// From a broker's answer: it cannot keep this partition's log.
    ReplicaFailed(BrokerId, TopicPartition),
    ReplicaDeleted(BrokerId, TopicPartition),
    /// An answer to [`Message::AskLogEnds`].
    LogEnd(BrokerId, TopicPartition, LeaderEpoch, LogEnd),
}

#[derive(Debug)]
struct Broker {
    registered: Registered,
    shutting_down: bool,
    /// Partitions whose log it could not open or has lost, since it registered.
    failed: BTreeSet<TopicPartition>,
}

#[derive(Debug)]
struct TopicState {
    assignment: Stored<Assignment>,
    policy: Policy,
    /// Only those whose state znode has been looked for.
    partitions: BTreeMap<i32, Partition>,
    delete_requested: bool,
    /// Its replicas have been told to delete, so it gets no more elections.
    deleting: bool,
}

#[derive(Debug, Default)]
struct Partition {
    state: Option<Stored<PartitionState>>,
    reasons: Reasons,
    /// Where it should move, until the topic znode says so.
    target: Option<Vec<BrokerId>>,
    /// Set by the write that takes the old replicas out of the ISR at the end of a move.
    sealing: bool,
    sealed: bool,
    /// The ISR that its leader asks for. It lapses when the state znode changes.
    proposal: Option<Proposal>,
    asked: BTreeSet<BrokerId>,
    log_ends: BTreeMap<BrokerId, LogEnd>,
    is_new: bool,
}

#[derive(Debug)]
pub struct Controller {
    epoch: ControllerEpoch,
    brokers: BTreeMap<BrokerId, Broker>,
    topics: BTreeMap<Topic, TopicState>,
    /// Partitions and topics to look at again in [`Self::writes`].
    unsettled: BTreeSet<TopicPartition>,
    unsettled_topics: BTreeSet<Topic>,
    /// Logs that their brokers have yet to delete, with the epoch at which they were given up.
    doomed: BTreeMap<(TopicPartition, BrokerId), Option<LeaderEpoch>>,
    news: announce::News,
}

impl Controller {
    pub fn new(epoch: ControllerEpoch) -> Self {
        Self {
            epoch,
            brokers: BTreeMap::new(),
            topics: BTreeMap::new(),
            unsettled: BTreeSet::new(),
            unsettled_topics: BTreeSet::new(),
            doomed: BTreeMap::new(),
            news: announce::News::default(),
        }
    }

    /// Brokers must be observed before topics, and each topic before its policy and its states.
    pub fn observe(&mut self, event: Event) {
        match event {
            Event::Brokers(registered) => self.observe_brokers(registered),
            Event::Topic(topic, Some(assignment)) => self.observe_topic(topic, assignment),
            Event::Topic(topic, None) => self.forget_topic(&topic),
            Event::Policy(topic, policy) => {
                let Some(state) = self.topics.get_mut(&topic).filter(|state| state.policy != policy) else {
                    return;
                };
                state.policy = policy;
                self.unsettled.extend(state.partitions.keys().map(|number| topic.partition(*number)));
            }
            Event::State(id, state) => self.observe_state(id, state),
            Event::StateUnreadable(id) => {
                self.topics.get_mut(&id.topic).and_then(|topic| topic.partitions.remove(&id.partition));
            }
            Event::StateWritten(id, state) => {
                let Some(partition) = self.partition_mut(&id) else { return };
                partition.reasons = Reasons { forced: partition.reasons.forced, ..Reasons::default() };
                partition.is_new = partition.state.is_none();
                partition.sealed = partition.sealing;
                self.observe_state(id, Some(state));
            }
            Event::DeleteTopic(topic) => {
                let Some(state) = self.topics.get_mut(&topic) else { return };
                state.delete_requested = true;
                self.unsettled_topics.insert(topic);
            }
            Event::DiskEvent(broker) => {
                self.news.needs_everything.insert(broker);
            }
            Event::ReplicaFailed(broker, id) => {
                if self.brokers.get_mut(&broker).is_some_and(|broker| broker.failed.insert(id.clone())) {
                    self.news.described.insert(id.clone());
                    self.unsettled.insert(id);
                }
            }
            Event::ReplicaDeleted(broker, id) => {
                if let Some(broker) = self.brokers.get_mut(&broker) {
                    broker.failed.remove(&id);
                }
                self.unsettled_topics.insert(id.topic.clone());
                self.doomed.remove(&(id, broker));
            }
            Event::LogEnd(broker, id, epoch, end) => {
                let Some(partition) = self.partition_mut(&id) else { return };
                if partition.leader_epoch() == Some(epoch) && partition.asked.contains(&broker) {
                    partition.log_ends.insert(broker, end);
                    self.unsettled.insert(id);
                }
            }
        }
    }

    fn observe_brokers(&mut self, registered: Vec<Registered>) {
        let mut before = std::mem::take(&mut self.brokers);
        let (mut changed, mut bounced, mut lost_tail) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for registered in registered {
            let id = registered.info.id;
            let broker = match before.remove(&id) {
                Some(known) if known.registered.epoch == registered.epoch => known,
                earlier => {
                    changed.insert(id);
                    bounced.extend(earlier.map(|_| id));
                    lost_tail.extend(registered.lost_tail.map(|_| id));
                    self.news.needs_everything.insert(id);
                    // That was its last life.
                    self.news.shutting_down.remove(&id);
                    Broker { registered, shutting_down: false, failed: BTreeSet::new() }
                }
            };
            self.brokers.insert(id, broker);
        }
        changed.extend(before.into_keys());
        self.news.brokers |= !changed.is_empty();

        for (topic, state) in &mut self.topics {
            for (number, partition) in &mut state.partitions {
                let replicas = state.assignment.value.partitions.get(number).into_iter().flatten();
                for id in replicas.filter(|id| changed.contains(id)) {
                    partition.reasons.bounced.extend(bounced.get(id));
                    partition.reasons.lost_tail.extend(lost_tail.get(id));
                    partition.asked.remove(id);
                    partition.log_ends.remove(id);
                    self.news.described.insert(topic.partition(*number));
                    self.unsettled.insert(topic.partition(*number));
                }
            }
        }
    }

    fn observe_topic(&mut self, topic: Topic, assignment: Stored<Assignment>) {
        self.unsettled_topics.insert(topic.clone());
        let Some(state) = self.topics.get_mut(&topic) else {
            let policy = Policy { unclean_election: false, min_insync: 1 };
            let partitions = BTreeMap::new();
            let state =
                TopicState { assignment, policy, partitions, delete_requested: false, deleting: false };
            self.topics.insert(topic, state);
            return;
        };
        let old = std::mem::replace(&mut state.assignment, assignment).value;
        for (number, partition) in &mut state.partitions {
            let (Some(old), Some(new)) =
                (Placement::of(&old, *number), Placement::of(&state.assignment.value, *number))
            else {
                continue;
            };
            if old == new {
                continue;
            }
            let id = topic.partition(*number);
            partition.reasons.reassigned = true;
            partition.sealed = false;
            for broker in old.replicas.iter().filter(|broker| !new.replicas.contains(broker)) {
                self.doomed.insert((id.clone(), *broker), partition.leader_epoch());
                self.news.doomed.insert((id.clone(), *broker));
            }
            for broker in new.replicas.iter().filter(|_| !state.deleting) {
                self.doomed.remove(&(id.clone(), *broker));
            }
            self.unsettled.insert(id);
        }
    }

    fn forget_topic(&mut self, topic: &Topic) {
        let Some(state) = self.topics.remove(topic) else { return };
        self.news.deleted.extend(state.partitions.keys().map(|number| topic.partition(*number)));
        self.doomed.retain(|(id, _), _| id.topic != *topic);
    }

    fn observe_state(&mut self, id: TopicPartition, state: Option<Stored<PartitionState>>) {
        let Some(topic) = self.topics.get_mut(&id.topic) else { return };
        let Some(replicas) = topic.assignment.value.partitions.get(&id.partition) else { return };
        let marked = |id: &&BrokerId| self.brokers.get(id).is_some_and(|b| b.registered.lost_tail.is_some());
        let partition = topic.partitions.entry(id.partition).or_insert_with(|| Partition {
            reasons: Reasons {
                lost_tail: replicas.iter().filter(marked).copied().collect(),
                ..Reasons::default()
            },
            ..Partition::default()
        });
        let (epoch_before, differs) = (partition.leader_epoch(), partition.state != state);
        partition.state = state;
        if partition.leader_epoch() != epoch_before {
            partition.asked.clear();
            partition.log_ends.clear();
            self.news.in_new_epoch.insert(id.clone());
        }
        if differs {
            self.news.described.insert(id.clone());
        }
        self.unsettled.insert(id);
    }

    /// Moves leadership off a broker that is about to stop. See [`Self::led_by`] for what is left.
    pub fn shut_down(&mut self, id: BrokerId, epoch: Option<BrokerEpoch>) -> Result<(), ResponseError> {
        let broker = self.brokers.get_mut(&id).ok_or(ResponseError::BrokerNotAvailable)?;
        if epoch.is_some_and(|epoch| epoch < broker.registered.epoch) {
            return Err(ResponseError::StaleBrokerEpoch);
        }
        broker.shutting_down = true;
        self.news.shutting_down.insert(id);
        let hosted: Vec<_> =
            self.placed().filter(|(_, replicas, _)| replicas.contains(&id)).map(|p| p.0).collect();
        self.unsettled.extend(hosted);
        Ok(())
    }

    /// The partitions that a broker leads and that have other replicas.
    pub fn led_by(&self, broker: BrokerId) -> Vec<TopicPartition> {
        let led = self
            .placed()
            .filter(|(_, replicas, partition)| replicas.len() > 1 && partition.leader() == Some(broker));
        led.map(|(id, ..)| id).collect()
    }

    /// Asks for the first replica to lead or, if `forced`, for any live one where none leads.
    pub fn elect(&mut self, id: &TopicPartition, forced: bool) -> Result<(), ResponseError> {
        let (replicas, partition) = self.find(id)?;
        let isr = partition.state.as_ref().map_or(&[][..], |state| &state.value.isr);
        let first = replicas.first().copied();
        if partition.leader().is_some() && (forced || partition.leader() == first) {
            return Err(ResponseError::ElectionNotNeeded);
        } else if forced && !replicas.iter().any(|broker| self.is_live(*broker, id)) {
            return Err(ResponseError::EligibleLeadersNotAvailable);
        } else if !forced && !first.is_some_and(|first| isr.contains(&first) && self.is_steady(first, id)) {
            return Err(ResponseError::PreferredLeaderNotAvailable);
        }
        self.unsettle(id, |partition| {
            partition.reasons.forced |= forced;
            partition.reasons.prefer_first |= !forced;
        });
        Ok(())
    }

    /// The partitions whose first replica leads too small a share of those that prefer it.
    pub fn imbalanced(&self, tolerated_percent: usize) -> Vec<TopicPartition> {
        let mut by_broker: BTreeMap<BrokerId, (usize, Vec<TopicPartition>)> = BTreeMap::new();
        for (id, replicas, partition) in self.placed() {
            let Some(first) = replicas.first() else { continue };
            let (all, elsewhere) = by_broker.entry(*first).or_default();
            *all += 1;
            elsewhere.extend((partition.leader() != Some(*first)).then_some(id));
        }
        let over = by_broker
            .into_values()
            .filter(|(all, elsewhere)| elsewhere.len() * 100 > all * tolerated_percent);
        over.flat_map(|(_, elsewhere)| elsewhere).collect()
    }

    /// Starts a move, or with no `target` cancels one.
    pub fn reassign(
        &mut self,
        id: &TopicPartition,
        target: Option<Vec<BrokerId>>,
    ) -> Result<(), ResponseError> {
        self.find(id)?;
        let placement = self.placement(id).ok_or(ResponseError::UnknownTopicOrPartition)?;
        let target = match target {
            None if placement.is_moving() => placement.original(),
            None => return Err(ResponseError::NoReassignmentInProgress),
            Some(target) => target,
        };
        let known =
            |broker: &BrokerId| placement.replicas.contains(broker) || self.brokers.contains_key(broker);
        let distinct = target.iter().collect::<BTreeSet<_>>().len() == target.len();
        if target.is_empty() || !distinct || !target.iter().all(known) {
            return Err(ResponseError::InvalidReplicaAssignment);
        }
        self.unsettle(id, |partition| partition.target = Some(target));
        Ok(())
    }

    pub fn placement(&self, id: &TopicPartition) -> Option<Placement> {
        Placement::of(self.assignment(&id.topic)?, id.partition)
    }

    pub fn assignment(&self, topic: &Topic) -> Option<&Assignment> {
        Some(&self.topics.get(topic)?.assignment.value)
    }

    pub fn state(&self, id: &TopicPartition) -> Option<&Stored<PartitionState>> {
        self.topics.get(&id.topic)?.partitions.get(&id.partition)?.state.as_ref()
    }

    pub fn topics(&self) -> impl Iterator<Item = &Topic> {
        self.topics.keys()
    }

    /// Every partition, but for those of topics that are being deleted.
    pub fn partitions(&self) -> impl Iterator<Item = TopicPartition> {
        self.placed().map(|(id, ..)| id)
    }

    fn placed(&self) -> impl Iterator<Item = (TopicPartition, &[BrokerId], &Partition)> {
        self.topics.iter().filter(|(_, state)| !state.deleting).flat_map(|(topic, state)| {
            state.partitions.iter().filter_map(|(number, partition)| {
                Some((
                    topic.partition(*number),
                    &state.assignment.value.partitions.get(number)?[..],
                    partition,
                ))
            })
        })
    }

    fn find(&self, id: &TopicPartition) -> Result<(&[BrokerId], &Partition), ResponseError> {
        let found = self.topics.get(&id.topic).filter(|topic| !topic.deleting).and_then(|topic| {
            Some((
                &topic.assignment.value.partitions.get(&id.partition)?[..],
                topic.partitions.get(&id.partition)?,
            ))
        });
        found.ok_or(ResponseError::UnknownTopicOrPartition)
    }

    fn partition_mut(&mut self, id: &TopicPartition) -> Option<&mut Partition> {
        self.topics.get_mut(&id.topic)?.partitions.get_mut(&id.partition)
    }

    fn unsettle(&mut self, id: &TopicPartition, change: impl FnOnce(&mut Partition)) {
        if let Some(partition) = self.partition_mut(id) {
            change(partition);
        }
        self.unsettled.insert(id.clone());
    }

    fn is_live(&self, broker: BrokerId, id: &TopicPartition) -> bool {
        self.brokers.get(&broker).is_some_and(|broker| !broker.failed.contains(id))
    }

    fn is_steady(&self, broker: BrokerId, id: &TopicPartition) -> bool {
        self.is_live(broker, id) && !self.is_shutting_down(broker)
    }

    fn is_shutting_down(&self, broker: BrokerId) -> bool {
        self.brokers.get(&broker).is_some_and(|broker| broker.shutting_down)
    }
}

impl Partition {
    fn leader(&self) -> Option<BrokerId> {
        self.state.as_ref()?.value.leader
    }

    fn leader_epoch(&self) -> Option<LeaderEpoch> {
        Some(self.state.as_ref()?.value.leader_epoch)
    }
}
