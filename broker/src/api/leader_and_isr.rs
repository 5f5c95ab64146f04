//! LeaderAndIsr, v0 to v7. From the controller.
//!
//! From v2 it names the broker's epoch, and from v5 the response names topics by id.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::leader_and_isr_response::{LeaderAndIsrPartitionError, LeaderAndIsrTopicError};
use kafka_protocol::messages::{LeaderAndIsrRequest, LeaderAndIsrResponse};

use super::Call;
use super::call::code;
use super::services::ControlServices;
use crate::cluster::codec;

pub const VERSIONS: RangeInclusive<i16> = 0..=7;

pub async fn handle(call: &Call<'_, ControlServices>, request: LeaderAndIsrRequest) -> LeaderAndIsrResponse {
    let refusal = |error: ResponseError| LeaderAndIsrResponse::default().with_error_code(error.code());
    if let Err(error) = call.as_broker() {
        return refusal(error);
    }
    let Ok((stamp, infos)) = codec::read_leader_and_isr(&request) else {
        return refusal(ResponseError::InvalidTopicException);
    };
    let results = match call.services.replicas.assign(&stamp, infos).await {
        Ok(results) => results,
        Err(error) => return refusal(error),
    };
    let mut entries = results.into_iter().map(|(id, result)| {
        let name = if call.version < 5 { id.topic.to_wire() } else { Default::default() };
        let entry = LeaderAndIsrPartitionError::default().with_topic_name(name);
        entry.with_partition_index(id.partition).with_error_code(code(&result))
    });
    if call.version < 5 {
        return LeaderAndIsrResponse::default().with_partition_errors(entries.collect());
    }
    let topics = request.topic_states.iter().map(|topic| {
        let entries = entries.by_ref().take(topic.partition_states.len()).collect();
        LeaderAndIsrTopicError::default().with_topic_id(topic.topic_id).with_partition_errors(entries)
    });
    LeaderAndIsrResponse::default().with_topics(topics.collect())
}
