//! A group's new members, as a host shows them to the bridge.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use ottla_wire::ids::{Topic, TopicPartition};
use ottla_wire::offsets_topic::consumer_protocol::{Assignment, Subscription};

pub type Partitions = BTreeSet<TopicPartition>;
/// By member id.
pub type Members = BTreeMap<String, Member>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Member {
    /// What names it across restarts: its instance id, or else its member id.
    pub key: String,
    pub topics: BTreeSet<String>,
    /// What it may still be reading. By joining it lets go of all that it does not say it keeps.
    pub reading: Partitions,
    /// Its last assignment.
    pub handed: Partitions,
}

impl Member {
    /// As it joins, with a subscription for each of its protocols.
    pub fn joining<'a>(key: &str, subscriptions: impl IntoIterator<Item = &'a Bytes>) -> Self {
        let mut member = Self { key: key.into(), ..Self::default() };
        for blob in subscriptions {
            member.topics.extend(Subscription::decode(blob).unwrap_or_default().topics);
            member.reading.extend(partitions(Subscription::owned(blob)));
        }
        member
    }

    pub fn hand(&mut self, partitions: Partitions) {
        self.reading.extend(partitions.iter().cloned());
        self.handed = partitions;
    }
}

fn partitions(assignment: Assignment) -> impl Iterator<Item = TopicPartition> {
    let topics = assignment
        .partitions
        .into_iter()
        .filter_map(|(name, numbers)| Some((Topic::new(&name).ok()?, numbers)));
    topics.flat_map(|(topic, numbers)| numbers.into_iter().map(move |number| topic.partition(number)))
}

pub fn assigned(assignment: &[u8]) -> Partitions {
    partitions(Assignment::decode(assignment).unwrap_or_default()).collect()
}

pub(super) fn encode(granted: &Partitions) -> Bytes {
    let mut assignment = Assignment::default();
    granted
        .iter()
        .for_each(|id| assignment.partitions.entry(id.topic.to_string()).or_default().push(id.partition));
    // Topic names always fit, and no bytes would mean no partitions.
    assignment.encode().unwrap_or_default()
}

/// By member id.
pub(super) fn readers(members: &Members) -> BTreeMap<&TopicPartition, BTreeSet<&str>> {
    let mut readers: BTreeMap<_, BTreeSet<&str>> = BTreeMap::new();
    for (id, member) in members {
        member.reading.iter().for_each(|partition| _ = readers.entry(partition).or_default().insert(id));
    }
    readers
}
