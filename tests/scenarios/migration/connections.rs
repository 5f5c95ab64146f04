//! Wrong addresses, and stores that are away.

use ottla_tests::{Cluster, Kafka, Port, Program, ZooKeeper, ZooKeeperRelease};

use super::fixture::{Fixture, assert_has, expect};

#[test]
fn a_wrong_chroot_or_a_foreign_broker_is_an_error_that_says_so() {
    let zookeeper = ZooKeeper::start(ZooKeeperRelease::V3_4).with_chroot("/kafka");
    let fixture = Fixture::of(Cluster::start(zookeeper, Program::Ottla, 1, &[]));
    fixture.topic("t", 3);
    let (hosts, brokers) = (fixture.cluster.zookeeper.hosts(), fixture.cluster.bootstrap());
    let copy = |code, chroot: &str, more: &str| {
        let arguments =
            format!("copy --all-groups --zookeeper {hosts}{chroot} --bootstrap-server {brokers} {more}");
        expect(code, &mut fixture.bare(&arguments)).stderr
    };
    assert_has(&copy(2, "/kafka", ""), "no selected group under /consumers");
    assert_has(&copy(2, "/kafak", ""), "the chroot /kafak does not exist");
    assert_has(&copy(2, "", ""), "there is no znode /consumers");
    assert_has(&copy(2, "", "--separate-zookeeper"), "there is a Kafka cluster under /kafka");

    fixture.znodes.set("/old/consumers/g/offsets/t/0", "5");
    assert_has(&copy(2, "/kafka/old", ""), &format!("none of {brokers} is registered"));
    fixture.znodes.set("/old/cluster/id", r#"{"version":"1","id":"another"}"#);
    assert_has(&copy(2, "/kafka/old", ""), "ZooKeeper's is another");
    assert_eq!(fixture.in_kafka("g"), [-1; 3]);
    copy(0, "/kafka/old", "--separate-zookeeper");
    assert_eq!(fixture.in_kafka("g"), [5, -1, -1]);
}

#[test]
fn a_store_that_is_away_is_never_taken_for_an_empty_one() {
    let fixture = Fixture::start(Program::Ottla, &[("offsets.topic.replication.factor", "3")]);
    fixture.set("g", &[1, 2, 3]);
    fixture.write("short", "default.api.timeout.ms=300\nzookeeper.session.timeout.ms=2000");
    for command in ["status", "verify", "copy", "export saved"] {
        assert_eq!(
            fixture.json(3, &format!("{command} --group g --command-config short")).findings(),
            ["unreadable"]
        );
    }
    assert!(!fixture.folder.join("saved").exists());

    let (nobody, zookeeper, brokers) =
        (Port::reserve(), fixture.cluster.zookeeper.hosts(), fixture.cluster.bootstrap());
    for (zookeeper, brokers) in [(&nobody.address(), &brokers), (&zookeeper, &nobody.address())] {
        let arguments =
            format!("status --command-config short --zookeeper {zookeeper} --bootstrap-server {brokers}");
        assert_has(&expect(3, &mut fixture.bare(&arguments)).stderr, &nobody.address());
    }
    fixture.write("file", "");
    for dry_run in ["", "--dry-run"] {
        assert_has(
            &fixture.run(2, &format!("copy --group g --undo-dir file/below {dry_run}")).stderr,
            "--undo-dir",
        );
        assert_has(&fixture.run(2, &format!("export file --group g {dry_run}")).stderr, "exists already");
    }
}

/// pykafka#504 and KAFKA-1510. A minute is the shortest retention there is, so the brokers wait it out together.
/// 0.8.2 is not among them, since it looks for expired offsets every ten minutes whatever it is told.
#[test]
#[ignore = "takes a minute; `make soak` runs it"]
fn a_copied_idle_offset_outlives_the_brokers_retention() {
    let settings = [("offsets.retention.minutes", "1"), ("offsets.retention.check.interval.ms", "500")];
    let fixtures = [Program::Kafka(Kafka::V3_9), Program::Ottla].map(|program| {
        let fixture = Fixture::start(program, &settings);
        fixture.set("idle", &[40, 41, 42]);
        // A consumer's own dual commit would expire, were it not renewed.
        fixture.commit("idle", "t", 0, 40);
        let before = fixture.json(0, "cutover --group idle --quiet-period 0s");
        fixture.commit("control", "t", 0, 1);
        (fixture, before)
    });
    for (fixture, before) in fixtures {
        ottla_tests::until("a plain commit to expire", || fixture.in_kafka("control") == [-1; 3]);
        assert_eq!(fixture.in_kafka("idle"), [40, 41, 42]);
        let time =
            |report: &super::fixture::Report| report.group("idle")["partitions"][1]["zookeeper_time"].clone();
        assert_eq!(time(&fixture.json(0, "status --group idle")), time(&before), "the znode was rewritten");
    }
}
