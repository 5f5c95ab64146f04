//! `dual-commit`.

use ottla_tests::{Client, Cluster, Program, ZooKeeper, ZooKeeperRelease, until};

use super::estate::{Estate, assert_has};

pub fn commits_are_mirrored_both_ways_and_rewinds_survive(estate: &Estate) {
    let agree_on = |offsets: [i64; 3]| {
        until(&format!("both stores to hold {offsets:?}"), || {
            estate.in_kafka("dual") == offsets && estate.in_zookeeper("dual") == offsets
        });
    };
    estate.set("dual", &[10, 10]);
    assert_has(&estate.run(0, "dual-commit --group dual --dry-run").stdout, "zookeeper -> dual");
    let mut mirror = estate.mirror("--group dual");
    mirror.wait_for("mirroring dual");
    agree_on([10, 10, -1]);
    estate.set("dual", &[50]);
    estate.commit("dual", "t", 1, 60);
    estate.commit("dual", "t", 2, 70);
    agree_on([50, 60, 70]);
    // The baselines follow the stores, and a status that shows ZooKeeper unwritten shows that they have.
    until("the baselines", || {
        estate.json(0, "status --group dual").group("dual")["partitions"][2]["writing"] == "kafka"
    });
    estate.set("dual", &[50, 6]);
    estate.commit("dual", "t", 0, 5);
    agree_on([5, 6, 70]);

    estate.run(0, "cutover --group dual --quiet-period 0s");
    mirror.wait_for("it is cut over");
    estate.set("dual", &[99]);
    mirror.wait_for("alarm straggler dual t-0");
    assert_eq!(estate.in_kafka("dual"), [5, 6, 70]);
    assert!(mirror.process.terminate().success());
}

#[test]
fn a_change_on_both_sides_waits_until_one_side_alone_moves() {
    let estate = Estate::start(Program::Ottla, &[]);
    estate.set("g", &[10, 10, 10]);
    estate.run(0, "copy --group g");
    estate.set("g", &[20]);
    estate.commit("g", "t", 0, 90);
    let mut mirror = estate.mirror("--group g --output json");
    mirror.wait_for(r#""event":"alarm","group":"g","kind":"conflict""#);
    assert_eq!((estate.in_zookeeper("g")[0], estate.in_kafka("g")[0]), (20, 90));
    estate.set("g", &[21]);
    mirror.wait_for(r#""event":"cleared""#);
    assert_eq!(estate.in_kafka("g"), [21, 10, 10]);

    mirror.process.terminate();
    let said = mirror.said();
    let undo = said.split_whitespace().find(|word| word.contains("ottla-undo-")).unwrap();
    estate.run(1, &format!("import {undo}"));
    assert_eq!(estate.json(0, &format!("import {undo} --force")).group("g")["new_phase"], "zookeeper");
    assert_eq!((estate.in_zookeeper("g")[0], estate.in_kafka("g")[0]), (20, 90));
}

/// The kill comes as soon as the znode is seen to change, which is mostly before the baseline is saved.
#[test]
fn a_kill_just_after_a_znode_was_written_settles_by_itself() {
    let estate = Estate::start(Program::Ottla, &[]);
    estate.set("g", &[0; 3]);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let connect = estate.cluster.zookeeper.connect_string();
    let watcher = runtime.block_on(zookeeper_client::Client::connect(&connect)).unwrap();
    for round in 0..8 {
        let mut mirror = estate.mirror("--group g");
        mirror.wait_for("mirroring g");
        let (_, _, change) =
            runtime.block_on(watcher.get_and_watch_data("/consumers/g/offsets/t/0")).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| estate.commit("g", "t", 0, round * 2 + 1));
            runtime
                .block_on(async { tokio::time::timeout(ottla_tests::patience(), change.changed()).await })
                .unwrap();
            mirror.process.kill();
        });
        estate.commit("g", "t", 0, round * 2 + 2);
        estate.znodes.delete("/ottla/mirrors/g");
        assert_eq!(estate.json(0, "status --group g").findings(), ["no-mirror"]);
    }
    estate.run(0, "rollback --group g --quiet-period 0s");
    assert_eq!(estate.in_zookeeper("g")[0], 16);
}

/// Burrow#520.
#[test]
fn what_happens_while_the_session_is_lost_is_mirrored_afterwards() {
    for release in [ZooKeeperRelease::V3_4, ZooKeeperRelease::V3_8] {
        let estate = Estate::of(Cluster::start(ZooKeeper::start(release), Program::Ottla, 1, &[]));
        estate.topic("t", 3);
        estate.set("early", &[1, 1, 1]);
        let mut mirror = estate.mirror("--all-groups");
        mirror.wait_for("mirroring early");
        mirror.process.pause();
        until("its session to expire", || estate.znodes.children("/ottla/mirrors").is_empty());
        assert_eq!(estate.json(0, "status --group early").findings(), ["no-mirror"]);
        estate.set("early", &[2]);
        estate.set("meanwhile", &[3, 3, 3]);
        mirror.process.resume();
        until("both groups", || {
            estate.in_kafka("early") == [2, 1, 1] && estate.in_kafka("meanwhile") == [3; 3]
        });

        estate.znodes.set("/consumers/afterwards/ids", "");
        mirror.wait_for("watching afterwards");
        estate.set("afterwards", &[4]);
        until("a group's first offset", || estate.in_kafka("afterwards") == [4, -1, -1]);
    }
}

#[test]
fn a_standby_takes_over_and_rides_out_a_coordinator_move() {
    let mut estate =
        Estate::of(Cluster::start(ZooKeeper::start(ZooKeeperRelease::V3_8), Program::Ottla, 3, &[]));
    estate.topic("t", 3);
    estate.set("g", &[1, 1, 1]);
    let mut first = estate.mirror("--group g");
    first.wait_for("mirroring g");
    let mut second = estate.mirror("--group g");
    second.wait_for("standby g");
    first.process.kill();
    estate.set("g", &[2]);
    second.wait_for("mirroring g");
    assert_eq!(estate.in_kafka("g"), [2, 1, 1]);

    for round in [10, 20] {
        let (coordinator, _) = estate.cluster.coordinator("g");
        estate.cluster.broker(coordinator).stop();
        estate.set("g", &[round, round]);
        estate.commit("g", "t", 2, round);
        until("both commits", || {
            estate.in_kafka("g") == [round; 3] && estate.in_zookeeper("g") == [round; 3]
        });
        estate.cluster.broker(coordinator).restart();
    }
    estate.cluster.zookeeper.restart(0);
    estate.set("g", &[30]);
    until("a commit after ZooKeeper's restart", || estate.in_kafka("g") == [30, 20, 20]);
}

#[test]
fn old_and_new_consumers_together_raise_an_alarm_and_stop_the_mirror() {
    let estate = Estate::start(Program::Ottla, &[]);
    estate.set("g", &[10, 10, 10]);
    estate.znodes.set("/consumers/g/ids/g_old-1", "t");
    let mut mirror = estate.mirror("--group g");
    mirror.wait_for("mirroring g");
    let mut new = Client::Librdkafka.at(&estate.cluster.endpoints()).limit(0).consumer("g", "t");
    mirror.wait_for("alarm both-live g: old: member g_old-1");
    estate.set("g", &[20]);
    assert_has(&estate.json(1, "status --group g").findings().join(" "), "both-live");
    assert_eq!(estate.json(1, "copy --group g").findings(), ["both-live"]);

    // A v0 client registers nowhere, and shows only by commits that Kafka cannot be given.
    estate.znodes.delete("/consumers/g/ids/g_old-1");
    mirror.wait_for("alarm commits-refused g t-0");
    assert_eq!(estate.json(1, "cutover --group g --quiet-period 0s").findings(), ["new-consumers"]);
    assert_eq!(estate.json(1, "rollback --group g --quiet-period 0s").findings(), ["new-consumers"]);
    assert_eq!(estate.in_kafka("g"), [10; 3]);
    new.stop();
    mirror.wait_for("cleared commits-refused");
    assert_eq!(estate.in_kafka("g"), [20, 10, 10]);
}
