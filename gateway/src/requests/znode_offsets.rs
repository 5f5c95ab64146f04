//! OffsetCommit and OffsetFetch v0, which keep offsets in ZooKeeper.
//!
//! That passes Kafka's ACLs by, so Kafka is asked first, on the client's own connection, what the client may do.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponsePartition, OffsetFetchResponseTopic,
};
use kafka_protocol::messages::{
    DescribeGroupsRequest, MetadataRequest, OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest,
    OffsetFetchResponse, TopicName,
};
use ottla_operations::excerpt;
use ottla_server::Closed;
use ottla_server::znode_offsets::ZnodeOffsets;
use ottla_wire::ids::{Offset, Topic, TopicPartition};

use crate::link::{Call, Link, Reply};
use crate::shared::Shared;

/// The default of `offset.metadata.max.bytes`. Znodes keep no metadata, but Kafka checked it all the same.
const MAX_METADATA_CHARACTERS: usize = 4096;

type Outcome<T> = Result<T, ResponseError>;

/// The number of partitions of each topic, as far as the client may know.
struct Topics(BTreeMap<TopicName, Outcome<usize>>);

impl Topics {
    async fn ask(link: &mut Link<'_>, call: &Call, names: &BTreeSet<&TopicName>) -> Result<Self, Closed> {
        let asked = names.iter().map(|name| MetadataRequestTopic::default().with_name(Some((*name).clone())));
        let request = MetadataRequest::default()
            .with_topics(Some(asked.collect()))
            .with_allow_auto_topic_creation(false);
        let topics = link.call(call, &request, 4).await?.topics.into_iter().filter_map(|topic| {
            let count = match ResponseError::try_from_code(topic.error_code) {
                None => Ok(topic.partitions.len()),
                Some(InvalidTopicException) => Err(UnknownTopicOrPartition),
                Some(error) => Err(error),
            };
            Some((topic.name?, count))
        });
        Ok(Self(topics.collect()))
    }

    fn find(&self, name: &TopicName, index: i32) -> Outcome<TopicPartition> {
        let count = self.0.get(name).copied().unwrap_or(Err(UnknownServerError))?;
        let topic = Topic::new(name).ok().filter(|_| usize::try_from(index).is_ok_and(|index| index < count));
        topic.map(|topic| topic.partition(index)).ok_or(UnknownTopicOrPartition)
    }
}

fn store<'a>(shared: &'a Shared, call: &Call) -> Outcome<&'a ZnodeOffsets> {
    if shared.znode_offsets.is_none() && shared.traffic.may_warn() {
        let client = excerpt(call.client_id.as_str());
        tracing::warn!(
            "client {client} keeps its offsets in ZooKeeper, and is refused: start the gateway with --zookeeper"
        );
    }
    shared.znode_offsets.as_ref().ok_or(UnsupportedVersion)
}

fn code<T>(outcome: &Outcome<T>) -> i16 {
    outcome.as_ref().err().map_or(0, ResponseError::code)
}

pub async fn commit(link: &mut Link<'_>, call: &Call, shared: &Shared) -> Result<Reply, Closed> {
    let request: OffsetCommitRequest = call.decode()?;
    let (store, names) = (store(shared, call), request.topics.iter().map(|topic| &topic.name).collect());
    let allowed = may_commit(link, call, &request, &names).await?;
    let topics = Topics::ask(link, call, &names).await?;
    let check = |name: &TopicName, asked: &OffsetCommitRequestPartition| {
        allowed.get(name).copied().unwrap_or(Err(UnknownServerError))?;
        let partition = topics.find(name, asked.partition_index)?;
        let metadata = asked.committed_metadata.as_deref().unwrap_or_default();
        if metadata.encode_utf16().count() > MAX_METADATA_CHARACTERS {
            Err(OffsetMetadataTooLarge)
        } else {
            Ok(partition)
        }
    };
    let all = request.topics.iter().flat_map(|topic| topic.partitions.iter().map(|it| (&topic.name, it)));
    let offsets =
        all.filter_map(|(name, it)| Some((check(name, it).ok()?, Offset::from_wire(it.committed_offset))));
    let offsets = BTreeMap::from_iter(offsets);
    let stored = match store {
        Ok(store) => store.commit(&request.group_id, offsets).await,
        Err(error) => Err(error),
    };
    let outcome = |name, asked| {
        let partition = check(name, asked)?;
        stored.as_ref().map_err(|error| *error)?.get(&partition).copied().unwrap_or(Err(UnknownServerError))
    };
    let answers = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(asked.partition_index)
                .with_error_code(code(&outcome(&topic.name, asked)))
        });
        OffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    call.reply(&OffsetCommitResponse::default().with_topics(answers.collect()))
}

/// Commits to a partition that cannot exist. Any broker checks the group's and the topic's ACLs before it says so.
async fn may_commit(
    link: &mut Link<'_>,
    call: &Call,
    request: &OffsetCommitRequest,
    names: &BTreeSet<&TopicName>,
) -> Result<BTreeMap<TopicName, Outcome<()>>, Closed> {
    let topics = names.iter().map(|name| {
        let nowhere = OffsetCommitRequestPartition::default().with_partition_index(-1);
        OffsetCommitRequestTopic::default().with_name((*name).clone()).with_partitions(vec![nowhere])
    });
    let trial =
        OffsetCommitRequest::default().with_group_id(request.group_id.clone()).with_topics(topics.collect());
    let verdicts = link.call(call, &trial, 2).await?.topics.into_iter().filter_map(|topic| {
        let error = ResponseError::try_from_code(topic.partitions.first()?.error_code)?;
        Some((topic.name, if error == UnknownTopicOrPartition { Ok(()) } else { Err(error) }))
    });
    Ok(verdicts.collect())
}

pub async fn fetch(link: &mut Link<'_>, call: &Call, shared: &Shared) -> Result<Reply, Closed> {
    let request: OffsetFetchRequest = call.decode()?;
    let asked = request.topics.unwrap_or_default();
    let store = store(shared, call);

    // Any broker checks the group's ACLs before it says that it is not the coordinator.
    let describe = DescribeGroupsRequest::default().with_groups(vec![request.group_id.clone()]);
    let described = link.call(call, &describe, 0).await?.groups.pop();
    let allowed = match described.map(|group| ResponseError::try_from_code(group.error_code)) {
        Some(None | Some(NotCoordinator | CoordinatorNotAvailable | CoordinatorLoadInProgress)) => Ok(()),
        refused => Err(refused.flatten().unwrap_or(UnknownServerError)),
    };
    let topics = Topics::ask(link, call, &asked.iter().map(|topic| &topic.name).collect()).await?;
    let all = asked
        .iter()
        .flat_map(|topic| topic.partition_indexes.iter().map(|index| topics.find(&topic.name, *index)));
    let partitions = Vec::from_iter(all.flatten().collect::<BTreeSet<_>>());
    let stored = match allowed.and(store) {
        Ok(store) => store.fetch(&request.group_id, &partitions).await,
        Err(error) => Err(error),
    };
    let outcome = |name, index| {
        let (stored, partition) = (stored.as_ref().map_err(|error| *error)?, topics.find(name, index)?);
        partitions.binary_search(&partition).map_or(Err(UnknownServerError), |place| stored[place])
    };
    let answers = asked.iter().map(|topic| {
        let partitions = topic.partition_indexes.iter().map(|index| {
            let found = outcome(&topic.name, *index);
            OffsetFetchResponsePartition::default()
                .with_partition_index(*index)
                .with_error_code(code(&found))
                .with_committed_offset(Offset::to_wire(found.ok().flatten()))
        });
        OffsetFetchResponseTopic::default()
            .with_name(topic.name.clone())
            .with_partitions(partitions.collect())
    });
    call.reply(&OffsetFetchResponse::default().with_topics(answers.collect()))
}
