//! A lean load generator: prebuilt requests, on one thread.

use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::join_all;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, ProduceRequest};
use kafka_protocol::protocol::Request;
use ottla_tests::text;
use ottla_wire::ids::Timestamp;
use ottla_wire::records::{self, Codec, Record};
use ottla_wire::version::Format;
use ottla_wire::{envelope, frame};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

/// A sample ends at the first of these.
pub const SAMPLE_TIME: Duration = Duration::from_millis(800);
pub const SAMPLE_BYTES: usize = 512 << 20;

/// One batch, and what is in it.
#[derive(Clone)]
pub struct Batch {
    pub bytes: Bytes,
    pub values: Vec<Vec<u8>>,
    format: Format,
}

impl Batch {
    /// Values are text that compresses to about half.
    pub fn new(format: Format, codec: Codec, record_bytes: usize, records: usize) -> Self {
        let mut random = fastrand::Rng::with_seed(8);
        let words: Vec<String> =
            (0..150).map(|_| (0..7).map(|_| random.lowercase()).chain([' ']).collect()).collect();
        let mut value =
            || (0..).flat_map(|_| words[random.usize(..words.len())].bytes()).take(record_bytes).collect();
        let values: Vec<Vec<u8>> = (0..records).map(|_| value()).collect();
        let timestamp = Some(Timestamp::now());
        let all = values.iter().map(|value| Record { value: Some(value), timestamp, ..Record::default() });
        Self { bytes: records::build(format, codec, all).expect("a batch"), values, format }
    }

    pub fn value_bytes(&self) -> usize {
        self.values.iter().map(Vec::len).sum()
    }

    pub fn produce(&self, address: &str, topic: &str, partition: usize, acks: i16) -> Stream {
        let data = PartitionProduceData::default()
            .with_index(partition as i32)
            .with_records(Some(self.bytes.clone()));
        let data = TopicProduceData::default().with_name(text(topic)).with_partition_data(vec![data]);
        let request =
            ProduceRequest::default().with_acks(acks).with_timeout_ms(30_000).with_topic_data(vec![data]);
        Stream::of(address, &request, if self.format == Format::V2 { 7 } else { 0 }, topic)
    }
}

/// One request, to be sent again and again on a connection of its own.
pub struct Stream {
    pub address: String,
    pub frame: Bytes,
    /// Where the error code is in an answer, which must be 0.
    pub error_at: Option<usize>,
}

impl Stream {
    /// For Produce and OffsetCommit about one partition, whose answers start alike.
    pub fn of<R: Request>(address: &str, request: &R, version: i16, topic: &str) -> Self {
        Self { address: address.into(), frame: encode(request, version), error_at: Some(18 + topic.len()) }
    }
}

pub fn encode<R: Request>(request: &R, version: i16) -> Bytes {
    frame::encode_request(request, version, 0, &"bench".into()).expect("a request")
}

pub struct Link(BufReader<TcpStream>, Vec<u8>);

impl Link {
    pub async fn open(address: &str) -> Self {
        let stream = TcpStream::connect(address).await.expect("a connection");
        stream.set_nodelay(true).expect("no delay");
        Self(BufReader::with_capacity(1024, stream), Vec::new())
    }

    pub async fn send(&mut self, frame: &[u8]) {
        self.0.write_all(frame).await.expect("a write");
    }

    pub async fn receive(&mut self) -> &[u8] {
        let length = self.0.read_u32().await.expect("an answer") as usize;
        self.1.resize(self.1.len().max(length), 0);
        self.0.read_exact(&mut self.1[..length]).await.expect("all of it");
        &self.1[..length]
    }
}

/// Keeps `depth` requests in flight on each stream for one sample, and gives how many were answered on each.
#[tokio::main(flavor = "current_thread")]
pub async fn pump(streams: &[Stream], depth: usize, most_bytes: usize) -> Vec<usize> {
    let end = Instant::now() + SAMPLE_TIME;
    let one = async |stream: &Stream| {
        let (mut link, most) =
            (Link::open(&stream.address).await, most_bytes / streams.len() / stream.frame.len());
        let (mut sent, mut answered) = (0, 0);
        loop {
            while sent < most.min(answered + depth) && (sent == 0 || Instant::now() < end) {
                link.send(&stream.frame).await;
                sent += 1;
            }
            if answered == sent {
                return answered;
            }
            let answer = link.receive().await;
            assert!(stream.error_at.is_none_or(|at| answer[at..at + 2] == [0, 0]), "a refusal: {answer:?}");
            answered += 1;
        }
    };
    join_all(streams.iter().map(one)).await
}

pub fn fetch_request(topic: &str, partition: usize, offset: i64, wait_ms: i32) -> FetchRequest {
    let asked = FetchPartition::default().with_partition(partition as i32).with_fetch_offset(offset);
    let topic = FetchTopic::default()
        .with_topic(text(topic))
        .with_partitions(vec![asked.with_partition_max_bytes(1 << 20)]);
    FetchRequest::default().with_min_bytes(1).with_max_wait_ms(wait_ms).with_topics(vec![topic])
}

pub struct Read {
    pub records: usize,
    /// Of the batches that came whole.
    pub bytes: usize,
}

async fn fetch(link: &mut Link, request: &FetchRequest, version: i16) -> Bytes {
    link.send(&encode(request, version)).await;
    let body = Bytes::copy_from_slice(&link.receive().await[4..]);
    let mut answer = envelope::decode_fetch_response(body, version).expect("an answer");
    let data = answer.responses.remove(0).partitions.remove(0);
    assert_eq!(data.error_code, 0);
    data.records.unwrap_or_default()
}

/// So many 0.8 consumers each read these offsets of the first partition, as they are written.
#[tokio::main(flavor = "current_thread")]
pub async fn follow(address: &str, topic: &str, offsets: Range<i64>, consumers: usize) {
    let one = async |_| {
        let (mut link, mut next) = (Link::open(address).await, offsets.start);
        while next < offsets.end {
            let read = fetch(&mut link, &fetch_request(topic, 0, next, 100), 0).await;
            let last = records::batches(&read).map_while(Result::ok).last();
            next = last.map_or(next, |it| it.header.next_offset().0);
        }
    };
    join_all((0..consumers).map(one)).await;
}

/// Reads partitions that hold `batch` over and over, up to their `ends`, for one sample.
#[tokio::main(flavor = "current_thread")]
pub async fn drain(address: &str, topic: &str, ends: &[i64], version: i16, batch: &Batch) -> Read {
    let end_time = Instant::now() + SAMPLE_TIME;
    let one = async |(partition, end): (usize, &i64)| {
        let (mut link, mut next, mut read, mut bytes) = (Link::open(address).await, 0, 0, 0);
        while Instant::now() < end_time {
            let (from, data) =
                (next, fetch(&mut link, &fetch_request(topic, partition, next, 0), version).await);
            // Kafka pads a converted answer with the start of a made-up message.
            for (index, found) in records::batches(&data).map_while(Result::ok).enumerate() {
                bytes += found.header.size;
                assert!(found.header.last_offset.0 >= next || index == 0 || next == from);
                // To check every record would leave the broker half a core.
                if index % 16 == 0 {
                    found.verify().expect("a checksum");
                    for record in found.records().expect("records").iter().map(|it| it.expect("a record")) {
                        assert_eq!(
                            record.value,
                            Some(&batch.values[record.offset.0 as usize % batch.values.len()][..])
                        );
                    }
                }
                next = next.max(found.header.next_offset().0);
            }
            read += (next - from) as usize;
            next %= end;
        }
        (read, bytes)
    };
    let all = join_all(ends.iter().enumerate().map(one)).await;
    Read { records: all.iter().map(|it| it.0).sum(), bytes: all.iter().map(|it| it.1).sum() }
}
