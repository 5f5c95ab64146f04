//! Apache's own command-line tools: the old ones through ZooKeeper, the current ones through the broker.

use ottla_tests::{Cluster, Kafka, Program, Tool, ZooKeeper, ZooKeeperRelease, run, until};

use crate::storage::requests::{list_offset, produce, records};

fn partition_count(cluster: &Cluster, topic: &str) -> usize {
    let topics = cluster.brokers[0].metadata().unwrap().topics;
    let found = topics.iter().find(|found| found.name == Some(ottla_tests::text(topic)));
    found.map_or(0, |found| found.partitions.iter().filter(|partition| partition.leader_id.0 == 1).count())
}

fn type_into(kafka: Kafka, arguments: &str, lines: &str) {
    run(kafka.command(Tool::ConsoleProducer).args(arguments.split(' ')), lines).success();
}

#[test]
fn the_old_tools_work_through_zookeeper() {
    let mut cluster = Cluster::start(
        ZooKeeper::start(ZooKeeperRelease::V3_4),
        Program::Ottla,
        1,
        &[("auto.create.topics.enable", "false")],
    );
    let (at, mut wire) = (cluster.endpoints(), cluster.broker(1).connect());
    let tool = |kafka: Kafka, tool, arguments: &str| {
        kafka.tool(tool, &format!("--zookeeper {} {arguments}", at.zookeeper)).success()
    };

    tool(Kafka::V0_8, Tool::Topics, "--create --topic t --partitions 1 --replication-factor 1");
    until("the topic", || partition_count(&cluster, "t") == 1);
    type_into(
        Kafka::V0_8,
        &format!("--broker-list {} --topic t --request-required-acks 1", at.bootstrap),
        "one\ntwo\n",
    );
    assert_eq!(
        tool(Kafka::V0_8, Tool::ConsoleConsumer, "--topic t --from-beginning --max-messages 2"),
        "one\ntwo\n"
    );
    let load = format!(
        "--broker-list {} --topics t --messages 2000 --message-size 100 --request-num-acks 1",
        at.bootstrap
    );
    Kafka::V0_8.tool(Tool::ProducerPerformance, &load).success();
    assert_eq!(list_offset(&mut wire, "t", -1), 2002);
    assert!(
        tool(Kafka::V0_8, Tool::ConsumerPerformance, "--topic t --messages 2002 --threads 1")
            .contains(", 2002, ")
    );

    tool(Kafka::V0_8, Tool::Topics, "--alter --topic t --partitions 3 --config max.message.bytes=100");
    until("more partitions", || partition_count(&cluster, "t") == 3);
    until("the limit", || produce(&mut wire, "t", records(0..50), 60_000).error_code == 10);
    let described = tool(Kafka::V0_8, Tool::Topics, "--describe --topic t");
    assert_eq!(described.matches("Leader: 1\tReplicas: 1\tIsr: 1").count(), 3, "{described}");
    tool(
        Kafka::V0_10,
        Tool::Configs,
        "--alter --entity-type topics --entity-name t --delete-config max.message.bytes",
    );
    until("the limit to go", || produce(&mut wire, "t", records(0..50), 60_000).error_code == 0);

    tool(Kafka::V0_8, Tool::Topics, "--delete --topic t");
    until("the topic to go", || {
        cluster.zookeeper.znodes().get("/brokers/topics/t").is_none() && partition_count(&cluster, "t") == 0
    });
    assert!(!cluster.broker(1).data_folder().join("t-0").exists());
}

#[test]
fn the_current_tools_work_through_the_broker() {
    let cluster = Cluster::single(Program::Ottla, &[("auto.create.topics.enable", "false")]);
    let server = format!("--bootstrap-server {}", cluster.bootstrap());
    let tool = |tool, arguments: &str| Kafka::V4.tool(tool, &format!("{server} {arguments}")).success();

    tool(Tool::Topics, "--create --topic t --config retention.ms=999999");
    type_into(Kafka::V4, &format!("{server} --topic t"), "one\ntwo\n");
    assert!(
        tool(Tool::ConsoleConsumer, "--topic t --from-beginning --max-messages 2").ends_with("one\ntwo\n")
    );
    assert!(
        tool(Tool::ProducerPerformance, "--topic t --num-records 2000 --record-size 100 --throughput -1")
            .contains("2000 records sent")
    );
    assert!(
        tool(Tool::ConsumerPerformance, "--topic t --num-records 2002 --timeout 60000").contains(", 2002, ")
    );

    tool(Tool::Topics, "--alter --topic t --partitions 3");
    tool(
        Tool::Configs,
        "--alter --topic t --add-config cleanup.policy=[compact,delete] --delete-config retention.ms",
    );
    let described = tool(Tool::Topics, "--describe --topic t");
    assert!(
        described.contains("PartitionCount: 3")
            && described.contains("Configs: cleanup.policy=compact,delete\n"),
        "{described}"
    );
    tool(Tool::Configs, "--alter --broker-defaults --add-config log.retention.ms=5555555");
    assert!(
        tool(Tool::Configs, "--describe --topic t --all")
            .contains("retention.ms=5555555 sensitive=false synonyms={DYNAMIC_DEFAULT_BROKER_CONFIG")
    );
    assert!(
        tool(Tool::Class("org.apache.kafka.tools.LogDirsCommand"), "--describe")
            .contains(r#""partition":"t-2""#)
    );

    tool(Tool::Topics, "--delete --topic t");
    assert_eq!(partition_count(&cluster, "t"), 0);
}
