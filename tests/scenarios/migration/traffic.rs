//! Whole migrations under live, numbered traffic from real clients.

use std::thread::sleep;
use std::time::Duration;

use ottla_tests::{Client, Cluster, Kafka, Program, Store, until};

use super::fixture::{Fixture, assert_has};
use super::readers::{PARTITIONS, under_traffic};

/// Dual commit while old consumers are restarted, cutover, new consumers, rollback, and old consumers again.
fn there_and_back(program: Program, producer: Client, new: Client) {
    let counts = under_traffic(Cluster::single(program, &[]), producer, |readers| {
        let endpoints = readers.fixture.cluster.endpoints();
        let old = || Client::Scala(Kafka::V0_8).at(&endpoints);
        readers.add(old());
        let mut dual_commit = readers.fixture.dual_commit("--all-groups");
        dual_commit.wait_for("mirroring g");
        for _ in 0..2 {
            // One at a time: when two of them rebalance, the old client itself can repeat a few records.
            readers.stop_oldest();
            sleep(Duration::from_millis(fastrand::u64(0..100)));
            dual_commit = readers.fixture.dual_commit("--all-groups");
            readers.add(old());
        }
        dual_commit.wait_for("mirroring g");
        let copied = readers.fixture.cluster.committed(Store::Topic, "g", "live", 0);
        until("dual-commit to keep up", || {
            readers.fixture.cluster.committed(Store::Topic, "g", "live", 0) > copied
        });
        assert_has(
            &readers.fixture.run(1, "cutover --group g --quiet-period 0s").stdout,
            "error old-consumers",
        );

        dual_commit.process.kill();
        readers.stop_oldest();
        readers.interrupted("cutover --group g --quiet-period 100ms --wait");
        readers.add(new.at(&endpoints));
        readers.stop_oldest();
        readers.add(new.at(&endpoints));
        readers.fixture.run(0, "verify --group g");
        readers.fixture.run(1, "rollback --group g --quiet-period 1h");

        readers.stop_oldest();
        readers.interrupted("rollback --group g --quiet-period 100ms --wait");
        readers.add(old());
    });
    assert_eq!(counts, (0, 0), "lost and repeated");
}

#[test]
fn nothing_is_lost_or_repeated_there_and_back_on_ottla() {
    there_and_back(Program::Ottla, Client::Librdkafka, Client::Java(Kafka::V3_9));
}

/// 0.8.2 coordinates no groups, so its "new" consumer is one that keeps its offsets in the topic.
#[test]
fn nothing_is_lost_or_repeated_there_and_back_on_kafka_0_8() {
    let client = Client::KafkaPython(Some("0.8.2"));
    there_and_back(Program::Kafka(Kafka::V0_8), client, client);
}

#[test]
fn nothing_is_lost_or_repeated_there_and_back_on_kafka_3_9() {
    there_and_back(Program::Kafka(Kafka::V3_9), Client::Librdkafka, Client::Librdkafka);
}

#[test]
fn kafkas_own_two_restart_procedure_works_on_ottla() {
    let counts = under_traffic(Cluster::single(Program::Ottla, &[]), Client::Librdkafka, |readers| {
        let endpoints = readers.fixture.cluster.endpoints();
        let old = || Client::Scala(Kafka::V0_8).at(&endpoints);
        readers.add(old());
        for dual in [true, false] {
            readers.stop_oldest();
            readers.add(old().with("offsets.storage", "kafka").with("dual.commit.enabled", dual));
        }
        readers.stop_oldest();
        readers.add(Client::Librdkafka.at(&endpoints));
    });
    assert_eq!(counts, (0, 0), "lost and repeated");
}

#[test]
fn kafka_nodes_migrate_rolling_works_on_ottla() {
    let fixture = Fixture::of(Cluster::single(Program::Ottla, &[]));
    fixture.cluster.create_topic("live", PARTITIONS as usize, 1, &[]);
    let endpoints = fixture.cluster.endpoints();
    let mut producer = Client::Librdkafka.at(&endpoints).producer("live");
    producer.send_numbered(0..600, PARTITIONS);
    producer.flush();
    let mut old = Client::NodeHighLevel("1.6.2").at(&endpoints).consumer("g", "live");
    old.wait_for_records(600);
    old.commit();
    let mut new = Client::Node("1.6.2")
        .at(&endpoints)
        .with("migrateHLC", true)
        .with("migrateRolling", true)
        .consumer("g", "live");
    old.stop();
    producer.send_numbered(600..900, PARTITIONS);
    producer.flush();
    new.wait_for_records(300);
    assert_eq!(new.numbers(), Vec::from_iter(600..900));
    new.commit();
    assert_eq!(fixture.cluster.committed(Store::Topic, "g", "live", 0), Some(150));
}

/// kafka-python#737.
#[test]
fn after_a_copy_a_modern_consumers_first_record_is_the_znodes() {
    let fixture = Fixture::start(Program::Ottla, &[]);
    fixture.set("g", &[40, 100, 100]);
    fixture.run(0, "copy --group g");
    let mut consumer = Client::KafkaPython(None).at(&fixture.cluster.endpoints()).consumer("g", "t");
    assert_eq!(consumer.wait_for_records(60)[0].offset, 40);
}

pub fn a_stopped_group_resumes_under_the_newest_protocol(fixture: &Fixture) {
    fixture.set("resumed", &[40, 100, 100]);
    fixture.run(0, "copy --group resumed");
    fixture.run(0, "cutover --group resumed --quiet-period 0s");
    let setup = Client::Java(Kafka::V4).at(&fixture.cluster.endpoints());
    let mut consumer =
        setup.with("group.protocol", "consumer").without("heartbeat.interval.ms").consumer("resumed", "t");
    consumer.wait_for_records(60);
    assert_eq!(consumer.numbers(), Vec::from_iter(40..100));
    assert_eq!(fixture.json(1, "rollback --group resumed --quiet-period 0s").findings(), ["new-consumers"]);
}
