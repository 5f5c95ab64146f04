//! What the tests of moves share: Apache's tool, records to move, and a look at where they are.

use std::time::Instant;

use bytes::Bytes;
use kafka_protocol::messages::DescribeLogDirsRequest;
use ottla_tests::{Broker, Cluster, Kafka, Scratch, Tool, Znodes, until};
use ottla_wire::ids::Timestamp;
use ottla_wire::records::{self, Codec, Record};
use ottla_wire::version::Format;
use serde_json::{Value, json};

use crate::storage::requests::append;

pub const MIB: i64 = 1 << 20;

/// `file` goes to the option that `arguments` ends with.
#[track_caller]
pub fn reassign(kafka: Kafka, cluster: &Cluster, arguments: &str, file: &Value) -> String {
    let scratch = Scratch::new("plan");
    std::fs::write(scratch.join("plan.json"), file.to_string()).unwrap();
    let arguments = format!(
        "--bootstrap-server {} {arguments} {}",
        cluster.bootstrap(),
        scratch.join("plan.json").display()
    );
    kafka.tool(Tool::Class("org.apache.kafka.tools.reassign.ReassignPartitionsCommand"), &arguments).success()
}

/// The plans that the tool has printed: the present placement, and then any that it proposes.
pub fn plans_in(output: &str) -> Vec<Value> {
    output.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

pub fn plan(partitions: impl IntoIterator<Item = Value>) -> Value {
    json!({"version": 1, "partitions": Vec::from_iter(partitions)})
}

/// Waits until the partitions are on the brokers that a plan names.
#[track_caller]
pub fn await_placement(cluster: &Cluster, plan: &Value) {
    let znodes = cluster.zookeeper.znodes();
    for it in plan["partitions"].as_array().unwrap() {
        let path = format!("/brokers/topics/{}", it["topic"].as_str().unwrap());
        until(&it.to_string(), || {
            znodes.json(&path).unwrap()["partitions"][it["partition"].to_string()] == it["replicas"]
        });
    }
}

/// One record of this size.
pub fn filler(format: Format, bytes: usize) -> Bytes {
    let value = vec![b'x'; bytes];
    let record = Record { value: Some(&value), timestamp: Some(Timestamp::now()), ..Record::default() };
    records::build(format, Codec::None, [record]).unwrap()
}

/// Writes to partition 0, which this broker must lead.
pub fn fill(broker: &Broker, topic: &str, mebibytes: i64) {
    let (mut wire, batch) = (broker.connect(), filler(Format::V2, 64 << 10));
    (0..16 * mebibytes).for_each(|_| _ = append(&mut wire, topic, batch.clone()));
}

/// The log directory and the size of each of a topic's replicas on a broker, or of their future copies.
pub fn copies(broker: &Broker, topic: &str, are_future: bool) -> Vec<(String, i64)> {
    let mut found = Vec::new();
    for dir in broker.connect().call(&DescribeLogDirsRequest::default().with_topics(None), 2).results {
        let partitions =
            dir.topics.iter().filter(|it| it.name.as_str() == topic).flat_map(|it| &it.partitions);
        let wanted = partitions.filter(|it| it.is_future_key == are_future);
        found.extend(wanted.map(|it| (dir.log_dir.to_string(), it.partition_size)));
    }
    found
}

pub fn size(broker: &Broker, topic: &str) -> i64 {
    copies(broker, topic, false).iter().map(|(_, size)| size).sum()
}

/// Waits until a broker has so much of a topic. It may never be ahead of the rate by more than a second's worth
/// and two fetches, however slow the machine.
#[track_caller]
pub fn await_no_faster_than(broker: &Broker, topic: &str, bytes: i64, rate: i64, since: Instant) {
    until("the records to be copied", || {
        let (copied, seconds) = (size(broker, topic), since.elapsed().as_secs_f64());
        assert!(
            copied as f64 <= (seconds + 1.0) * rate as f64 + 2.0 * MIB as f64,
            "{copied} bytes in {seconds} s"
        );
        copied >= bytes
    });
}

/// Stores an entity's settings and tells the brokers, as `kafka-configs --zookeeper` does.
pub fn store(znodes: &Znodes, entity: &str, settings: Value) {
    znodes.set(&format!("/config/{entity}"), json!({"version": 1, "config": settings}).to_string());
    notify(znodes, json!({"version": 2, "entity_path": entity}));
}

pub fn notify(znodes: &Znodes, notice: Value) {
    // Clear of the numbers that ZooKeeper gives.
    let number = 1_000_000 + znodes.children("/config/changes").len();
    znodes.set(&format!("/config/changes/config_change_{number:010}"), notice.to_string());
}
