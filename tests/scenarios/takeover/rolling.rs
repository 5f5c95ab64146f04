//! The runbook of docs/replacing-kafka.md, under traffic.

use kafka_protocol::messages::InitProducerIdRequest;
use ottla_tests::{Client, Kafka, Program, Store, eventually, migrator, until};

use super::secured::{self, Security};
use super::stage::Stage;
use super::{assert_says, librdkafka, releases, write_and_read_a_new_topic};
use crate::security::kerberos::produce_with_0_9;

fn take_over(stage: &mut Stage, protocol: &str) {
    stage.carry_on();
    let order = stage.order();
    for id in order {
        assert_eq!(stage.controller(), order[2], "Kafka governs Ottla's brokers until its own turn");
        stage.replace(id, Program::Ottla);
    }
    let stored = stage.znodes.json("/ottla/cluster_version").unwrap();
    assert_eq!((&stored["protocol"], &stored["replaced"]), (&protocol.into(), &protocol.into()));
}

fn hand_back(stage: &mut Stage, kafka: Kafka) {
    let [first, second, controller] = stage.order();
    stage.replace(first, Program::Kafka(kafka));
    stage.replace(second, Program::Kafka(kafka));
    // Kafka's own controlled shutdown, and a Kafka leader that takes a Kafka follower back.
    stage.replace(first, Program::Kafka(kafka));
    stage.cluster.create_topic("made-in-a-mixed-cluster", 3, 3, &[]);
    if kafka >= Kafka::V1_1 {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let ids = stage.cluster.brokers.iter().map(|broker| {
            eventually("a producer id", || {
                Some(broker.connect().call(&request, 0)).filter(|it| it.error_code == 0)
            })
        });
        let blocks: std::collections::BTreeSet<i64> = ids.map(|answer| answer.producer_id.0 / 1000).collect();
        assert_eq!(blocks.len(), 3, "each broker has a block of its own");
    }
    assert_eq!(stage.controller(), controller, "Ottla governs Kafka's brokers until its own turn");
    stage.replace(controller, Program::Kafka(kafka));
}

/// Kafka must do more than start on what Ottla has left.
fn use_kafka(stage: &mut Stage, kafka: Kafka) {
    let client = librdkafka(&stage.cluster, kafka, stage.security.as_ref());
    write_and_read_a_new_topic(&stage.cluster, kafka, client);
    if stage.security.is_some() {
        assert!(secured::is_forbidden(&stage.cluster, "forbidden-by-ottla"));
        secured::forbid(&stage.cluster, "forbidden-by-kafka", kafka >= Kafka::V1_1);
    }
    stage.replace(stage.controller(), Program::Kafka(kafka));
}

fn there_and_back(kafka: Kafka, security: Option<Security>) {
    eprintln!("rolling Kafka {}{}", kafka.version(), if security.is_some() { ", secured" } else { "" });
    let mut stage = Stage::start(kafka, security);
    let at = stage.cluster.endpoints();
    if stage.security.is_none() {
        stage.consume("old", Store::ZooKeeper, Client::Scala(Kafka::V0_8).at(&at));
    }
    let in_topic = match kafka {
        _ if stage.security.is_some() || kafka == Kafka::V0_9 => {
            librdkafka(&stage.cluster, kafka, stage.security.as_ref())
        }
        Kafka::V0_8 => {
            Client::Scala(kafka).at(&at).with("offsets.storage", "kafka").with("dual.commit.enabled", false)
        }
        Kafka::V0_10 => Client::Java(kafka).at(&at),
        _ => Client::Java(Kafka::V3_9).at(&at),
    };
    stage.consume("new", Store::Topic, in_topic);
    if stage.security.is_none() && kafka >= Kafka::V2_8 {
        stage.count_with_streams();
    }
    let move_a_group = |stage: &mut Stage, group: &str| {
        stage.carry_on();
        let kdc = stage.security.as_ref().and_then(Security::kdc);
        kdc.inspect(|kdc| secured::move_a_group(&stage.cluster, kdc, group, "live"));
    };
    move_a_group(&mut stage, "moved-on-kafka");
    take_over(&mut stage, kafka.version().rsplit_once('.').unwrap().0);
    move_a_group(&mut stage, "moved-on-ottla");
    if stage.security.is_some() {
        secured::forbid(&stage.cluster, "forbidden-by-ottla", true);
    }
    hand_back(&mut stage, kafka);
    use_kafka(&mut stage, kafka);
    stage.finish();
}

#[test]
fn a_plain_cluster_is_taken_over_and_handed_back() {
    releases(&[Kafka::V3_9]).into_iter().for_each(|kafka| there_and_back(kafka, None));
}

#[test]
#[ignore = "takes over a minute; `make soak` runs it"]
fn a_secured_cluster_is_taken_over_and_handed_back() {
    // Kafka 0.8 has no security.
    let secured = releases(&[Kafka::V1_1]).into_iter().filter(|kafka| *kafka > Kafka::V0_8);
    secured.for_each(|kafka| there_and_back(kafka, Some(Security::new(kafka))));
}

#[test]
fn a_kerberized_cluster_is_taken_over_and_handed_back() {
    // There is no driver for the consumer of 0.9.
    let kerberized = releases(&[Kafka::V0_10]).into_iter().filter(|kafka| *kafka > Kafka::V0_9);
    kerberized.for_each(|kafka| there_and_back(kafka, Some(Security::with_kerberos(kafka))));
}

#[test]
#[ignore = "takes half a minute; `make soak` runs it"]
fn a_kerberized_kafka_0_9_and_ottla_follow_each_other() {
    let security = Security::with_kerberos(Kafka::V0_9);
    let (mut cluster, kdc) =
        (security.start_cluster(&[("min.insync.replicas", "3")]), security.kdc().unwrap());
    cluster.create_topic("t", 1, 3, &[]);
    for (id, group) in [(3, "moved-on-kafka"), (1, "moved-on-ottla")] {
        let broker = cluster.broker(id);
        broker.run_ottla("--check").success();
        broker.stop();
        broker.set_program(Program::Ottla);
        broker.restart();
        let znodes = cluster.zookeeper.znodes();
        until("every replica to be in sync", || {
            znodes.json("/brokers/topics/t/partitions/0/state").unwrap()["isr"].as_array().unwrap().len() == 3
        });
        produce_with_0_9(&cluster.broker(id).spare_address(), kdc, "t");
        secured::move_a_group(&cluster, kdc, group, "t");
    }
}

#[test]
#[ignore = "takes a minute; `make soak` runs it"]
fn kafka_0_8_goes_through_ottla_to_kafka_3_9_with_its_group_migrated() {
    let mut stage = Stage::start(Kafka::V0_8, None);
    let at = stage.cluster.endpoints();
    stage.consume("g", Store::ZooKeeper, Client::Scala(Kafka::V0_8).at(&at));
    take_over(&mut stage, "0.8.2");

    stage.consumer("g").stop();
    let stopped_at = [0, 1, 2, 3, 4, 5].map(|p| stage.cluster.committed(Store::ZooKeeper, "g", "live", p));
    migrator(&[
        "cutover",
        "--wait",
        "--quiet-period=1s",
        "--group=g",
        "--zookeeper",
        &at.zookeeper,
        "--bootstrap-server",
        &at.bootstrap,
    ])
    .success();
    stage.consume("g", Store::Topic, Client::Java(Kafka::V4).at(&at));
    stage.carry_on();
    let consumer = stage.consumer("g");
    until("every partition to be read", || {
        (0..6).all(|p| consumer.records().iter().any(|it| it.record.partition == p))
    });
    let read = consumer.records();
    let started_at =
        [0, 1, 2, 3, 4, 5].map(|p| read.iter().find(|it| it.record.partition == p).map(|it| it.offset));
    assert_eq!(started_at, stopped_at, "the new consumer starts where the old one stopped");

    // The protocol goes up on every broker before the record format does on any.
    for (key, value) in [("inter.broker.protocol.version", "2.8"), ("inter.broker.protocol.version", "3.9")] {
        for id in stage.order() {
            stage.cluster.broker(id).set(key, value);
            stage.replace(id, Program::Ottla);
        }
    }

    for broker in &mut stage.cluster.brokers {
        assert_says(
            &broker.run_ottla("--check --hand-back 3.9"),
            1,
            &["ignores port; replace it with listeners"],
        );
        broker.set("listeners", format!("PLAINTEXT://{}", broker.address()));
    }
    for id in stage.order() {
        stage.replace(id, Program::Kafka(Kafka::V3_9));
    }
    write_and_read_a_new_topic(&stage.cluster, Kafka::V3_9, Client::Java(Kafka::V3_9).at(&at));
    stage.finish();
}
