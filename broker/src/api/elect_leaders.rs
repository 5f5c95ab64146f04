//! ElectLeaders, v0 to v2. For the controller.
//!
//! v0 is always a preferred election. An unclean one takes the live replica with the longest log, and
//! is also how an operator ends the wait for a replica that will not come back.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse, TopicName};
use ottla_wire::ids::{Topic, TopicPartition};

use super::Call;
use super::access::Operation;
use super::call::{code, controller_deadline};
use super::services::ControlServices;
use crate::cluster::View;
use crate::cluster::codec::by_topic;

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

pub async fn handle(call: &Call<'_, ControlServices>, request: ElectLeadersRequest) -> ElectLeadersResponse {
    let mut response = ElectLeadersResponse::default();
    let mut asked: Vec<TopicPartition> = Vec::new();
    for topic in request.topic_partitions.iter().flatten() {
        match Topic::new(&topic.topic) {
            Ok(name) => asked.extend(topic.partitions.iter().map(|number| name.partition(*number))),
            Err(_) => {
                let unknown = topic
                    .partitions
                    .iter()
                    .map(|number| (*number, Err(ResponseError::UnknownTopicOrPartition)));
                response.replica_election_results.push(entry(topic.topic.clone(), unknown));
            }
        }
    }
    let named = request.topic_partitions.is_some().then(|| asked.clone());
    let results =
        elect(call, named, request.election_type, request.timeout_ms).await.unwrap_or_else(|error| {
            response.error_code = if call.version >= 1 { error.code() } else { 0 };
            asked.into_iter().map(|id| (id, Err(error))).collect()
        });
    let topics = by_topic(results.into_iter().map(|(id, result)| (id.topic, (id.partition, result))));
    response
        .replica_election_results
        .extend(topics.into_iter().map(|(topic, results)| entry(topic.to_wire(), results)));
    response
}

type Results = Vec<(TopicPartition, Result<(), ResponseError>)>;

/// An election counts as done once this broker shows its outcome to clients.
async fn elect(
    call: &Call<'_, ControlServices>,
    named: Option<Vec<TopicPartition>>,
    kind: i8,
    timeout_ms: i32,
) -> Result<Results, ResponseError> {
    call.on_cluster(Operation::Alter)?;
    let forced = match kind {
        0 | 1 => kind == 1,
        _ => return Err(ResponseError::InvalidRequest),
    };
    let deadline = controller_deadline(timeout_ms);
    let elected = tokio::time::timeout_at(deadline, call.services.controller.elect(named, forced)).await;
    let mut results = elected.map_err(|_| ResponseError::RequestTimedOut)??;
    let shown = |view: &View, id: &TopicPartition| {
        let info = view.partition(id.topic.as_str(), id.partition);
        info.is_some_and(|info| {
            info.leader.is_some_and(|leader| forced || info.replicas.first() == Some(&leader))
        })
    };
    let patience = deadline.saturating_duration_since(tokio::time::Instant::now());
    let metadata = &call.services.metadata;
    metadata
        .wait_for(patience, |view| results.iter().all(|(id, result)| result.is_err() || shown(view, id)))
        .await;
    let view = metadata.view();
    for (_, result) in results.iter_mut().filter(|(id, result)| result.is_ok() && !shown(&view, id)) {
        *result = Err(ResponseError::RequestTimedOut);
    }
    Ok(results)
}

fn entry(
    topic: TopicName,
    results: impl IntoIterator<Item = (i32, Result<(), ResponseError>)>,
) -> ReplicaElectionResult {
    let results = results.into_iter().map(|(number, result)| {
        PartitionResult::default()
            .with_partition_id(number)
            .with_error_code(code(&result))
            .with_error_message(None)
    });
    ReplicaElectionResult::default().with_topic(topic).with_partition_result(results.collect())
}
