//! `make demo`: a consumer group of 2015 moves from ZooKeeper to the offsets topic.

use ottla_tests::{Client, Cluster, Kafka, Program, migrator};

fn step(text: &str) {
    println!("\n==> {text}");
}

fn main() {
    step("Starting ZooKeeper and ottla-broker, with a topic `weblogs` of 6 partitions");
    let cluster = Cluster::single(Program::Ottla, &[]);
    cluster.create_topic("weblogs", 6, 1, &[]);
    let at = cluster.endpoints();
    let (old, new) = (Kafka::V0_8, Kafka::V4);

    step(&format!("Kafka {}'s Scala producer writes 900 numbered records", old.version()));
    let mut producer = Client::Scala(old).at(&at).producer("weblogs");
    producer.send_numbered(0..900, 6);
    producer.flush();
    producer.stop();

    step("Its high-level consumer reads 600 as group `readers`, commits to ZooKeeper, and stops");
    let mut before = Client::Scala(old).at(&at).limit(600).consumer("readers", "weblogs");
    before.wait_for_records(600);
    before.commit();
    before.stop();

    for command in ["status", "copy", "verify"] {
        let arguments = [
            command,
            "--zookeeper",
            &at.zookeeper,
            "--bootstrap-server",
            &at.bootstrap,
            "--group",
            "readers",
        ];
        step(&format!("ottla-migrator {}", arguments.join(" ")));
        print!("{}", migrator(&arguments).success());
    }

    step(&format!("Kafka {}'s Java consumer takes over the group", new.version()));
    let mut after = Client::Java(new).at(&at).consumer("readers", "weblogs");
    after.wait_for_records(300);
    after.stop();
    let mut all = [before.numbers(), after.numbers()].concat();
    all.sort_unstable();
    assert_eq!(all, Vec::from_iter(0..900), "records were lost or repeated");
    println!(
        "It read {} records. Between them the two read each of the 900 exactly once.",
        after.records().len()
    );

    step("Stopping everything and removing its files");
}
