//! What bridged groups cost ZooKeeper, and how a coordinator takes one up.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use kafka_protocol::messages::JoinGroupRequest;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use ottla_tests::{Cluster, Program, Store, Znodes, ZooKeeper, text, until};
use ottla_wire::offsets_topic::consumer_protocol::Subscription;
use serde_json::json;

use super::commit;

/// A number that one of ZooKeeper's four-letter commands gives after `label`.
pub fn zookeeper_count(zookeeper: &ZooKeeper, command: &str, label: &str) -> u64 {
    let (mut stream, mut answer) = (TcpStream::connect(zookeeper.hosts()).unwrap(), String::new());
    stream.write_all(command.as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer.lines().find_map(|line| line.strip_prefix(label)?.trim().parse().ok()).expect(&answer)
}

/// One old consumer owns both partitions of "weblogs", and has read 5 records of each.
fn old_group(znodes: &Znodes, group: &str) {
    let member = json!({"version": 1, "subscription": {"weblogs": 1}, "pattern": "static", "timestamp": "1"});
    znodes.set(&format!("/consumers/{group}/ids/old"), member.to_string());
    for partition in 0..2 {
        znodes.set(&format!("/consumers/{group}/owners/weblogs/{partition}"), "old-0");
        znodes.set(&format!("/consumers/{group}/offsets/weblogs/{partition}"), "5");
    }
}

fn bridge(znodes: &Znodes, group: &str, coordinator_epoch: Option<i32>) {
    let bridge = json!({"version": 1, "strategy": "range", "coordinator_epoch": coordinator_epoch});
    znodes.set(&format!("/ottla/bridges/{group}"), bridge.to_string());
}

#[track_caller]
fn await_copy(cluster: &Cluster, group: &str, partition: i32, offset: i64) {
    until("an offset to be copied", || {
        cluster.committed(Store::Topic, group, "weblogs", partition) == Some(offset)
    });
}

#[test]
fn bridged_groups_at_rest_ask_zookeeper_nothing_and_miss_no_change() {
    let cluster = Cluster::single(Program::Ottla, &[("group.initial.rebalance.delay.ms", "600000")]);
    cluster.create_topic("weblogs", 2, 1, &[]);
    let (znodes, groups) =
        (cluster.zookeeper.znodes(), Vec::from_iter((0..40).map(|number| format!("g{number}"))));
    for group in &groups {
        old_group(&znodes, group);
        bridge(&znodes, group, None);
    }
    groups.iter().for_each(|group| await_copy(&cluster, group, 1, 5));

    // This group waits for more members for the rest of the test. The stand-in's name sorts last, and
    // with two threads the old consumer's share is both partitions, so none is left without its owner.
    let member = json!({"version": 1, "subscription": {"weblogs": 2}, "pattern": "static", "timestamp": "1"});
    znodes.set("/consumers/g0/ids/old", member.to_string());
    let subscription = Subscription { topics: vec!["weblogs".into()] };
    let protocol = JoinGroupRequestProtocol::default().with_name(text("range"));
    let join = JoinGroupRequest::default()
        .with_group_id(text("g0"))
        .with_session_timeout_ms(600_000)
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![protocol.with_metadata(subscription.encode().unwrap())]);
    let (mut joining, mut committing) = (cluster.brokers[0].connect(), cluster.brokers[0].connect());
    joining.send(&join, 0).unwrap();
    until("a stand-in", || znodes.children("/consumers/g0/ids").len() == 2);

    let received = || zookeeper_count(&cluster.zookeeper, "srvr", "Received:");
    until("three seconds with little but pings", || {
        let before = received();
        // An idle consumer commits the same offset again and again.
        groups.iter().for_each(|group| assert_eq!(commit(&mut committing, group, [(0, 5)], 2), 0));
        std::thread::sleep(Duration::from_secs(3));
        received() - before < 10
    });

    znodes.set("/consumers/g1/offsets/weblogs/0", "9");
    await_copy(&cluster, "g1", 0, 9);
    let assignment = json!({"version": 1, "partitions": {"0": [1], "1": [1], "2": [1]}});
    znodes.set("/consumers/g2/offsets/weblogs/2", "7");
    znodes.set("/brokers/topics/weblogs", assignment.to_string());
    await_copy(&cluster, "g2", 2, 7);
}

#[test]
fn a_bridge_takes_no_commit_before_it_is_read_and_outlives_a_new_offsets_topic() {
    let mut cluster = Cluster::single(Program::Ottla, &[]);
    cluster.create_topic("weblogs", 2, 1, &[]);
    let (znodes, (_, mut wire)) = (cluster.zookeeper.znodes(), cluster.coordinator("g"));
    old_group(&znodes, "g");
    znodes.set("/ottla/bridges/g", "unreadable");
    until("the bridge to be known", || {
        cluster.broker(1).log().contains("the bridge of group \"g\" is waiting")
    });
    assert_eq!(commit(&mut wire, "g", [(0, 1)], 2), 14, "it may hold claims, for all that is known");

    bridge(&znodes, "g", Some(7));
    await_copy(&cluster, "g", 0, 5);
    assert!(cluster.broker(1).log().contains("was last served in epoch 7"));
    assert_eq!(commit(&mut wire, "g", [(0, 6)], 2), 0);
}
