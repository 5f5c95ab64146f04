//! `dual-commit`.

use ottla_tests::{Client, Cluster, Program, ZooKeeper, ZooKeeperRelease, until};

use super::fixture::{Fixture, assert_has};

pub fn commits_are_copied_both_ways_and_rewinds_survive(fixture: &Fixture) {
    let agree_on = |offsets: [i64; 3]| {
        until(&format!("both stores to hold {offsets:?}"), || {
            fixture.in_kafka("dual") == offsets && fixture.in_zookeeper("dual") == offsets
        });
    };
    fixture.set("dual", &[10, 10]);
    assert_has(&fixture.run(0, "dual-commit --group dual --dry-run").stdout, "zookeeper -> dual");
    let mut dual_commit = fixture.dual_commit("--group dual");
    dual_commit.wait_for("mirroring dual");
    agree_on([10, 10, -1]);
    fixture.set("dual", &[50]);
    fixture.commit("dual", "t", 1, 60);
    fixture.commit("dual", "t", 2, 70);
    agree_on([50, 60, 70]);
    // The baselines follow the stores, and a status that shows ZooKeeper unwritten shows that they have.
    until("the baselines", || {
        fixture.json(0, "status --group dual").group("dual")["partitions"][2]["writing"] == "kafka"
    });
    fixture.set("dual", &[50, 6]);
    fixture.commit("dual", "t", 0, 5);
    agree_on([5, 6, 70]);

    fixture.run(0, "cutover --group dual --quiet-period 0s");
    dual_commit.wait_for("it is cut over");
    fixture.set("dual", &[99]);
    dual_commit.wait_for("alarm straggler dual t-0");
    assert_eq!(fixture.in_kafka("dual"), [5, 6, 70]);
    assert!(dual_commit.process.terminate().success());
}

#[test]
fn a_change_on_both_sides_waits_until_one_side_alone_moves() {
    let fixture = Fixture::start(Program::Ottla, &[]);
    fixture.set("g", &[10, 10, 10]);
    fixture.run(0, "copy --group g");
    fixture.set("g", &[20]);
    fixture.commit("g", "t", 0, 90);
    let mut dual_commit = fixture.dual_commit("--group g --output json");
    dual_commit.wait_for(r#""event":"alarm","group":"g","kind":"conflict""#);
    assert_eq!((fixture.in_zookeeper("g")[0], fixture.in_kafka("g")[0]), (20, 90));
    fixture.set("g", &[21]);
    dual_commit.wait_for(r#""event":"cleared""#);
    assert_eq!(fixture.in_kafka("g"), [21, 10, 10]);

    dual_commit.process.terminate();
    let said = dual_commit.said();
    let undo = said.split_whitespace().find(|word| word.contains("ottla-undo-")).unwrap();
    fixture.run(1, &format!("import {undo}"));
    assert_eq!(fixture.json(0, &format!("import {undo} --force")).group("g")["new_phase"], "zookeeper");
    assert_eq!((fixture.in_zookeeper("g")[0], fixture.in_kafka("g")[0]), (20, 90));
}

/// The kill comes as soon as the znode is seen to change, which is mostly before the baseline is saved.
#[test]
fn a_kill_just_after_a_znode_was_written_needs_no_repair() {
    let fixture = Fixture::start(Program::Ottla, &[]);
    fixture.set("g", &[0; 3]);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let connect = fixture.cluster.zookeeper.connect_string();
    let watcher = runtime.block_on(zookeeper_client::Client::connect(&connect)).unwrap();
    for round in 0..8 {
        let mut dual_commit = fixture.dual_commit("--group g");
        dual_commit.wait_for("mirroring g");
        let (_, _, change) =
            runtime.block_on(watcher.get_and_watch_data("/consumers/g/offsets/t/0")).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| fixture.commit("g", "t", 0, round * 2 + 1));
            runtime
                .block_on(async { tokio::time::timeout(ottla_tests::patience(), change.changed()).await })
                .unwrap();
            dual_commit.process.kill();
        });
        fixture.commit("g", "t", 0, round * 2 + 2);
        fixture.znodes.delete("/ottla/mirrors/g");
        assert_eq!(fixture.json(0, "status --group g").findings(), ["no-mirror"]);
    }
    fixture.run(0, "rollback --group g --quiet-period 0s");
    assert_eq!(fixture.in_zookeeper("g")[0], 16);
}

/// Burrow#520.
#[test]
fn what_happens_while_the_session_is_lost_is_copied_afterwards() {
    for release in [ZooKeeperRelease::V3_4, ZooKeeperRelease::V3_8] {
        let fixture = Fixture::of(Cluster::start(ZooKeeper::start(release), Program::Ottla, 1, &[]));
        fixture.topic("t", 3);
        fixture.set("early", &[1, 1, 1]);
        let mut dual_commit = fixture.dual_commit("--all-groups");
        dual_commit.wait_for("mirroring early");
        dual_commit.process.pause();
        until("its session to expire", || fixture.znodes.children("/ottla/mirrors").is_empty());
        assert_eq!(fixture.json(0, "status --group early").findings(), ["no-mirror"]);
        fixture.set("early", &[2]);
        fixture.set("meanwhile", &[3, 3, 3]);
        dual_commit.process.resume();
        until("both groups", || {
            fixture.in_kafka("early") == [2, 1, 1] && fixture.in_kafka("meanwhile") == [3; 3]
        });

        fixture.znodes.set("/consumers/afterwards/ids", "");
        dual_commit.wait_for("watching afterwards");
        fixture.set("afterwards", &[4]);
        until("a group's first offset", || fixture.in_kafka("afterwards") == [4, -1, -1]);
    }
}

#[test]
fn a_standby_takes_over_and_rides_out_a_coordinator_move() {
    let mut fixture =
        Fixture::of(Cluster::start(ZooKeeper::start(ZooKeeperRelease::V3_8), Program::Ottla, 3, &[]));
    fixture.topic("t", 3);
    fixture.set("g", &[1, 1, 1]);
    let mut first = fixture.dual_commit("--group g");
    first.wait_for("mirroring g");
    let mut second = fixture.dual_commit("--group g");
    second.wait_for("standby g");
    first.process.kill();
    fixture.set("g", &[2]);
    second.wait_for("mirroring g");
    assert_eq!(fixture.in_kafka("g"), [2, 1, 1]);

    for round in [10, 20] {
        let (coordinator, _) = fixture.cluster.coordinator("g");
        fixture.cluster.broker(coordinator).stop();
        fixture.set("g", &[round, round]);
        fixture.commit("g", "t", 2, round);
        until("both commits", || {
            fixture.in_kafka("g") == [round; 3] && fixture.in_zookeeper("g") == [round; 3]
        });
        fixture.cluster.broker(coordinator).restart();
    }
    fixture.cluster.zookeeper.restart(0);
    fixture.set("g", &[30]);
    until("a commit after ZooKeeper's restart", || fixture.in_kafka("g") == [30, 20, 20]);
}

#[test]
fn old_and_new_consumers_together_raise_an_alarm_and_stop_dual_commit() {
    let fixture = Fixture::start(Program::Ottla, &[]);
    fixture.set("g", &[10, 10, 10]);
    fixture.znodes.set("/consumers/g/ids/g_old-1", "t");
    let mut dual_commit = fixture.dual_commit("--group g");
    dual_commit.wait_for("mirroring g");
    let mut new = Client::Librdkafka.at(&fixture.cluster.endpoints()).limit(0).consumer("g", "t");
    dual_commit.wait_for("alarm both-live g: old: member g_old-1");
    fixture.set("g", &[20]);
    assert_has(&fixture.json(1, "status --group g").findings().join(" "), "both-live");
    assert_eq!(fixture.json(1, "copy --group g").findings(), ["both-live"]);

    // A v0 client registers nowhere, and shows only by commits that Kafka cannot be given.
    fixture.znodes.delete("/consumers/g/ids/g_old-1");
    dual_commit.wait_for("alarm commits-refused g t-0");
    assert_eq!(fixture.json(1, "cutover --group g --quiet-period 0s").findings(), ["new-consumers"]);
    assert_eq!(fixture.json(1, "rollback --group g --quiet-period 0s").findings(), ["new-consumers"]);
    assert_eq!(fixture.in_kafka("g"), [10; 3]);
    new.stop();
    dual_commit.wait_for("cleared commits-refused");
    assert_eq!(fixture.in_kafka("g"), [20, 10, 10]);
}
