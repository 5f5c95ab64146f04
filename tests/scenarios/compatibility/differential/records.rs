//! Metadata, and writing and reading records.

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use ottla_tests::{text, until};
use ottla_wire::ids::{self, Offset, Timestamp};
use ottla_wire::records::{self, BatchBuilder, Codec, Producer, Record};
use ottla_wire::version::Format;

use super::side::Side;

const TIME: i64 = 1_600_000_000_000;

fn batch(
    format: Format,
    codec: Codec,
    producer: Option<Producer>,
    key: Option<&[u8]>,
    value: &[u8],
) -> Bytes {
    let mut builder = BatchBuilder::new(format, codec).with_producer(producer);
    for index in 0..3 {
        let timestamp = Some(Timestamp(TIME + 10 * index));
        builder.push(&Record {
            offset: Offset(index),
            timestamp,
            key,
            value: Some(value),
            ..Record::default()
        });
    }
    builder.finish().unwrap()
}

fn plain(format: Format) -> Bytes {
    batch(format, Codec::None, None, Some(b"key"), b"value")
}

fn produce(topic: &str, partition: i32, records: Bytes) -> ProduceRequest {
    let data = PartitionProduceData::default().with_index(partition).with_records(Some(records));
    let topic = TopicProduceData::default().with_name(text(topic)).with_partition_data(vec![data]);
    ProduceRequest::default().with_acks(-1).with_timeout_ms(60_000).with_topic_data(vec![topic])
}

/// Writes three records, as soon as the topic's replica takes them.
pub fn fill(side: &mut Side, topic: &str, records: Option<Bytes>) {
    let request = produce(topic, 0, records.unwrap_or(plain(Format::V2)));
    until("a write", || side.wire.call(&request, 7).responses[0].partition_responses[0].error_code == 0);
}

pub fn run(side: &mut Side) {
    side.cluster.create_topic("logs", 2, 1, &[]);
    side.cluster.create_topic("old", 1, 1, &[]);
    side.cluster.create_topic("zstd", 1, 1, &[]);
    side.cluster.create_topic("written", 1, 1, &[("max.message.bytes", "2000")]);
    side.cluster.create_topic("compacted", 1, 1, &[("cleanup.policy", "compact")]);
    for topic in ["logs", "logs", "written", "compacted"] {
        fill(side, topic, None);
    }
    fill(side, "zstd", Some(batch(Format::V2, Codec::Zstd, None, None, b"value")));
    for version in side.versions::<ApiVersionsRequest>() {
        let named = |name| {
            ApiVersionsRequest::default()
                .with_client_software_name(text(name))
                .with_client_software_version(text("1"))
        };
        side.ask("any", &named("test"), version);
        if version >= 3 {
            side.ask("a wrong software name", &named("a b"), version);
        }
    }
    for script in [metadata, produces, idempotence, fetches, offsets, epochs] {
        script(side);
    }
}

fn metadata(side: &mut Side) {
    let id = side.topic_id("logs");
    for version in side.versions::<MetadataRequest>() {
        let named = |names: &[&str]| {
            let topics = names.iter().map(|name| MetadataRequestTopic::default().with_name(Some(text(name))));
            MetadataRequest::default().with_topics(Some(topics.collect()))
        };
        side.ask("an empty list", &named(&[]), version);
        side.ask("a topic", &named(&["logs"]), version);
        side.ask("a topic twice", &named(&["logs", "logs"]), version);
        side.ask("illegal names", &named(&["a/b", "", ".."]), version);
        if version >= 1 {
            side.ask("all", &MetadataRequest::default().with_topics(None), version);
        }
        if version >= 4 {
            side.ask(
                "not to be created",
                &named(&["unknown", "a/b"]).with_allow_auto_topic_creation(false),
                version,
            );
        }
        if version >= 8 {
            let request = named(&["logs"]).with_include_topic_authorized_operations(true);
            side.ask(
                "with what is allowed",
                &request.with_include_cluster_authorized_operations(version <= 10),
                version,
            );
        }
        if version >= 10 {
            let topics = [id, uuid::Uuid::from_u128(7)]
                .map(|id| MetadataRequestTopic::default().with_name(None).with_topic_id(id));
            side.ask("by id", &MetadataRequest::default().with_topics(Some(topics.into())), version);
        }
    }
    let request = MetadataRequest::default()
        .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(text("made")))]));
    side.ask("to be created", &request, 1);
    until("the new topic", || side.wire.call(&request, 1).topics[0].error_code == 0);
    side.ask("once it is created", &request, 1);
}

fn produces(side: &mut Side) {
    for version in side.versions::<ProduceRequest>() {
        let format = match version {
            ..2 => Format::V0,
            2 => Format::V1,
            _ => Format::V2,
        };
        let mut ask = |case: &str, request: ProduceRequest| drop(side.ask(case, &request, version));
        let write = |records| produce("written", 0, records);
        for codec in [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4] {
            ask(&format!("{codec:?}"), write(batch(format, codec, None, None, b"value")));
        }
        ask("to the leader only", write(plain(format)).with_acks(1));
        ask("acks of 2", write(plain(format)).with_acks(2));
        ask("an unknown topic", produce("unknown", 0, plain(format)));
        ask("an illegal topic", produce("a/b", 0, plain(format)));
        ask("an unknown partition", produce("written", 9, plain(format)));
        ask("too large", write(batch(format, Codec::None, None, None, &[7; 3000])));
        ask(
            "no key in a compacted topic",
            produce("compacted", 0, batch(format, Codec::None, None, None, b"value")),
        );
        let mut damaged = plain(format).to_vec();
        *damaged.last_mut().unwrap() ^= 1;
        ask("a wrong checksum", write(damaged.into()));
        ask("no topics", write(Bytes::new()).with_topic_data(Vec::new()));
        let mut refused = |case: &str, records| ask(case, produce("old", 0, records));
        refused("no records", Bytes::new());
        refused("half a batch", plain(format).slice(..20));
        if version >= 3 {
            refused("an old format", plain(Format::V1));
            refused("two batches", [plain(format), plain(format)].concat().into());
            ask("zstd", write(batch(format, Codec::Zstd, None, None, b"value")));
        }
    }
}

fn idempotence(side: &mut Side) {
    let request =
        InitProducerIdRequest::default().with_transactional_id(None).with_transaction_timeout_ms(1000);
    until("a block of producer ids", || side.wire.call(&request, 0).error_code == 0);
    for version in side.versions::<InitProducerIdRequest>() {
        let given = side.ask("a new producer", &request, version).unwrap();
        side.ask(
            "an empty transactional id",
            &request.clone().with_transactional_id(Some(text(""))),
            version,
        );
        if version >= 3 {
            side.ask("an id with no epoch", &request.clone().with_producer_id(given.producer_id), version);
        }
        for (case, epoch, first_sequence) in [
            ("a producer's first batch", 0, 0),
            ("its second", 0, 3),
            ("its first again", 0, 0),
            ("a gap", 0, 9),
            ("a new epoch that does not start at 0", 1, 6),
            ("a new epoch", 1, 0),
            ("the old epoch", 0, 6),
        ] {
            let producer = Producer { id: ids::ProducerId(given.producer_id.0), epoch, first_sequence };
            side.ask(
                case,
                &produce("written", 0, batch(Format::V2, Codec::None, Some(producer), None, b"v")),
                3 + version,
            );
        }
    }
}

fn fetches(side: &mut Side) {
    let ids = ["logs", "zstd", "unknown"].map(|name| (name, side.topic_id(name)));
    for version in side.versions::<FetchRequest>() {
        let at =
            |offset| FetchPartition::default().with_fetch_offset(offset).with_partition_max_bytes(1 << 16);
        let from = |name: &str, partition| {
            let topic = FetchTopic::default().with_partitions(vec![partition]);
            let id = ids.iter().find(|(known, _)| *known == name).unwrap().1;
            let topic = if version >= 13 { topic.with_topic_id(id) } else { topic.with_topic(text(name)) };
            FetchRequest::default().with_replica_id((-1).into()).with_topics(vec![topic])
        };
        let mut ask = |case: &str, request: FetchRequest| {
            let mut answer = side.try_call(&request, version);
            let partitions =
                answer.iter_mut().flat_map(|it| &mut it.responses).flat_map(|it| &mut it.partitions);
            let records_read =
                partitions.flat_map(|it| show(&it.records.take().unwrap_or_default())).collect();
            side.note::<FetchRequest>(case, version, &Fetched { answer, records_read });
        };
        ask("from the start", from("logs", at(0)));
        ask("from inside a batch", from("logs", at(4)));
        ask("at the end", from("logs", at(6)));
        ask("past the end", from("logs", at(7)));
        ask("before the start", from("logs", at(-1)));
        ask("an empty partition", from("logs", at(0).with_partition(1)));
        ask("an unknown partition", from("logs", at(0).with_partition(9)));
        ask("an unknown topic", from("unknown", at(0)));
        ask("zstd", from("zstd", at(0)));
        ask("a limit below one record", from("logs", at(0).with_partition_max_bytes(10)));
        ask("no topics", from("logs", at(0)).with_topics(Vec::new()));
        if version >= 4 {
            ask("committed records", from("logs", at(0)).with_isolation_level(1));
        }
        if version >= 7 {
            ask("an unknown session", from("logs", at(0)).with_session_id(12_345).with_session_epoch(1));
        }
        if version >= 9 {
            ask("this epoch", from("logs", at(0).with_current_leader_epoch(0)));
            ask("a later epoch", from("logs", at(0).with_current_leader_epoch(5)));
        }
        if version >= 12 {
            ask("a log that has diverged", from("logs", at(9).with_last_fetched_epoch(0)));
        }
    }
}

#[derive(Debug)]
#[expect(dead_code, reason = "compared through Debug")]
struct Fetched {
    answer: Option<FetchResponse>,
    records_read: Vec<String>,
}

/// Whole records only, since Kafka pads converted ones with part of a made-up message.
fn show(bytes: &[u8]) -> Vec<String> {
    let mut shown = Vec::new();
    for batch in records::batches(bytes).map_while(Result::ok) {
        batch.verify().unwrap();
        for Record { offset, timestamp, key, value, .. } in
            batch.records().unwrap().iter().map(Result::unwrap)
        {
            let [key, value] =
                [key, value].map(|bytes| bytes.map(String::from_utf8_lossy).unwrap_or("null".into()));
            let (format, epoch) = (batch.header.format, ids::LeaderEpoch::to_wire(batch.header.leader_epoch));
            shown
                .push(format!("{offset} {format:?} {epoch} {} {key} {value}", Timestamp::to_wire(timestamp)));
        }
    }
    shown
}

fn offsets(side: &mut Side) {
    for version in side.versions::<ListOffsetsRequest>() {
        let at = |time| {
            ListOffsetsPartition::default().with_timestamp(time).with_max_num_offsets(if version == 0 {
                9
            } else {
                1
            })
        };
        let mut ask = |case: &str, topic: &str, partitions: Vec<ListOffsetsPartition>| {
            let topic = ListOffsetsTopic::default().with_name(text(topic)).with_partitions(partitions);
            side.ask(
                case,
                &ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]),
                version,
            );
        };
        for (case, time) in [
            ("the end", -1),
            ("the start", -2),
            ("the largest timestamp", -3),
            ("the local start", -4),
            ("the last in remote storage", -5),
            ("an unknown mark", -9),
            ("a time before all", 0),
            ("a time between two records", TIME + 5),
            ("a time after all", i64::MAX),
        ] {
            ask(case, "logs", vec![at(time), at(time).with_partition_index(1)]);
        }
        ask("an unknown topic", "unknown", vec![at(-1)]);
        ask("an unknown partition", "logs", vec![at(-1).with_partition_index(9)]);
        ask("a partition twice", "logs", vec![at(-1), at(-2)]);
        if version >= 4 {
            ask("a later epoch", "logs", vec![at(-1).with_current_leader_epoch(5)]);
        }
    }
}

fn epochs(side: &mut Side) {
    for version in side.versions::<OffsetForLeaderEpochRequest>() {
        let of = |epoch| OffsetForLeaderPartition::default().with_leader_epoch(epoch);
        let mut ask = |case: &str, topic: &str, partition| {
            let topic =
                OffsetForLeaderTopic::default().with_topic(text(topic)).with_partitions(vec![partition]);
            side.ask(case, &OffsetForLeaderEpochRequest::default().with_topics(vec![topic]), version);
        };
        ask("this epoch", "logs", of(0));
        ask("an empty log", "logs", of(0).with_partition(1));
        ask("an epoch to come", "logs", of(5));
        ask("no epoch", "logs", of(-1));
        ask("an unknown topic", "unknown", of(0));
        if version >= 2 {
            ask("from a later epoch", "logs", of(0).with_current_leader_epoch(5));
        }
    }
}
