//! Real clients that commit and abort, and old ones that know nothing of it.

use std::process::Command;

use ottla_tests::{Client, Cluster, Kafka, Program, Tool, Transactor, ZooKeeper, ZooKeeperRelease, run};

use super::assert_read;

#[test]
fn each_client_commits_and_aborts() {
    let cluster = Cluster::start(ZooKeeper::start(ZooKeeperRelease::V3_8), Program::Ottla, 3, &[]);
    // Records are compressed anew, and must stay in their transaction.
    cluster.create_topic("t", 3, 3, &[("compression.type", "snappy")]);
    let clients = [Client::Java(Kafka::V4), Client::Librdkafka, Client::Go("franz-go"), Client::Kafkajs];
    for (number, client) in clients.into_iter().enumerate() {
        client.at(&cluster.endpoints()).with("transactional.id", number).transact("t");
    }
    assert_read(&cluster, "t", "read_committed", &[0, 0, 0, 0, 2, 2, 2, 2]);
    assert_read(&cluster, "t", "read_uncommitted", &[0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2]);
}

#[test]
fn an_old_consumer_reads_on_past_more_markers_than_its_fetch_holds() {
    let cluster = Cluster::single(Program::Ottla, &[]);
    cluster.create_topic("t", 1, 1, &[("segment.bytes", "2000")]);
    let old = Client::Scala(Kafka::V0_8).at(&cluster.endpoints()).with("fetch.message.max.bytes", 200);
    let (mut consumer, mut producer) = (old.consumer("old", "t"), Transactor::start(&cluster, "x", 60_000));
    for number in 0..=200 {
        assert_eq!(producer.add(&[("t", 0)]), 0);
        assert!(number % 100 != 0 || producer.write(("t", 0), number) == 0);
        assert_eq!(producer.end(true), 0);
    }
    consumer.wait_for_records(3);
    assert_eq!(consumer.numbers(), [0, 100, 200]);
}

#[test]
fn under_a_cluster_version_with_no_transactions_producers_give_up_and_say_why() {
    let cluster = Cluster::single(Program::Ottla, &[("inter.broker.protocol.version", "0.10.1")]);
    cluster.create_topic("t", 1, 1, &[]);
    let bootstrap = cluster.bootstrap();
    // With these timeouts, a client that retried would outlast the harness's patience.
    let java = format!(
        "--topic t --num-records 1 --record-size 1 --throughput -1 --transactional-id x \
         --transaction-duration-ms 100 --producer-props bootstrap.servers={bootstrap} max.block.ms=1000000"
    );
    let kcat = ["-P", "-b", &bootstrap, "-t", "t", "-m", "1000", "-X", "transactional.id=x"];
    for finished in
        [Kafka::V3_9.tool(Tool::ProducerPerformance, &java), run(Command::new("kcat").args(kcat), "hello\n")]
    {
        assert_ne!(finished.code, Some(0));
        assert!(
            finished.stderr.contains("transactions need inter.broker.protocol.version"),
            "{}",
            finished.stderr
        );
    }
    assert_eq!(cluster.zookeeper.znodes().children("/brokers/topics"), ["t"]);
}
