//! DescribeLogDirs, v0 to v4. A null list asks for all partitions. From v4 the answer has the disks' sizes.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse};
use ottla_wire::ids::TopicPartition;

use crate::api::Call;
use crate::api::access::Operation;
use crate::api::services::RecordServices;
use crate::cluster::codec::by_topic;
use crate::log::LogDirReport;

pub const VERSIONS: RangeInclusive<i16> = 0..=4;

pub async fn handle(
    call: &Call<'_, RecordServices>,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    if let Err(error) = call.on_cluster(Operation::Describe) {
        return DescribeLogDirsResponse::default().with_error_code(error.code());
    }
    let storage = call.services.storage.clone();
    let Ok(folders) = tokio::task::spawn_blocking(move || storage.folders()).await else {
        return DescribeLogDirsResponse::default().with_error_code(ResponseError::UnknownServerError.code());
    };
    let named = request
        .topics
        .iter()
        .flatten()
        .flat_map(|asked| asked.partitions.iter().map(|&number| (asked.topic.as_str(), number)));
    let named: HashSet<_> = named.collect();
    let wanted =
        |id: &TopicPartition| request.topics.is_none() || named.contains(&(id.topic.as_str(), id.partition));
    DescribeLogDirsResponse::default()
        .with_results(folders.iter().map(|folder| describe(folder, wanted)).collect())
}

fn describe(folder: &LogDirReport, wanted: impl Fn(&TopicPartition) -> bool) -> DescribeLogDirsResult {
    let signed = |bytes: u64| i64::try_from(bytes).unwrap_or(i64::MAX);
    let partitions = folder.logs.iter().filter(|log| wanted(log.partition())).map(|log| {
        let entry = DescribeLogDirsPartition::default().with_partition_index(log.partition().partition);
        (log.partition().topic.clone(), entry.with_partition_size(signed(log.size())))
    });
    let futures = folder.arriving.iter().filter(|it| wanted(&it.partition)).map(|it| {
        let entry = DescribeLogDirsPartition::default().with_partition_index(it.partition.partition);
        let entry = entry.with_is_future_key(true).with_offset_lag(it.offsets_left);
        (it.partition.topic.clone(), entry.with_partition_size(signed(it.bytes_copied)))
    });
    let mut partitions: Vec<_> = partitions.chain(futures).collect();
    partitions.sort_by(|(a, _), (b, _)| a.cmp(b));
    let topics = by_topic(partitions).into_iter().map(|(topic, partitions)| {
        DescribeLogDirsTopic::default().with_name(topic.to_wire()).with_partitions(partitions)
    });
    let (total, usable) =
        folder.total_and_usable_bytes.map_or((-1, -1), |(total, usable)| (signed(total), signed(usable)));
    DescribeLogDirsResult::default()
        .with_log_dir(folder.path.display().to_string().into())
        .with_error_code(folder.fault.as_ref().map_or(0, |_| ResponseError::KafkaStorageError.code()))
        .with_topics(topics.collect())
        .with_total_bytes(total)
        .with_usable_bytes(usable)
}
