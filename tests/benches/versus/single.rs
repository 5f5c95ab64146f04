//! One broker of each kind. They all run at once and take turns, so that a slow spell of the machine hits each.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{DeleteTopicsRequest, ListOffsetsRequest, OffsetCommitRequest};
use ottla_tests::{Broker, Cluster, Kafka, Program, Tool, Wire, text};
use ottla_wire::envelope::decode_fetch_response;
use ottla_wire::records::{Codec, batches};
use ottla_wire::version::Format;

use crate::floor::{Floor, RANGE};
use crate::gauge::{cpu_seconds, mebibytes, poll, seconds};
use crate::load::{Batch, Link, SAMPLE_BYTES, Stream, drain, fetch_request, pump};
use crate::report::{Column, Report, SAMPLES};
use crate::rounds::{Contender, rounds};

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
const READ_SET: usize = 64 << 20;
const KAFKA_4: Program = Program::Kafka(Kafka::V4);

pub struct Side {
    program: Program,
    cluster: Cluster,
    pub address: String,
    pub pid: u32,
}

impl Side {
    pub fn all(programs: &[Program]) -> Vec<Self> {
        let start = |&program: &Program| {
            let mut cluster = Cluster::single(program, SETTINGS);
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

    /// With as much as the floor has to read.
    pub fn fill(&self, topic: &str, batch: &Batch) {
        for partition in 0..CONNECTIONS {
            let (stream, mut left) = ([batch.produce(&self.address, topic, partition, 1)], READ_SET);
            while left >= stream[0].frame.len() {
                left -= pump(&stream, DEPTH, left)[0] * stream[0].frame.len();
            }
        }
    }

    fn write(&self, topic: &str, batch: &Batch, connections: usize, depth: usize) -> usize {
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
        const RECORDS: usize = 5000;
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

/// Waits for the partition to have its leader.
pub fn end_of(broker: &Broker, topic: &str, partition: usize) -> i64 {
    let asked = ListOffsetsPartition::default().with_partition_index(partition as i32).with_timestamp(-1);
    let topic = ListOffsetsTopic::default().with_name(text(topic)).with_partitions(vec![asked]);
    let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
    let ask = || broker.connect().call(&request, 1).topics.remove(0).partitions.remove(0);
    ottla_tests::eventually("a leader", || Some(ask()).filter(|answer| answer.error_code == 0)).offset
}

/// Notes the CPU and the throughput of work that gives the bytes of values that it moved.
fn cost(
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

pub fn produce(report: &mut Report, sides: &mut [Side]) {
    sides.iter().for_each(|side| side.create("small"));
    sleep(Duration::from_secs(3));
    let resident = |side: &Side, field| mebibytes(side.pid, field).expect("a running broker");
    sides.iter().for_each(|side| {
        _ = report.row("Memory, idle", "MiB").aim(Some(20.0), None).add(side.program, resident(side, "VmRSS"))
    });

    for (name, topic, size) in [("Produce, 100 B records", "a", 100), ("Produce, 1 KiB records", "b", 1024)] {
        let batch = full_batch(Format::V2, Codec::None, size);
        // Deleting keeps the page cache from filling, which would hold every later sample to the disk's pace.
        let turns: Vec<Option<&Side>> = sides.iter().map(Some).chain([None]).collect();
        let mut round = 0;
        rounds(&turns, |side, counts| {
            round += 1;
            let Some(side) = side else {
                let floor = Floor::start();
                let streams = floor.streams(&batch, CONNECTIONS);
                let work = || pump(&streams, DEPTH, SAMPLE_BYTES).iter().sum::<usize>() * batch.value_bytes();
                return cost(report, name, Column::Floor, floor.process.id(), counts, work);
            };
            let topic = &format!("{topic}{round}");
            side.create(topic);
            cost(report, name, side.program.into(), side.pid, counts, || {
                side.write(topic, &batch, CONNECTIONS, DEPTH) * size
            });
            side.delete(topic);
            sleep(Duration::from_millis(400));
        });
        report.row(name, "CPU s/GB").aim(Some(3.0), Some(1.5));
    }

    let one = Batch::new(Format::V2, Codec::None, 100, 1);
    let floor = Floor::start();
    let turns: Vec<Option<&Side>> = sides.iter().map(Some).chain([None]).collect();
    rounds(&turns, |side, counts| {
        let (column, pid) =
            side.map_or((Column::Floor, floor.process.id()), |side| (side.program.into(), side.pid));
        let (cpu, mut requests) = (cpu_seconds(pid), 0.0);
        let took = seconds(|| {
            requests = match side {
                Some(side) => side.write("small", &one, 100, 1),
                None => pump(&floor.streams(&one, 100), 1, SAMPLE_BYTES).iter().sum(),
            } as f64;
        });
        if counts {
            let name = "Produce, one record a request, 100 connections";
            report.row(name, "requests/s").aim(Some(3.0), None).add(column, requests / took);
            report.row(name, "CPU µs each").add(column, (cpu_seconds(pid) - cpu) * 1e6 / requests);
        }
    });
    sides.iter().for_each(|side| {
        _ = report
            .row("Memory, peak under load", "MiB")
            .aim(Some(10.0), None)
            .add(side.program, resident(side, "VmHWM"))
    });
}

pub fn fetch(report: &mut Report, sides: &mut [Side]) {
    const NAME: &str = "Fetch, current format";
    let (batch, floor) = (full_batch(Format::V2, Codec::None, 1024), Floor::start());
    for side in &*sides {
        side.create("read");
        side.fill("read", &batch);
    }
    let turns: Vec<Option<&Side>> = sides.iter().map(Some).chain([None]).collect();
    rounds(&turns, |side, counts| match side {
        Some(side) => {
            let ends = side.ends("read");
            cost(report, NAME, side.program.into(), side.pid, counts, || {
                drain(&side.address, "read", &ends, 11, &batch) * 1024
            });
        }
        None => read_the_floor(report, NAME, &floor, counts, &batch),
    });
    sides.iter().for_each(|side| side.delete("read"));
    report.row(NAME, "CPU s/GB").aim(Some(1.0), Some(1.2));
}

fn read_the_floor(report: &mut Report, name: &str, floor: &Floor, counts: bool, batch: &Batch) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().expect("a runtime");
    let frame = batch.produce("", "t", 0, 1).frame;
    let fill = async |_| {
        let mut link = Link::open(&floor.port.address()).await;
        for _ in 0..READ_SET / frame.len() {
            link.send(&frame).await;
            link.receive().await;
        }
        link
    };
    let links = runtime.block_on(futures::future::join_all((0..CONNECTIONS).map(fill)));
    let read = async |mut link: Link| {
        let (start, mut bytes) = (Instant::now(), 0);
        while start.elapsed() < Duration::from_millis(1500) {
            link.send(&[0; 4]).await;
            bytes += std::hint::black_box(link.receive().await.to_vec()).len();
            assert_eq!(bytes % RANGE, 0);
        }
        bytes / batch.bytes.len() * batch.value_bytes()
    };
    let work = || runtime.block_on(futures::future::join_all(links.into_iter().map(read))).iter().sum();
    cost(report, name, Column::Floor, floor.process.id(), counts, work);
}

pub fn old_clients(report: &mut Report, sides: &mut [Side]) {
    let sides: Vec<&Side> = sides.iter().filter(|side| side.program != KAFKA_4).collect();
    for codec in [Codec::None, Codec::Snappy, Codec::Gzip] {
        let kind = if codec == Codec::None { "plain".into() } else { codec.to_string() };
        let (batch, names) = (
            full_batch(Format::V0, codec, 100),
            ["producers", "consumers"].map(|who| format!("0.8 {who}, {kind}")),
        );
        sides.iter().for_each(|side| side.create(&kind));
        rounds(&sides, |side, counts| {
            cost(report, &names[0], side.program.into(), side.pid, counts, || {
                side.write(&kind, &batch, CONNECTIONS, DEPTH) * 100
            });
        });
        rounds(&sides, |side, counts| {
            let ends = side.ends(&kind);
            cost(report, &names[1], side.program.into(), side.pid, counts, || {
                drain(&side.address, &kind, &ends, 0, &batch) * 100
            });
        });
        sides.iter().for_each(|side| side.delete(&kind));
        names.iter().for_each(|name| _ = report.row(name, "CPU s/GB").aim(Some(3.0), None));
    }
}

pub fn latency(report: &mut Report, sides: &mut [Side]) {
    let batch = Batch::new(Format::V2, Codec::None, 100, 1);
    for side in &*sides {
        side.create("timed");
        side.write("timed", &batch, 100, 1);
    }
    rounds(sides, |side, counts| {
        let delays = side.delays_at(&side.address);
        for (name, rank) in [("p99", delays.len() * 99 / 100), ("p99.9", delays.len() * 999 / 1000)]
            .into_iter()
            .filter(|_| counts)
        {
            report
                .row(&format!("Produce to consume at 2,500 a second, {name}"), "ms")
                .aim(Some(2.0), None)
                .add(side.program, delays[rank]);
        }
    });
}

pub fn commits(report: &mut Report, sides: &mut [Side]) {
    let groups: Vec<String> = (0..100).map(|number| format!("g{number}")).collect();
    for side in &*sides {
        side.create("committed");
        groups.iter().for_each(|group| drop(side.cluster.coordinator(group)));
    }
    for (name, version) in [("Offset commits to the topic", 2), ("Offset commits to znodes", 0)] {
        let able: Vec<_> = sides.iter().filter(|side| version > 0 || side.program != KAFKA_4).collect();
        rounds(&able, |side, counts| {
            let stream = |group: &String| {
                let partition = OffsetCommitRequestPartition::default().with_committed_offset(7);
                let topic = OffsetCommitRequestTopic::default()
                    .with_name(text("committed"))
                    .with_partitions(vec![partition]);
                let request =
                    OffsetCommitRequest::default().with_group_id(text(group)).with_topics(vec![topic]);
                Stream::of(&side.address, &request, version, "committed")
            };
            let (streams, mut requests): (Vec<_>, _) = (groups.iter().map(stream).collect(), 0);
            let took = seconds(|| requests = pump(&streams, 1, SAMPLE_BYTES).iter().sum());
            if counts {
                report.row(name, "commits/s").aim(Some(3.0), None).add(side.program, requests as f64 / took);
            }
        });
    }
}

/// From launching a broker that has topic `t`, until it has acknowledged a write.
pub fn time_start(broker: &mut Broker) -> f64 {
    let stream = Batch::new(Format::V2, Codec::None, 100, 1).produce("", "t", 0, 1);
    broker.stop();
    seconds(|| {
        broker.launch();
        poll(Duration::from_millis(2), || {
            let answer = Wire::open(&broker.address())
                .and_then(|mut wire| wire.send_bytes(&stream.frame).and_then(|()| wire.receive_frame()));
            answer.is_ok_and(|answer| stream.error_at.is_some_and(|at| answer[at..at + 2] == [0, 0]))
        });
    })
}

pub fn start(report: &mut Report, sides: &mut [Side]) {
    for side in sides {
        side.create("t");
        for _ in 0..SAMPLES {
            let took = time_start(side.cluster.broker(1));
            report
                .row("Start to first acknowledged write", "ms")
                .aim(Some(20.0), None)
                .add(side.program, took * 1000.0);
        }
    }
}

/// The tools are slower than either broker, so only the broker's CPU tells anything.
pub fn kafkas_tools(report: &mut Report, sides: &mut [Side]) {
    const RECORDS: usize = 400_000;
    for side in sides.iter().filter(|side| side.program != KAFKA_4) {
        side.create("tools");
        let produce = format!(
            "--num-records {RECORDS} --record-size 1024 --throughput -1 --producer-props acks=1 bootstrap.servers="
        );
        let consume = format!("--messages {RECORDS} --bootstrap-server=");
        for (name, tool, arguments, target) in [
            ("`kafka-producer-perf-test`, 1 KiB", Tool::ProducerPerformance, produce, 3.0),
            ("`kafka-consumer-perf-test`, 1 KiB", Tool::ConsumerPerformance, consume, 1.0),
        ] {
            cost(report, name, side.program.into(), side.pid, true, || {
                let said =
                    Kafka::V3_9.tool(tool, &format!("--topic tools {arguments}{}", side.address)).success();
                assert!(said.contains(&RECORDS.to_string()), "{said}");
                RECORDS * 1024
            });
            report.row(name, "CPU s/GB").aim(Some(target), None);
        }
    }
}
