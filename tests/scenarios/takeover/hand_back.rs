//! `--check --hand-back`, and the way back from what Ottla 0.1.0 left.

use std::fs;
use std::path::Path;
use std::process::Command;

use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{DeleteRecordsRequest, ListOffsetsRequest};
use ottla_tests::{
    Broker, Client, Cluster, Kafka, Program, Store, Tool, ZooKeeper, eventually, run, text, until,
};
use serde_json::Value;

use super::requests::{ask_for, write};
use super::secured::authorizer;
use super::{assert_says, librdkafka, write_and_read_a_new_topic};

#[test]
fn what_ottla_0_1_0_stored_opens_whole_and_is_mended_so_that_kafka_1_1_runs() {
    const KAFKA: Kafka = Kafka::V1_1;
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("reference/ottla-0.1.0-broker");
    let zookeeper = ZooKeeper::start(KAFKA.zookeeper());
    let znodes = zookeeper.znodes();
    let all: Vec<Value> = serde_json::from_slice(&fs::read(stored.join("znodes.json")).unwrap()).unwrap();
    all.iter().for_each(|znode| znodes.set(znode["path"].as_str().unwrap(), znode["data"].as_str().unwrap()));
    let settings =
        [authorizer(KAFKA), ("allow.everyone.if.no.acl.found", "true"), ("log.retention.ms", "-1")];
    let broker = Broker::configure(Program::Ottla, 1, &zookeeper, &settings);
    run(Command::new("cp").arg("-r").arg(stored.join("log-dir")).arg(broker.data_folder()), "").success();
    let mut cluster = Cluster { brokers: vec![broker], zookeeper };

    let faults =
        ["/kafka-acl/User", "/latest_producer_id_block is empty", "cannot be handed back to Kafka 1.1"];
    assert_says(&cluster.broker(1).run_ottla("--check --hand-back 1.1"), 1, &faults);
    for program in [Program::Ottla, Program::Kafka(KAFKA)] {
        cluster.broker(1).set_program(program);
        cluster.broker(1).restart();
        let mut consumer = librdkafka(&cluster, KAFKA, None).consumer(&format!("{program:?}"), "orders");
        let mut read: Vec<_> =
            consumer.wait_for_records(20).iter().map(|it| it.record.value.clone().unwrap()).collect();
        read.sort();
        assert_eq!(read, Vec::from_iter((10..30).map(|number| format!("order {number}").into_bytes())));
        assert_eq!(cluster.committed(Store::Topic, "new", "orders", 1), Some(7));
        assert_eq!(cluster.committed(Store::ZooKeeper, "old", "orders", 1), Some(4));
        assert_eq!(ask_for(&cluster.brokers[0], "secret"), 29);
        consumer.stop();
        if program == Program::Ottla {
            assert_says(&cluster.broker(1).run_ottla("--check --hand-back 1.1"), 0, &["can be handed back"]);
            assert!(cluster.broker(1).stop().success());
        }
    }
    write_and_read_a_new_topic(&cluster, KAFKA, librdkafka(&cluster, KAFKA, None));
}

#[test]
fn a_cluster_that_ottla_made_goes_on_to_kafka_3_9_and_its_metadata_to_kraft() {
    const KAFKA: Kafka = Kafka::V3_9;
    let mut cluster = Cluster::single(Program::Ottla, &[]);
    cluster.create_topic("t", 1, 1, &[]);
    let znodes = cluster.zookeeper.znodes();
    assert_eq!(znodes.get("/latest_producer_id_block"), None);
    // As Ottla 0.1.0 left it.
    znodes.set("/latest_producer_id_block", "");
    cluster.broker(1).stop();
    cluster.broker(1).restart();
    cluster.broker(1).stop();

    let mut controller = Broker::configure(Program::Kafka(KAFKA), 9, &cluster.zookeeper, &[]);
    let address = controller.address();
    for node in [&mut controller, cluster.broker(1)] {
        node.set("zookeeper.metadata.migration.enable", true);
        node.set("controller.quorum.voters", format!("9@{address}"));
        node.set("controller.listener.names", "CONTROLLER");
        node.set("listener.security.protocol.map", "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT");
    }
    controller.set("process.roles", "controller");
    controller.set("listeners", format!("CONTROLLER://{address}"));
    let id = znodes.json("/cluster/id").unwrap()["id"].as_str().unwrap().to_owned();
    let format = format!("format --cluster-id {id} --config {}", controller.config_file().display());
    KAFKA.tool(Tool::Class("kafka.tools.StorageTool"), &format).success();
    controller.launch();
    cluster.broker(1).set_program(Program::Kafka(KAFKA));
    cluster.broker(1).restart();
    until("KRaft to have the metadata", || {
        znodes.json("/migration").is_some_and(|state| state["kraft_metadata_offset"].as_i64() > Some(0))
    });
    let mut producer = Client::Java(KAFKA).at(&cluster.endpoints()).producer("t");
    producer.send_numbered(0..10, 1);
    producer.flush();
}

#[test]
fn the_check_names_all_that_would_keep_a_release_from_running() {
    let settings = [
        ("inter.broker.protocol.version", "0.10.1"),
        authorizer(Kafka::V0_10),
        ("super.users", "User:ANONYMOUS"),
    ];
    let cluster = Cluster::single(Program::Ottla, &settings);
    let (broker, znodes) = (&cluster.brokers[0], cluster.zookeeper.znodes());
    let check = |arguments: &str| broker.run_ottla(&format!("--check --hand-back {arguments}"));
    for release in ["0.10.1.0", "2.8"] {
        assert_says(&check(release), 0, &["can be handed back"]);
    }
    assert_says(
        &check("0.9.0.1"),
        1,
        &["has written the formats of 0.10.1", "inter.broker.protocol.version=0.10.1"],
    );
    assert_says(&check("3.9"), 1, &["does not understand authorizer.class.name"]);
    assert_says(&check("4.0"), 2, &["not a Kafka release from 0.8.0 to 3.9"]);
    assert_says(&broker.run_ottla("--hand-back 2.8"), 2, &["--check"]);

    for name in ["t-0.1f-stray", "t-1.1f-delete", "lost+found"] {
        fs::create_dir(broker.data_folder().join(name)).unwrap();
    }
    znodes.set("/ottla/bridges/billing", r#"{"version":1,"strategy":"range","coordinator_epoch":null}"#);
    znodes.set("/config/brokers/<default>", r#"{"version":1,"config":{}}"#);
    znodes.set("/config/topics/t", r#"{"version":1,"config":{"compression.type":"zstd"}}"#);
    crate::security::allow(&znodes, "TransactionalId/x", "User:a", &["Write"]);
    crate::security::allow(&znodes, "Cluster/kafka-cluster", "User:a", &["IdempotentWrite"]);
    let for_all = ["t-0.1f-stray", "lost+found", "`rollback`: billing"];
    let for_old = [
        "/config/brokers/<default>",
        "zstd in /config/topics/t",
        "/kafka-acl/TransactionalId",
        "kafka-cluster",
    ];
    assert_says(&check("0.10.1"), 1, &[&for_all[..], &for_old[..]].concat());
    let newer = check("2.8");
    assert_says(&newer, 1, &for_all);
    assert!(
        !for_old.iter().chain(&["-delete"]).any(|phrase| newer.stdout.contains(phrase)),
        "{}",
        newer.stdout
    );
}

#[test]
fn records_deleted_before_a_hand_back_hide_none_of_a_topic_that_kafka_made_anew() {
    const KAFKA: Kafka = Kafka::V0_10;
    let mut cluster = Cluster::single(Program::Kafka(KAFKA), &[("delete.topic.enable", "true")]);
    let swap = |cluster: &mut Cluster, program| {
        cluster.broker(1).stop();
        cluster.broker(1).set_program(program);
        cluster.broker(1).restart();
    };
    let log_start = |broker: &Broker| {
        let earliest = ListOffsetsPartition::default().with_timestamp(-2);
        let topic = ListOffsetsTopic::default().with_name(text("t")).with_partitions(vec![earliest]);
        let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
        eventually("a leader", || {
            let answer = broker.connect().call(&request, 1).topics[0].partitions.remove(0);
            (answer.error_code == 0).then_some(answer.offset)
        })
    };
    cluster.create_topic("t", 1, 1, &[]);
    swap(&mut cluster, Program::Ottla);
    (0..3).for_each(|_| write(&cluster.brokers[0], "t"));
    let below = DeleteRecordsPartition::default().with_offset(2);
    let topic = DeleteRecordsTopic::default().with_name(text("t")).with_partitions(vec![below]);
    cluster
        .broker(1)
        .connect()
        .call(&DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000), 0);
    swap(&mut cluster, Program::Ottla);
    assert_eq!(log_start(&cluster.brokers[0]), 2);

    swap(&mut cluster, Program::Kafka(KAFKA));
    let znodes = cluster.zookeeper.znodes();
    znodes.set("/admin/delete_topics/t", "");
    until("the topic to go", || znodes.get("/admin/delete_topics/t").is_none());
    cluster.create_topic("t", 1, 1, &[]);
    write(&cluster.brokers[0], "t");
    swap(&mut cluster, Program::Ottla);
    assert_eq!(log_start(&cluster.brokers[0]), 0);
}
