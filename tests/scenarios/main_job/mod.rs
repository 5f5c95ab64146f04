//! A 0.8-era group is served by the broker, copied to the offsets topic, and resumed by a new consumer.

mod package;

use ottla_tests::ZooKeeperRelease::{V3_4, V3_8};
use ottla_tests::{Client, Cluster, Kafka, Program, Store, ZooKeeper, migrator};

fn migrate(zookeeper: ZooKeeper, old: Client, new: Client) {
    let mut cluster = Cluster::start(zookeeper, Program::Ottla, 1, &[("offsets.topic.num.partitions", "50")]);
    cluster.create_topic("weblogs", 6, 1, &[]);
    let at = cluster.endpoints();
    let mut producer = old.at(&at).producer("weblogs");
    producer.send_numbered(0..900, 6);
    producer.flush();
    producer.stop();

    let mut before = old.at(&at).limit(600).consumer("readers", "weblogs");
    before.wait_for_records(600);
    before.commit();
    before.stop();
    let total = |cluster: &Cluster, store| -> i64 {
        (0..6).filter_map(|partition| cluster.committed(store, "readers", "weblogs", partition)).sum()
    };
    assert_eq!(total(&cluster, Store::ZooKeeper), 600);

    let run = |command| {
        migrator(&[
            command,
            "--zookeeper",
            &at.zookeeper,
            "--bootstrap-server",
            &at.bootstrap,
            "--group",
            "readers",
        ])
    };
    assert_eq!(run("verify").code, Some(1));
    run("copy").success();
    cluster.broker(1).kill();
    cluster.broker(1).restart();
    assert_eq!(total(&cluster, Store::Topic), 600);
    run("verify").success();

    let mut after = new.at(&at).consumer("readers", "weblogs");
    after.wait_for_records(300);
    after.stop();
    let mut all = [before.numbers(), after.numbers()].concat();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..900));
}

#[test]
fn a_scala_group_is_resumed_by_the_java_client_on_zookeeper_3_4_under_a_chroot() {
    migrate(
        ZooKeeper::start(V3_4).with_chroot("/apps/kafka"),
        Client::Scala(Kafka::V0_8),
        Client::Java(Kafka::V4),
    );
}

#[test]
fn a_scala_group_is_resumed_by_librdkafka_on_zookeeper_3_8() {
    migrate(ZooKeeper::start(V3_8), Client::Scala(Kafka::V0_8), Client::Librdkafka);
}

#[test]
fn a_kafka_node_group_is_resumed_on_zookeeper_3_4_under_a_chroot() {
    migrate(
        ZooKeeper::start(V3_4).with_chroot("/apps/kafka"),
        Client::NodeHighLevel("2.6.1"),
        Client::Node("2.6.1"),
    );
}

#[test]
fn a_kafka_node_group_is_resumed_on_zookeeper_3_8() {
    migrate(ZooKeeper::start(V3_8), Client::NodeHighLevel("2.6.1"), Client::Node("2.6.1"));
}
