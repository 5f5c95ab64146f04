//! ListPartitionReassignments, v0. For the controller.
//!
//! A null list asks for every move. Partitions that are not moving, or do not exist, are left out.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_partition_reassignments_response::{
    OngoingPartitionReassignment, OngoingTopicReassignment,
};
use kafka_protocol::messages::{ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse};

use super::Call;
use super::access::Operation;
use super::call::controller_deadline;
use super::services::ControlServices;
use crate::cluster::codec::{by_topic, ids_to_wire};

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(
    call: &Call<'_, ControlServices>,
    request: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    let response = ListPartitionReassignmentsResponse::default().with_error_message(None);
    if let Err(error) = call.on_cluster(Operation::Describe) {
        return response.with_error_code(error.code());
    }
    let moving = tokio::time::timeout_at(
        controller_deadline(request.timeout_ms),
        call.services.controller.reassignments(),
    )
    .await;
    let mut moving = match moving.unwrap_or(Err(ResponseError::RequestTimedOut)) {
        Ok(moving) => moving,
        Err(error) => return response.with_error_code(error.code()),
    };
    if let Some(topics) = &request.topics {
        let asked: HashSet<(&str, i32)> = topics
            .iter()
            .flat_map(|topic| topic.partition_indexes.iter().map(|number| (topic.name.as_str(), *number)))
            .collect();
        moving.retain(|(id, _)| asked.contains(&(id.topic.as_str(), id.partition)));
    }
    let entries = moving.into_iter().map(|(id, placement)| {
        let entry = OngoingPartitionReassignment::default()
            .with_partition_index(id.partition)
            .with_replicas(ids_to_wire(&placement.replicas))
            .with_adding_replicas(ids_to_wire(&placement.adding))
            .with_removing_replicas(ids_to_wire(&placement.removing));
        (id.topic, entry)
    });
    let topics = by_topic(entries).into_iter();
    response.with_topics(
        topics
            .map(|(topic, all)| {
                OngoingTopicReassignment::default().with_name(topic.to_wire()).with_partitions(all)
            })
            .collect(),
    )
}
