//! `--check`, and the starts that it foretells.

use ottla_tests::{
    Broker, Client, Cluster, Finished, Kafka, Program, Scratch, Znodes, ZooKeeper, ZooKeeperRelease,
    broker_command, run, until,
};

fn ottla(broker: &Broker, arguments: &str) -> Finished {
    run(broker_command().arg(broker.config_file()).args(arguments.split_whitespace()), "")
}

#[track_caller]
fn assert_says(finished: &Finished, code: i32, phrases: &[&str]) {
    let said = format!("{}{}", finished.stdout, finished.stderr);
    assert_eq!(finished.code, Some(code), "{said}");
    phrases.iter().for_each(|phrase| assert!(said.contains(phrase), "{phrase}: {said}"));
}

fn tree(znodes: &Znodes, path: &str) -> Vec<String> {
    let below = znodes.children(if path.is_empty() { "/" } else { path });
    let below = below.iter().flat_map(|name| tree(znodes, &format!("{path}/{name}")));
    below.chain([path.to_owned()]).collect()
}

#[test]
fn a_lone_0_8_broker_is_recognised_by_its_traces_and_keeps_the_topics_marked_for_deletion() {
    let mut cluster =
        Cluster::single(Program::Kafka(Kafka::V0_8), &[("num.io.threads", "2"), ("plugin.key", "1")]);
    cluster.create_topic("marked", 1, 1, &[]);
    let mut producer = Client::Scala(Kafka::V0_8).at(&cluster.endpoints()).producer("marked");
    producer.send_numbered(0..10, 1);
    producer.flush();
    let znodes = cluster.zookeeper.znodes();
    znodes.set("/admin/delete_topics/marked", "");

    let before = tree(&znodes, "");
    let broker = cluster.broker(1);
    let report = [
        "protocol of Kafka 0.8.2 and record format v0",
        "1 partition(s) on disk hold v0",
        "no effect here: num.io.threads",
        "plugin.key is not a broker setting",
        "delete.topic.enable is not set, and is false as in Kafka 0.8.2",
        "unclean.leader.election.enable is not set",
        "will be kept and unmarked, as delete.topic.enable is false: marked",
        "can be taken over",
    ];
    assert_says(&ottla(broker, "--check"), 0, &report);
    assert_says(&ottla(broker, "--check --override delete.topic.enable=true"), 0, &["will be deleted"]);
    assert_says(&ottla(broker, "--check --override num.partitions=none"), 2, &["num.partitions"]);
    assert_says(&ottla(broker, ""), 1, &["is locked"]);
    assert_eq!(tree(&znodes, ""), before);
    assert!(!broker.data_folder().join("meta.properties").exists());

    broker.stop();
    let elsewhere = format!("--override zookeeper.connect={}/typo", cluster.zookeeper.hosts());
    let broker = cluster.broker(1);
    assert_says(&ottla(broker, &elsewhere), 1, &["ZooKeeper has no topics"]);
    broker.set_program(Program::Ottla);
    for _ in 0..2 {
        broker.restart();
        until("the mark to go", || znodes.children("/admin/delete_topics").is_empty());
        assert!(broker.stop().success());
        // The defaults of 0.8 outlast the first start.
        znodes.set("/admin/delete_topics/marked", "");
    }
    broker.restart();
    let mut consumer = Client::Scala(Kafka::V0_8).at(&cluster.endpoints()).consumer("g", "marked");
    assert_eq!(consumer.wait_for_records(10).len(), 10);
}

#[test]
fn a_start_that_would_break_a_feature_or_outrun_a_peer_is_refused() {
    let settings = [("min.insync.replicas", "2")];
    let mut cluster =
        Cluster::start(ZooKeeper::start(ZooKeeperRelease::V3_4), Program::Kafka(Kafka::V0_10), 2, &settings);
    cluster.create_topic("tight", 1, 2, &[]);
    let znodes = cluster.zookeeper.znodes();
    cluster.broker(2).stop();
    let broker = &cluster.brokers[1];
    let peer = "broker 1 runs Kafka 0.10.1";
    assert_says(&ottla(broker, "--check"), 0, &[peer, "record format v1", "see no new records in: tight"]);

    let refused = |arguments: &str, phrases: &[&str]| {
        assert_says(
            &ottla(broker, &format!("--check {arguments}")),
            1,
            &[phrases, &["cannot be taken over"]].concat(),
        );
        assert_says(&ottla(broker, arguments), 1, phrases);
        assert_eq!(znodes.get("/ottla"), None);
    };
    refused("--override inter.broker.protocol.version=2.8", &[peer, "cannot read the formats of 2.8"]);
    refused("--override quota.producer.default=1000", &["quota.producer.default"]);
    znodes.set("/config/clients/greedy", r#"{"version":1,"config":{"consumer_byte_rate":"1024"}}"#);
    znodes.set("/brokers/topics/__transaction_state", r#"{"version":1,"partitions":{"0":[1]}}"#);
    refused("", &["/config/clients/greedy", "transactions are in use"]);
    refused("--override ottla.takeover.without=quotas", &["add transactions to ottla.takeover.without"]);
    assert_says(
        &ottla(broker, "--check --override ottla.takeover.without=quotas,transactions"),
        0,
        &["warning"],
    );

    let unsafe_keys =
        "--override create.topic.policy.class.name=a.B --override remote.log.storage.system.enable=true";
    assert_says(
        &ottla(broker, &format!("--check {unsafe_keys}")),
        1,
        &["policy forbids", "tiered storage", peer],
    );
    assert_says(&ottla(broker, unsafe_keys), 2, &["will not ignore it"]);
}

#[test]
fn a_check_creates_neither_the_chroot_nor_the_data_folder() {
    let (zookeeper, scratch) = (ZooKeeper::start(ZooKeeperRelease::V3_8), Scratch::new("check"));
    let check = |connect: &str| {
        let keys =
            [format!("zookeeper.connect={connect}"), format!("log.dirs={}", scratch.join("data").display())];
        run(broker_command().arg("--check").args(keys.iter().flat_map(|key| ["--override", key])), "")
    };
    assert_says(&check(&format!("{}/absent", zookeeper.hosts())), 1, &["/absent"]);
    assert_says(&check(&zookeeper.hosts()), 0, &["the default for a new cluster"]);
    assert_eq!(zookeeper.znodes().children("/"), ["zookeeper"]);
    assert!(!scratch.join("data").exists());
}
