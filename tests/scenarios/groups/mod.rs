//! Consumer groups and their offsets, on running brokers.

pub mod bridges;
mod failover;
mod membership;
mod offsets_topic;
mod tools;
mod znodes;

use kafka_protocol::messages::OffsetCommitRequest;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use ottla_tests::{Client, Cluster, Program, Wire, text};

/// One broker, with the numbers up to `records` in the six partitions of "weblogs".
fn weblogs(records: u64, settings: &[(&str, &str)]) -> Cluster {
    let cluster = Cluster::single(Program::Ottla, settings);
    cluster.create_topic("weblogs", 6, 1, &[]);
    produce(&cluster, 0..records);
    cluster
}

fn produce(cluster: &Cluster, numbers: std::ops::Range<u64>) {
    let mut producer = Client::Librdkafka.at(&cluster.endpoints()).producer("weblogs");
    producer.send_numbered(numbers, 6);
    producer.flush();
}

/// A commit of partitions and offsets of "weblogs", from a client that is no member.
fn commit_request(group: &str, offsets: impl IntoIterator<Item = (i32, i64)>) -> OffsetCommitRequest {
    let partition = |(index, offset)| {
        OffsetCommitRequestPartition::default().with_partition_index(index).with_committed_offset(offset)
    };
    let topic = OffsetCommitRequestTopic::default()
        .with_name(text("weblogs"))
        .with_partitions(offsets.into_iter().map(partition).collect());
    OffsetCommitRequest::default().with_group_id(text(group)).with_topics(vec![topic])
}

/// Returns the first error code.
pub fn commit(
    wire: &mut Wire,
    group: &str,
    offsets: impl IntoIterator<Item = (i32, i64)>,
    version: i16,
) -> i16 {
    let answer = wire.call(&commit_request(group, offsets), version);
    answer.topics[0].partitions.iter().map(|it| it.error_code).find(|code| *code != 0).unwrap_or(0)
}
