//! How far each group that this broker coordinates is behind.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use futures::future::join_all;
use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use ottla_client::ConnectionOptions;
use ottla_wire::ids::{BrokerId, Offset, Topic, TopicPartition};

use super::sources::Sources;
use crate::cluster::codec::by_topic;
use crate::cluster::versions;
use crate::group::machine::{Answer, Listed, Request};
use crate::replica::LATEST;

/// Well inside Prometheus's usual scrape timeout of 10 s.
const PEER_PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Position {
    pub group: String,
    pub partition: TopicPartition,
    pub committed: Offset,
    /// `None` if the partition's leader did not answer. An unknown lag is never shown as 0.
    pub high_watermark: Option<Offset>,
}

pub(super) async fn positions(sources: &Sources, groups: &[Listed]) -> Vec<Position> {
    let mut positions = Vec::new();
    for listed in groups {
        let all = Request::Fetch { partitions: None, require_stable: false };
        let Ok(Answer::Offsets(offsets)) = sources.groups.ask(&listed.group, all).await else { continue };
        positions.extend(offsets.into_iter().filter_map(|fetched| {
            let committed = Offset::from_wire(fetched.commit.ok()??.offset.0)?;
            Some(Position {
                group: listed.group.clone(),
                partition: fetched.partition,
                committed,
                high_watermark: None,
            })
        }));
    }
    let mut by_leader = BTreeMap::<BrokerId, BTreeSet<TopicPartition>>::new();
    for Position { partition, .. } in &positions {
        let leader = sources
            .metadata
            .view()
            .partition(partition.topic.as_str(), partition.partition)
            .and_then(|info| info.leader);
        if let Some(leader) = leader {
            by_leader.entry(leader).or_default().insert(partition.clone());
        }
    }
    let asked = by_leader
        .into_iter()
        .map(|(leader, partitions)| tokio::time::timeout(PEER_PATIENCE, ask(sources, leader, partitions)));
    let ends: HashMap<_, _> = join_all(asked).await.into_iter().flatten().flatten().flatten().collect();
    for position in &mut positions {
        position.high_watermark = ends.get(&position.partition).copied();
    }
    positions
}

/// Asks as a consumer would, of this broker too.
async fn ask(
    sources: &Sources,
    leader: BrokerId,
    partitions: BTreeSet<TopicPartition>,
) -> Option<Vec<(TopicPartition, Offset)>> {
    let leader = sources.metadata.view().brokers.get(&leader)?.clone();
    let latest = |number| ListOffsetsPartition::default().with_partition_index(number).with_timestamp(LATEST);
    let topics = by_topic(partitions.into_iter().map(|id| (id.topic, latest(id.partition)))).into_iter();
    let topics = topics
        .map(|(topic, all)| ListOffsetsTopic::default().with_name(topic.to_wire()).with_partitions(all));
    let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(topics.collect());
    let options = ConnectionOptions::new(&format!("broker-{}-metrics", sources.membership.me.id));
    let connection = sources.dialer.dial(&leader, options).await.ok()?;
    let response = connection.call(&request, versions::list_offsets(sources.version)).await.ok()?;
    let answers =
        response.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |answer| (topic, answer)));
    let ends = answers.filter(|(_, answer)| answer.error_code == 0).filter_map(|(topic, answer)| {
        let end = Offset::from_wire(answer.old_style_offsets.first().copied().unwrap_or(answer.offset))?;
        Some((Topic::new(&topic.name).ok()?.partition(answer.partition_index), end))
    });
    Some(ends.collect())
}
