use kafka_protocol::ResponseError;
use ottla_tests::{Client, Cluster, Program, Store, ZooKeeper, ZooKeeperRelease, until};

use super::{commit, produce};

#[test]
fn a_group_moves_with_its_partition_and_a_commit_waits_for_the_replicas() {
    // Long enough that a paused broker stays in the cluster, and in the ISR.
    let settings = [("zookeeper.session.timeout.ms", "10000"), ("offsets.commit.timeout.ms", "1500")];
    let mut cluster = Cluster::start(ZooKeeper::start(ZooKeeperRelease::V3_8), Program::Ottla, 3, &settings);
    cluster.create_topic("weblogs", 6, 3, &[]);

    let (leader, mut wire) = cluster.coordinator("plain");
    until("a first commit", || commit(&mut wire, "plain", [(0, 1)], 2) == 0);
    let follower = leader % 3 + 1;
    cluster.broker(follower).process().pause();
    let outcome = commit(&mut wire, "plain", [(0, 2)], 2);
    cluster.broker(follower).process().resume();
    assert_eq!(outcome, ResponseError::RequestTimedOut.code());
    until("a commit with all replicas back", || commit(&mut wire, "plain", [(0, 3)], 2) == 0);

    let mut consumer = Client::Librdkafka.at(&cluster.endpoints()).auto_commit().consumer("g", "weblogs");
    let committed = |cluster: &Cluster| {
        (0..6).map(|p| cluster.committed(Store::Topic, "g", "weblogs", p)).sum::<Option<i64>>()
    };
    produce(&cluster, 0..60);
    until("the commits", || committed(&cluster) == Some(60));
    let members = cluster.describe_group("g").members;

    let first = cluster.coordinator("g").0;
    cluster.broker(first).kill();
    assert_ne!(cluster.coordinator("g").0, first);
    assert_eq!(committed(&cluster), Some(60));
    cluster.broker(first).restart();
    let second = cluster.coordinator("g").0;
    assert!(cluster.broker(second).stop().success());
    produce(&cluster, 60..120);
    until("the commits", || committed(&cluster) == Some(120));
    assert_eq!(consumer.numbers(), Vec::from_iter(0..120));
    assert_eq!(cluster.describe_group("g").members, members);
    assert_eq!(cluster.committed(Store::Topic, "plain", "weblogs", 0), Some(3));
}
