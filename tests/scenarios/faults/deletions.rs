//! A deleted topic leaves nothing behind.

use std::time::Duration;

use ottla_tests::{Broker, Cluster, Program, until};

use super::network::{Network, Node};
use crate::groups::bridges::zookeeper_count;
use crate::storage::requests::{append, records};

fn topics(broker: &Broker) -> Option<Vec<(String, usize)>> {
    let all = broker.metadata()?.topics.into_iter();
    all.map(|topic| Some((topic.name?.to_string(), topic.partitions.len()))).collect()
}

#[test]
fn a_broker_that_slept_through_a_deletion_forgets_the_topic() {
    let cluster = Cluster::single(Program::Ottla, &[]);
    ["again", "gone", "kept"].iter().for_each(|name| cluster.create_topic(name, 2, 1, &[]));
    let mut network = Network::default();
    let proxy = network.proxy(Some(Node::Broker(2)), Node::ZooKeeper, cluster.zookeeper.connect_string());
    let settings = [("zookeeper.connect", &*proxy), ("zookeeper.session.timeout.ms", "3000")];
    let mut sleeper = Broker::start(Program::Ottla, 2, &cluster.zookeeper, &settings);
    until("it to know the topics", || topics(&sleeper).is_some_and(|all| all.len() == 3));

    let znodes = cluster.zookeeper.znodes();
    sleeper.process().pause();
    until("the controller to miss it", || {
        cluster.brokers[0].metadata().is_some_and(|it| it.brokers.len() == 1)
    });
    ["again", "gone"].iter().for_each(|name| znodes.set(&format!("/admin/delete_topics/{name}"), ""));
    until("the deletions", || znodes.children("/admin/delete_topics").is_empty());
    cluster.create_topic("again", 1, 1, &[]);
    // So the controller hears of the new registration, and speaks, before the broker itself has heard of it.
    network.delay(Node::ZooKeeper, Node::Broker(2), Duration::from_millis(100));
    sleeper.process().resume();
    until("it to catch up", || topics(&sleeper) == Some(vec![("again".into(), 1), ("kept".into(), 2)]));
}

#[test]
fn the_controller_keeps_no_watch_for_a_deleted_topic_and_sees_it_made_again() {
    // Under the older version it watches every state znode too.
    for version in ["3.9", "2.6"] {
        let cluster = Cluster::single(Program::Ottla, &[("inter.broker.protocol.version", version)]);
        let znodes = cluster.zookeeper.znodes();
        let come_and_go = |names: &[String]| {
            names.iter().for_each(|name| cluster.create_topic(name, 2, 1, &[]));
            names.iter().for_each(|name| znodes.set(&format!("/admin/delete_topics/{name}"), ""));
            until("the deletions", || znodes.children("/admin/delete_topics").is_empty());
        };
        let watches = || zookeeper_count(&cluster.zookeeper, "mntr", "zk_watch_count");
        come_and_go(&["first".into()]);
        let before = watches();
        come_and_go(&Vec::from_iter((0..30).map(|number| format!("t{number}"))));
        cluster.create_topic("t0", 1, 1, &[]);
        assert_eq!(append(&mut cluster.brokers[0].connect(), "t0", records(0..1)), 0);
        assert!(watches() < before + 10, "{before} watches have become {}", watches());
    }
}
