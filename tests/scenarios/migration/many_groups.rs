//! Estates large enough that reads share requests, reports drop their partitions, and two watches serve all groups.

use ottla_tests::{Cluster, Program, ZooKeeper, ZooKeeperRelease, until};

use super::fixture::{Fixture, assert_has};
use crate::groups::bridges::zookeeper_count;

fn estate(zookeeper: ZooKeeper, groups: usize) -> Fixture {
    let fixture = Fixture::of(Cluster::start(zookeeper, Program::Ottla, 1, &[]));
    fixture.topic("t", 3);
    let rows = (0..groups * 2).map(|n| format!("g{},t,{},{}\n", n / 2, n % 2, 1 + n / 2 % 50));
    fixture.write("all.csv", rows.collect::<String>());
    fixture.run(0, "import all.csv --to zookeeper");
    fixture
}

#[test]
fn a_report_of_many_groups_says_of_each_what_a_report_of_one_says() {
    let fixture = estate(ZooKeeper::start(ZooKeeperRelease::V3_8), 40);
    fixture.znodes.set("/consumers/g7/offsets/t/1", "seven");
    let told = |code, arguments: &str, name: &str| fixture.json(code, arguments).group(name).clone();
    for (code, name) in [(0, "g3"), (1, "g7")] {
        let alone = told(code, &format!("copy --dry-run --group {name}"), name);
        assert_eq!(told(1, "copy --dry-run --all-groups", name), alone);
    }
    let table = fixture.run(1, "copy --all-groups").stdout;
    assert_eq!(table.matches("2 offsets to Kafka").count(), 39, "{table}");
    assert_has(&table, "/consumers/g7/offsets/t/1");
    assert_eq!(told(1, "verify --all-groups", "g39"), told(0, "verify --group g39", "g39"));
    assert_eq!(fixture.in_kafka("g39"), [40, 40, -1]);
}

#[test]
fn dual_commit_follows_many_groups_with_two_watches_and_through_a_restart_of_zookeeper() {
    const GROUPS: usize = 520;
    let mut fixture = estate(ZooKeeper::start(ZooKeeperRelease::V3_8).with_chroot("/kafka"), GROUPS);
    let mut dual_commit = fixture.dual_commit_with("", "--all-groups");
    until("every group", || dual_commit.said().matches(" mirroring ").count() == GROUPS);
    let mirrors = |fixture: &Fixture, offset| {
        fixture.set("g1", &[offset, offset]);
        fixture.commit("g1", "t", 2, offset);
        until("both commits", || [fixture.in_kafka("g1"), fixture.in_zookeeper("g1")] == [[offset; 3]; 2]);
    };
    mirrors(&fixture, 60);
    assert!(zookeeper_count(&fixture.cluster.zookeeper, "mntr", "zk_watch_count") < 100);

    dual_commit.process.pause();
    fixture.cluster.zookeeper.restart(0);
    fixture.set("g2", &[70]);
    dual_commit.process.resume();
    until("the commit that no watch told of", || fixture.in_kafka("g2") == [70, 3, -1]);
    mirrors(&fixture, 80);

    fixture.set("late", &[4]);
    until("a new group", || fixture.in_kafka("late") == [4, -1, -1]);
    fixture.run(0, "cutover --group g3 --quiet-period 0s");
    dual_commit.wait_for("it is cut over");
    fixture.set("g3", &[99]);
    dual_commit.wait_for("alarm straggler g3 t-0");
    assert!(dual_commit.process.terminate().success());
}
