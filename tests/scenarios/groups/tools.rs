use ottla_tests::{Client, Kafka, Store, Tool};

use super::weblogs;

/// The sum of a column in the table that a tool printed.
#[track_caller]
fn total(table: &str, column: &str) -> i64 {
    let mut rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let index = rows.find_map(|row| row.iter().position(|name| *name == column)).expect(table);
    rows.filter_map(|row| row.get(index)?.parse::<i64>().ok()).sum()
}

#[test]
fn kafka_consumer_groups_of_old_lists_and_describes_groups_in_zookeeper() {
    let cluster = weblogs(60, &[]);
    let mut consumer =
        Client::Scala(Kafka::V0_8).at(&cluster.endpoints()).limit(45).consumer("old", "weblogs");
    consumer.wait_for_records(45);
    consumer.commit();
    let zookeeper = cluster.zookeeper.connect_string();
    let run = |kafka: Kafka, tool, arguments: &str| {
        kafka.tool(tool, &format!("--zookeeper {zookeeper} {arguments}")).success()
    };

    assert_eq!(run(Kafka::V0_10, Tool::ConsumerGroups, "--list").trim(), "old");
    let table = run(Kafka::V0_10, Tool::ConsumerGroups, "--describe --group old");
    assert_eq!(total(&table, "LOG-END-OFFSET"), 60, "{table}");
    assert_eq!(total(&table, "CURRENT-OFFSET"), 45, "{table}");
    // 0.8 has this in its place.
    let table = run(Kafka::V0_8, Tool::Class("kafka.tools.ConsumerOffsetChecker"), "--group old");
    assert_eq!((total(&table, "logSize"), total(&table, "Offset")), (60, 45), "{table}");
}

#[test]
fn kafka_consumer_groups_lists_describes_resets_and_deletes() {
    let cluster = weblogs(60, &[]);
    let mut consumer = Client::Librdkafka
        .at(&cluster.endpoints())
        .with("session.timeout.ms", 290_000)
        .consumer("new", "weblogs");
    consumer.wait_for_records(60);
    consumer.commit();
    consumer.process().pause();
    super::produce(&cluster, 60..72);
    let run = |kafka: Kafka, arguments: &str| {
        let timeout = if kafka == Kafka::V0_10 { "" } else { "--timeout 60000" };
        kafka
            .tool(
                Tool::ConsumerGroups,
                &format!("--bootstrap-server {} {timeout} {arguments}", cluster.bootstrap()),
            )
            .success()
    };
    for kafka in [Kafka::V0_10, Kafka::V4] {
        let table = run(kafka, "--describe --group new");
        assert_eq!((total(&table, "CURRENT-OFFSET"), total(&table, "LAG")), (60, 12), "{table}");
    }
    consumer.process().resume();
    consumer.wait_for_records(72);
    assert_eq!(run(Kafka::V4, "--list").trim(), "new");
    let state = run(Kafka::V4, "--describe --group new --state");
    assert!(state.contains(" range ") && state.contains(" Stable "), "{state}");
    assert_eq!(total(&run(Kafka::V3_9, "--describe --group new --members"), "#PARTITIONS"), 6);

    consumer.stop();
    let committed = || cluster.committed(Store::Topic, "new", "weblogs", 0);
    run(Kafka::V4, "--reset-offsets --group new --topic weblogs --shift-by -3 --execute");
    assert_eq!(committed(), Some(7));
    run(Kafka::V4, "--delete-offsets --group new --topic weblogs:0");
    assert_eq!(committed(), None);
    run(Kafka::V4, "--delete --group new");
    assert_eq!(&*cluster.describe_group("new").group_state, "Dead");
}
