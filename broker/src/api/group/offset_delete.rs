//! OffsetDelete, v0.
//!
//! It deletes from the offsets topic only, and never for a topic that a member reads.

use std::ops::RangeInclusive;

use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse};

use super::{each, merge};
use crate::api::Call;
use crate::api::access::Operation;
use crate::api::call::code;
use crate::api::services::GroupServices;
use crate::group::machine::Request;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(call: &Call<'_, GroupServices>, request: OffsetDeleteRequest) -> OffsetDeleteResponse {
    let (mut existing, mut checks) = (Vec::new(), Vec::new());
    for topic in &request.topics {
        let allowed = call.on_topic(Operation::Read, &topic.name);
        let found = topic
            .partitions
            .iter()
            .map(|it| allowed.and_then(|()| call.existing(&topic.name, it.partition_index)));
        checks.extend(found.map(|found| found.map(|partition| existing.push(partition))));
    }
    let mut outcomes = match each(call.ask_group(&request.group_id, Request::DeleteOffsets(existing)).await) {
        Ok(deleted) => merge(checks, deleted),
        Err(error) => return OffsetDeleteResponse::default().with_error_code(error.code()),
    };
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(partition, outcome)| {
            OffsetDeleteResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code(&outcome))
        });
        OffsetDeleteResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    OffsetDeleteResponse::default().with_topics(topics.collect())
}
