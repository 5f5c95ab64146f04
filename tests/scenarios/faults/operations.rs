//! Signals, a ZooKeeper that is away or refuses, and a disk that is full or new.

use std::process::Command;

use kafka_protocol::messages::leader_and_isr_request::LeaderAndIsrPartitionState;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{LeaderAndIsrRequest, MetadataRequest};
use ottla_tests::{Broker, Cluster, Process, Program, Scratch, ZooKeeper, ZooKeeperRelease, text, until};
use rustix::process::{Pid, Signal, kill_process};
use zookeeper_client::Acls;

use crate::storage::requests::{append, list_offset, records};

fn signal(broker: &mut Broker, signal: Signal) {
    broker.process().assert_running();
    kill_process(Pid::from_raw(broker.process().id() as i32).unwrap(), signal).unwrap();
}

#[track_caller]
fn await_line(broker: &Broker, line: &str) {
    until(line, || broker.log_of_last_run().contains(line));
}

#[test]
fn sighup_is_outlived_and_a_second_sigterm_ends_a_stop_that_waits() {
    let settings = [("controller.socket.timeout.ms", "600000"), ("zookeeper.session.timeout.ms", "60000")];
    let mut cluster = Cluster::start(ZooKeeper::start(ZooKeeperRelease::V3_8), Program::Ottla, 2, &settings);
    let controller =
        cluster.zookeeper.znodes().json("/controller").unwrap()["brokerid"].as_i64().unwrap() as i32;
    cluster.broker(controller).process().pause();
    let broker = cluster.broker(3 - controller);
    signal(broker, Signal::HUP);
    await_line(broker, "carrying on after SIGHUP");
    until("an answer", || broker.metadata().is_some());

    signal(broker, Signal::TERM);
    await_line(broker, "stopping");
    assert_eq!(broker.stop().code(), Some(1));
    assert!(broker.log().contains("a second signal"));
}

#[test]
fn a_stop_is_clean_while_zookeeper_is_away_and_a_new_replica_waits_for_it() {
    let settings = [("controller.socket.timeout.ms", "600000"), ("zookeeper.session.timeout.ms", "3000")];
    let mut cluster = Cluster::start(ZooKeeper::start(ZooKeeperRelease::V3_8), Program::Ottla, 2, &settings);
    cluster.create_topic("t", 2, 2, &[]);
    cluster.zookeeper.process(0).kill();
    let me = vec![1.into()];
    let state = LeaderAndIsrPartitionState::default().with_topic_name(text("new")).with_leader(1.into());
    let request = LeaderAndIsrRequest::default()
        .with_controller_epoch(100)
        .with_ungrouped_partition_states(vec![state.with_isr(me.clone()).with_replicas(me)]);
    let mut wire = cluster.broker(1).connect();
    wire.send(&request, 0).unwrap();
    await_line(cluster.broker(1), "new replicas wait");
    for broker in &mut cluster.brokers {
        assert!(broker.stop().success());
        assert!(broker.data_folder().join(".kafka_cleanshutdown").exists());
    }
}

#[test]
fn a_registration_is_kept_when_zookeeper_comes_back_with_its_sessions() {
    let mut cluster = Cluster::single(Program::Ottla, &[]);
    let registration = |cluster: &Cluster| {
        let znodes = cluster.zookeeper.znodes();
        [znodes.czxid("/brokers/ids/1"), znodes.czxid("/controller")]
    };
    let before = registration(&cluster);
    cluster.zookeeper.process(0).kill();
    await_line(cluster.broker(1), "is lost; asking for it back");
    cluster.zookeeper.restart(0);
    until("the broker to look again", || {
        cluster.brokers[0].log().matches("registered as broker 1").count() == 2
    });
    cluster.create_topic("later", 1, 1, &[]);
    assert_eq!(registration(&cluster), before);
}

#[test]
fn zookeepers_refusal_of_an_automatic_topic_is_logged_and_answered() {
    let cluster = Cluster::single(Program::Ottla, &[]);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = zookeeper_client::Client::connect(&cluster.zookeeper.hosts()).await.unwrap();
        client.set_acl("/brokers/topics", &Acls::anyone_read(), None).await.unwrap();
    });
    let topic = MetadataRequestTopic::default().with_name(Some(text("t")));
    let (request, broker) = (MetadataRequest::default().with_topics(Some(vec![topic])), &cluster.brokers[0]);
    until("UNKNOWN_SERVER_ERROR", || broker.connect().call(&request, 1).topics[0].error_code == -1);
    await_line(broker, "topic t cannot be created: the ACL of znode /brokers/topics/t");
}

#[test]
fn a_log_directory_that_was_replaced_by_an_empty_one_is_a_warning_that_names_its_partitions() {
    let mut cluster = Cluster::single(Program::Ottla, &[]);
    cluster.create_topic("t", 2, 1, &[]);
    let broker = cluster.broker(1);
    append(&mut broker.connect(), "t", records(0..10));
    broker.stop();
    std::fs::remove_dir_all(broker.data_folder()).unwrap();
    broker.restart();
    let log = broker.log_of_last_run();
    let warns =
        |line: &str| line.contains("WARN") && line.ends_with("no other broker has their records: t-0, t-1");
    assert!(log.lines().any(warns), "{log}");
}

#[test]
#[ignore = "it needs user namespaces, to mount a small disk; run by `make soak`"]
fn a_broker_whose_only_disk_is_full_starts_by_freeing_what_has_expired() {
    let scratch = Scratch::new("small-disk");
    let disk = scratch.join("disk");
    std::fs::create_dir(&disk).unwrap();
    let mut unshare = Command::new("unshare");
    let script = r#"mount -t tmpfs -o size=2m none "$0" && mkdir "$0/data" && exec sleep 3600"#;
    let mut holder =
        Process::start(unshare.args(["-rm", "sh", "-c", script]).arg(&disk), &scratch.log_path());
    let data = std::path::PathBuf::from(format!("/proc/{}/root{}/data", holder.id(), disk.display()));
    until("the disk", || {
        holder.assert_running();
        data.exists()
    });
    let dirs = data.display().to_string();
    let settings = [("log.dirs", &*dirs), ("replica.high.watermark.checkpoint.interval.ms", "100")];
    let mut cluster = Cluster::single(Program::Ottla, &settings);
    cluster.create_topic("kept", 1, 1, &[("retention.ms", "-1")]);
    cluster.create_topic("t", 1, 1, &[]);
    let broker = cluster.broker(1);
    append(&mut broker.connect(), "kept", records(0..10));
    append(&mut broker.connect(), "t", records(0..30_000));
    let marks = data.join("replication-offset-checkpoint");
    until("a checkpoint", || std::fs::read_to_string(&marks).is_ok_and(|text| text.contains("t 0 30000")));
    broker.kill();
    std::fs::write(data.join("filler"), vec![1; 2 << 20]).unwrap_err();

    broker.launch();
    assert_eq!(broker.process().wait().code(), Some(1));
    await_line(broker, "shorten a retention");
    broker.set("log.retention.ms", 1);
    broker.restart();
    assert_eq!(append(&mut broker.connect(), "t", records(0..10)), 30_000);
    assert_eq!(append(&mut broker.connect(), "kept", records(0..10)), 10);
    assert_eq!(["t", "kept"].map(|topic| list_offset(&mut broker.connect(), topic, -2)), [30_000, 0]);
}
