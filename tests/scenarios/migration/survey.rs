//! `survey`, and all of a cluster's groups taken off ZooKeeper by what it suggests.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use kafka_protocol::messages::FetchRequest;
use ottla_tests::{
    Client, Cluster, Kafka, Process, Program, Znodes, ZooKeeper, ZooKeeperRelease, eventually, run, until,
};
use serde_json::{Value, json};

use super::fixture::{Fixture, Report, assert_has, expect, storm_commit};
use super::readers::{Readers, under_traffic};

fn under_chroot(program: Program, size: usize, settings: &[(&str, &str)]) -> Cluster {
    Cluster::start(ZooKeeper::start(ZooKeeperRelease::V3_4).with_chroot("/kafka"), program, size, settings)
}

fn outside(fixture: &Fixture) -> Znodes {
    Znodes::connect(&fixture.cluster.zookeeper.hosts())
}

fn tree(znodes: &Znodes, path: &str) -> Vec<(String, Option<String>)> {
    let children = znodes.children(if path.is_empty() { "/" } else { path }).into_iter();
    let paths = children.map(|name| format!("{path}/{name}"));
    paths.flat_map(|path| [vec![(path.clone(), znodes.get(&path))], tree(znodes, &path)].concat()).collect()
}

/// Each group's name with these fields.
fn columns(report: &Report, fields: &[&str]) -> Vec<String> {
    let row = |group: &Value| {
        let cells = ["group"].iter().chain(fields).map(|field| group[field].as_str().unwrap_or("-"));
        cells.collect::<Vec<_>>().join(" | ")
    };
    report.0["groups"].as_array().unwrap().iter().map(row).collect()
}

fn take_off_zookeeper(readers: &mut Readers, new: Client) {
    let (at, outside) = (readers.fixture.cluster.endpoints(), outside(&readers.fixture));
    let fixture = &readers.fixture;
    let on_ottla = fixture.cluster.brokers[0].program() == Program::Ottla;
    fixture.topic("t", 3);
    fixture.set("junk", &[1, 2, 3]);
    fixture.set("-junk *", &[1]);
    fixture.znodes.set("/consumers/empty/owners/t", "");
    fixture.znodes.set("/consumers/orphaned/offsets/gone/0", "7");
    outside.set("/storm/dead/partition_0", storm_commit("dead", 0, 4));
    // A znode's time cannot be set, so whatever was written before now stands for "over 30 days ago".
    let long_ago = Instant::now();
    let before = tree(&outside, "");
    fixture.run(0, "survey");
    assert_eq!(tree(&outside, ""), before, "a survey makes nothing, not even the offsets topic");

    fixture.commit("kafka-only", "t", 0, 9);
    let old = Client::Scala(Kafka::V0_8).at(&at);
    let in_kafka = old.clone().with("offsets.storage", "kafka").with("dual.commit.enabled", false);
    let mut registered = Some(in_kafka.auto_commit().consumer("registered", "t"));
    readers.add(old);
    until("its commits", || readers.fixture.in_kafka("registered") == [100; 3]);
    sleep(Duration::from_secs(8).saturating_sub(long_ago.elapsed()));
    readers.fixture.set("stopped", &[40, 100, 100]);
    readers.fixture.set("mixed", &[10, 20, 30]);
    readers.fixture.znodes.set("/consumers/mixed/offsets/gone/0", "7");

    let survey = |fixture: &Fixture| {
        fixture.json(0, &format!("survey --quiet-period 4s --idle-for {}ms", long_ago.elapsed().as_millis()))
    };
    let (spout_runs, spout_offset) = (AtomicBool::new(true), AtomicI64::new(0));
    scope(|scope| {
        let spout = scope.spawn(|| {
            while spout_runs.load(Ordering::Relaxed) && long_ago.elapsed() < ottla_tests::patience() * 2 {
                let offset = (spout_offset.load(Ordering::Relaxed) + 1).min(90);
                outside.set("/storm/clicks/partition_1", storm_commit("clicks", 1, offset));
                spout_offset.store(offset, Ordering::Relaxed);
                sleep(Duration::from_millis(200));
            }
        });
        let first = eventually("the stopped groups to look stopped", || {
            Some(survey(&readers.fixture))
                .filter(|it| ["stopped", "mixed"].iter().all(|name| it.group(name)["state"] == "idle"))
        });
        let (road, other) = if on_ottla { ("bridge", "bridge") } else { ("dual-commit", "cutover") };
        assert_eq!(
            columns(&first, &["state", "client", "road"]),
            [
                "clicks | live | Storm | dual-commit",
                &format!("g | live | JVM high-level | {road}"),
                &format!("registered | live | JVM high-level, offsets in Kafka | {other}"),
                "-junk * | idle | simple consumer | discard",
                "dead | idle | Storm | discard",
                "junk | idle | simple consumer | discard",
                "mixed | idle | simple consumer | cutover",
                "stopped | idle | simple consumer | cutover",
                "orphaned | deleted-topics | simple consumer | discard",
                "empty | empty | - | discard",
                "kafka-only | off-zookeeper | - | -",
            ]
        );
        assert_eq!(first.0["survey"]["coordinated_by_zookeeper"], json!(["g", "registered"]));
        assert_eq!(first.0["survey"]["old_clients"].is_array(), on_ottla);

        let (mut report, mut dual_commits) = (first, Vec::new());
        for round in 0.. {
            let groups = report.0["groups"].as_array().unwrap();
            let steps: Vec<_> = groups.iter().filter(|group| group["next_command"].is_array()).collect();
            if steps.is_empty() {
                break;
            }
            assert!(round < 6, "the advice goes in circles: {:#?}", columns(&report, &["next_step"]));
            for group in steps {
                let (name, step) = (group["group"].as_str().unwrap(), group["next_step"].as_str().unwrap());
                eprintln!("{name}: {step}");
                let (stops, replaces) =
                    (step.starts_with("stop the old"), step.starts_with("replace the old"));
                if name == "g" && (replaces || step.starts_with("start the new")) {
                    readers.add(new.at(&at));
                }
                match name {
                    "g" if stops || replaces => readers.stop_oldest(),
                    "registered" if stops || replaces => registered.take().unwrap().stop(),
                    "clicks" if stops => {
                        spout_runs.store(false, Ordering::Relaxed);
                        until("the spout to stop", || spout.is_finished());
                    }
                    _ => {}
                }
                let mut command = readers.fixture.bare("");
                command.args(
                    group["next_command"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()),
                );
                if group["next_command"][0] == "dual-commit" {
                    let log = readers.fixture.folder.join(&format!("{name}.log"));
                    dual_commits.push(Process::start(&mut command, &log));
                    until("dual-commit", || std::fs::read_to_string(&log).unwrap().contains(" mirroring "));
                } else {
                    expect(0, &mut command);
                }
            }
            report = survey(&readers.fixture);
        }
        assert_eq!(report.0["survey"]["depend_on_zookeeper"], 0, "{:#?}", columns(&report, &["next_step"]));
    });

    let fixture = &readers.fixture;
    assert_has(&fixture.run(0, "survey").stdout, "Nothing depends on ZooKeeper");
    assert_eq!([fixture.znodes.children("/consumers"), outside.children("/storm")].concat(), [""; 0]);
    assert_eq!(
        ["clicks", "registered", "mixed", "kafka-only", "junk"].map(|group| fixture.in_kafka(group)),
        [[-1, spout_offset.into_inner(), -1], [100; 3], [10, 20, 30], [9, -1, -1], [-1; 3]]
    );
    assert_eq!(new.at(&at).consumer("stopped", "t").wait_for_records(60)[0].offset, 40);
}

#[test]
#[ignore = "takes half a minute; `make soak` runs it"]
fn all_groups_on_kafka_0_9_get_off_zookeeper_by_the_suggested_commands() {
    let (cluster, client) =
        (under_chroot(Program::Kafka(Kafka::V0_9), 1, &[]), Client::KafkaPython(Some("0.9")));
    assert_eq!(under_traffic(cluster, client, |readers| take_off_zookeeper(readers, client)).0, 0, "lost");
}

#[test]
fn all_groups_on_ottla_get_off_zookeeper_by_the_suggested_commands() {
    let (cluster, client) = (under_chroot(Program::Ottla, 1, &[]), Client::Librdkafka);
    assert_eq!(under_traffic(cluster, client, |readers| take_off_zookeeper(readers, client)).0, 0, "lost");
}

#[test]
fn every_command_takes_the_written_plan_with_spouts_outside_the_chroot_and_names_used_twice() {
    let fixture = Fixture::of(under_chroot(Program::Ottla, 1, &[]));
    let outside = outside(&fixture);
    fixture.topic("t", 3);
    fixture.set("007", &[1, 2, 3]);
    fixture.set("a: \"b\" #c", &[4]);
    fixture.znodes.set("/consumers/007/offsets/gone/0", "7");
    fixture.znodes.set("/consumers/empty/ids", "");
    fixture.znodes.set("/consumers/registered/ids", "");
    fixture.commit("registered", "t", 0, 5);
    fixture.znodes.set("/consumers/inside/partition_0", storm_commit("inside", 0, 11));
    outside.set("/storm/prod/clicks/t/partition_0", storm_commit("clicks", 0, 12));
    outside.set("/storm/test/clicks/partition_0", storm_commit("trial", 0, 13));
    let foreign =
        json!({"offset": 1, "partition": 0, "topic": "theirs", "broker": {"host": "other", "port": 1}});
    outside.set("/other/spout/partition_0", foreign.to_string());
    outside.set("/transactional/x/user/partition_0", "");

    let survey = fixture.json(0, "survey --write-plan plan.yaml");
    assert_eq!(survey.0["survey"]["storm_roots"], json!(["/kafka/consumers", "/storm/prod", "/storm/test"]));
    for unknown in ["/other/spout is left out", "/transactional/x/user: has partition_N"] {
        assert_has(&survey.0["survey"]["unknown"].to_string(), unknown);
    }
    assert_has(
        &fixture.read("plan.yaml"),
        "# live, Storm. dual-commit: it has no members, but is still committing.",
    );
    assert!(!fixture.read("plan.yaml").contains("empty"));
    assert_has(&fixture.run(2, "survey --write-plan plan.yaml").stderr, "exists already");

    let planned =
        |arguments: &str| expect(0, &mut fixture.bare(&format!("{arguments} --plan plan.yaml"))).stdout;
    for command in
        ["survey", "status", "export saved", "copy", "verify", "import saved", "reset --shift-by 0"]
    {
        planned(command);
    }
    let mut dual_commit = fixture.dual_commit("--plan plan.yaml");
    outside.set("/storm/test/clicks/partition_0", storm_commit("trial", 0, 23));
    dual_commit.wait_for("mirroring clicks");
    until("the second spout's commit", || fixture.in_kafka("storm-test-clicks")[0] == 23);
    assert!(dual_commit.process.terminate().success());
    for command in ["cutover", "rollback", "cutover"] {
        planned(&format!("{command} --quiet-period 0s"));
    }
    let groups = ["007", "a: \"b\" #c", "registered", "inside", "clicks", "storm-test-clicks"];
    assert_eq!(groups.map(|group| fixture.in_kafka(group)[0]), [1, 4, 5, 11, 12, 23]);
    assert_eq!(fixture.json(0, "survey").0["survey"]["depend_on_zookeeper"], 1, "the empty group");

    let retired = planned("retire");
    assert_eq!(outside.get("/storm/test/clicks"), None);
    fixture.run(0, &format!("import {}", retired.split_whitespace().last().unwrap()));
    assert_eq!(outside.json("/storm/test/clicks/partition_0").unwrap()["offset"], 23);
    assert_eq!(outside.json("/storm/prod/clicks/t/partition_0").unwrap()["offset"], 12);
}

#[test]
fn old_clients_of_every_broker_and_colliding_topics_block_kafka_4() {
    let old = [("inter.broker.protocol.version", "0.9.0"), ("log.message.format.version", "0.9.0")];
    let fixture = Fixture::of(under_chroot(Program::Ottla, 2, &old));
    // Both replicas have these records, so each broker has fetched from the other at an old version.
    fixture.topic_from("a.b", 2, ottla_wire::version::Format::V0, 0);
    fixture.cluster.create_topic("a_b", 1, 1, &[]);
    fixture.cluster.brokers[1].connect().call(&FetchRequest::default(), 2);
    let survey = &fixture.json(0, "survey").0["survey"];
    let clients = survey["old_clients"].as_array().unwrap().iter();
    let clients: Vec<_> =
        clients.map(|it| json!([it["client"], it["address"], it["request"], it["version"]])).collect();
    assert_eq!(
        json!(clients),
        json!([["test", "127.0.0.1", "Fetch", 2], ["test", "127.0.0.1", "Produce", 0]])
    );
    assert_eq!(survey["colliding_topics"], json!([["a.b", "a_b"]]));
    let table = fixture.run(0, "survey").stdout;
    assert_has(&table, "\"test\" at 127.0.0.1: Fetch v2, Produce v0, last at 2");
    assert_has(&table, "a.b and a_b");
}

#[test]
fn a_printed_command_runs_in_a_shell_and_takes_just_its_groups() {
    let fixture = Fixture::start(Program::Ottla, &[]);
    for name in ["*", "it's $(touch taken)", "-x"] {
        fixture.znodes.set(&format!("/consumers/{name}/ids"), "");
    }
    let table = fixture.run(0, "survey").stdout;
    let line = table.lines().find(|line| line.starts_with("  ottla-migrator discard")).unwrap();
    fixture.znodes.set("/consumers/later/ids", "");
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", &line.replacen("ottla-migrator", "\"$0\"", 1)]).arg(fixture.bare("").get_program());
    run(shell.current_dir(fixture.folder.path()), "").success();
    assert_eq!(fixture.znodes.children("/consumers"), ["later"]);
    assert!(!fixture.folder.join("taken").exists());
}
