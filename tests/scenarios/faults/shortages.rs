//! A disk that stands still, and a moment without descriptors: only what needs them waits.

use std::fs;

use ottla_tests::{Cluster, Program, ZooKeeper, ZooKeeperRelease, until};
use ottla_wire::version::Format;
use rustix::fs::{CWD, Mode, OFlags, mkfifoat};

use super::clients::limit_open_files;
use super::history::numbers_in;
use super::stage::stored;
use crate::operating::quotas::write;
use crate::storage::requests::{append, contents, fetch, list_offset, produce, records};

#[test]
fn while_a_follower_truncates_on_a_stalled_disk_only_that_partition_waits() {
    let settings = [("unclean.leader.election.enable", "true"), ("controlled.shutdown.enable", "false")];
    let mut cluster = Cluster::start(ZooKeeper::start(ZooKeeperRelease::V3_8), Program::Ottla, 2, &settings);
    cluster.create_topic("t", 1, 2, &[]);
    cluster.create_topic("other", 1, 2, &[]);
    let znodes = cluster.zookeeper.znodes();
    let state = |topic: &str| znodes.json(&format!("/brokers/topics/{topic}/partitions/0/state")).unwrap();
    append(&mut cluster.broker(1).connect(), "t", records(0..10));
    cluster.broker(2).stop();
    append(&mut cluster.broker(1).connect(), "t", records(10..20));
    cluster.broker(1).stop();
    cluster.broker(2).restart();
    append(&mut cluster.broker(2).connect(), "t", records(10..15));

    // A truncation first writes this file, and the opening of a pipe that nobody reads never ends.
    let pipe = cluster.broker(1).data_folder().join("recovery-point-offset-checkpoint.tmp");
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    cluster.broker(1).restart();
    until("the truncation", || {
        cluster.broker(1).log().contains("t-0: truncating committed records 10 to 20")
    });
    for _ in 0..16 {
        let mut wire = cluster.broker(1).connect();
        assert_eq!([4, 11].map(|version| fetch(&mut wire, version, "t", 0, 1000).error_code), [6, 6]);
        assert_eq!(produce(&mut wire, "t", records(0..1), 1000).error_code, 6);
    }
    // This one shares the fetcher and the disk.
    until("the other partition to be in sync", || state("other")["isr"].as_array().unwrap().len() == 2);
    append(&mut cluster.broker(2).connect(), "other", records(0..5));
    assert_eq!(numbers_in(&stored(cluster.broker(1), "other-0")), Vec::from_iter(0..5));

    // One LeaderAndIsr names both.
    cluster.broker(2).stop();
    assert_eq!(append(&mut cluster.broker(1).connect(), "other", records(5..10)), 5);
    assert_eq!(state("t")["leader"], 1);
    assert_eq!(produce(&mut cluster.broker(1).connect(), "t", records(0..1), 1000).error_code, 6);

    cluster.broker(1).kill();
    fs::remove_file(pipe).unwrap();
    cluster.broker(1).restart();
    assert_eq!(append(&mut cluster.broker(1).connect(), "t", records(20..21)), 20);
}

#[test]
fn a_replica_is_deleted_in_the_middle_of_a_stalled_sync_and_the_controller_goes_on() {
    let mut cluster = Cluster::single(Program::Ottla, &[]);
    cluster.create_topic("t", 1, 1, &[("flush.messages", "2")]);
    let descriptors = format!("/proc/{}/fd", cluster.broker(1).process().id());
    let (znodes, broker) = (cluster.zookeeper.znodes(), &cluster.brokers[0]);
    list_offset(&mut broker.connect(), "t", -1);
    // The sync ends with this file. The pipe is full, so the broker stands in its write, where that can be seen.
    let log = broker.data_folder().join("t-0").canonicalize().unwrap();
    let pipe = log.join("leader-epoch-checkpoint.tmp");
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    let held =
        rustix::fs::open(&pipe, OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty()).unwrap();
    while rustix::io::write(&held, &[0; 4096]).is_ok() {}
    let mut wire = broker.connect();
    append(&mut wire, "t", records(0..1));
    wire.send(&write("t", Format::V2, 10, 1), 9).unwrap();
    let is_the_pipe = |entry: fs::DirEntry| fs::read_link(entry.path()).is_ok_and(|target| target == pipe);
    until("the sync", || fs::read_dir(&descriptors).unwrap().flatten().any(is_the_pipe));

    znodes.set("/admin/delete_topics/t", "");
    until("the deletion", || znodes.get("/brokers/topics/t").is_none() && !log.exists());
    cluster.create_topic("t", 1, 1, &[]);
    until("the new log to wait", || broker.log().contains("the disk is still at work on an earlier log"));
    cluster.create_topic("other", 1, 1, &[]);
    assert_eq!(append(&mut broker.connect(), "other", records(0..1)), 0);

    drop(held);
    assert_eq!(append(&mut broker.connect(), "t", records(0..1)), 0);
}

#[test]
fn a_topic_that_is_made_while_no_file_can_be_opened_is_served_afterwards() {
    let mut cluster = Cluster::single(Program::Ottla, &[]);
    cluster.create_topic("t", 1, 1, &[("segment.bytes", "100")]);
    let mut wire = cluster.broker(1).connect();
    append(&mut wire, "t", records(0..1));

    limit_open_files(&mut cluster, 1, 3);
    assert_eq!(produce(&mut wire, "t", records(1..2), 1000).error_code, 56, "which clients retry");
    cluster.zookeeper.znodes().set("/brokers/topics/new", r#"{"version":1,"partitions":{"0":[1]}}"#);
    until("the failure", || {
        cluster.broker(1).log().contains("new-0 cannot be opened yet, and will be tried again")
    });

    limit_open_files(&mut cluster, 1, 1024);
    assert_eq!(append(&mut wire, "new", records(0..1)), 0);
    assert_eq!(append(&mut wire, "t", records(1..2)), 1);
    assert_eq!(contents(&fetch(&mut wire, 11, "t", 1, 1000)), [(1, b"1".into())]);
}
