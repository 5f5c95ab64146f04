//! One broker of each kind. They all run at once and take turns, so that a slow spell of the machine hits each.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{DeleteTopicsRequest, ListOffsetsRequest};
use ottla_tests::{Broker, Cluster, Kafka, Program, Wire, ZooKeeper, ZooKeeperRelease, text};
use ottla_wire::envelope::decode_fetch_response;
use ottla_wire::records::{Codec, batches};
use ottla_wire::version::Format;

use crate::gauge::cpu_seconds;
use crate::load::{Batch, SAMPLE_BYTES, fetch_request, pump};
use crate::report::{Column, Report};
use crate::rounds::Contender;

/// Kafka's defaults, where the harness has others, and no delay before deleted files go.
pub const SETTINGS: &[(&str, &str)] = &[
    ("offsets.topic.num.partitions", "50"),
    ("log.cleaner.dedupe.buffer.size", "134217728"),
    ("zookeeper.session.timeout.ms", "18000"),
    ("log.segment.delete.delay.ms", "0"),
];
/// Each with a partition of its own.
pub const CONNECTIONS: usize = 4;
/// The Java producer's `max.in.flight.requests.per.connection`.
pub const DEPTH: usize = 5;
/// What each connection reads, over and over.
pub const READ_SET: usize = 64 << 20;
pub const KAFKA_4: Program = Program::Kafka(Kafka::V4);

pub struct Side {
    pub program: Program,
    pub cluster: Cluster,
    pub address: String,
    pub pid: u32,
}

impl Side {
    pub fn all(programs: &[Program]) -> Vec<Self> {
        Self::all_with(programs, |_| {})
    }

    pub fn all_with(programs: &[Program], prepare: impl Fn(&mut Broker)) -> Vec<Self> {
        let start = |&program: &Program| {
            let zookeeper = ZooKeeper::start(ZooKeeperRelease::V3_8);
            let mut cluster = Cluster::start_with(zookeeper, program, 1, SETTINGS, &prepare);
            let (address, pid) = (cluster.bootstrap(), cluster.broker(1).process().id());
            Self { program, cluster, address, pid }
        };
        programs.iter().map(start).collect()
    }

    pub fn create(&self, topic: &str) {
        self.cluster.create_topic(topic, CONNECTIONS, 1, &[]);
        (0..CONNECTIONS).for_each(|partition| _ = end_of(&self.cluster.brokers[0], topic, partition));
    }

    pub fn delete(&self, topic: &str) {
        let request =
            DeleteTopicsRequest::default().with_topic_names(vec![text(topic)]).with_timeout_ms(60_000);
        assert_eq!(self.cluster.brokers[0].connect().call(&request, 1).responses[0].error_code, 0);
    }

    pub fn ends(&self, topic: &str) -> Vec<i64> {
        (0..CONNECTIONS).map(|partition| end_of(&self.cluster.brokers[0], topic, partition)).collect()
    }

    /// The bytes of a topic's segments.
    pub fn stored(&self, topic: &str) -> u64 {
        let folder = |partition| self.cluster.brokers[0].data_folder().join(format!("{topic}-{partition}"));
        let files = (0..CONNECTIONS).flat_map(|it| folder(it).read_dir().expect("a log")).flatten();
        let segments = files.filter(|file| file.path().extension().is_some_and(|it| it == "log"));
        segments.map(|file| file.metadata().expect("a segment").len()).sum()
    }

    /// Creates the topic on each, with as much as the floor has to read. They are filled in turns, as whoever
    /// comes first gets the most scattered pages, and reads them more slowly.
    pub fn fill<'a>(sides: impl IntoIterator<Item = &'a Self> + Clone, topic: &str, batch: &Batch) {
        const TURN: usize = 2 << 20;
        sides.clone().into_iter().for_each(|side| side.create(topic));
        for turn in 0..CONNECTIONS * READ_SET / TURN {
            for side in sides.clone() {
                let (stream, mut left) = ([batch.produce(&side.address, topic, turn % CONNECTIONS, 1)], TURN);
                while left >= stream[0].frame.len() {
                    left -= pump(&stream, DEPTH, left)[0] * stream[0].frame.len();
                }
            }
        }
    }

    pub fn write(&self, topic: &str, batch: &Batch, connections: usize, depth: usize) -> usize {
        self.write_at(&self.address, topic, batch, connections, depth)
    }

    /// One sample. Gives the records written, having checked that the logs grew by as many.
    pub fn write_at(
        &self,
        address: &str,
        topic: &str,
        batch: &Batch,
        connections: usize,
        depth: usize,
    ) -> usize {
        let streams: Vec<_> =
            (0..connections).map(|n| batch.produce(address, topic, n % CONNECTIONS, 1)).collect();
        let before: i64 = self.ends(topic).iter().sum();
        let records = pump(&streams, depth, SAMPLE_BYTES).iter().sum::<usize>() * batch.values.len();
        assert_eq!(self.ends(topic).iter().sum::<i64>() - before, records as i64);
        records
    }

    /// From produce to consume on the topic `timed`, in milliseconds, shortest first.
    pub fn delays_at(&self, address: &str) -> Vec<f64> {
        const RECORDS: usize = 4000;
        const PERIOD: Duration = Duration::from_micros(400);
        let batch = Batch::new(Format::V2, Codec::None, 100, 1);
        let (first, frame) = (self.ends("timed")[0], batch.produce("", "timed", 0, 1).frame);
        let [mut producer, mut consumer] = [(); 2].map(|()| Wire::open(address).expect("a connection"));
        // From when each record was due, so that a stall counts against all that it holds up.
        let start = Instant::now() + Duration::from_millis(20);
        let mut delays = Vec::new();
        scope(|scope| {
            scope.spawn(|| {
                for number in 0..RECORDS {
                    sleep((start + PERIOD * number as u32).saturating_duration_since(Instant::now()));
                    producer.send_bytes(&frame).expect("a write");
                }
                (0..RECORDS).for_each(|_| drop(producer.receive_frame().expect("an answer")));
            });
            while delays.len() < RECORDS {
                consumer
                    .send(&fetch_request("timed", 0, first + delays.len() as i64, 500), 11)
                    .expect("a write");
                let (answer, now) = (consumer.receive_frame().expect("an answer"), Instant::now());
                let records = decode_fetch_response(answer.slice(4..), 11)
                    .expect("records")
                    .responses
                    .remove(0)
                    .partitions
                    .remove(0)
                    .records;
                for _ in batches(&records.unwrap_or_default()) {
                    delays.push((now - (start + PERIOD * delays.len() as u32)).as_secs_f64() * 1000.0);
                }
            }
        });
        delays.sort_by(f64::total_cmp);
        delays
    }
}

impl Contender for Side {
    fn pids(&self) -> Vec<u32> {
        vec![self.pid]
    }
}

/// Today's Ottla, and its last release if that takes part.
pub fn releases(programs: &[Program]) -> impl Iterator<Item = Program> {
    programs.iter().copied().filter(|program| !matches!(program, Program::Kafka(_)))
}

/// Waits for the partition to have its leader.
pub fn end_of(broker: &Broker, topic: &str, partition: usize) -> i64 {
    let asked = ListOffsetsPartition::default().with_partition_index(partition as i32).with_timestamp(-1);
    let topic = ListOffsetsTopic::default().with_name(text(topic)).with_partitions(vec![asked]);
    let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
    let ask = || broker.connect().call(&request, 1).topics.remove(0).partitions.remove(0);
    ottla_tests::eventually("a leader", || Some(ask()).filter(|answer| answer.error_code == 0)).offset
}

/// Notes the CPU and the throughput of work that gives the bytes of values that it moved.
pub fn cost(
    report: &mut Report,
    name: &str,
    column: Column,
    pid: u32,
    counts: bool,
    work: impl FnOnce() -> usize,
) {
    let (cpu, start) = (cpu_seconds(pid), Instant::now());
    let gigabytes = work() as f64 / 1e9;
    if counts {
        report.row(name, "CPU s/GB").add(column, (cpu_seconds(pid) - cpu) / gigabytes);
        report.row(name, "MB/s").add(column, gigabytes * 1000.0 / start.elapsed().as_secs_f64());
    }
}

/// As many records as make 16 KiB.
pub fn full_batch(format: Format, codec: Codec, record_bytes: usize) -> Batch {
    Batch::new(
        format,
        codec,
        record_bytes,
        (16 << 10) / (record_bytes + if format == Format::V2 { 9 } else { 26 }),
    )
}
