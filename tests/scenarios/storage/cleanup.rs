use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use ottla_tests::{Client, Cluster, Codec, Program, Record, Wire, text, until};
use ottla_wire::ids::Timestamp;
use ottla_wire::records::{self, BatchBuilder, TimestampType, batches};
use ottla_wire::version::Format;

use super::requests::{append, contents, fetch, list_offset, numbered, produce, records};

fn at(timestamp: i64, numbers: std::ops::Range<u64>) -> bytes::Bytes {
    numbered(BatchBuilder::new(Format::V2, records::Codec::None), numbers, Timestamp(timestamp))
}

/// Offsets and values, from the log's start to its end.
fn read_all(wire: &mut Wire, topic: &str) -> Vec<(i64, Vec<u8>)> {
    let (mut next, end, mut all) = (list_offset(wire, topic, -2), list_offset(wire, topic, -1), Vec::new());
    while next < end {
        let answer = fetch(wire, 11, topic, next, 1 << 20);
        all.extend(contents(&answer));
        next = batches(answer.records.as_ref().unwrap()).last().unwrap().unwrap().header.next_offset().0;
    }
    all
}

#[test]
fn topics_are_trimmed_compacted_stamped_and_recoded_as_their_settings_say() {
    let mut cluster = Cluster::single(
        Program::Ottla,
        &[("log.retention.check.interval.ms", "50"), ("log.cleaner.backoff.ms", "50")],
    );
    let (mut wire, now) = (cluster.broker(1).connect(), Timestamp::now().0);

    cluster.create_topic("by-time", 1, 1, &[("retention.ms", "3600000"), ("segment.ms", "1000")]);
    for (age, numbers) in [(7_200_000, 0..10), (1_800_000, 10..20), (0, 20..30)] {
        append(&mut wire, "by-time", at(now - age, numbers));
    }
    until("the old segment to go", || list_offset(&mut wire, "by-time", -2) == 10);
    assert_eq!(fetch(&mut wire, 11, "by-time", 9, 999).error_code, 1);
    assert_eq!(
        [0, now - 5, now + 5, -3].map(|time| list_offset(&mut wire, "by-time", time)),
        [10, 20, -1, 20]
    );

    // The notice of a change as Kafka 0.8's tool writes it.
    cluster.create_topic("by-size", 1, 1, &[("segment.bytes", "200")]);
    (0..10).for_each(|round| _ = append(&mut wire, "by-size", records(round * 10..round * 10 + 10)));
    let znodes = cluster.zookeeper.znodes();
    znodes.set(
        "/config/topics/by-size",
        r#"{"version":1,"config":{"segment.bytes":"200","retention.bytes":"300"}}"#,
    );
    znodes.set("/config/changes/config_change_0000000000", r#""by-size""#);
    until("the log to shrink", || list_offset(&mut wire, "by-size", -2) == 80);

    let compacted =
        [("cleanup.policy", "compact"), ("max.compaction.lag.ms", "100"), ("delete.retention.ms", "100")];
    cluster.create_topic("compacted", 1, 1, &compacted);
    let mut producer = Client::Librdkafka.at(&cluster.endpoints()).codec(Codec::Gzip).producer("compacted");
    let update = |key: u64, value: Option<u64>| Record {
        partition: 0,
        key: Some(vec![key as u8]),
        value: value.map(|n| n.to_string().into()),
    };
    producer.send((0..300).map(|number| update(number % 3, Some(number))).chain([update(1, None)]));
    producer.flush();
    until("only the newest values to be left", || {
        read_all(&mut wire, "compacted") == [(297, b"297".into()), (299, b"299".into())]
    });
    let mut old_consumer =
        Client::KafkaPython(Some("0.8.2")).at(&cluster.endpoints()).consumer("g", "compacted");
    producer.send([update(7, Some(301))]);
    old_consumer.wait_for_records(3);
    assert_eq!(old_consumer.numbers(), [297, 299, 301]);
    let keyless = records::build(Format::V2, records::Codec::None, [records::Record::default()]).unwrap();
    assert_eq!(produce(&mut wire, "compacted", keyless, 60_000).error_code, 87);

    let stamped = [
        ("message.timestamp.type", "LogAppendTime"),
        ("compression.type", "lz4"),
        ("max.message.bytes", "500"),
    ];
    cluster.create_topic("stamped", 1, 1, &stamped);
    append(&mut wire, "stamped", at(5, 0..10));
    let answer = produce(&mut wire, "stamped", at(5, 10..20), 60_000);
    let header =
        batches(&fetch(&mut wire, 11, "stamped", 10, 999).records.unwrap()).next().unwrap().unwrap().header;
    assert_eq!((header.codec, header.timestamp_type), (records::Codec::Lz4, TimestampType::LogAppendTime));
    assert!(
        answer.log_append_time_ms >= now
            && header.max_timestamp == Some(Timestamp(answer.log_append_time_ms))
    );
    assert_eq!(produce(&mut wire, "stamped", at(5, 0..100), 60_000).error_code, 10);
}

#[test]
fn retention_waits_while_any_layer_of_settings_cannot_be_read() {
    let mut cluster = Cluster::single(Program::Ottla, &[("log.retention.check.interval.ms", "50")]);
    let znodes = cluster.zookeeper.znodes();
    for (number, entity) in ["brokers/<default>", "brokers/1", "topics/t2"].into_iter().enumerate() {
        let (topic, path) = (&format!("t{number}"), &format!("/config/{entity}"));
        cluster.create_topic(topic, 1, 1, &[]);
        znodes.set(path, r#"{"version":1,"config":{"log.retention.ms":"-1""#);
        cluster.broker(1).stop();
        cluster.broker(1).restart();
        let mut wire = cluster.broker(1).connect();
        append(&mut wire, topic, at(1, 0..30));

        // That nothing has gone yet would prove little, and this refusal shows that nothing may.
        let partitions = vec![DeleteRecordsPartition::default().with_offset(10)];
        let topics = vec![DeleteRecordsTopic::default().with_name(text(topic)).with_partitions(partitions)];
        let answer =
            wire.call(&DeleteRecordsRequest::default().with_topics(topics).with_timeout_ms(60_000), 0);
        let refusal = answer.topics[0].partitions[0].error_code;
        assert_eq!((refusal, list_offset(&mut wire, topic, -2)), (44, 0), "{entity}");

        znodes.set(path, r#"{"version":1,"config":{}}"#);
        let notice = format!(r#"{{"version":2,"entity_path":"{entity}"}}"#);
        znodes.set(&format!("/config/changes/config_change_{number:010}"), notice);
        until("the expired records to go", || list_offset(&mut wire, topic, -2) == 30);
    }
}
