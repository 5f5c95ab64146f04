//! The ways in which old consumers keep their offsets, and znodes that make no sense.

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use ottla_tests::{Program, text, until};
use serde_json::json;

use super::fixture::{Fixture, assert_has, storm_commit};

/// flink#2580.
#[test]
fn a_last_read_group_is_one_ahead_in_kafka_and_never_drifts() {
    let fixture = Fixture::start(Program::Ottla, &[]);
    fixture.set("flink", &[41, 99, 0]);
    fixture.run(0, "copy --group flink --last-read");
    for _ in 0..2 {
        fixture.run(0, "cutover --group flink --quiet-period 0s");
        fixture.run(0, "rollback --group flink --quiet-period 0s");
        assert_eq!((fixture.in_zookeeper("flink"), fixture.in_kafka("flink")), ([41, 99, 0], [42, 100, 1]));
    }
    fixture.run(0, "export saved --group flink --format zk-offsets --from kafka");
    assert_has(&fixture.read("saved"), "/t/0:41\n");
    assert_eq!(fixture.json(0, "import saved --to both").group("flink")["changed"], false);

    let mut dual_commit = fixture.dual_commit("--group flink");
    dual_commit.wait_for("mirroring flink");
    fixture.commit("flink", "t", 2, 0);
    fixture.commit("flink", "t", 0, 60);
    until("the commits", || fixture.in_zookeeper("flink") == [59, 99, -1]);
    fixture.run(0, "verify --group flink");
    assert_eq!(fixture.in_kafka("flink"), [60, 100, 0]);
}

/// sarama#705.
#[test]
fn offsets_all_one_short_of_the_end_suggest_last_read_and_change_nothing() {
    let fixture = Fixture::start(Program::Ottla, &[]);
    fixture.set("sarama", &[99, 99, 99]);
    assert_eq!(fixture.json(0, "status --group sarama").findings(), ["maybe-last-read"]);
    assert_eq!(fixture.json(0, "copy --group sarama").findings(), ["maybe-last-read"]);
    assert_eq!((fixture.in_zookeeper("sarama"), fixture.in_kafka("sarama")), ([99; 3], [99; 3]));
    assert!(fixture.json(0, "copy --group sarama --last-read").findings().is_empty());
    assert_eq!(fixture.in_kafka("sarama"), [100; 3]);
}

/// kafka#5060.
#[test]
fn a_newer_offset_under_the_misspelt_znode_is_not_passed_over() {
    let fixture = Fixture::start(Program::Ottla, &[]);
    fixture.znodes.set("/consumers/g/offset/t/1", "5");
    fixture.set("g", &[10, 20]);
    fixture.znodes.set("/consumers/g/offset/t/0", "90");
    fixture.znodes.set("/consumers/g/offset/t/2", "30");
    assert_has(&fixture.run(1, "copy --group g").stdout, "g t-0: offsets/ has 10, offset/ has 90");
    assert_eq!(fixture.in_kafka("g"), [-1, 20, 30]);
    fixture.run(0, "copy --group g --offsets-znode offsets");
    assert_eq!(fixture.in_kafka("g"), [10, 20, 30]);
    fixture.run(0, "copy --group g --offsets-znode offset --prefer zookeeper");
    assert_eq!(fixture.in_kafka("g"), [90, 5, 30]);
}

#[test]
fn storm_offsets_are_read_and_written_in_both_layouts() {
    let fixture = Fixture::start(Program::Ottla, &[]);
    let commit = |partition: i32, offset: i64| json!({"topology": {"id": "clicks-7", "name": "clicks"}, "offset": offset, "partition": partition, "topic": "t"});
    fixture.znodes.set("/storm/flat/partition_0", commit(0, 10).to_string());
    fixture.znodes.set("/storm/nested/t/partition_1", commit(1, 20).to_string());
    assert_has(&fixture.run(2, "copy --all-groups --storm-root /strom").stderr, "/strom");
    fixture.run(0, "cutover --all-groups --storm-root /storm --quiet-period 0s");
    assert_eq!((fixture.in_kafka("flat"), fixture.in_kafka("nested")), ([10, -1, -1], [-1, 20, -1]));

    for group in ["flat", "nested"] {
        fixture.commit(group, "t", 0, 50);
        fixture.commit(group, "t", 2, 60);
    }
    fixture.run(0, "rollback --all-groups --quiet-period 0s");
    for parent in ["flat", "nested/t"] {
        assert_eq!(fixture.znodes.json(&format!("/storm/{parent}/partition_0")), Some(commit(0, 50)));
        assert_eq!(fixture.znodes.json(&format!("/storm/{parent}/partition_2")), Some(commit(2, 60)));
    }
    let mut dual_commit = fixture.dual_commit("--all-groups --storm-root /storm");
    dual_commit.wait_for("mirroring flat");
    fixture.znodes.set("/storm/flat/partition_1", commit(1, 77).to_string());
    until("the spout's commit", || fixture.in_kafka("flat") == [50, 77, 60]);

    // KafkaOffsetMonitor#69.
    let large = [1 << 31, (1 << 53) + 1];
    (0..).zip(large).for_each(|(p, n)| {
        fixture.znodes.set(&format!("/other/large/partition_{p}"), commit(p, n).to_string())
    });
    let status = fixture.json(1, "status --group large --storm-root /other");
    assert_eq!([0, 1].map(|p| status.group("large")["partitions"][p]["zookeeper"].as_i64().unwrap()), large);
}

#[test]
fn two_spouts_are_never_taken_for_one_group() {
    let fixture = Fixture::start(Program::Ottla, &[]);
    fixture.znodes.set("/storm/prod/clicks/partition_0", storm_commit("clicks", 0, 10));
    // With one spout below it, a root that is too high only gives the group another name.
    fixture.run(0, "cutover --group prod --storm-root /storm --quiet-period 0s");
    fixture.znodes.set("/storm/prod/audit/partition_0", storm_commit("audit", 0, 90));
    assert_has(&fixture.run(1, "retire --group prod --force").stdout, "give --storm-root /storm/prod");

    fixture.znodes.set("/storm/test/a/partition_0", storm_commit("a", 0, 10));
    fixture.znodes.set("/storm/test/b/partition_0", storm_commit("b", 0, 90));
    fixture.znodes.set("/storm/twice/partition_0", storm_commit("a", 0, 10));
    fixture.znodes.set("/storm/twice/t/partition_0", storm_commit("b", 0, 90));
    for (group, root) in [("test", "/storm"), ("twice", "/storm"), ("storm", "/")] {
        for command in ["copy", "cutover --quiet-period 0s", "reset --to-latest", "status"] {
            let report = fixture.json(1, &format!("{command} --group {group} --storm-root {root}"));
            assert!(report.findings().contains(&"two-sources".into()), "{command} {group}");
        }
        fixture.run(1, &format!("discard --idle-for 0s --group {group} --storm-root {root}"));
        assert_eq!(fixture.in_kafka(group), [-1; 3]);
    }
    assert_eq!(fixture.znodes.children("/storm/prod"), ["audit", "clicks"]);
}

#[test]
fn one_bad_znode_is_named_and_stops_nothing_else() {
    let fixture = Fixture::start(Program::Ottla, &[]);
    fixture.set("good", &[1, 2, 3]);
    fixture.set("bad", &[-1, 0, 9]);
    for (path, data) in [
        ("bad/offsets/t/1", "4x"),
        ("bad/offsets/t/0-1", "4"),
        ("good/lastSeen/t/0", "99"),
        ("flink/offsets/t/0", ""),
    ] {
        fixture.znodes.set(&format!("/consumers/{path}"), data);
    }
    fixture.commit("bad", "t", 1, 70);
    let table = fixture.run(1, "cutover --all-groups --quiet-period 0s").stdout;
    assert_has(&table, "/consumers/bad/offsets/t/1: not a valid offset: \"4x\"");
    assert_has(&table, "/consumers/bad/offsets/t/0-1: not a valid partition");
    assert_eq!(
        ["good", "bad", "flink"].map(|group| fixture.in_kafka(group)),
        [[1, 2, 3], [-1, 70, 9], [-1; 3]]
    );
    let status = fixture.json(1, "status");
    assert_eq!(["good", "bad"].map(|group| &status.group(group)["phase"]), ["kafka", "zookeeper"]);
    fixture.run(1, "rollback --group bad --quiet-period 0s --prefer kafka");
    assert_eq!(fixture.znodes.get("/consumers/bad/offsets/t/1").unwrap(), "4x");
}

#[test]
fn an_offset_before_the_log_start_is_copied_with_a_warning() {
    let fixture = Fixture::start(Program::Ottla, &[]);
    let partition = DeleteRecordsPartition::default().with_offset(30);
    let topic = DeleteRecordsTopic::default().with_name(text("t")).with_partitions(vec![partition]);
    let request = DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000);
    assert_eq!(fixture.cluster.brokers[0].connect().call(&request, 0).topics[0].partitions[0].error_code, 0);
    fixture.set("g", &[10, 10, 10]);
    assert_eq!(fixture.json(0, "copy --group g").findings(), ["before-start t-0"]);
    assert_eq!(fixture.in_kafka("g"), [10; 3]);
}

#[test]
fn a_thousand_groups_get_a_line_each() {
    let fixture = Fixture::start(Program::Ottla, &[]);
    let file: String = (0..1000).map(|group| format!("g{group},t,0,{}\n", group % 100)).collect();
    fixture.write("all.csv", file);
    fixture.run(0, "import all.csv --to zookeeper");
    fixture.run(0, "copy --all-groups");
    assert_eq!(fixture.in_kafka("g742"), [42, -1, -1]);
    let table = fixture.run(0, "status").stdout;
    assert!((1000..1050).contains(&table.lines().count()), "{table}");
    assert_has(&table, "and 990 more groups");
}

#[test]
fn records_with_no_times_are_not_skipped_by_a_reset_to_a_time() {
    let fixture = Fixture::start(Program::Ottla, &[]);
    fixture.topic_from("old", 1, ottla_wire::version::Format::V0, 0);
    fixture.znodes.set("/consumers/g/offsets/old/0", "5");
    assert_has(
        &fixture.run(1, "reset --group g --to-datetime 2001-01-01T00:00:00Z").stdout,
        "carry no times",
    );
    assert_eq!(fixture.znodes.get("/consumers/g/offsets/old/0").unwrap(), "5");
}
