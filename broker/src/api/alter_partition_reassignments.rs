//! AlterPartitionReassignments, v0. For the controller.
//!
//! A null list of replicas calls a move off. The answer comes once the move is stored, not finished.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::{AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse};
use ottla_wire::ids::Topic;

use super::Call;
use super::access::Operation;
use super::call::{code, controller_deadline};
use super::services::ControlServices;
use crate::cluster::codec::ids_from_wire;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(
    call: &Call<'_, ControlServices>,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let response = AlterPartitionReassignmentsResponse::default().with_error_message(None);
    if let Err(error) = call.on_cluster(Operation::Alter) {
        return response.with_error_code(error.code());
    }
    let legal =
        request.topics.iter().filter_map(|topic| Some((Topic::new(&topic.name).ok()?, &topic.partitions)));
    let moves = legal.flat_map(|(topic, partitions)| {
        partitions.iter().map(move |asked| {
            (topic.partition(asked.partition_index), asked.replicas.as_deref().map(ids_from_wire))
        })
    });
    let started = tokio::time::timeout_at(
        controller_deadline(request.timeout_ms),
        call.services.controller.reassign(moves.collect()),
    )
    .await;
    let mut results = match started.unwrap_or(Err(ResponseError::RequestTimedOut)) {
        Ok(results) => results.into_iter(),
        Err(error) => return response.with_error_code(error.code()),
    };
    let topics = request.topics.iter().map(|topic| {
        let answers = topic.partitions.iter().map(|asked| {
            let result = Topic::new(&topic.name).ok().and_then(|_| results.next());
            let result = result.unwrap_or(Err(ResponseError::UnknownTopicOrPartition));
            let hint = (result == Err(ResponseError::InvalidReplicaAssignment))
                .then(|| "replicas must be one or more different brokers, and new ones must be alive".into());
            let answer = ReassignablePartitionResponse::default().with_partition_index(asked.partition_index);
            answer.with_error_code(code(&result)).with_error_message(hint)
        });
        ReassignableTopicResponse::default().with_name(topic.name.clone()).with_partitions(answers.collect())
    });
    response.with_responses(topics.collect())
}
