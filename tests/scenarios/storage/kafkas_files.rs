//! Ottla on Apache Kafka's files, and Kafka on Ottla's.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ottla_tests::{
    Broker, Client, Cluster, Codec, Kafka, Program, Tool, ZooKeeper, ZooKeeperRelease, run, until,
};
use serde_json::Value;

use super::requests::{contents, fetch, fetch_request, fetched, list_offset};

/// Runs that release's DumpLogSegments on the files of these logs that it knows, and gives its output.
pub fn assert_kafka_accepts(kafka: Kafka, files: impl Iterator<Item = PathBuf>) -> String {
    let kinds: &[&str] = match kafka {
        Kafka::V0_8 | Kafka::V0_9 => &["log", "index"],
        Kafka::V0_10 => &["log", "index", "timeindex"],
        _ => &["log", "index", "timeindex", "snapshot"],
    };
    let files: Vec<_> = files
        .filter(|path| path.extension().is_some_and(|ending| kinds.iter().any(|kind| ending == *kind)))
        .map(|path| path.display().to_string())
        .collect();
    let arguments = format!("--deep-iteration --files {}", files.join(","));
    let dump = kafka.tool(Tool::Class("kafka.tools.DumpLogSegments"), &arguments);
    let said = format!("{}{}", dump.stdout, dump.stderr);
    assert!(dump.code == Some(0) && said.contains("isvalid: true"), "{said}");
    for complaint in [
        "isvalid: false",
        "ismatch",
        "out of order",
        "are not found",
        "invalid bytes",
        "Exception",
        "corrupt",
    ] {
        assert!(!said.contains(complaint), "{complaint}: {said}");
    }
    said
}

pub fn files_in(folders: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
    folders.iter().flat_map(|folder| fs::read_dir(folder).unwrap()).map(|entry| entry.unwrap().path())
}

#[test]
fn a_log_with_transactions_is_served_rightly_to_every_kind_of_reader() {
    let reference = Path::new(env!("CARGO_MANIFEST_DIR")).join("reference/kafka-3.8.0");
    let zookeeper = ZooKeeper::start(ZooKeeperRelease::V3_8);
    let mut broker = Broker::configure(Program::Ottla, 1, &zookeeper, &[("log.retention.ms", "-1")]);
    fs::create_dir(broker.data_folder()).unwrap();
    run(Command::new("cp").arg("-r").arg(reference.join("log-dir/weblogs-0")).arg(broker.data_folder()), "")
        .success();
    let znodes = zookeeper.znodes();
    znodes.set(
        "/brokers/topics/weblogs",
        r#"{"version":3,"topic_id":"lXdmqeGCT-mqreNmDmpjbw","partitions":{"0":[1]}}"#,
    );
    let state = r#"{"version":1,"controller_epoch":0,"leader":1,"leader_epoch":2,"isr":[1]}"#;
    znodes.set("/brokers/topics/weblogs/partitions/0/state", state);
    broker.restart();
    let mut cluster = Cluster { brokers: vec![broker], zookeeper };

    let lines = fs::read_to_string(reference.join("records.jsonl")).unwrap();
    let rows = lines
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|row| row["partition"] == 0);
    let rows: Vec<_> = rows
        .map(|row| {
            (
                row["offset"].as_i64().unwrap(),
                row["value"].as_str().map(Vec::from),
                row["read_committed"] == true,
            )
        })
        .collect();
    let at = cluster.endpoints();
    let readers = [
        (Client::Librdkafka.at(&at).with("isolation.level", "read_committed"), true),
        (Client::Java(Kafka::V4).at(&at).with("isolation.level", "read_committed"), true),
        (Client::Librdkafka.at(&at).with("isolation.level", "read_uncommitted"), false),
        (Client::ScalaSimple(Kafka::V0_8).at(&at), false),
    ];
    for (index, (setup, committed_only)) in readers.into_iter().enumerate() {
        let expected: Vec<_> =
            rows.iter().filter(|row| row.2 || !committed_only).map(|row| (row.0, row.1.clone())).collect();
        let mut consumer = setup.consumer(&format!("reader-{index}"), "weblogs");
        let read: Vec<_> = consumer
            .wait_for_records(expected.len())
            .iter()
            .map(|read| (read.offset, read.record.value.clone()))
            .collect();
        assert_eq!(read, expected, "reader {index}");
    }
    let mut aborted_in = |offset| {
        let mut wire = cluster.broker(1).connect();
        wire.send(&fetch_request("weblogs", offset, 1).with_isolation_level(1), 11).unwrap();
        fetched(&mut wire, 11).aborted_transactions.unwrap().len()
    };
    let first_aborted = rows.iter().find(|row| !row.2).unwrap().0;
    assert_eq!([0, first_aborted].map(&mut aborted_in), [0, 1], "only those that the answer has records of");
    // Offset 160 is a marker, which converts to nothing.
    assert_eq!(contents(&fetch(&mut cluster.broker(1).connect(), 0, "weblogs", 160, 200))[0].0, 161);
}

#[test]
fn kafka_accepts_the_segments_indexes_and_snapshots_that_ottla_wrote_and_compacted() {
    let mut cluster = Cluster::single(
        Program::Ottla,
        &[("log.cleaner.backoff.ms", "50"), ("log.index.interval.bytes", "300")],
    );
    cluster.create_topic(
        "t",
        1,
        1,
        &[("segment.bytes", "3000"), ("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")],
    );
    let at = cluster.endpoints();
    // The last round writes over half of the first.
    for (codec, numbers) in [
        (Codec::None, 0..300),
        (Codec::Zstd, 300..600),
        (Codec::Lz4, 600..900),
        (Codec::Gzip, 0..155),
        (Codec::None, 900..1200),
    ] {
        let mut producer = Client::Librdkafka
            .at(&at)
            .codec(codec)
            .with("enable.idempotence", true)
            .with("batch.num.messages", 10)
            .producer("t");
        producer.send_numbered(numbers, 1);
        producer.flush();
    }
    let mut wire = cluster.broker(1).connect();
    until("compaction", || {
        contents(&fetch(&mut wire, 11, "t", 0, 9999)).first().is_none_or(|first| first.0 == 155)
            && !contents(&fetch(&mut wire, 11, "t", 154, 9999)).iter().any(|r| r.0 == 154)
    });
    let middle = ottla_wire::records::batches(&fetch(&mut wire, 11, "t", 700, 1).records.unwrap())
        .next()
        .unwrap()
        .unwrap()
        .header
        .max_timestamp
        .unwrap()
        .0;
    let by_time = list_offset(&mut wire, "t", middle);
    let broker = cluster.broker(1);
    assert!(broker.stop().success());

    let said = assert_kafka_accepts(Kafka::V3_9, files_in(&[broker.data_folder().join("t-0")]));
    assert!(["lastSequence: 299", "timestamp: "].iter().all(|sign| said.contains(sign)), "{said}");

    broker.set_program(Program::Kafka(Kafka::V3_9));
    broker.restart();
    assert_eq!(list_offset(&mut broker.connect(), "t", middle), by_time);
    let log = broker.log_of_last_run();
    assert!(
        log.contains("Skipping recovery")
            && !log.contains("orrupt")
            && !log.contains("Failed to load producer"),
        "{log}"
    );
    let mut consumer = Client::Librdkafka.at(&at).consumer("g", "t");
    consumer.wait_for_records(1200);
    assert_eq!(consumer.numbers(), (0..1200).collect::<Vec<_>>());
}
