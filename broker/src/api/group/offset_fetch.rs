//! OffsetFetch, v0 to v9.
//!
//! v0 reads znodes, on any broker, and tells "no offset" with an error. Later versions read the offsets
//! topic. Below v2 a failure is told on each partition; from v2 null asks for all of them, and from v8
//! a request may be about several groups.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::offset_fetch_response::*;
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse, TopicName};
use ottla_wire::ids::{LeaderEpoch, Offset, Topic, TopicPartition};
use ottla_wire::offsets_topic::Commit;
use ottla_zk_schema::acls::Kind;

use super::{distinct, error_of, for_each_group};
use crate::api::Call;
use crate::api::access::Operation;
use crate::api::call::code;
use crate::api::services::GroupServices;
use crate::group::machine::{Answer, Fetched, Request};

pub const VERSIONS: RangeInclusive<i16> = 0..=9;

type Asked = Vec<(TopicName, Vec<i32>)>;
type Found = Result<Option<Commit>, ResponseError>;
type Table = Vec<(TopicName, Vec<(i32, Found)>)>;

/// The two layouts of the response have the same fields in types of their own.
macro_rules! topics {
    ($table:expr, $topic:ident, $partition:ident) => {
        $table
            .into_iter()
            .map(|(name, partitions)| {
                let partitions = partitions.into_iter().map(|(index, found)| {
                    let entry =
                        $partition::default().with_partition_index(index).with_error_code(code(&found));
                    let commit =
                        found.ok().flatten().unwrap_or(Commit { offset: Offset(-1), ..Commit::default() });
                    entry
                        .with_committed_offset(commit.offset.0)
                        .with_committed_leader_epoch(LeaderEpoch::to_wire(commit.leader_epoch))
                        .with_metadata(Some(commit.metadata.into()))
                });
                $topic::default().with_name(name).with_partitions(partitions.collect())
            })
            .collect()
    };
}

pub async fn handle(call: &Call<'_, GroupServices>, request: OffsetFetchRequest) -> OffsetFetchResponse {
    if call.version >= 8 {
        let groups = distinct(request.groups, |group| &group.group_id)
            .map(|group| one_of_several(call, group, request.require_stable));
        return OffsetFetchResponse::default().with_groups(for_each_group(groups.collect()).await);
    }
    let asked: Option<Asked> =
        request.topics.map(|topics| topics.into_iter().map(|it| (it.name, it.partition_indexes)).collect());
    let table = fetch(call, &request.group_id, asked.as_ref(), request.require_stable).await;
    let (error_code, table) = match table {
        Err(error) if call.version < 2 => (0, lay_out(&asked.unwrap_or_default(), |_, _| Err(error))),
        table => (code(&table), table.unwrap_or_default()),
    };
    let topics = topics!(table, OffsetFetchResponseTopic, OffsetFetchResponsePartition);
    OffsetFetchResponse::default().with_error_code(error_code).with_topics(topics)
}

async fn one_of_several(
    call: &Call<'_, GroupServices>,
    group: OffsetFetchRequestGroup,
    require_stable: bool,
) -> OffsetFetchResponseGroup {
    let asked: Option<Asked> =
        group.topics.map(|topics| topics.into_iter().map(|it| (it.name, it.partition_indexes)).collect());
    let table = fetch(call, &group.group_id, asked.as_ref(), require_stable).await;
    OffsetFetchResponseGroup::default()
        .with_group_id(group.group_id)
        .with_error_code(code(&table))
        .with_topics(topics!(
            table.unwrap_or_default(),
            OffsetFetchResponseTopics,
            OffsetFetchResponsePartitions
        ))
}

async fn fetch(
    call: &Call<'_, GroupServices>,
    group: &str,
    asked: Option<&Asked>,
    require_stable: bool,
) -> Result<Table, ResponseError> {
    call.on_group(Operation::Describe, group)?;
    let partitions = asked.map(|asked| {
        let topics = asked.iter().filter_map(|(name, indexes)| Some((Topic::new(name).ok()?, indexes)));
        topics
            .flat_map(|(topic, indexes)| indexes.iter().map(move |index| topic.partition(*index)))
            .collect::<BTreeSet<_>>()
    });
    let partitions = partitions.map(Vec::from_iter);
    let (fetched, absent) = if call.version == 0 {
        (
            from_znodes(call, group, partitions.unwrap_or_default()).await?,
            Err(ResponseError::UnknownTopicOrPartition),
        )
    } else {
        match call.ask_group(group, Request::Fetch { partitions, require_stable }).await {
            Ok(Answer::Offsets(fetched)) => (fetched, Ok(None)),
            other => return Err(error_of(&other)),
        }
    };
    let mut found = BTreeMap::<Topic, BTreeMap<i32, Found>>::new();
    for Fetched { partition, commit } in fetched {
        found.entry(partition.topic).or_default().insert(partition.partition, commit);
    }
    Ok(match asked {
        Some(asked) => lay_out(asked, |topic, index| {
            call.on_topic(Operation::Describe, topic)?;
            found.get(topic).and_then(|it| it.get(&index)).unwrap_or(&absent).clone()
        }),
        None => found
            .into_iter()
            .filter(|(topic, _)| call.allows(Operation::Describe, Kind::Topic, topic.as_str()))
            .map(|(topic, partitions)| (topic.to_wire(), partitions.into_iter().collect()))
            .collect(),
    })
}

async fn from_znodes(
    call: &Call<'_, GroupServices>,
    group: &str,
    mut partitions: Vec<TopicPartition>,
) -> Result<Vec<Fetched>, ResponseError> {
    partitions.retain(|it| {
        call.existing(it.topic.as_str(), it.partition) != Err(ResponseError::UnknownTopicOrPartition)
    });
    let offsets = call.services.znode_offsets.fetch(group, &partitions).await?;
    let commit = |offset: Option<Offset>| offset.map(|offset| Commit { offset, ..Commit::default() });
    Ok(partitions
        .into_iter()
        .zip(offsets)
        .map(|(partition, offset)| Fetched { partition, commit: offset.map(commit) })
        .collect())
}

/// In the order of the request. A partition asked for many times is answered once, which bounds the response.
fn lay_out(asked: &Asked, find: impl Fn(&str, i32) -> Found) -> Table {
    let mut seen = BTreeSet::new();
    let mut table = Table::new();
    for (name, indexes) in asked {
        let new = indexes.iter().filter(|index| seen.insert((name, **index)));
        table.push((name.clone(), new.map(|index| (*index, find(name, *index))).collect()));
    }
    table
}
