//! What each command does to a stopped group, on any broker.

use ottla_tests::{Kafka, Process, Store, until};
use serde_json::json;

use super::fixture::{Fixture, assert_has};

pub fn a_copy_is_shown_made_and_verified(fixture: &Fixture) {
    fixture.set("plain", &[40, 0, 100]);
    assert_eq!(
        fixture.json(1, "verify --group plain").findings(),
        ["differs t-0", "differs t-1", "differs t-2"]
    );
    let shown = fixture.json(0, "copy --group plain --dry-run");
    assert_eq!(shown.group("plain")["partitions"][0]["written"], json!({"kafka": 40}));
    assert_eq!((fixture.in_kafka("plain"), &shown.0["undo_file"]), ([-1; 3], &json!(null)));
    assert_eq!(fixture.znodes.get("/ottla/migrations/plain"), None);

    assert_has(&fixture.run(0, "copy --group plain").stdout, "3 offsets to Kafka");
    assert_eq!(fixture.in_kafka("plain"), [40, 0, 100]);
    fixture.run(0, "verify --group plain");
    assert_eq!(fixture.json(0, "copy --group plain").group("plain")["changed"], false);

    let status = fixture.json(0, "status --group plain");
    let (group, first) = (status.group("plain"), &status.group("plain")["partitions"][0]);
    assert_eq!(
        [&group["phase"], &group["next_step"], &first["writing"]],
        ["zookeeper", "dual-commit", "zookeeper"]
    );
    assert_eq!(
        [&first["zookeeper"], &first["kafka"], &first["log_start"], &first["log_end"], &first["lag"]],
        [40, 40, 0, 100, 60]
    );
    let year = |field: &str| first[field].as_str().unwrap()[..4].parse::<i32>().unwrap();
    assert!(first["expires"].as_str().unwrap()[..7] > first["zookeeper_time"].as_str().unwrap()[..7]);
    assert!(year("expires") <= year("zookeeper_time") + 1);
    assert_eq!(fixture.json(1, "copy --group plian").findings(), ["no-such-group"]);
}

pub fn a_copy_leaves_an_offset_that_is_ahead_in_kafka(fixture: &Fixture) {
    for (group, prefer, expected) in [("keep", "kafka", 90), ("overwrite", "zookeeper", 40)] {
        fixture.set(group, &[40, 40, 40]);
        fixture.commit(group, "t", 0, 90);
        fixture.commit(group, "t", 1, 10);
        for _ in 0..2 {
            assert_eq!(fixture.json(1, &format!("copy --group {group}")).findings(), ["conflict t-0"]);
            assert_eq!(fixture.in_kafka(group), [90, 40, 40]);
        }
        fixture.commit(group, "t", 2, 90);
        assert_eq!(
            fixture.json(1, &format!("copy --group {group}")).findings(),
            ["conflict t-0", "kafka-newer t-2"]
        );
        fixture.run(0, &format!("copy --group {group} --prefer {prefer}"));
        fixture.run(0, &format!("cutover --group {group} --quiet-period 0s"));
        assert_eq!(
            (fixture.in_kafka(group), fixture.in_zookeeper(group)),
            ([expected, 40, expected], [40; 3])
        );
    }
}

pub fn a_rewind_in_zookeeper_survives_a_copy(fixture: &Fixture) {
    fixture.set("rewound", &[80, 80, 80]);
    fixture.run(0, "copy --group rewound");
    fixture.set("rewound", &[5]);
    fixture.run(0, "copy --group rewound");
    assert_eq!(fixture.in_kafka("rewound"), [5, 80, 80]);
}

/// KAFKA-12468.
pub fn an_offset_outside_the_log_is_named(fixture: &Fixture) {
    fixture.set("outside", &[101, 100, 7, 7]);
    fixture.znodes.set("/consumers/outside/offsets/gone/0", "7");
    let report = fixture.json(1, "cutover --group outside --quiet-period 0s");
    assert_eq!(report.findings(), ["unknown-partition gone-0", "past-end t-0", "unknown-partition t-3"]);
    assert_eq!(
        (fixture.in_kafka("outside"), &report.group("outside")["new_phase"]),
        ([-1, 100, 7], &json!(null))
    );
    let topics = fixture.cluster.brokers[0].metadata().unwrap().topics;
    assert!(
        !topics.iter().any(|topic| topic.name.as_ref().unwrap().as_str() == "gone"),
        "the topic was created"
    );

    fixture.set("outside", &[50]);
    fixture.znodes.delete("/consumers/outside/offsets/t/3");
    assert_eq!(
        fixture.json(0, "cutover --group outside --topic t --quiet-period 0s").findings(),
        ["left-out"]
    );
    assert_eq!(fixture.json(0, "status --group outside").group("outside")["phase"], "kafka");
}

/// KIP-125.
pub fn cutover_is_refused_while_there_is_an_owner_or_a_recent_write(fixture: &Fixture) {
    fixture.set("busy", &[1, 2, 3]);
    assert_eq!(fixture.json(1, "cutover --group busy --quiet-period 1h").findings(), ["recent-writes t-2"]);
    fixture.znodes.set("/consumers/busy/owners/t/1", "busy_host-1-0");
    assert_has(
        &fixture.run(1, "cutover --group busy --quiet-period 0s --wait 1ms").stdout,
        "t-1: owned by busy_host-1-0",
    );
    assert_eq!(fixture.in_kafka("busy"), [-1; 3]);

    let log = fixture.folder.join("waiting.log");
    let mut waiting =
        Process::start(&mut fixture.command("cutover --group busy --quiet-period 300ms --wait"), &log);
    until("it to wait", || std::fs::read_to_string(&log).unwrap().contains("waiting (old-consumers)"));
    fixture.set("busy", &[4]);
    fixture.znodes.delete("/consumers/busy/owners");
    assert!(waiting.wait().success());
    assert_eq!(fixture.in_kafka("busy"), [4, 2, 3]);
}

/// secor#447.
pub fn a_straggler_is_reported_and_does_not_overwrite_kafka(fixture: &Fixture) {
    fixture.set("late", &[10, 10, 10]);
    fixture.run(0, "cutover --group late --quiet-period 0s");
    fixture.commit("late", "t", 0, 60);
    fixture.run(0, "verify --group late");
    assert_eq!(fixture.json(0, "status --group late").group("late")["partitions"][0]["writing"], "kafka");
    fixture.set("late", &[20, 20]);
    for command in ["status", "verify", "cutover", "retire"] {
        let mut findings = fixture.json(1, &format!("{command} --group late")).findings();
        // Before 2.1 a consumer's commit lasts a day.
        assert_eq!(
            findings.pop_if(|last| last == "expiring t-0").is_some(),
            command == "status" && fixture.is(&[Kafka::V0_10])
        );
        assert_eq!(findings, ["straggler t-0", "straggler t-1"]);
    }
    fixture.run(1, "copy --group late --prefer zookeeper");
    assert_eq!(fixture.in_kafka("late"), [60, 10, 10]);

    assert_eq!(fixture.json(1, "rollback --group late --quiet-period 0s").findings(), ["conflict t-0"]);
    fixture.run(0, "rollback --group late --quiet-period 0s --prefer kafka");
    assert_eq!(fixture.in_zookeeper("late"), [60, 20, 10]);
}

pub fn rollback_brings_back_idle_partitions_and_new_topics(fixture: &Fixture) {
    fixture.topic("later", 1);
    fixture.set("back", &[50, 50]);
    assert_eq!(fixture.json(0, "cutover --group back --quiet-period 0s").findings(), ["no-offset t-2"]);
    fixture.commit("back", "t", 0, 70);
    fixture.commit("back", "t", 1, 20);
    fixture.commit("back", "t", 2, 30);
    fixture.commit("back", "later", 0, 9);
    assert_has(&fixture.json(1, "rollback --group back --quiet-period 1h").findings()[0], "recent-writes");
    assert_eq!(
        fixture.json(0, "rollback --group back --quiet-period 300ms --wait").group("back")["new_phase"],
        "zookeeper"
    );
    assert_eq!(fixture.in_zookeeper("back"), [70, 20, 30]);
    assert_eq!(fixture.cluster.committed(Store::ZooKeeper, "back", "later", 0), Some(9));
    // The migrator's own writes are no sign of a consumer.
    fixture.run(0, "cutover --group back --quiet-period 1h");
}

pub fn reset_moves_both_stores_or_neither(fixture: &Fixture) {
    fixture.set("moved", &[50]);
    fixture.znodes.set("/consumers/moved/offsets/t/1", "garbage");
    for (to, expected) in [
        ("--to-offset 7", 7),
        ("--shift-by -3", 4),
        ("--shift-by 500", 100),
        ("--shift-by -60", 40),
        ("--to-latest", 100),
        ("--to-datetime 2001-01-01T00:00:00Z", 0),
        ("--to-datetime 2200-01-01T00:00:00Z", 100),
        ("--to-earliest", 0),
    ] {
        let report = fixture.json(0, &format!("reset --group moved {to}"));
        assert_eq!(report.findings() == ["coarse-time"], to.contains("time") && fixture.is(&[Kafka::V0_8]));
        assert_eq!(
            (fixture.in_zookeeper("moved"), fixture.in_kafka("moved")),
            ([expected; 3], [expected; 3]),
            "{to}"
        );
    }
    fixture.run(1, "reset --group moved --to-offset 101");
    fixture.run(1, "reset --group moved --to-offset 101 --dry-run");
    fixture.run(1, "reset --group moved --to-latest --topic t --topic gone");
    fixture.znodes.set("/consumers/moved/ids/one", "");
    assert_eq!(fixture.json(1, "reset --group moved --to-latest").findings(), ["old-consumers"]);
    assert_eq!((fixture.in_zookeeper("moved"), fixture.in_kafka("moved")), ([0; 3], [0; 3]));
}

pub fn a_retired_group_comes_back_from_its_archive(fixture: &Fixture) {
    fixture.set("done", &[10, 20, 30]);
    fixture.znodes.set("/consumers/done/notes", [0xff, 0x00]);
    assert_eq!(fixture.json(1, "retire --group done").findings(), ["wrong-phase"]);
    fixture.run(0, "cutover --group done --quiet-period 0s");
    fixture.commit("done", "t", 0, 15);
    fixture.run(0, "retire --group done --dry-run");
    let retired = fixture.json(0, "retire --group done");
    assert_eq!((fixture.znodes.get("/consumers/done"), fixture.in_kafka("done")), (None, [15, 20, 30]));
    assert_eq!(fixture.json(0, "retire --group done").group("done")["changed"], false);
    assert_eq!(fixture.json(1, "rollback --group done --quiet-period 0s").findings(), ["wrong-phase"]);

    fixture.run(0, &format!("import {}", retired.undo_file()));
    assert_eq!(fixture.znodes.get("/consumers/done/notes").unwrap(), "\u{fffd}\0");
    fixture.run(0, "rollback --group done --quiet-period 0s");
    assert_eq!(fixture.in_zookeeper("done"), [15, 20, 30]);
}

pub fn status_finds_groups_that_only_kafka_has(fixture: &Fixture) {
    fixture.commit("only/kafka", "t", 1, 33);
    fixture.znodes.set("/consumers/only-zookeeper/ids", "");
    fixture.write("only.yaml", "version: 1\ngroups:\n  - pattern: only*\n");
    let status = fixture.json(0, "status --plan only.yaml");
    assert_eq!(status.names(), ["only-zookeeper", "only/kafka"]);
    let partition = &status.group("only/kafka")["partitions"][1];
    assert_eq!(
        [&partition["kafka"], &partition["lag"], &partition["writing"]],
        [&json!(33), &json!(67), &json!("kafka")]
    );
    assert_eq!(fixture.json(0, "copy --plan only.yaml").names(), ["only-zookeeper"]);
}
