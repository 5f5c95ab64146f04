//! Current clients on one broker: writes, reads, latency and commits, and its start.

use std::thread::sleep;
use std::time::Duration;

use kafka_protocol::messages::OffsetCommitRequest;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use ottla_tests::{Broker, Wire, text};
use ottla_wire::records::Codec;
use ottla_wire::version::Format;

use crate::floor::{Floor, Reading};
use crate::gauge::{await_rest, cpu_seconds, mebibytes, poll, seconds};
use crate::load::{Batch, SAMPLE_BYTES, Stream, drain, pump};
use crate::report::{FLOOR, KAFKA, Report, SAMPLES};
use crate::rounds::rounds;
use crate::side::{CONNECTIONS, DEPTH, KAFKA_4, Side, cost, full_batch};

pub fn produce(report: &mut Report, sides: &mut [Side]) {
    sides.iter().for_each(|side| side.create("small"));
    sleep(Duration::from_secs(3));
    let resident = |side: &Side, field| mebibytes(side.pid, field).expect("a running broker");
    sides.iter().for_each(|side| {
        _ = report.row("Memory, idle", "MiB").aim(KAFKA, 20.0).add(side.program, resident(side, "VmRSS"))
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
                return cost(report, name, FLOOR, floor.process.id(), counts, work);
            };
            let topic = &format!("{topic}{round}");
            side.create(topic);
            cost(report, name, side.program.into(), side.pid, counts, || {
                side.write(topic, &batch, CONNECTIONS, DEPTH) * size
            });
            side.delete(topic);
            sleep(Duration::from_millis(400));
        });
        report.row(name, "CPU s/GB").aim(KAFKA, 3.0).aim(FLOOR, 1.5);
    }

    let one = Batch::new(Format::V2, Codec::None, 100, 1);
    let floor = Floor::start();
    let turns: Vec<Option<&Side>> = sides.iter().map(Some).chain([None]).collect();
    rounds(&turns, |side, counts| {
        let (column, pid) = side.map_or((FLOOR, floor.process.id()), |side| (side.program.into(), side.pid));
        let (cpu, mut requests) = (cpu_seconds(pid), 0.0);
        let took = seconds(|| {
            requests = match side {
                Some(side) => side.write("small", &one, 100, 1),
                None => pump(&floor.streams(&one, 100), 1, SAMPLE_BYTES).iter().sum(),
            } as f64;
        });
        if counts {
            let name = "Produce, one record a request, 100 connections";
            report.row(name, "requests/s").add(column, requests / took);
            report
                .row(name, "CPU µs each")
                .aim(FLOOR, 1.1)
                .add(column, (cpu_seconds(pid) - cpu) * 1e6 / requests);
        }
    });
    sides.iter().for_each(|side| {
        _ = report
            .row("Memory, peak under load", "MiB")
            .aim(KAFKA, 10.0)
            .add(side.program, resident(side, "VmHWM"))
    });
}

pub fn fetch(report: &mut Report, sides: &mut [Side]) {
    const NAME: &str = "Fetch, current format";
    let (batch, floor) = (full_batch(Format::V2, Codec::None, 1024), Floor::start());
    Side::fill(&*sides, "read", &batch);
    let turns: Vec<Option<&Side>> = sides.iter().map(Some).chain([None]).collect();
    rounds(&turns, |side, counts| match side {
        Some(side) => {
            let ends = side.ends("read");
            cost(report, NAME, side.program.into(), side.pid, counts, || {
                drain(&side.address, "read", &ends, 11, &batch).records * 1024
            });
        }
        None => floor.read(report, NAME, Reading::AsStored, counts, &batch),
    });
    sides.iter().for_each(|side| side.delete("read"));
    report.row(NAME, "CPU s/GB").aim(KAFKA, 1.5).aim(FLOOR, 1.2);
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
                .aim(KAFKA, 2.0)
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
            let cpu = cpu_seconds(side.pid);
            let took = seconds(|| requests = pump(&streams, 1, SAMPLE_BYTES).iter().sum());
            if counts {
                let each = (cpu_seconds(side.pid) - cpu) * 1e6 / requests as f64;
                report.row(name, "commits/s").add(side.program, requests as f64 / took);
                report.row(name, "CPU µs each").add(side.program, each);
            }
        });
        report.row(name, if version == 0 { "commits/s" } else { "CPU µs each" }).aim(KAFKA, 3.0);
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
    sides.iter().for_each(|side| side.create("t"));
    for _ in 0..SAMPLES {
        for side in &mut *sides {
            let took = time_start(side.cluster.broker(1));
            report
                .row("Start to first acknowledged write", "ms")
                .aim(KAFKA, 20.0)
                .add(side.program, took * 1000.0);
            await_rest(side.cluster.broker(1).process().id());
        }
    }
}
