//! AlterReplicaLogDirs, v0 to v2. The answer comes once a move has begun; DescribeLogDirs shows how far it is.
//!
//! For a replica that this broker does not have yet the answer is "replica not available", on which Kafka's
//! tool tries again, and the directory is remembered for when the replica comes.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_replica_log_dirs_response::{
    AlterReplicaLogDirPartitionResult, AlterReplicaLogDirTopicResult,
};
use kafka_protocol::messages::{AlterReplicaLogDirsRequest, AlterReplicaLogDirsResponse};
use ottla_wire::ids::Topic;

use crate::api::Call;
use crate::api::access::Operation;
use crate::api::call::code;
use crate::api::services::RecordServices;
use crate::log::MoveError;

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

pub async fn handle(
    call: &Call<'_, RecordServices>,
    request: AlterReplicaLogDirsRequest,
) -> AlterReplicaLogDirsResponse {
    let (allowed, mut response) = (call.on_cluster(Operation::Alter), AlterReplicaLogDirsResponse::default());
    let asked: Vec<_> =
        request.dirs.iter().flat_map(|dir| dir.topics.iter().map(move |topic| (dir, topic))).collect();
    for (dir, topic) in asked {
        let mut results = Vec::new();
        for &number in &topic.partitions {
            let outcome = match allowed {
                Ok(()) => alter(call, &topic.name, number, dir.path.as_str().into()).await,
                refused => refused,
            };
            let result = AlterReplicaLogDirPartitionResult::default().with_partition_index(number);
            results.push(result.with_error_code(code(&outcome)));
        }
        let result = AlterReplicaLogDirTopicResult::default().with_topic_name(topic.name.clone());
        response.results.push(result.with_partitions(results));
    }
    response
}

async fn alter(
    call: &Call<'_, RecordServices>,
    topic: &str,
    number: i32,
    dir: PathBuf,
) -> Result<(), ResponseError> {
    let RecordServices { storage, replicas, .. } = call.services;
    storage.check_destination(&dir).map_err(|error| error.code())?;
    let exists = !matches!(replicas.get(topic, number), Err(ResponseError::UnknownTopicOrPartition));
    let topic = Topic::new(topic).ok().filter(|_| exists).ok_or(ResponseError::UnknownTopicOrPartition)?;
    let storage = storage.clone();
    let begun = tokio::task::spawn_blocking(move || {
        let id = topic.partition(number);
        storage.move_log(&id, &dir).map_err(|error| {
            // The answer has no place for a reason.
            if !matches!(error, MoveError::NoReplica) {
                tracing::warn!("{id} cannot be moved to {}: {error}", dir.display());
            }
            error.code()
        })
    });
    begun.await.map_err(|_| ResponseError::UnknownServerError)?
}
