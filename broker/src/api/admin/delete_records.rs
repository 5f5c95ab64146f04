//! DeleteRecords, v0 to v2. For each partition's leader.
//!
//! -1 means the high watermark. The answer waits until the followers that are running have moved their
//! start too, so that a failover does not bring the records back.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_request::DeleteRecordsPartition;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use ottla_wire::ids::Offset;
use tokio::time::Instant;

use crate::api::Call;
use crate::api::access::Operation;
use crate::api::call::{code, deadline};
use crate::api::services::RecordServices;
use crate::replica::Partition;

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

const HIGH_WATERMARK: i64 = -1;
/// Followers tell their start with each fetch, and this request is too rare to be woken by them.
const POLL: Duration = Duration::from_millis(20);

pub async fn handle(call: &Call<'_, RecordServices>, request: DeleteRecordsRequest) -> DeleteRecordsResponse {
    let deadline = deadline(request.timeout_ms);
    let asked =
        request.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |asked| (topic, asked)));
    let advanced: Vec<_> = asked.map(|(topic, asked)| advance(call, &topic.name, asked)).collect();
    let storage = call.services.storage.clone();
    let saved = matches!(tokio::task::spawn_blocking(move || storage.save_starts()).await, Ok(Ok(())));

    let mut advanced = advanced.into_iter();
    let mut response = DeleteRecordsResponse::default();
    for topic in &request.topics {
        let mut results = Vec::new();
        for (asked, advanced) in topic.partitions.iter().zip(advanced.by_ref()) {
            let start = match advanced {
                Ok(_) if !saved => Err(ResponseError::KafkaStorageError),
                Ok((partition, target)) => followed(call, &partition, target, deadline).await,
                Err(error) => Err(error),
            };
            let result = DeleteRecordsPartitionResult::default().with_partition_index(asked.partition_index);
            results
                .push(result.with_error_code(code(&start)).with_low_watermark(Offset::to_wire(start.ok())));
        }
        response
            .topics
            .push(DeleteRecordsTopicResult::default().with_name(topic.name.clone()).with_partitions(results));
    }
    response
}

fn advance(
    call: &Call<'_, RecordServices>,
    topic: &str,
    asked: &DeleteRecordsPartition,
) -> Result<(Arc<Partition>, Offset), ResponseError> {
    call.on_topic(Operation::Delete, topic)?;
    let partition = call.services.replicas.get(topic, asked.partition_index)?;
    if partition.id.topic.is_internal() {
        return Err(ResponseError::InvalidTopicException);
    }
    let bounds = partition.bounds(None)?;
    if !partition.settings().delete {
        return Err(ResponseError::PolicyViolation);
    }
    let target = match asked.offset {
        HIGH_WATERMARK => bounds.high_watermark,
        offset => Offset::from_wire(offset).ok_or(ResponseError::OffsetOutOfRange)?,
    };
    partition.log.advance_start(target).map_err(|error| error.code())?;
    partition.wake_readers();
    tracing::info!(
        "partition {}: deleting the records below {target}, at the request of {}",
        partition.id,
        call.peer.address
    );
    Ok((partition, target))
}

/// Gives the lowest start among the running replicas, once that is at least `target`.
async fn followed(
    call: &Call<'_, RecordServices>,
    partition: &Partition,
    target: Offset,
    deadline: Instant,
) -> Result<Offset, ResponseError> {
    loop {
        let running: Vec<_> = call.services.metadata.view().brokers.keys().copied().collect();
        match partition.lowest_start(&running)? {
            start if start >= target => return Ok(start),
            _ if Instant::now() >= deadline => return Err(ResponseError::RequestTimedOut),
            _ => tokio::time::sleep(POLL).await,
        }
    }
}
