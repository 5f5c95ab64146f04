//! Old and new consumers in one group, across a bridge that Ottla's coordinator runs.

use ottla_tests::{Client, Cluster, Kafka, Port, Program, ZooKeeper, ZooKeeperRelease, until};
use serde_json::json;

use super::fixture::{Fixture, assert_has, is_soak};
use super::readers::under_traffic;
use super::roll::{Roll, assert_none_lost, eager, scala};
use crate::storage::metrics::http;

#[test]
fn jvm_consumers_with_threads_a_wildcard_and_dual_commit_roll_to_the_new_side_and_back() {
    let cluster = Cluster::start(
        ZooKeeper::start(ZooKeeperRelease::V3_4).with_chroot("/kafka"),
        Program::Ottla,
        1,
        &[],
    );
    assert_none_lost(under_traffic(cluster, Client::Librdkafka, |readers| {
        let at = readers.fixture.cluster.endpoints();
        let old = |place| match place {
            0 => scala(&at),
            1 => scala(&at).with("threads", 2).with("whitelist", "li.*"),
            _ => scala(&at).with("offsets.storage", "kafka").with("dual.commit.enabled", true),
        };
        let mut roll = Roll::begin(readers, "live", old);
        assert_has(&roll.readers.fixture.run(1, "cutover --group g").stdout, "error old-consumers");
        roll.replace_all(|place| eager(&at, place), true);
        assert_has(&roll.readers.fixture.run(1, "rollback --group g").stdout, "error new-consumers");
        roll.replace_all(old, false);
        roll.end("rollback", "zookeeper");
        roll.assert_only_old_consumers_repeat();
    }));
}

#[test]
fn round_robin_over_two_topics_rolls_to_cooperative_consumers_and_is_cut_over() {
    assert_none_lost(under_traffic(Cluster::single(Program::Ottla, &[]), Client::Librdkafka, |readers| {
        readers.fixture.cluster.create_topic("quiet", 1, 1, &[]);
        let at = readers.fixture.cluster.endpoints();
        let mut roll = Roll::begin(readers, "live,quiet", |_| {
            scala(&at).with("partition.assignment.strategy", "roundrobin")
        });
        assert_eq!(roll.readers.fixture.znodes.json("/ottla/bridges/g").unwrap()["strategy"], "roundrobin");

        let misfit = Client::Librdkafka.at(&at).with("debug", "cgrp").consumer("g", "live");
        until("a member with other topics to be refused", || {
            misfit.log().contains("Inconsistent group protocol")
        });
        drop(misfit);

        let strategy = "partition.assignment.strategy";
        let cooperative = |place| match place {
            0 => Client::Java(Kafka::V4)
                .at(&at)
                .with(strategy, "org.apache.kafka.clients.consumer.CooperativeStickyAssignor"),
            _ => Client::Librdkafka.at(&at).with(strategy, "cooperative-sticky"),
        };
        roll.replace_all(cooperative, true);
        roll.end("cutover", "kafka");
        roll.assert_only_old_consumers_repeat();
    }));
}

#[test]
fn kafka_node_consumers_roll_to_the_new_side_and_back() {
    assert_none_lost(under_traffic(Cluster::single(Program::Ottla, &[]), Client::Librdkafka, |readers| {
        let at = readers.fixture.cluster.endpoints();
        let old = |_| Client::NodeHighLevel("2.6.1").at(&at);
        let mut roll = Roll::begin(readers, "live", old);
        roll.replace_all(|place| eager(&at, place), true);
        roll.replace_all(old, false);
        roll.end("rollback", "zookeeper");
        // kafka-node does not commit when it rebalances, so whoever follows it repeats what it read last.
        assert!(roll.overlaps().iter().all(|&(from_new, to_new, _)| !(from_new && to_new)));
    }));
}

/// sarama's sticky strategy hands the assignment's user data back in its next join, and cannot read an empty one.
#[test]
fn go_and_kafkajs_consumers_share_a_group_under_each_of_their_strategies() {
    let all = [
        (Client::Go("sarama"), &["sticky", "range", "roundrobin"][..]),
        (Client::Go("franz-go"), &["cooperative-sticky", "sticky", "range", "roundrobin"]),
        (Client::Go("kafka-go"), &["range", "roundrobin", "rack-affinity"]),
        (Client::Kafkajs, &["roundrobin"]),
    ];
    let cases = all.iter().flat_map(|(client, strategies)| strategies.iter().map(move |it| (client, it)));
    for (client, strategy) in cases.take(if is_soak() { usize::MAX } else { 1 }) {
        eprintln!("{client:?}, {strategy}");
        assert_none_lost(under_traffic(
            Cluster::single(Program::Ottla, &[]),
            Client::Librdkafka,
            |readers| {
                let at = readers.fixture.cluster.endpoints();
                let mut roll = Roll::begin(readers, "live", |_| scala(&at));
                roll.replace_all(|_| client.at(&at).with("strategy", strategy), true);
                roll.end("cutover", "kafka");
                roll.overlaps();
            },
        ));
    }
}

#[test]
fn a_roll_with_consumers_and_the_coordinator_killed_loses_nothing() {
    let cluster = Cluster::start(
        ZooKeeper::start(ZooKeeperRelease::V3_8),
        Program::Ottla,
        3,
        &[("zookeeper.session.timeout.ms", "4000")],
    );
    assert_none_lost(under_traffic(cluster, Client::Java(Kafka::V4), |readers| {
        let at = readers.fixture.cluster.endpoints();
        let old = |_| scala(&at).with("zookeeper.session.timeout.ms", 4000);
        let mut roll = Roll::begin(readers, "live", old);
        for step in 0..6 {
            roll.supplant(
                if step < 3 { eager(&at, step).with("session.timeout.ms", 4000) } else { old(step) },
                step < 3,
            );
            let coordinator = (step % 3 == 1).then(|| roll.readers.fixture.cluster.coordinator("g").0);
            coordinator.into_iter().for_each(|id| roll.readers.fixture.cluster.broker(id).kill());
            roll.await_progress();
            coordinator.into_iter().for_each(|id| roll.readers.fixture.cluster.broker(id).restart());
        }
        roll.end("rollback", "zookeeper");
    }));
}

pub fn only_ottla_keeps_a_bridge_with_no_holder(fixture: &Fixture) {
    fixture.set("shared", &[10, 20, 30]);
    if fixture.cluster.brokers[0].program() != Program::Ottla {
        let refused = fixture.run(1, "bridge --group shared --strategy range").stdout;
        let reason = match fixture.cluster.brokers[0].program() {
            Program::Kafka(Kafka::V4) => "do not use this ZooKeeper",
            Program::Kafka(kafka) if kafka < Kafka::V2_4 => {
                "broker 1 is Apache Kafka, where a bridge needs 2.4"
            }
            _ => "broker 1 is Apache Kafka, where a bridge needs a holder: add --hold",
        };
        assert_has(&refused, reason);
        assert_has(&refused, "run dual-commit, stop every old consumer");
        assert_eq!(fixture.in_kafka("shared"), [-1; 3]);
        return;
    }
    assert_has(&fixture.run(1, "bridge --group shared").stdout, "give --strategy");
    fixture.run(0, "bridge --group shared --strategy range");
    fixture.run(0, "bridge --group shared");
    assert_eq!(fixture.in_kafka("shared"), [10, 20, 30]);
    let mut holder = fixture.hold("--group shared");
    holder.wait_for("watching shared: Ottla's coordinator runs its bridge");
    assert_eq!(fixture.znodes.json("/ottla/bridges/shared").unwrap()["version"], 1);
    assert_eq!(fixture.json(0, "copy --group shared").findings(), ["left-alone"]);
}

#[test]
fn trouble_is_reported_and_a_bridge_comes_down_with_no_broker_running() {
    let metrics = Port::reserve();
    let mut fixture = Fixture::start(Program::Ottla, &[("ottla.metrics.listener", &metrics.address())]);
    let at = fixture.cluster.endpoints();

    let mut pykafka = Client::Pykafka.at(&at).consumer("py", "t");
    pykafka.wait_for_records(1);
    assert_has(&fixture.run(1, "bridge --group py --strategy range").stdout, "is pykafka's");
    let mut intruder = Client::Librdkafka.at(&at).consumer("py", "t");
    until("a warning", || {
        fixture.cluster.brokers[0].log().contains("joined group \"py\" while old consumers own")
    });
    assert!(!http(&metrics, "GET /metrics").contains("ottla_unbridged_joins_total 0"));
    intruder.stop();
    drop(pykafka);

    // As wvanbergen/kafka registers. Its owners look like kafka-node's.
    let (go, registration) = (
        "app1:0f8fad5b-d9cb-469f-a165-70867728950e",
        r#"{"pattern":"static","subscription":{"t":1},"timestamp":1456812000,"version":1}"#,
    );
    fixture.set("go", &[1, 2, 3]);
    fixture.znodes.set(&format!("/consumers/go/ids/{go}"), registration);
    (0..3).for_each(|partition| fixture.znodes.set(&format!("/consumers/go/owners/t/{partition}"), go));
    assert_has(&fixture.run(1, "bridge --group go --strategy range").stdout, "is wvanbergen/kafka's");
    assert_eq!(fixture.json(0, "survey --group go").group("go")["road"], "dual-commit");

    // An old consumer that has given up: it is registered, and claims nothing.
    fixture.set("g", &[10, 20, 30]);
    fixture.run(0, "bridge --group g --strategy range");
    fixture.znodes.set(
        "/consumers/g/ids/a",
        json!({"version": 1, "subscription": {"t": 1}, "pattern": "static"}).to_string(),
    );
    let mut member = Client::Librdkafka.at(&at).auto_commit().consumer("g", "t");
    member.wait_for_records(70);
    assert_eq!(
        (member.numbers(), member.assignment()),
        (Vec::from_iter(30..100), &[("t".to_string(), 2)][..])
    );
    until("the old consumers to be prompted", || {
        fixture.znodes.get("/consumers/g/ids/ottla-bridge-prompt").is_some()
    });
    assert_has(&fixture.cluster.brokers[0].log(), "2 partitions lack their owner (t-0, t-1)");
    assert_has(&http(&metrics, "GET /metrics"), "ottla_bridge_stranded_partitions{group=\"g\"} 2");
    assert_eq!(fixture.json(0, "status --group g").findings(), ["unowned t-0", "unowned t-1"]);

    // An old consumer deletes an owner znode that is not its own.
    fixture.znodes.delete("/consumers/g/owners/t/2");
    until("the claim to be made again", || fixture.znodes.get("/consumers/g/owners/t/2").is_some());
    until("the member's commit to reach ZooKeeper", || fixture.in_zookeeper("g") == [10, 20, 100]);

    fixture.cluster.broker(1).kill();
    assert_eq!(
        fixture.json(0, "rollback --group g --without-coordinator").group("g")["new_phase"],
        "zookeeper"
    );
    assert_eq!(
        (fixture.znodes.children("/consumers/g/ids"), fixture.znodes.children("/consumers/g/owners/t")),
        (vec!["a".into()], vec![])
    );
}
