//! What `status` says to do, and that doing it works.

use ottla_tests::Program;

use super::fixture::{Fixture, assert_has, expect, storm_commit};

/// Gives the commands that took the group to its end.
fn follow(fixture: &Fixture, group: &str) -> Vec<String> {
    let mut taken = Vec::new();
    loop {
        let report = fixture.json(0, &format!("survey --group {group} --quiet-period 0s"));
        let Some(words) = report.group(group)["next_command"].as_array() else { return taken };
        let words: Vec<&str> = words.iter().map(|word| word.as_str().unwrap()).collect();
        expect(0, fixture.bare("").args(&words));
        let own = words.iter().take_while(|word| !["--group", "--idle-for"].contains(word));
        taken.push(own.copied().collect::<Vec<_>>().join(" ").replace(" --wait --quiet-period 0s", ""));
        assert!(taken.len() < 6, "the advice goes in circles: {taken:?}");
    }
}

#[test]
fn each_kind_of_trouble_has_a_command_that_works() {
    let fixture = Fixture::start(Program::Ottla, &[]);
    fixture.set("shrunk", &[1, 2, 3, 4]);
    assert_eq!(follow(&fixture, "shrunk"), ["discard --orphans", "cutover", "retire"]);
    fixture.set("remade", &[500]);
    assert_eq!(follow(&fixture, "remade"), ["reset --to-earliest --topic t", "cutover", "retire"]);
    fixture.set("by-hand", &[5]);
    fixture.commit("by-hand", "t", 0, 80);
    assert_eq!(follow(&fixture, "by-hand"), ["cutover --prefer kafka", "retire"]);
    fixture.set("misplaced", &[5]);
    fixture.znodes.set("/consumers/misplaced/offset/t/0", "60");
    assert_eq!(follow(&fixture, "misplaced"), ["cutover --offsets-znode offset", "retire"]);
    fixture.set("straggler", &[5]);
    fixture.run(0, "cutover --group straggler --quiet-period 0s");
    fixture.set("straggler", &[6]);
    assert_eq!(follow(&fixture, "straggler"), ["retire --force"]);
    let groups = ["shrunk", "remade", "by-hand", "misplaced", "straggler"];
    assert_eq!(groups.map(|group| fixture.in_kafka(group)[0]), [1, 0, 80, 60, 5]);
}

#[test]
fn status_knows_who_still_needs_zookeeper() {
    let fixture = Fixture::start(Program::Ottla, &[]);
    let says = |code, group: &str, more: &str| {
        let report = fixture.json(code, &format!("status --group {group} {more}"));
        ["phase", "next_step"].map(|field| report.group(group)[field].as_str().unwrap().to_owned())
    };
    fixture.commit("registered", "t", 0, 5);
    fixture.znodes.set("/consumers/registered/ids/registered_a", "");
    assert_eq!(says(0, "registered", ""), ["zookeeper", "stop the old consumers, then cutover"]);
    fixture.commit("modern", "t", 0, 5);
    assert_eq!(says(0, "modern", ""), ["kafka", "none: no offsets in ZooKeeper"]);
    fixture.znodes.set("/storm/spout/partition_0", storm_commit("clicks", 0, 5));
    assert_eq!(says(0, "spout", "--storm-root /storm"), ["zookeeper", "dual-commit"]);
    fixture.set("mixed", &[1]);
    fixture.znodes.set("/consumers/mixed/offsets/gone/0", "7");
    assert_eq!(says(1, "mixed", ""), ["zookeeper", "topic gone was deleted: discard --topic gone"]);

    let table = fixture.run(0, "retire --all-groups").stdout;
    assert_has(&table, "mixed: it is not cut over");
    assert!(table.contains("left alone") && !table.contains(" ok"), "{table}");
}
