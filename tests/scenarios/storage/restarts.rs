use std::fs;
use std::io::Write;

use kafka_protocol::messages::InitProducerIdRequest;
use ottla_tests::{Client, Cluster, Program, broker_command, run, until};
use ottla_wire::ids::{ProducerId, Timestamp};
use ottla_wire::records::{BatchBuilder, Codec, Producer};
use ottla_wire::version::Format;

use super::requests::{append, contents, fetch, list_offset, numbered, produce, records};

const QUICK_SESSIONS: [(&str, &str); 1] = [("zookeeper.session.timeout.ms", "2000")];

#[test]
fn kill_9_under_load_loses_and_doubles_nothing() {
    let mut cluster = Cluster::single(Program::Ottla, &QUICK_SESSIONS);
    cluster.create_topic("t", 1, 1, &[("segment.bytes", "20000")]);
    let setup = Client::Librdkafka.at(&cluster.endpoints()).with("enable.idempotence", true);
    let mut producer =
        setup.with("batch.num.messages", 20).with("reconnect.backoff.max.ms", 200).producer("t");
    for round in 0..3 {
        producer.send_numbered(round * 4000..(round + 1) * 4000, 1);
        until("some of the round to be written", || producer.acked().len() as u64 > round * 4000);
        cluster.broker(1).restart();
    }
    producer.flush();
    let (mut wire, mut values) = (cluster.broker(1).connect(), Vec::new());
    assert_eq!(list_offset(&mut wire, "t", -1), 12_000);
    while values.len() < 12_000 {
        values.extend(contents(&fetch(&mut wire, 11, "t", values.len() as i64, 1 << 20)));
    }
    assert!(
        values
            .iter()
            .zip(0..)
            .all(|(found, number): (_, i64)| *found == (number, number.to_string().into_bytes()))
    );
}

#[test]
fn a_producers_retry_is_known_after_a_torn_write_and_after_a_clean_stop() {
    let mut cluster = Cluster::single(Program::Ottla, &QUICK_SESSIONS);
    cluster.create_topic("t", 1, 1, &[("flush.messages", "1"), ("message.downconversion.enable", "false")]);
    let broker = cluster.broker(1);
    let second = run(broker_command().arg(broker.config_file()), "");
    assert!(second.code == Some(1) && second.stderr.contains("is locked"), "{second:?}");

    let id =
        broker.connect().call(&InitProducerIdRequest::default().with_transactional_id(None), 4).producer_id.0;
    let batch = |first: u64| {
        let producer = Producer { id: ProducerId(id), epoch: 0, first_sequence: first as i32 };
        numbered(
            BatchBuilder::new(Format::V2, Codec::Snappy).with_producer(Some(producer)),
            first..first + 5,
            Timestamp::now(),
        )
    };
    for first in [0, 5, 10] {
        assert_eq!(append(&mut broker.connect(), "t", batch(first)), first as i64);
    }
    broker.kill();
    let mut segment = fs::File::options()
        .append(true)
        .open(broker.data_folder().join("t-0/00000000000000000000.log"))
        .unwrap();
    segment.write_all(&records(15..20)[..70]).unwrap();
    for _ in ["after the kill", "after a clean stop"] {
        broker.restart();
        let mut wire = broker.connect();
        assert_eq!(append(&mut wire, "t", batch(5)), 5);
        assert_eq!(produce(&mut wire, "t", batch(20), 60_000).error_code, 45);
        assert_eq!(list_offset(&mut wire, "t", -1), 15);
        let codes = [3, 4].map(|version| fetch(&mut wire, version, "t", 0, 9999).error_code);
        assert_eq!(codes, [35, 0], "only a reader of an older format needs conversion");
        assert!(broker.stop().success());
    }
    assert!(broker.log().contains("so the log now ends at offset 15"));
}
