//! Old writes, of which Kafka 4 takes none as they are.

use bytes::Bytes;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{MetadataRequest, ProduceRequest};
use ottla_tests::{text, until};
use ottla_wire::records::{Codec, batches};
use ottla_wire::version::Format;

use super::{Stage, noise, values};
use crate::storage::requests::{fetch_request, fetched, produce_at};

pub fn request(topic: &str, partition: i32, records: Bytes, acks: i16) -> ProduceRequest {
    let data = PartitionProduceData::default().with_index(partition).with_records(Some(records));
    let topic = TopicProduceData::default().with_name(text(topic)).with_partition_data(vec![data]);
    ProduceRequest::default().with_acks(acks).with_timeout_ms(60_000).with_topic_data(vec![topic])
}

/// What Kafka holds after the topic's first record.
fn stored(stage: &Stage, topic: &str) -> Bytes {
    let mut wire = stage.direct();
    wire.send(&fetch_request(topic, 1, 50 << 20), 11).unwrap();
    fetched(&mut wire, 11).records.unwrap_or_default()
}

fn bare(bytes: &[u8]) -> Vec<Vec<u8>> {
    values(bytes).into_iter().map(|(_, value)| value).collect()
}

#[test]
fn a_set_that_is_too_large_as_one_batch_goes_in_parts_whatever_the_topics_limit() {
    let stage = Stage::shared();
    for (topic, limit) in [("usual-limit", "1048588"), ("small-limit", "100000")] {
        stage.topic(topic, 1, &[("max.message.bytes", limit)]);
        let (set, mut wire) = (noise(Format::V0, Codec::None, 1500, 1000), stage.gateway.connect());
        let answer = produce_at(0, &mut wire, topic, set.clone(), 60_000);
        assert_eq!((answer.error_code, answer.base_offset), (0, 1));
        // With no answer to wait for, and a client that leaves at once.
        let mut hasty = stage.gateway.connect();
        hasty.send(&request(topic, 0, set.clone(), 0), 0).unwrap();
        drop(hasty);
        until("the second set", || values(&stored(&stage, topic)).len() == 3000);
        let log = stored(&stage, topic);
        assert!(bare(&log) == [bare(&set), bare(&set)].concat());
        assert!(
            batches(&log).all(|batch| batch.unwrap().header.max_timestamp.is_none()),
            "0.8 has no timestamps"
        );
    }
}

#[test]
fn parts_stop_at_the_first_error_and_a_damaged_set_writes_nothing() {
    let stage = Stage::shared();
    stage.topic("stopped", 1, &[("max.message.bytes", "5000")]);
    let [small, large] = [1000, 9000].map(|bytes| noise(Format::V0, Codec::None, 1, bytes));
    let mut wire = stage.gateway.connect();
    let mut damaged = [&small[..], &small].concat();
    *damaged.last_mut().unwrap() ^= 1;
    assert_eq!(produce_at(0, &mut wire, "stopped", damaged.into(), 60_000).error_code, 2);
    assert!(stored(&stage, "stopped").is_empty());

    let set = [&small[..], &large, &small].concat().into();
    assert_eq!(produce_at(0, &mut wire, "stopped", set, 60_000).error_code, 10);
    assert!(bare(&stored(&stage, "stopped")) == bare(&small));
}

#[test]
fn pipelined_writes_keep_their_order_among_other_requests() {
    let stage = Stage::shared();
    stage.topic("pipelined", 1, &[]);
    let (mut wire, mut sent) = (stage.gateway.connect(), Vec::new());
    let codecs = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4];
    // More than the gateway queues, of old and new versions and with none answered meanwhile.
    let versions = [(0, Format::V0), (2, Format::V1), (7, Format::V2), (11, Format::V2), (1, Format::V0)];
    let turns = || versions.into_iter().cycle().take(300).enumerate();
    for (number, (version, format)) in turns() {
        let set = noise(format, codecs[number % 4], 1 + number % 3, 50);
        wire.send(&request("pipelined", 0, set.clone(), (number % 7 != 0).into()), version).unwrap();
        sent.push(bare(&set));
    }
    for (number, (version, _)) in turns().filter(|(number, _)| number % 7 != 0) {
        let answer = wire
            .receive::<ProduceRequest>(version)
            .unwrap()
            .responses
            .remove(0)
            .partition_responses
            .remove(0);
        let first = 1 + sent[..number].iter().map(Vec::len).sum::<usize>() as i64;
        assert_eq!((answer.error_code, answer.base_offset), (0, first), "request {number}");
    }
    assert!(bare(&stored(&stage, "pipelined")) == sent.concat());
}

#[test]
fn a_failed_write_gets_a_code_that_its_client_knows_or_with_no_acks_a_closed_connection() {
    let stage = Stage::shared();
    stage.topic("keyed", 1, &[("cleanup.policy", "compact")]);
    let keyless = |format| noise(format, Codec::None, 1, 10);
    let mut wire = stage.gateway.connect();
    assert_eq!(produce_at(0, &mut wire, "keyed", keyless(Format::V0), 60_000).error_code, 2);
    assert_eq!(produce_at(2, &mut wire, "keyed", keyless(Format::V1), 60_000).error_code, 87);

    for (version, records) in
        [(0, keyless(Format::V0)), (0, keyless(Format::V0).slice(..20)), (7, keyless(Format::V2))]
    {
        let mut wire = stage.gateway.connect();
        wire.call(&MetadataRequest::default(), 1);
        wire.send(&request("keyed", 0, records, 0), version).unwrap();
        assert_eq!(wire.receive_frame().unwrap_err().kind(), std::io::ErrorKind::UnexpectedEof);
    }
}
