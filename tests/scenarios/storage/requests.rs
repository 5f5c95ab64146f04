//! Produce, Fetch and ListOffsets by hand, for partition 0.

use std::ops::Range;

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest, ProduceRequest};
use ottla_tests::{Wire, eventually, text};
use ottla_wire::envelope::decode_fetch_response;
use ottla_wire::ids::{Offset, Timestamp};
use ottla_wire::records::{BatchBuilder, Codec, Record, batches};
use ottla_wire::version::Format;

/// Keys and values are the numbers in decimal.
pub fn numbered(mut builder: BatchBuilder, numbers: Range<u64>, timestamp: Timestamp) -> Bytes {
    for (number, offset) in numbers.map(|number| number.to_string()).zip((0..).map(Offset)) {
        let digits = Some(number.as_bytes());
        builder.push(&Record {
            offset,
            timestamp: Some(timestamp),
            key: digits,
            value: digits,
            ..Record::default()
        });
    }
    builder.finish().unwrap()
}

pub fn records(numbers: Range<u64>) -> Bytes {
    numbered(BatchBuilder::new(Format::V2, Codec::None), numbers, Timestamp::now())
}

pub fn produce_at(
    version: i16,
    wire: &mut Wire,
    topic: &str,
    records: Bytes,
    timeout_ms: i32,
) -> PartitionProduceResponse {
    let partition = PartitionProduceData::default().with_records(Some(records));
    let topic = TopicProduceData::default().with_name(text(topic)).with_partition_data(vec![partition]);
    let request =
        ProduceRequest::default().with_acks(-1).with_timeout_ms(timeout_ms).with_topic_data(vec![topic]);
    wire.call(&request, version).responses.remove(0).partition_responses.remove(0)
}

pub fn produce(wire: &mut Wire, topic: &str, records: Bytes, timeout_ms: i32) -> PartitionProduceResponse {
    produce_at(9, wire, topic, records, timeout_ms)
}

/// Waits for the partition to have its leader, and returns the first offset.
#[track_caller]
pub fn append(wire: &mut Wire, topic: &str, records: Bytes) -> i64 {
    let answer = eventually("a leader", || {
        Some(produce(wire, topic, records.clone(), 60_000)).filter(|a| ![3, 6].contains(&a.error_code))
    });
    assert_eq!(answer.error_code, 0, "{:?}", answer.error_message);
    answer.base_offset
}

pub fn fetch_request(topic: &str, offset: i64, limit: i32) -> FetchRequest {
    let partition = FetchPartition::default().with_fetch_offset(offset).with_partition_max_bytes(limit);
    FetchRequest::default()
        .with_topics(vec![FetchTopic::default().with_topic(text(topic)).with_partitions(vec![partition])])
}

/// For versions below 12.
pub fn fetched(wire: &mut Wire, version: i16) -> PartitionData {
    let body = wire.receive_frame().unwrap().slice(4..);
    decode_fetch_response(body, version).unwrap().responses.remove(0).partitions.remove(0)
}

pub fn fetch(wire: &mut Wire, version: i16, topic: &str, offset: i64, limit: i32) -> PartitionData {
    wire.send(&fetch_request(topic, offset, limit), version).unwrap();
    fetched(wire, version)
}

/// The offsets and values of the whole batches in an answer, whose checksums must be right.
pub fn contents(answer: &PartitionData) -> Vec<(i64, Vec<u8>)> {
    assert_eq!(answer.error_code, 0);
    let mut all = Vec::new();
    for batch in batches(answer.records.as_deref().unwrap_or_default()).map(Result::unwrap) {
        batch.verify().unwrap();
        let records = batch.records().unwrap();
        all.extend(
            records.iter().map(Result::unwrap).map(|r| (r.offset.0, r.value.unwrap_or_default().to_vec())),
        );
    }
    all
}

/// Waits for the partition to have its leader. -1 asks for the end, -2 for the start.
#[track_caller]
pub fn list_offset(wire: &mut Wire, topic: &str, timestamp: i64) -> i64 {
    let partition = ListOffsetsPartition::default().with_timestamp(timestamp);
    let topic = ListOffsetsTopic::default().with_name(text(topic)).with_partitions(vec![partition]);
    let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
    eventually("an offset", || {
        Some(wire.call(&request, 7).topics.remove(0).partitions.remove(0)).filter(|p| p.error_code == 0)
    })
    .offset
}
