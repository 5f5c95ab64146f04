//! Quotas, throttles and moves between log directories, beside Apache Kafka 3.9 and through a hand-back.

use std::time::Instant;

use kafka_protocol::messages::AlterReplicaLogDirsRequest;
use kafka_protocol::messages::alter_replica_log_dirs_request::{AlterReplicaLogDir, AlterReplicaLogDirTopic};
use ottla_tests::{Broker, Cluster, Kafka, Program, Scratch, ZooKeeper, ZooKeeperRelease, text, until};
use ottla_wire::version::Format;
use serde_json::json;

use super::quotas::{set_quota, throttle_time};
use super::reassigning::{MIB, await_no_faster_than, copies, fill, filler, plan, size};
use crate::admin::requests::{BROKER, set};
use crate::storage::requests::{append, contents, fetch, list_offset};

const KAFKA: Program = Program::Kafka(Kafka::V3_9);

pub fn move_to(dir: &str, topic: &str, partition: i32) -> AlterReplicaLogDirsRequest {
    let topic = AlterReplicaLogDirTopic::default().with_name(text(topic)).with_partitions(vec![partition]);
    AlterReplicaLogDirsRequest::default()
        .with_dirs(vec![AlterReplicaLogDir::default().with_path(text(dir)).with_topics(vec![topic])])
}

fn set_rate(broker: &Broker, key: &str, rate: i64) {
    let request = set(BROKER, &broker.id().to_string(), key, &rate.to_string());
    assert_eq!(broker.connect().call(&request, 1).responses[0].error_code, 0);
}

#[test]
#[ignore = "starts Kafka three times; `make soak` runs it"]
fn what_either_program_has_set_or_begun_the_other_enforces_and_finishes() {
    let zookeeper = ZooKeeper::start(ZooKeeperRelease::V3_8);
    let brokers =
        [(KAFKA, 1), (Program::Ottla, 2)].map(|(program, id)| Broker::start(program, id, &zookeeper, &[]));
    let mut cluster = Cluster { brokers: brokers.into(), zookeeper };
    let (znodes, [kafka, ottla]) = (cluster.zookeeper.znodes(), &cluster.brokers[..]) else { unreachable!() };

    // Ottla throttles what it fetches from Kafka, and what Kafka fetches from it.
    for (topic, from, to, side) in [("in", kafka, ottla, "follower"), ("out", ottla, kafka, "leader")] {
        let listed =
            json!({"version": 1, "config": {format!("{side}.replication.throttled.replicas"): "0:2"}});
        znodes.set(&format!("/config/topics/{topic}"), listed.to_string());
        znodes.set(
            &format!("/brokers/topics/{topic}"),
            json!({"version": 1, "partitions": {"0": [from.id()]}}).to_string(),
        );
        fill(from, topic, 8);
        set_rate(ottla, &format!("{side}.replication.throttled.rate"), MIB);
        let (start, place) =
            (Instant::now(), json!({"topic": topic, "partition": 0, "replicas": [from.id(), to.id()]}));
        znodes.set("/admin/reassign_partitions", plan([place]).to_string());
        await_no_faster_than(to, topic, 8 * MIB, MIB, start);
        until("the move to end", || znodes.get("/admin/reassign_partitions").is_none());
    }

    let rate = "producer_byte_rate";
    set_quota(kafka, &[("client-id", Some("by kafka*"))], rate, Some(100.0));
    set_quota(ottla, &[("user", Some("ANONYMOUS")), ("client-id", Some("by ottla*"))], rate, Some(100.0));
    let assert_quotas_hold = |broker: &Broker, topic: &str| {
        // Kafka gives a new partition's offsets before it takes writes for it.
        append(&mut broker.connect(), topic, filler(Format::V2, 1));
        for client in ["by kafka*", "by ottla*"] {
            until(&format!("the quota set {client}"), || throttle_time(broker, topic, client, 5000) > 0);
        }
        assert_eq!(throttle_time(broker, topic, "other", 5000), 0);
    };
    assert_quotas_hold(kafka, "in");
    assert_quotas_hold(ottla, "out");

    // Ottla begins a move and Kafka finishes it, and then the other way round.
    znodes.set("/brokers/topics/alone", r#"{"version":1,"partitions":{"0":[2]}}"#);
    fill(ottla, "alone", 30);
    let (disk, broker) = (Scratch::new("disk"), cluster.broker(2));
    let dirs = [disk.join("data"), broker.data_folder()].map(|dir| dir.display().to_string());
    broker.set("log.dirs", dirs.join(","));
    broker.set("log.cleaner.dedupe.buffer.size", 4 << 20);
    broker.stop();
    broker.restart();
    let (key, written) = ("replica.alter.log.dirs.io.max.bytes.per.second", size(broker, "alone"));
    for (dir, next, check) in
        [(&dirs[0], KAFKA, "--check --hand-back 3.9"), (&dirs[1], Program::Ottla, "--check")]
    {
        list_offset(&mut broker.connect(), "alone", -1);
        set_rate(broker, key, 1000);
        assert_eq!(
            broker.connect().call(&move_to(dir, "alone", 0), 2).results[0].partitions[0].error_code,
            0
        );
        until("the copy to begin", || copies(broker, "alone", true).iter().any(|(_, size)| *size > 0));
        broker.stop();
        broker.run_ottla(check).success();
        broker.set_program(next);
        broker.restart();
        list_offset(&mut broker.connect(), "alone", -1);
        until("the copy to go on", || copies(broker, "alone", true).iter().any(|(_, size)| *size > 0));
        assert!(copies(broker, "alone", true)[0].1 < written / 2, "the throttle still holds");
        set_rate(broker, key, 1 << 30);
        until("the move", || copies(broker, "alone", false) == [(dir.clone(), written)]);
        let mut wire = broker.connect();
        (0..30 * 16)
            .for_each(|offset| assert_eq!(contents(&fetch(&mut wire, 11, "alone", offset, 1))[0].0, offset));

        let topic = format!("on-{}", dirs.iter().position(|it| it == dir).unwrap());
        znodes.set(&format!("/brokers/topics/{topic}"), r#"{"version":1,"partitions":{"0":[2]}}"#);
        assert_quotas_hold(broker, &topic);
    }
}
