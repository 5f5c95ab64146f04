//! StopReplica, v0 to v4. From the controller.
//!
//! From v1 it names the broker's epoch, and from v3 each partition's leader epoch.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::stop_replica_response::StopReplicaPartitionError;
use kafka_protocol::messages::{StopReplicaRequest, StopReplicaResponse};

use super::Call;
use super::call::code;
use super::services::ControlServices;
use crate::cluster::codec;

pub const VERSIONS: RangeInclusive<i16> = 0..=4;

pub async fn handle(call: &Call<'_, ControlServices>, request: StopReplicaRequest) -> StopReplicaResponse {
    let refusal = |error: ResponseError| StopReplicaResponse::default().with_error_code(error.code());
    if let Err(error) = call.as_broker() {
        return refusal(error);
    }
    let Ok((stamp, stops)) = codec::read_stop_replica(&request) else {
        return refusal(ResponseError::InvalidTopicException);
    };
    let results = match call.services.replicas.stop(&stamp, stops.clone()).await {
        Ok(results) => results,
        Err(error) => return refusal(error),
    };
    let entries = stops.iter().zip(results).map(|(stop, result)| {
        let entry = StopReplicaPartitionError::default().with_topic_name(stop.id.topic.to_wire());
        entry.with_partition_index(stop.id.partition).with_error_code(code(&result))
    });
    StopReplicaResponse::default().with_partition_errors(entries.collect())
}
