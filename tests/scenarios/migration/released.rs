//! What release 0.1.0 of the migrator wrote. `first-release/README.md` says how each file was made.

use ottla_tests::Program;
use serde_json::json;

use super::fixture::{Fixture, expect};

fn fixture() -> Fixture {
    let fixture = Fixture::start(Program::Ottla, &[]);
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("scenarios/migration/first-release");
    for file in std::fs::read_dir(folder).unwrap().map(Result::unwrap) {
        fixture.write(file.file_name().to_str().unwrap(), std::fs::read(file.path()).unwrap());
    }
    fixture
}

#[test]
fn the_first_releases_exports_open_whole() {
    let fixture = fixture();
    fixture.run(0, "import export.jsonl");
    assert_eq!((fixture.in_zookeeper("plain"), fixture.in_kafka("plain")), ([10, 20, 30], [10, 20, 30]));
    assert_eq!((fixture.in_zookeeper("spark"), fixture.in_kafka("spark-v2")), ([4, 5, 6], [5, 6, 7]));
    for file in ["export.csv", "export.zk-offsets", "export.kafka-utils"] {
        fixture.znodes.delete("/consumers/plain");
        fixture.run(0, &format!("import {file} --group plain --to zookeeper"));
        assert_eq!(fixture.in_zookeeper("plain"), [10, 20, 30], "{file}");
    }
}

#[test]
fn the_first_releases_znodes_plan_and_undo_files_open_whole() {
    let fixture = fixture();
    let znodes: serde_json::Map<_, _> = serde_json::from_str(&fixture.read("znodes.json")).unwrap();
    znodes.iter().for_each(|(path, data)| fixture.znodes.set(path, data.as_str().unwrap()));
    let in_kafka =
        [("plain", [10, 20, 30]), ("spark-v2", [5, 6, 7]), ("spout", [8, 8, 8]), ("done", [1, 2, 3])];
    for (group, offsets) in in_kafka {
        (0..).zip(offsets).for_each(|(partition, offset)| fixture.commit(group, "t", partition, offset));
    }

    // With no plan, all of this comes from the records.
    let status = fixture.json(0, "status");
    let facts = |name| {
        let group = status.group(name);
        json!([group["phase"], group["kafka_group"], group["partitions"][0]["zookeeper"]])
    };
    assert_eq!(
        json!(["plain", "spark", "spout", "done"].map(facts)),
        json!([
            ["dual", "plain", 10],
            ["kafka", "spark-v2", 5],
            ["kafka", "spout", 8],
            ["retired", "done", null]
        ])
    );
    expect(0, &mut fixture.command("verify --plan plan.yaml"));
    // Only its baseline tells that this is a rewind, and no conflict.
    fixture.set("plain", &[3]);
    fixture.run(0, "copy --group plain");
    assert_eq!(fixture.in_kafka("plain"), [3, 20, 30]);

    assert_eq!(fixture.json(0, "import undo-retire.jsonl").group("done")["new_phase"], "kafka");
    assert_eq!(fixture.in_zookeeper("done"), [1, 2, 3]);
    assert_eq!(fixture.znodes.get("/consumers/done/notes").unwrap(), "\u{fffd}\0");
    let undone = fixture.json(0, "import undo-cutover.jsonl");
    assert_eq!(undone.names(), ["done", "spark", "spout"]);
    assert_eq!(["done", "spark-v2", "spout"].map(|group| fixture.in_kafka(group)), [[-1; 3]; 3]);
    fixture.run(0, "import undo-dual-commit.jsonl --force");
    assert_eq!((fixture.in_zookeeper("plain"), fixture.in_kafka("plain")), ([10, 20, 30], [-1; 3]));
}
