//! Groups' offsets and members, from their coordinators.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DescribeGroupsRequest, FindCoordinatorRequest, GroupId, ListGroupsRequest,
    OffsetCommitRequest, OffsetDeleteRequest, OffsetFetchRequest,
};
use kafka_protocol::protocol::StrBytes;
use ottla_bridge::holder::INSTANCE_ID;
use ottla_wire::ids::{Offset, Timestamp, Topic, TopicPartition, java_hash};
use ottla_wire::offsets_topic::consumer_protocol::Assignment;
use ottla_zk_schema::ottla::bridge::Seat;

use super::logs::by_topic;
use super::metadata::address;
use super::{Broker, Kafka, KafkaError};
use crate::reconcile::Commit;

/// A commit is one batch in the offsets topic, and must fit `message.max.bytes`.
const COMMIT_PARTITIONS: usize = 1000;

/// The member id and the generation of a commit from outside the group.
const OUTSIDE: (&str, i32) = ("", -1);
/// One that no group has, so that a commit in it is always refused.
const NO_SUCH_GENERATION: (&str, i32) = ("", i32::MAX);

/// Error codes by partition.
type Codes = Vec<(TopicPartition, i16)>;

pub(super) fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.into())
}

impl Kafka {
    /// Calls a group's coordinator, and follows it when it moves.
    pub(super) async fn at_coordinator<T, F>(
        &self,
        group: &str,
        call: impl Fn(Broker) -> F,
    ) -> Result<T, KafkaError>
    where
        F: Future<Output = Result<T, KafkaError>>,
    {
        let mut retry = self.retry();
        loop {
            let error = match self.coordinator(group).await {
                Ok(broker) => match call(broker).await {
                    Ok(value) => return Ok(value),
                    Err(error) => error,
                },
                Err(error) => error,
            };
            self.coordinators.lock().remove(group);
            retry.after(error).await?;
        }
    }

    pub(super) async fn coordinator(&self, group: &str) -> Result<Broker, KafkaError> {
        let known = self.coordinators.lock().get(group).cloned();
        let address = match known {
            Some(address) => address,
            None => {
                let broker = self.any_broker().await?;
                let request = FindCoordinatorRequest::default().with_key(text(group));
                let answer = broker.call(&request, broker.version::<FindCoordinatorRequest>(0..=2)?).await?;
                KafkaError::check("FindCoordinator", answer.error_code)?;
                let address = address(&answer.host, answer.port);
                self.coordinators.lock().insert(group.into(), address.clone());
                address
            }
        };
        self.broker(&address, java_hash(group).cast_unsigned()).await
    }

    /// Whether a broker can say which partitions a group has offsets for, as it can from 0.10.2 on.
    pub async fn lists_offsets(&self, group: &str) -> Result<bool, KafkaError> {
        self.at_coordinator(
            group,
            |broker| async move { Ok(broker.version::<OffsetFetchRequest>(2..=5).is_ok()) },
        )
        .await
    }

    pub async fn deletes_offsets(&self, group: &str) -> Result<bool, KafkaError> {
        self.at_coordinator(group, |broker| async move {
            Ok(broker.version::<OffsetDeleteRequest>(0..=0).is_ok())
        })
        .await
    }

    /// The offsets of some partitions, or with `None` of all: see [`Self::lists_offsets`].
    pub async fn offsets(
        &self,
        group: &str,
        partitions: Option<&[TopicPartition]>,
    ) -> Result<BTreeMap<TopicPartition, Commit>, KafkaError> {
        // Old brokers give the same error for a partition that does not exist as for one that they, just started,
        // have not heard of. So they are asked only about those that exist, and the error is never "no offset".
        let mut existing = partitions.map(<[_]>::to_vec);
        if let Some(existing) = &mut existing {
            self.learn(existing, false).await?;
            let view = self.view.lock();
            existing.retain(|id| view.leader(id).is_some());
        }
        self.at_coordinator(group, |broker| fetch_offsets(broker, group, existing.as_deref())).await
    }

    /// The members that the broker coordinates. 0.8.2 coordinates none.
    pub async fn members(&self, group: &str) -> Result<Vec<Member>, KafkaError> {
        self.at_coordinator(group, |broker| describe(broker, group)).await
    }

    /// Commits in a holder's seat or from outside the group, one request at a time; `None` deletes. Gives the
    /// partitions refused.
    pub async fn commit(
        &self,
        group: &str,
        seat: Option<&Seat>,
        commits: &BTreeMap<TopicPartition, Option<Commit>>,
        retention: Duration,
    ) -> Result<BTreeMap<TopicPartition, KafkaError>, KafkaError> {
        let sets: Vec<_> = commits.iter().filter_map(|(id, commit)| Some((id, commit.as_ref()?))).collect();
        let deletes: Vec<_> =
            commits.iter().filter(|(_, commit)| commit.is_none()).map(|(id, _)| id).collect();
        let (mut refused, caller) =
            (BTreeMap::new(), seat.map_or(OUTSIDE, |it| (&it.member_id, it.generation)));
        for part in sets.chunks(COMMIT_PARTITIONS) {
            refused.extend(
                self.at_coordinator(group, |broker| commit(broker, group, part, retention, caller)).await?,
            );
        }
        for part in deletes.chunks(COMMIT_PARTITIONS) {
            refused.extend(self.at_coordinator(group, |broker| delete(broker, group, part)).await?);
        }
        Ok(refused)
    }

    /// The commits that an ACL would refuse. Nothing is committed.
    pub async fn denials(
        &self,
        group: &str,
        commits: &BTreeMap<TopicPartition, Option<Commit>>,
    ) -> Result<BTreeMap<TopicPartition, KafkaError>, KafkaError> {
        use ResponseError::{GroupAuthorizationFailed, TopicAuthorizationFailed};
        let mut sets: Vec<_> =
            commits.iter().filter_map(|(id, commit)| Some((id, commit.as_ref()?))).collect();
        sets.dedup_by_key(|(id, _)| id.topic.clone());
        let try_out = async |broker: Broker| match broker.version::<DescribeGroupsRequest>(0..=2) {
            // 0.8.2 has no ACLs, and would take a commit in any generation.
            Err(_) => Ok(BTreeMap::new()),
            Ok(_) => commit(broker, group, &sets, Duration::ZERO, NO_SUCH_GENERATION).await,
        };
        let mut refused =
            if sets.is_empty() { BTreeMap::new() } else { self.at_coordinator(group, &try_out).await? };
        refused.retain(|_, error| {
            matches!(
                error,
                KafkaError::Answer { error: GroupAuthorizationFailed | TopicAuthorizationFailed, .. }
            )
        });
        Ok(refused)
    }

    /// The consumer groups that the brokers list. 0.9 leaves out those with no members, and 0.8.2 lists none.
    pub async fn groups(&self) -> Result<BTreeSet<String>, KafkaError> {
        let mut retry = self.retry();
        loop {
            match self.list_groups().await {
                Ok(groups) => return Ok(groups),
                Err(error) => retry.after(error).await?,
            }
        }
    }

    async fn list_groups(&self) -> Result<BTreeSet<String>, KafkaError> {
        let mut groups = BTreeSet::new();
        for address in self.identity().await?.brokers.values() {
            let broker = self.broker(address, 0).await?;
            let Ok(version) = broker.version::<ListGroupsRequest>(0..=2) else { continue };
            let answer = broker.call(&ListGroupsRequest::default(), version).await?;
            KafkaError::check("ListGroups", answer.error_code)?;
            let consumers =
                answer.groups.iter().filter(|group| matches!(&*group.protocol_type, "" | "consumer"));
            groups.extend(consumers.map(|group| group.group_id.to_string()));
        }
        Ok(groups)
    }
}

async fn fetch_offsets(
    broker: Broker,
    group: &str,
    partitions: Option<&[TopicPartition]>,
) -> Result<BTreeMap<TopicPartition, Commit>, KafkaError> {
    const REQUEST: &str = "OffsetFetch";
    // v0 would read ZooKeeper.
    let version = broker.version::<OffsetFetchRequest>(if partitions.is_some() { 1..=5 } else { 2..=5 })?;
    let topics = partitions.map(|partitions| {
        let topics = by_topic(partitions.iter().map(|id| (id, id.partition))).into_iter();
        let ask = |(topic, numbers): (&Topic, _)| {
            OffsetFetchRequestTopic::default().with_name(topic.to_wire()).with_partition_indexes(numbers)
        };
        topics.map(ask).collect()
    });
    let request = OffsetFetchRequest::default().with_group_id(GroupId(text(group))).with_topics(topics);
    let answer = broker.call(&request, version).await?;
    KafkaError::check(REQUEST, answer.error_code)?;
    let (mut commits, mut missing) = (BTreeMap::new(), BTreeSet::from_iter(partitions.into_iter().flatten()));
    for topic in answer.topics {
        // Old brokers store commits under any name, and no consumer can use those.
        let Ok(name) = Topic::new(&topic.name) else { continue };
        for found in topic.partitions {
            KafkaError::check(REQUEST, found.error_code)?;
            let id = name.partition(found.partition_index);
            missing.remove(&id);
            let metadata = found.metadata.map(|metadata| metadata.to_string()).unwrap_or_default();
            commits.extend(
                Offset::from_wire(found.committed_offset).map(|offset| (id, Commit { offset, metadata })),
            );
        }
    }
    // At v1 a broker that is not the coordinator may answer with an empty list and no error.
    missing
        .pop_first()
        .map_or(Ok(commits), |id| Err(KafkaError::Incomplete { request: REQUEST, partition: id.clone() }))
}

/// A new-style consumer.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Member {
    pub name: String,
    /// None while the group rebalances, or if it is no group of consumers.
    pub partitions: Vec<TopicPartition>,
    /// A bridge's holder, which reads nothing.
    pub is_holder: bool,
}

impl Member {
    fn new<'a>(id: &str, host: &str, assigned: impl Iterator<Item = (&'a str, &'a Vec<i32>)>) -> Self {
        let topics = assigned.filter_map(|(name, numbers)| Some((Topic::new(name).ok()?, numbers)));
        let partitions =
            topics.flat_map(|(topic, numbers)| numbers.iter().map(move |number| topic.partition(*number)));
        Self { name: format!("{id} at {host}"), partitions: partitions.collect(), is_holder: false }
    }
}

async fn describe(broker: Broker, group: &str) -> Result<Vec<Member>, KafkaError> {
    let Ok(version) = broker.version::<DescribeGroupsRequest>(0..=4) else { return Ok(Vec::new()) };
    let ids = vec![GroupId(text(group))];
    let mut members = Vec::new();
    let mut dead = false;
    for found in
        broker.call(&DescribeGroupsRequest::default().with_groups(ids.clone()), version).await?.groups
    {
        KafkaError::check("DescribeGroups", found.error_code)?;
        dead = &*found.group_state == "Dead";
        for member in &found.members {
            let assigned = Assignment::decode(&member.member_assignment).unwrap_or_default().partitions;
            let assigned = assigned.iter().map(|(topic, numbers)| (topic.as_str(), numbers));
            let is_holder = member.group_instance_id.as_deref() == Some(INSTANCE_ID);
            members
                .push(Member { is_holder, ..Member::new(&member.member_id, &member.client_host, assigned) });
        }
    }
    // A group that uses Kafka 4's consumer protocol looks dead to the older request.
    if dead && broker.version::<ConsumerGroupDescribeRequest>(0..=0).is_ok() {
        let absent =
            [ResponseError::GroupIdNotFound, ResponseError::UnsupportedVersion].map(|error| error.code());
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(ids);
        for found in
            broker.call(&request, 0).await?.groups.iter().filter(|found| !absent.contains(&found.error_code))
        {
            KafkaError::check("ConsumerGroupDescribe", found.error_code)?;
            for member in &found.members {
                let assigned = member
                    .assignment
                    .topic_partitions
                    .iter()
                    .map(|it| (it.topic_name.as_str(), &it.partitions));
                members.push(Member::new(&member.member_id, &member.client_host, assigned));
            }
        }
    }
    members.sort_unstable();
    Ok(members)
}

/// Only v2 to v4 take a retention, without which an idle group's offsets expire. 0.8.2 has just v1, and counts
/// its retention from the time that the client names, so there that time is put ahead.
async fn commit(
    broker: Broker,
    group: &str,
    commits: &[(&TopicPartition, &Commit)],
    retention: Duration,
    (member_id, generation): (&str, i32),
) -> Result<BTreeMap<TopicPartition, KafkaError>, KafkaError> {
    let version = broker.version::<OffsetCommitRequest>(1..=4)?;
    let retention_ms = i64::try_from(retention.as_millis()).unwrap_or(i64::MAX);
    let entry = |id: &TopicPartition, commit: &Commit| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(id.partition)
            .with_committed_offset(commit.offset.0)
            .with_committed_metadata(Some(text(&commit.metadata)))
            .with_commit_timestamp(if version == 1 {
                Timestamp::now().0.saturating_add(retention_ms)
            } else {
                -1
            })
    };
    let topics = by_topic(commits.iter().map(|(id, commit)| (*id, entry(id, commit)))).into_iter().map(
        |(topic, entries)| {
            OffsetCommitRequestTopic::default().with_name(topic.to_wire()).with_partitions(entries)
        },
    );
    let request = OffsetCommitRequest::default()
        .with_group_id(GroupId(text(group)))
        .with_member_id(text(member_id))
        .with_generation_id_or_member_epoch(generation)
        .with_retention_time_ms(if version == 1 { -1 } else { retention_ms })
        .with_topics(topics.collect());
    let mut codes = Codes::new();
    for topic in broker.call(&request, version).await?.topics {
        let Ok(name) = Topic::new(&topic.name) else { continue };
        codes.extend(
            topic.partitions.iter().map(|found| (name.partition(found.partition_index), found.error_code)),
        );
    }
    refusals("OffsetCommit", commits.iter().map(|(id, _)| *id), codes)
}

async fn delete(
    broker: Broker,
    group: &str,
    partitions: &[&TopicPartition],
) -> Result<BTreeMap<TopicPartition, KafkaError>, KafkaError> {
    let entry =
        |id: &TopicPartition| OffsetDeleteRequestPartition::default().with_partition_index(id.partition);
    let topics =
        by_topic(partitions.iter().map(|id| (*id, entry(id)))).into_iter().map(|(topic, entries)| {
            OffsetDeleteRequestTopic::default().with_name(topic.to_wire()).with_partitions(entries)
        });
    let request =
        OffsetDeleteRequest::default().with_group_id(GroupId(text(group))).with_topics(topics.collect());
    let answer = broker.call(&request, broker.version::<OffsetDeleteRequest>(0..=0)?).await?;
    let mut codes: Codes = partitions.iter().map(|id| ((*id).clone(), answer.error_code)).collect();
    for topic in answer.topics {
        let Ok(name) = Topic::new(&topic.name) else { continue };
        codes.extend(
            topic.partitions.iter().map(|found| (name.partition(found.partition_index), found.error_code)),
        );
    }
    refusals("OffsetDelete", partitions.iter().copied(), codes)
}

/// Fails as a whole if another attempt may help.
fn refusals<'a>(
    request: &'static str,
    asked: impl Iterator<Item = &'a TopicPartition>,
    codes: Codes,
) -> Result<BTreeMap<TopicPartition, KafkaError>, KafkaError> {
    let (codes, mut refused) = (BTreeMap::from_iter(codes), BTreeMap::new());
    for id in asked {
        let code = *codes.get(id).ok_or_else(|| KafkaError::Incomplete { request, partition: id.clone() })?;
        match KafkaError::check(request, code) {
            Ok(()) => {}
            Err(error) if error.is_transient() && code != ResponseError::UnknownTopicOrPartition.code() => {
                return Err(error);
            }
            Err(error) => drop(refused.insert(id.clone(), error)),
        }
    }
    Ok(refused)
}
