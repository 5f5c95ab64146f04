//! 0.8 clients, for which a broker converts every record.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use ottla_tests::{Program, Wire};
use ottla_wire::records::Codec;
use ottla_wire::version::Format;

use crate::floor::{Floor, Reading};
use crate::gauge::cpu_seconds;
use crate::load::{drain, follow};
use crate::report::{Column, FLOOR, KAFKA, Report, SAMPLES};
use crate::rounds::rounds;
use crate::side::{CONNECTIONS, DEPTH, KAFKA_4, Side, cost, full_batch};

pub const CODECS: [(Codec, &str); 3] =
    [(Codec::None, "plain"), (Codec::Snappy, "snappy"), (Codec::Gzip, "gzip")];

pub fn each_codec(report: &mut Report, sides: &mut [Side]) {
    let sides: Vec<&Side> = sides.iter().filter(|side| side.program != KAFKA_4).collect();
    for (codec, kind) in CODECS {
        let batch = full_batch(Format::V0, codec, 100);
        let [producers, consumers] = ["producers", "consumers"].map(|who| format!("0.8 {who}, {kind}"));
        let mut round = 0;
        rounds(&sides, |side, counts| {
            round += 1;
            let (topic, mut records) = (&format!("{kind}{round}"), 0);
            side.create(topic);
            cost(report, &producers, side.program.into(), side.pid, counts, || {
                records = side.write(topic, &batch, CONNECTIONS, DEPTH);
                records * 100
            });
            if counts && codec != Codec::None {
                let row = report.row(&producers, "B stored each").aim(KAFKA, 0.95);
                row.add(side.program, side.stored(topic) as f64 / records as f64);
            }
            side.delete(topic);
            sleep(Duration::from_millis(200));
        });
        report.row(&producers, "CPU s/GB").aim(KAFKA, 3.0);

        let (floor, stored) = (Floor::start(), full_batch(Format::V2, codec, 100));
        Side::fill(sides.iter().copied(), kind, &stored);
        let turns = sides.iter().copied().map(Some).chain((codec != Codec::Gzip).then_some(None));
        rounds(&Vec::from_iter(turns), |side, counts| {
            let Some(side) = side else {
                let plain = full_batch(Format::V2, Codec::None, 100);
                return floor.read(report, &consumers, Reading::AsMessages, counts, &plain);
            };
            let (ends, mut sent) = (side.ends(kind), 0.0);
            cost(report, &consumers, side.program.into(), side.pid, counts, || {
                let read = drain(&side.address, kind, &ends, 0, &stored);
                sent = read.bytes as f64 / read.records as f64;
                read.records * 100
            });
            if counts && codec != Codec::None {
                report.row(&consumers, "B sent each").add(side.program, sent);
            }
        });
        let target = if codec == Codec::None { 4.0 } else { 3.0 };
        report.row(&consumers, "CPU s/GB").aim(KAFKA, target).aim(FLOOR, 1.5);
        sides.iter().for_each(|side| side.delete(kind));
    }
}

/// Ottla's CPU for each batch that one producer writes, while one consumer or ten wait for it.
pub fn at_the_end(report: &mut Report, sides: &mut [Side]) {
    const BATCHES: u32 = 1000;
    const PERIOD: Duration = Duration::from_millis(1);
    const ONE: Column = Column::Floor("One");
    let side = &sides[0];
    assert_eq!(side.program, Program::Ottla);
    for (codec, kind) in [CODECS[0], CODECS[2]] {
        let (topic, batch) = (&format!("tail-{kind}"), full_batch(Format::V2, codec, 100));
        side.create(topic);
        let row = report.row(&format!("Ten 0.8 consumers at a log's end, {kind}"), "CPU µs a batch");
        let mut producer = Wire::open(&side.address).expect("a connection");
        let frame = batch.produce("", topic, 0, 1).frame;
        for (column, consumers) in [(Column::Ottla, 10), (ONE, 1)].repeat(SAMPLES) {
            let (from, cpu, start) = (side.ends(topic)[0], cpu_seconds(side.pid), Instant::now());
            let offsets = from..from + i64::from(BATCHES) * batch.values.len() as i64;
            scope(|scope| {
                scope.spawn(|| follow(&side.address, topic, offsets, consumers));
                for number in 0..BATCHES {
                    sleep((start + PERIOD * number).saturating_duration_since(Instant::now()));
                    producer.send_bytes(&frame).and_then(|()| producer.receive_frame()).expect("a write");
                }
            });
            row.add(column, (cpu_seconds(side.pid) - cpu) * 1e6 / f64::from(BATCHES));
        }
        row.aim(ONE, 2.0);
        side.delete(topic);
    }
}
