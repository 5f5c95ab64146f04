//! The migrator on several brokers with many groups, for each release of Apache Kafka.

use ottla_tests::{Cluster, Kafka, Program, ZooKeeper, until};

use super::fixture::{Fixture, is_soak};

const GROUPS: i64 = 40;
/// What old brokers log for a request that they cannot parse.
const COMPLAINTS: [&str; 4] =
    ["Processor got uncaught exception", "Wrong request type", "InvalidRequestException", "SchemaException"];

fn there_and_back(release: Kafka) {
    // The harness makes a KRaft cluster of one only.
    let size = if release == Kafka::V4 { 1 } else { 3 };
    let cluster = Cluster::start(ZooKeeper::start(release.zookeeper()), Program::Kafka(release), size, &[]);
    let fixture = Fixture::of(cluster);
    fixture.topic("t", 3);
    let name = |number| format!("group-{number}");
    (0..GROUPS).for_each(|number| fixture.set(&name(number), &[number; 3]));
    fixture.commit("only-kafka", "t", 0, 7);
    let top_before = fixture.znodes.children("/");
    let logged_before: Vec<usize> = fixture.cluster.brokers.iter().map(|broker| broker.log().len()).collect();

    // A request that a broker drops must fail the test, and not be tried again.
    fixture.write("once", "default.api.timeout.ms=10000\nrequest.timeout.ms=60000");
    for _ in 0..5 {
        assert_eq!(fixture.json(0, "status --command-config once").names().len() as i64, GROUPS + 1);
    }
    fixture.run(0, "copy --all-groups");
    fixture.run(0, "verify --all-groups");
    let mut dual_commit = fixture.dual_commit("--all-groups");
    (0..GROUPS).for_each(|number| dual_commit.wait_for(&format!("mirroring {}\n", name(number))));
    for number in 0..GROUPS {
        fixture.set(&name(number), &[number + 1]);
        fixture.commit(&name(number), "t", 1, number + 2);
    }
    for number in 0..GROUPS {
        let (group, expected) = (name(number), [number + 1, number + 2, number]);
        until("both stores", || {
            fixture.in_kafka(&group) == expected && fixture.in_zookeeper(&group) == expected
        });
    }
    assert!(dual_commit.process.terminate().success());
    fixture.run(0, "cutover --all-groups --quiet-period 0s");
    fixture.commit(&name(9), "t", 2, 99);
    fixture.run(0, "export saved --all-groups");
    fixture.run(0, "rollback --all-groups --quiet-period 0s");
    assert_eq!(fixture.in_zookeeper(&name(9)), [10, 11, 99]);
    let mut top = fixture.znodes.children("/");
    top.retain(|name| !top_before.contains(name));
    assert_eq!(
        [top, fixture.znodes.children("/consumers/group-9")],
        [["ottla"], ["offsets"]],
        "what was made"
    );

    for (broker, before) in fixture.cluster.brokers.iter().zip(logged_before) {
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
