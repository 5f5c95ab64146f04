//! Real clients at their default settings. They are slower than either broker, so only the broker's CPU tells anything.

use std::process::Command;

use ottla_tests::{Kafka, KeyStores, Program, SECRET, Scratch, Tool, run};
use ottla_wire::records::Codec;
use ottla_wire::version::Format;

use crate::gauge::{cpu_seconds, touch_memory};
use crate::load::Batch;
use crate::report::{KAFKA, Report};
use crate::rounds::rounds;
use crate::side::Side;

const RECORDS: usize = 300_000;
const RECORD_BYTES: usize = 1024;

/// The broker's CPU s/GB, for writing all the records to a new topic and then for reading them.
fn write_and_read(side: &Side, write: impl FnOnce(&str), read: impl FnOnce(&str)) -> [f64; 2] {
    let topic = &format!("real{}", fastrand::u32(..));
    side.create(topic);
    touch_memory(2 * RECORDS * RECORD_BYTES);
    let start = cpu_seconds(side.pid);
    write(topic);
    let written = cpu_seconds(side.pid);
    read(topic);
    let spent = [written - start, cpu_seconds(side.pid) - written];
    assert_eq!(side.ends(topic).iter().sum::<i64>(), RECORDS as i64);
    side.delete(topic);
    spent.map(|seconds| seconds * 1e9 / (RECORDS * RECORD_BYTES) as f64)
}

/// `reach` gives kcat's options for getting to a broker, and `note` takes the figures that count.
fn with_librdkafka(sides: &[Side], reach: impl Fn(&Side) -> String, mut note: impl FnMut(&Side, [f64; 2])) {
    let (folder, values) =
        (Scratch::new("lines"), Batch::new(Format::V2, Codec::None, RECORD_BYTES, 1000).values);
    let lines = [values.join(&b'\n'), vec![b'\n']].concat().repeat(RECORDS / values.len());
    std::fs::write(folder.join("lines"), lines).expect("the records");
    rounds(sides, |side, counts| {
        let kcat = |arguments: String| {
            let arguments = format!("{} {arguments}", reach(side));
            run(Command::new("kcat").current_dir(folder.path()).args(arguments.split(' ')), "").success()
        };
        let figures = write_and_read(
            side,
            |topic| drop(kcat(format!("-P -t {topic} -l lines"))),
            |topic| assert_eq!(kcat(format!("-C -t {topic} -c {RECORDS} -f x")).len(), RECORDS),
        );
        if counts {
            note(side, figures);
        }
    });
}

pub fn plain(report: &mut Report, sides: &mut [Side]) {
    let mut note = |client: &str, side: &Side, [write, read]: [f64; 2]| {
        let row = report.row(&format!("Produce and then fetch, {client}"), "CPU s/GB");
        row.aim(KAFKA, 4.0).add(side.program, write + read);
    };
    with_librdkafka(sides, |side| format!("-b {}", side.address), |side, it| note("librdkafka", side, it));
    for (side, counts) in
        [false, true].into_iter().flat_map(|counts| sides.iter().map(move |it| (it, counts)))
    {
        let tool = |tool, topic: &str, arguments: &str| {
            let said =
                Kafka::V3_9.tool(tool, &format!("--topic {topic} {arguments}{}", side.address)).success();
            assert!(said.contains(&RECORDS.to_string()), "{said}");
        };
        let produce = format!(
            "--num-records {RECORDS} --record-size {RECORD_BYTES} --throughput -1 --producer-props bootstrap.servers="
        );
        let figures = write_and_read(
            side,
            |topic| tool(Tool::ProducerPerformance, topic, &produce),
            |topic| {
                tool(Tool::ConsumerPerformance, topic, &format!("--messages {RECORDS} --bootstrap-server="))
            },
        );
        if counts {
            note("Java", side, figures);
        }
    }
}

pub fn encrypted(report: &mut Report, programs: &mut [Program]) {
    let keys = KeyStores::make();
    let sides = Side::all_with(programs, |broker| {
        broker.set("listeners", format!("PLAINTEXT://{},SSL://{}", broker.address(), broker.spare_address()));
        broker.set("ssl.keystore.location", keys.join("own.p12").display());
        broker.set("ssl.keystore.type", "PKCS12");
        broker.set("ssl.keystore.password", SECRET);
    });
    let reach = |side: &Side| {
        let (address, authority) = (side.cluster.brokers[0].spare_address(), keys.join("own.pem"));
        format!("-b {address} -X security.protocol=ssl -X ssl.ca.location={}", authority.display())
    };
    with_librdkafka(&sides, reach, |side, figures| {
        for (work, figure) in
            ["Produce over TLS, librdkafka", "Fetch over TLS, librdkafka"].into_iter().zip(figures)
        {
            report.row(work, "CPU s/GB").aim(KAFKA, 3.0).add(side.program, figure);
        }
    });
}
