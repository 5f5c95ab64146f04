//! Exports, imports, undo files and plans.

use ottla_tests::{Kafka, Program, Tool};

use super::fixture::{Fixture, assert_has, expect};

pub fn an_undo_file_restores_what_the_broker_can(fixture: &Fixture) {
    fixture.set("undone", &[40, 40, 40]);
    fixture.commit("undone", "t", 0, 10);
    fixture.commit("undone", "t", 1, 10);
    let import =
        format!("import {}", fixture.json(0, "cutover --group undone --quiet-period 0s").undo_file());
    fixture.commit("undone", "t", 1, 55);
    let cannot_delete = fixture.is(&[Kafka::V0_8, Kafka::V0_10]);
    let (left, third) = if cannot_delete { (vec!["cannot-undo t-2"], 40) } else { (vec![], -1) };
    assert_eq!(fixture.json(1, &import).findings(), [&["moved-since t-1"], &left[..]].concat());
    assert_eq!(fixture.in_kafka("undone"), [10, 55, third]);

    let forced = fixture.json(i32::from(cannot_delete), &format!("{import} --force"));
    assert_eq!(
        (forced.findings(), fixture.in_kafka("undone")),
        (left.iter().map(|s| s.to_string()).collect(), [10, 10, third])
    );
    assert_eq!(forced.group("undone")["new_phase"], "zookeeper");
    // The undo is no rewind that a later command would spread.
    fixture.run(0, "copy --group undone");
    assert_eq!((fixture.in_kafka("undone"), fixture.in_zookeeper("undone")), ([40; 3], [40; 3]));
}

#[test]
fn every_format_comes_back_as_it_was_exported() {
    let fixture = Fixture::start(Program::Ottla, &[]);
    for (format, text) in [
        ("zk-offsets", "/consumers/007/offsets/t/0:1\n/consumers/007/offsets/t/1:2\n"),
        ("kafka-utils", "{\"groupid\":\"007\",\"offsets\":{\"t\":{\"0\":1,\"1\":2}}}\n"),
        ("csv", "t,0,1\nt,1,2\n"),
        ("ottla", "{\"topic\":\"t\",\"partition\":1,\"zookeeper\":2}"),
    ] {
        fixture.set("007", &[1, 2]);
        let export = format!("export {format} --group 007 --format {format} --from zookeeper");
        fixture.run(0, &export);
        assert_has(&fixture.read(format), text);
        assert_has(&fixture.run(2, &export).stderr, "exists already");
        fixture.znodes.delete("/consumers/007");
        fixture.run(0, &format!("import {format} --group 007 --to zookeeper"));
        assert_eq!((fixture.in_zookeeper("007"), fixture.in_kafka("007")), ([1, 2, -1], [-1; 3]), "{format}");
    }
}

#[test]
fn a_file_is_imported_as_it_stands_or_not_at_all() {
    let fixture = Fixture::start(Program::Ottla, &[]);
    for (text, cause) in [
        (&b"group,topic,partition,offset,lag\ng,t,0,5,9\n,t,1,6,9\n"[..], "line 3: it has no group"),
        (b"c\x9cur,t,0,5\n", "UTF-8"),
        (b"group,topic,partition,offset,note\ncaf\xc3\xa9,t,0,5,\xfc\n", "line 2"),
    ] {
        fixture.write("bad.csv", text);
        assert_has(&fixture.run(2, "import bad.csv --to kafka").stderr, cause);
    }
    assert!(fixture.json(0, "status").names().is_empty());
    fixture.write("two.csv", "Before the move\ngroup_name,topic,partition,offset\ng,t,0,5\nh,t,1,7\n");
    fixture.run(0, "import two.csv --to kafka --group g");
    assert_eq!((fixture.in_kafka("g"), fixture.in_kafka("h")), ([5, -1, -1], [-1; 3]));
}

#[test]
fn what_kafkas_own_tools_print_is_imported() {
    let fixture = Fixture::start(Program::Ottla, &[]);
    let by_zookeeper = format!("--zookeeper {}", fixture.cluster.zookeeper.connect_string());
    let by_broker = format!("--bootstrap-server {}", fixture.cluster.bootstrap());
    fixture.set("g", &[5, 6, 7]);
    (0..3).for_each(|partition| fixture.znodes.set(&format!("/consumers/g/owners/t/{partition}"), "g_a-0"));
    fixture.znodes.set("/consumers/g/ids/g_a", r#"{"version":1,"subscription":{"t":1},"pattern":"static"}"#);
    let checker = Tool::Class("kafka.tools.ConsumerOffsetChecker");
    let mut printed = vec![Kafka::V0_8.tool(checker, &format!("{by_zookeeper} --group g --broker-info"))];
    let describe =
        |release: Kafka, at| release.tool(Tool::ConsumerGroups, &format!("{at} --describe --group g"));
    printed.extend([Kafka::V0_9, Kafka::V0_10].map(|release| describe(release, &by_zookeeper)));
    fixture.znodes.delete("/consumers/g");
    (0..3).for_each(|partition| fixture.commit("g", "t", partition, 5 + i64::from(partition)));
    printed.extend([Kafka::V1_1, Kafka::V4].map(|release| describe(release, &by_broker)));

    for output in printed {
        let text = output.success();
        fixture.write("printed.txt", &text);
        let report = fixture.run(0, "import printed.txt --group g --to zookeeper").stdout;
        assert_has(&report, " 3  3 offsets to ZooKeeper");
        assert_eq!(fixture.in_zookeeper("g"), [5, 6, 7], "{text}");
        fixture.znodes.delete("/consumers/g");
    }
}

#[test]
fn an_old_file_does_not_move_a_group_backwards_unless_forced() {
    let fixture = Fixture::start(Program::Ottla, &[]);
    fixture.set("g", &[100, 3]);
    fixture.write("saved", r#"{"groupid": "g", "offsets": {"t": {"0": 8, "1": 8, "2": 500}}}"#);
    assert_has(&fixture.run(2, "import saved").stderr, "--to");
    assert_has(
        &fixture.run(2, "import saved --to both --group g --group h").stderr,
        "\"h\" is not in this file",
    );
    assert_eq!(fixture.json(1, "import saved --to zookeeper").findings(), ["rewind t-0", "past-end t-2"]);
    assert_eq!(fixture.in_zookeeper("g"), [100, 8, -1]);
    let forced = fixture.json(1, "import saved --to both --force");
    assert_eq!((fixture.in_zookeeper("g"), fixture.in_kafka("g")), ([8, 8, -1], [8, 8, -1]));
    fixture.run(0, &format!("import {}", forced.undo_file()));
    assert_eq!((fixture.in_zookeeper("g"), fixture.in_kafka("g")), ([100, 8, -1], [-1; 3]));
}

#[test]
fn odd_group_names_stay_text() {
    let fixture = Fixture::start(Program::Ottla, &[]);
    let names = ["1e3", "=cmd()", "a,b;c", "größe 1"];
    names.iter().for_each(|name| fixture.set(name, &[5, 5, 5]));
    fixture.znodes.set("/consumers/no-offsets/ids", "");
    fixture.commit("../\u{1b}[2J", "t", 0, 1);
    assert_eq!(
        fixture.json(1, "export all.csv --all-groups --format csv --from zookeeper").findings(),
        ["not-exported"]
    );
    assert_has(&fixture.read("all.csv"), "1e3,t,2,5\n\"a,b;c\",t,0,5\n");
    assert_eq!(fixture.json(0, "import all.csv --to kafka").names(), ["1e3", "a,b;c", "größe 1"]);
    let table = fixture.run(0, "status").stdout;
    assert!(table.contains("../\\u{1b}[2J") && !table.contains('\u{1b}'), "{table}");
    fixture.run(0, "export all.jsonl --all-groups");
    fixture.run(0, "import all.jsonl");
}

#[test]
fn a_group_may_be_a_pattern_unless_a_group_has_that_very_name() {
    let fixture = Fixture::start(Program::Ottla, &[]);
    ["web-1", "web-2", "a*", "ab", "other"].iter().for_each(|name| fixture.set(name, &[5]));
    assert_eq!(fixture.json(0, "copy --group web-* --group other").names(), ["other", "web-1", "web-2"]);
    assert_eq!(fixture.json(0, "status --group a*").names(), ["a*"]);
    assert_eq!(fixture.json(0, "status --group a**").names(), ["a*", "ab"]);
    assert_has(&fixture.run(2, "copy --group none-*").stderr, "no selected group");
    fixture.write("plan.yaml", "version: 1\ngroups: [{name: web-1}, {name: other}]");
    assert_eq!(fixture.json(0, "verify --plan plan.yaml --group w*").names(), ["web-1"]);
    fixture.run(0, "export all --all-groups");
    assert_eq!(fixture.json(0, "import all --group *-2").names(), ["web-2"]);
}

#[test]
fn a_plan_holds_connections_patterns_renames_and_settings() {
    let fixture = Fixture::start(Program::Ottla, &[]);
    for group in ["billing", "web-1", "web-2", "web-test", "other"] {
        fixture.set(group, &[10, 10, 10]);
    }
    let (zookeeper, brokers) = (fixture.cluster.zookeeper.connect_string(), fixture.cluster.bootstrap());
    let plan = format!(
        "\u{feff}version: 1\r\nzookeeper: {zookeeper}\r\nbootstrap-server: {brokers}\r\nexclude: ['*-test']\r\ngroups:\r\n\
         - pattern: web-*\r\n- name: web-2\r\n  last-read: true\r\n- name: billing\r\n  rename: invoices\r\n"
    );
    fixture.write("plan.yaml", &plan);
    expect(0, &mut fixture.bare("cutover --plan plan.yaml --quiet-period 0s"));
    let firsts = ["web-1", "web-2", "invoices", "billing", "web-test", "other"]
        .map(|group| fixture.in_kafka(group)[0]);
    assert_eq!(firsts, [10, 11, 10, -1, -1, -1]);

    // What was declared holds without the plan, and cannot be contradicted.
    fixture.commit("invoices", "t", 0, 44);
    assert!(!fixture.json(0, "status").names().contains(&"invoices"));
    assert_eq!(fixture.json(1, "verify --group web-2 --last-read=false").findings(), ["declaration"]);
    fixture.run(0, "rollback --group billing --quiet-period 0s");
    assert_eq!(fixture.in_zookeeper("billing"), [44, 10, 10]);
    fixture.set("invoices", &[1]);
    assert_eq!(fixture.json(1, "copy --group invoices").findings(), ["declaration"]);

    assert_has(
        &expect(2, &mut fixture.bare("copy --plan plan.yaml --group other")).stderr,
        "not in the plan",
    );
    fixture.write("plan.yaml", plan.replace("rename", "renmae"));
    let error = expect(2, &mut fixture.bare("copy --plan plan.yaml")).stderr;
    assert!(error.contains("renmae") && error.contains("line 10"), "{error}");
}
