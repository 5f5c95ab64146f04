//! The migrator on several brokers with many groups, for each release of Apache Kafka.

use ottla_tests::{Cluster, Kafka, Program, ZooKeeper, until};

use super::estate::{Estate, is_soak};

const GROUPS: i64 = 40;
/// What old brokers log for a request that they cannot parse.
const COMPLAINTS: [&str; 4] =
    ["Processor got uncaught exception", "Wrong request type", "InvalidRequestException", "SchemaException"];

fn there_and_back(release: Kafka) {
    // The harness makes a KRaft cluster of one only.
    let size = if release == Kafka::V4 { 1 } else { 3 };
    let cluster = Cluster::start(ZooKeeper::start(release.zookeeper()), Program::Kafka(release), size, &[]);
    let estate = Estate::of(cluster);
    estate.topic("t", 3);
    let name = |number| format!("group-{number}");
    (0..GROUPS).for_each(|number| estate.set(&name(number), &[number; 3]));
    estate.commit("only-kafka", "t", 0, 7);
    let top_before = estate.znodes.children("/");
    let logged_before: Vec<usize> = estate.cluster.brokers.iter().map(|broker| broker.log().len()).collect();

    // A request that a broker drops must fail the test, and not be tried again.
    estate.write("once", "default.api.timeout.ms=10000\nrequest.timeout.ms=60000");
    for _ in 0..5 {
        assert_eq!(estate.json(0, "status --command-config once").names().len() as i64, GROUPS + 1);
    }
    estate.run(0, "copy --all-groups");
    estate.run(0, "verify --all-groups");
    let mut mirror = estate.mirror("--all-groups");
    (0..GROUPS).for_each(|number| mirror.wait_for(&format!("mirroring {}\n", name(number))));
    for number in 0..GROUPS {
        estate.set(&name(number), &[number + 1]);
        estate.commit(&name(number), "t", 1, number + 2);
    }
    for number in 0..GROUPS {
        let (group, expected) = (name(number), [number + 1, number + 2, number]);
        until("both stores", || {
            estate.in_kafka(&group) == expected && estate.in_zookeeper(&group) == expected
        });
    }
    assert!(mirror.process.terminate().success());
    estate.run(0, "cutover --all-groups --quiet-period 0s");
    estate.commit(&name(9), "t", 2, 99);
    estate.run(0, "export saved --all-groups");
    estate.run(0, "rollback --all-groups --quiet-period 0s");
    assert_eq!(estate.in_zookeeper(&name(9)), [10, 11, 99]);
    let mut top = estate.znodes.children("/");
    top.retain(|name| !top_before.contains(name));
    assert_eq!(
        [top, estate.znodes.children("/consumers/group-9")],
        [["ottla"], ["offsets"]],
        "what was made"
    );

    for (broker, before) in estate.cluster.brokers.iter().zip(logged_before) {
        let log = broker.log();
        let complaint = log[before..].lines().find(|line| COMPLAINTS.iter().any(|sign| line.contains(sign)));
        assert_eq!(complaint, None, "broker {} of {}", broker.id(), release.version());
    }
}

#[test]
fn many_groups_go_there_and_back_and_no_broker_gets_a_request_that_it_cannot_parse() {
    let all = Kafka::WITH_ZOOKEEPER.into_iter().chain([Kafka::V4]);
    for release in all.filter(|release| is_soak() || *release == Kafka::V0_9) {
        there_and_back(release);
        eprintln!("Kafka {}: passed", release.version());
    }
}
