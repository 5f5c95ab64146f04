//! What each command does to a stopped group, on any broker.

use ottla_tests::{Kafka, Process, Store, until};
use serde_json::json;

use super::estate::{Estate, assert_has};

pub fn a_copy_is_shown_made_and_verified(estate: &Estate) {
    estate.set("plain", &[40, 0, 100]);
    assert_eq!(
        estate.json(1, "verify --group plain").findings(),
        ["differs t-0", "differs t-1", "differs t-2"]
    );
    let shown = estate.json(0, "copy --group plain --dry-run");
    assert_eq!(shown.group("plain")["partitions"][0]["written"], json!({"kafka": 40}));
    assert_eq!((estate.in_kafka("plain"), &shown.0["undo_file"]), ([-1; 3], &json!(null)));
    assert_eq!(estate.znodes.get("/ottla/migrations/plain"), None);

    assert_has(&estate.run(0, "copy --group plain").stdout, "3 offsets to Kafka");
    assert_eq!(estate.in_kafka("plain"), [40, 0, 100]);
    estate.run(0, "verify --group plain");
    assert_eq!(estate.json(0, "copy --group plain").group("plain")["changed"], false);

    let status = estate.json(0, "status --group plain");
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
    assert_eq!(estate.json(1, "copy --group plian").findings(), ["no-such-group"]);
}

pub fn a_copy_leaves_an_offset_that_is_ahead_in_kafka(estate: &Estate) {
    for (group, prefer, expected) in [("keep", "kafka", 90), ("overwrite", "zookeeper", 40)] {
        estate.set(group, &[40, 40, 40]);
        estate.commit(group, "t", 0, 90);
        estate.commit(group, "t", 1, 10);
        for _ in 0..2 {
            assert_eq!(estate.json(1, &format!("copy --group {group}")).findings(), ["conflict t-0"]);
            assert_eq!(estate.in_kafka(group), [90, 40, 40]);
        }
        estate.commit(group, "t", 2, 90);
        assert_eq!(
            estate.json(1, &format!("copy --group {group}")).findings(),
            ["conflict t-0", "kafka-newer t-2"]
        );
        estate.run(0, &format!("copy --group {group} --prefer {prefer}"));
        estate.run(0, &format!("cutover --group {group} --quiet-period 0s"));
        assert_eq!((estate.in_kafka(group), estate.in_zookeeper(group)), ([expected, 40, expected], [40; 3]));
    }
}

pub fn a_rewind_in_zookeeper_survives_a_copy(estate: &Estate) {
    estate.set("rewound", &[80, 80, 80]);
    estate.run(0, "copy --group rewound");
    estate.set("rewound", &[5]);
    estate.run(0, "copy --group rewound");
    assert_eq!(estate.in_kafka("rewound"), [5, 80, 80]);
}

/// KAFKA-12468.
pub fn an_offset_outside_the_log_is_named(estate: &Estate) {
    estate.set("outside", &[101, 100, 7, 7]);
    estate.znodes.set("/consumers/outside/offsets/gone/0", "7");
    let report = estate.json(1, "cutover --group outside --quiet-period 0s");
    assert_eq!(report.findings(), ["unknown-partition gone-0", "past-end t-0", "unknown-partition t-3"]);
    assert_eq!(
        (estate.in_kafka("outside"), &report.group("outside")["new_phase"]),
        ([-1, 100, 7], &json!(null))
    );
    let topics = estate.cluster.brokers[0].metadata().unwrap().topics;
    assert!(
        !topics.iter().any(|topic| topic.name.as_ref().unwrap().as_str() == "gone"),
        "the topic was created"
    );

    estate.set("outside", &[50]);
    estate.znodes.delete("/consumers/outside/offsets/t/3");
    assert_eq!(
        estate.json(0, "cutover --group outside --topic t --quiet-period 0s").findings(),
        ["left-out"]
    );
    assert_eq!(estate.json(0, "status --group outside").group("outside")["phase"], "kafka");
}

/// KIP-125.
pub fn cutover_is_refused_while_there_is_an_owner_or_a_recent_write(estate: &Estate) {
    estate.set("busy", &[1, 2, 3]);
    assert_eq!(estate.json(1, "cutover --group busy --quiet-period 1h").findings(), ["recent-writes t-2"]);
    estate.znodes.set("/consumers/busy/owners/t/1", "busy_host-1-0");
    assert_has(
        &estate.run(1, "cutover --group busy --quiet-period 0s --wait 1ms").stdout,
        "t-1: owned by busy_host-1-0",
    );
    assert_eq!(estate.in_kafka("busy"), [-1; 3]);

    let log = estate.folder.join("waiting.log");
    let mut waiting =
        Process::start(&mut estate.command("cutover --group busy --quiet-period 300ms --wait"), &log);
    until("it to wait", || std::fs::read_to_string(&log).unwrap().contains("waiting (old-consumers)"));
    estate.set("busy", &[4]);
    estate.znodes.delete("/consumers/busy/owners");
    assert!(waiting.wait().success());
    assert_eq!(estate.in_kafka("busy"), [4, 2, 3]);
}

/// secor#447.
pub fn a_straggler_is_reported_and_does_not_overwrite_kafka(estate: &Estate) {
    estate.set("late", &[10, 10, 10]);
    estate.run(0, "cutover --group late --quiet-period 0s");
    estate.commit("late", "t", 0, 60);
    estate.run(0, "verify --group late");
    assert_eq!(estate.json(0, "status --group late").group("late")["partitions"][0]["writing"], "kafka");
    estate.set("late", &[20, 20]);
    for command in ["status", "verify", "cutover", "retire"] {
        let mut findings = estate.json(1, &format!("{command} --group late")).findings();
        // Before 2.1 a consumer's commit lasts a day.
        assert_eq!(
            findings.pop_if(|last| last == "expiring t-0").is_some(),
            command == "status" && estate.is(&[Kafka::V0_10])
        );
        assert_eq!(findings, ["straggler t-0", "straggler t-1"]);
    }
    estate.run(1, "copy --group late --prefer zookeeper");
    assert_eq!(estate.in_kafka("late"), [60, 10, 10]);

    assert_eq!(estate.json(1, "rollback --group late --quiet-period 0s").findings(), ["conflict t-0"]);
    estate.run(0, "rollback --group late --quiet-period 0s --prefer kafka");
    assert_eq!(estate.in_zookeeper("late"), [60, 20, 10]);
}

pub fn rollback_brings_back_idle_partitions_and_new_topics(estate: &Estate) {
    estate.topic("later", 1);
    estate.set("back", &[50, 50]);
    assert_eq!(estate.json(0, "cutover --group back --quiet-period 0s").findings(), ["no-offset t-2"]);
    estate.commit("back", "t", 0, 70);
    estate.commit("back", "t", 1, 20);
    estate.commit("back", "t", 2, 30);
    estate.commit("back", "later", 0, 9);
    assert_has(&estate.json(1, "rollback --group back --quiet-period 1h").findings()[0], "recent-writes");
    assert_eq!(
        estate.json(0, "rollback --group back --quiet-period 300ms --wait").group("back")["new_phase"],
        "zookeeper"
    );
    assert_eq!(estate.in_zookeeper("back"), [70, 20, 30]);
    assert_eq!(estate.cluster.committed(Store::ZooKeeper, "back", "later", 0), Some(9));
    // The migrator's own writes are no sign of a consumer.
    estate.run(0, "cutover --group back --quiet-period 1h");
}

pub fn reset_moves_both_stores_or_neither(estate: &Estate) {
    estate.set("moved", &[50]);
    estate.znodes.set("/consumers/moved/offsets/t/1", "garbage");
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
        let report = estate.json(0, &format!("reset --group moved {to}"));
        assert_eq!(report.findings() == ["coarse-time"], to.contains("time") && estate.is(&[Kafka::V0_8]));
        assert_eq!(
            (estate.in_zookeeper("moved"), estate.in_kafka("moved")),
            ([expected; 3], [expected; 3]),
            "{to}"
        );
    }
    estate.run(1, "reset --group moved --to-offset 101");
    estate.run(1, "reset --group moved --to-offset 101 --dry-run");
    estate.run(1, "reset --group moved --to-latest --topic t --topic gone");
    estate.znodes.set("/consumers/moved/ids/one", "");
    assert_eq!(estate.json(1, "reset --group moved --to-latest").findings(), ["old-consumers"]);
    assert_eq!((estate.in_zookeeper("moved"), estate.in_kafka("moved")), ([0; 3], [0; 3]));
}

pub fn a_retired_group_comes_back_from_its_archive(estate: &Estate) {
    estate.set("done", &[10, 20, 30]);
    estate.znodes.set("/consumers/done/notes", [0xff, 0x00]);
    assert_eq!(estate.json(1, "retire --group done").findings(), ["wrong-phase"]);
    estate.run(0, "cutover --group done --quiet-period 0s");
    estate.commit("done", "t", 0, 15);
    estate.run(0, "retire --group done --dry-run");
    let retired = estate.json(0, "retire --group done");
    assert_eq!((estate.znodes.get("/consumers/done"), estate.in_kafka("done")), (None, [15, 20, 30]));
    assert_eq!(estate.json(0, "retire --group done").group("done")["changed"], false);
    assert_eq!(estate.json(1, "rollback --group done --quiet-period 0s").findings(), ["wrong-phase"]);

    estate.run(0, &format!("import {}", retired.undo_file()));
    assert_eq!(estate.znodes.get("/consumers/done/notes").unwrap(), "\u{fffd}\0");
    estate.run(0, "rollback --group done --quiet-period 0s");
    assert_eq!(estate.in_zookeeper("done"), [15, 20, 30]);
}

pub fn status_finds_groups_that_only_kafka_has(estate: &Estate) {
    estate.commit("only/kafka", "t", 1, 33);
    estate.znodes.set("/consumers/only-zookeeper/ids", "");
    estate.write("only.yaml", "version: 1\ngroups:\n  - pattern: only*\n");
    let status = estate.json(0, "status --plan only.yaml");
    assert_eq!(status.names(), ["only-zookeeper", "only/kafka"]);
    let partition = &status.group("only/kafka")["partitions"][1];
    assert_eq!(
        [&partition["kafka"], &partition["lag"], &partition["writing"]],
        [&json!(33), &json!(67), &json!("kafka")]
    );
    assert_eq!(estate.json(0, "copy --plan only.yaml").names(), ["only-zookeeper"]);
}
