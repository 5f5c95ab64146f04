//! `--check`, and the starts that it foretells.

use std::fs;
use std::net::TcpListener;

use ottla_tests::{
    Broker, Client, Cluster, Kafka, Program, Scratch, Znodes, ZooKeeper, ZooKeeperRelease, broker_command,
    run, until,
};

use super::assert_says;
use crate::security::{AUTHORIZER, allow};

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
    assert_says(&broker.run_ottla("--check"), 0, &report);
    assert_says(&broker.run_ottla("--check --override delete.topic.enable=true"), 0, &["will be deleted"]);
    assert_says(&broker.run_ottla("--check --override num.partitions=none"), 2, &["num.partitions"]);
    assert_says(&broker.run_ottla(""), 1, &["is locked"]);
    assert_eq!(tree(&znodes, ""), before);
    assert!(!broker.data_folder().join("meta.properties").exists());

    broker.stop();
    let elsewhere = format!("--override zookeeper.connect={}/typo", cluster.zookeeper.hosts());
    let broker = cluster.broker(1);
    for mode in ["--check", ""] {
        assert_says(&broker.run_ottla(&format!("{mode} {elsewhere}")), 1, &["ZooKeeper has no topics"]);
        assert_eq!(znodes.get("/typo"), None);
    }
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
    assert_says(&broker.run_ottla("--check"), 0, &[peer, "record format v1", "see no new records in: tight"]);

    let refused = |arguments: &str, phrases: &[&str]| {
        assert_says(
            &broker.run_ottla(&format!("--check {arguments}")),
            1,
            &[phrases, &["cannot be taken over"]].concat(),
        );
        assert_says(&broker.run_ottla(arguments), 1, phrases);
        assert_eq!(znodes.get("/ottla"), None);
    };
    refused("--override inter.broker.protocol.version=2.8", &[peer, "cannot read the formats of 2.8"]);
    znodes.set("/config/clients/greedy", r#"{"version":1,"config":{"consumer_byte_rate":"1024"}}"#);
    assert_says(&broker.run_ottla("--check --override quota.producer.default=1000"), 0, &[]);
    znodes.set("/brokers/topics/__transaction_state", r#"{"version":1,"partitions":{"0":[1]}}"#);
    assert_says(&broker.run_ottla("--check --override ottla.takeover.without=quotas,transactions"), 0, &[]);

    let unsafe_keys =
        "--override create.topic.policy.class.name=a.B --override remote.log.storage.system.enable=true";
    assert_says(
        &broker.run_ottla(&format!("--check {unsafe_keys}")),
        1,
        &["policy forbids", "tiered storage", peer],
    );
    assert_says(&broker.run_ottla(unsafe_keys), 2, &["will not ignore it"]);
}

#[test]
fn a_check_creates_neither_the_chroot_nor_the_data_folder() {
    let (zookeeper, scratch) = (ZooKeeper::start(ZooKeeperRelease::V3_8), Scratch::new("check"));
    let check = |connect: &str| {
        let keys =
            [format!("zookeeper.connect={connect}"), format!("log.dirs={}", scratch.join("data").display())];
        run(broker_command().arg("--check").args(keys.iter().flat_map(|key| ["--override", key])), "")
    };
    assert_says(&check(&format!("{}/absent", zookeeper.hosts())), 0, &["/absent does not exist"]);
    assert_says(&check(&zookeeper.hosts()), 0, &["the default for a new cluster"]);
    assert_eq!(zookeeper.znodes().children("/"), ["zookeeper"]);
    assert!(!scratch.join("data").exists());
}

#[test]
fn a_mistyped_log_directory_is_refused_unless_the_operator_gives_up_its_records() {
    let mut cluster = Cluster::single(Program::Kafka(Kafka::V0_9), &[]);
    cluster.create_topic("orders", 2, 1, &[]);
    let broker = cluster.broker(1);
    until("the logs", || broker.data_folder().join("orders-1").exists());
    let typo = format!("--override log.dirs={}-typo", broker.data_folder().display());
    let missing = "no other broker has their records: orders-0, orders-1; check log.dirs";
    assert_says(&broker.run_ottla(&format!("--check {typo}")), 1, &[missing, "not on these log directories"]);

    broker.stop();
    // The first refused start leaves an empty directory, which must not satisfy the second.
    for mode in ["--check", "", ""] {
        assert_says(&broker.run_ottla(&format!("{mode} {typo}")), 1, &[missing, "data-typo"]);
    }
    let waived = format!("--check {typo} --override ottla.takeover.without=records");
    assert_says(&broker.run_ottla(&waived), 0, &[missing]);
    assert_eq!(cluster.zookeeper.znodes().get("/ottla"), None);
}

#[test]
fn the_check_fails_wherever_the_start_does() {
    let zookeeper = ZooKeeper::with_login(ZooKeeperRelease::V3_8);
    let mut broker = Broker::configure(Program::Ottla, 1, &zookeeper, &[("zookeeper.set.acl", "true")]);
    broker.set_jaas(&ZooKeeper::client_login());
    broker.restart();
    let (scratch, spare) = (Scratch::new("check"), broker.spare_address());
    let twin = format!(
        "--override log.dirs={} --override listeners=PLAINTEXT://{spare} --override zookeeper.session.timeout.ms=2000",
        scratch.join("twin").display()
    );
    assert_says(&broker.run_ottla(&format!("--check {twin}")), 1, &["broker 1 is running at"]);
    assert_says(&broker.run_ottla(&twin), 1, &["another broker is running with broker.id 1"]);
    assert_says(&broker.run_ottla("--check"), 0, &["can be taken over"]);
    let guarded = format!("--check --override authorizer.class.name={}", AUTHORIZER.1);
    assert_says(&broker.run_ottla(&guarded), 1, &["User:ANONYMOUS; add it to super.users"]);
    allow(&zookeeper.znodes(), "Cluster/kafka-cluster", "User:ANONYMOUS", &["ClusterAction"]);
    assert_says(&broker.run_ottla(&guarded), 0, &["can be taken over"]);
    broker.stop();

    let _taken = TcpListener::bind(&spare).unwrap();
    fs::write(scratch.join("file"), "").unwrap();
    let unguarded = "zookeeper.set.acl=false";
    for (setting, cause) in [
        ("broker.id=2", "has broker.id=1"),
        (&format!("zookeeper.connect={}/other", zookeeper.hosts()), "has cluster.id="),
        (&format!("listeners=PLAINTEXT://{spare}"), "cannot listen on"),
        (&format!("ottla.metrics.listener={spare}"), &spare),
        (&format!("log.dirs={}", scratch.join("file/data").display()), "ot a directory"),
        (unguarded, "does not allow this"),
    ] {
        if setting == unguarded {
            broker.set_jaas("");
        }
        for mode in ["--check", ""] {
            assert_says(&broker.run_ottla(&format!("{mode} --override {setting}")), 1, &[cause]);
        }
    }
    assert_eq!(zookeeper.znodes().get("/other"), None);
}

#[test]
fn what_would_refuse_a_takeover_keeps_no_broker_of_ottlas_down() {
    let mut cluster =
        Cluster::single(Program::Ottla, &[("replica.high.watermark.checkpoint.interval.ms", "50")]);
    cluster.create_topic("t", 1, 1, &[]);
    let znodes = cluster.zookeeper.znodes();
    znodes.set("/config/clients/c", r#"{"version":1,"config":{"controller_mutation_rate":"1"}}"#);
    znodes.set("/migration", "{}");
    let broker = cluster.broker(1);
    let checkpoint = broker.data_folder().join("replication-offset-checkpoint");
    until("a checkpoint", || fs::read_to_string(&checkpoint).is_ok_and(|text| text.contains("t 0")));
    until("the check to pass", || broker.run_ottla("--check").code == Some(0));
    broker.kill();
    assert_says(
        &broker.run_ottla("--check"),
        0,
        &["warning  features  the znode /migration", "controller_mutation_rate in /config/clients/c"],
    );
    broker.restart();
}
