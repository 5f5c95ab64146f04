//! The gateway in front of Kafka 4, beside going straight there, a bare TCP relay, and Ottla's broker.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;

use ottla_tests::{Gateway, Kafka, Port, Process, Program, Scratch, until};
use ottla_wire::records::Codec;
use ottla_wire::version::Format;

use crate::gauge::{cpu_seconds, mebibytes, seconds};
use crate::growth::{allow_many_files, converse};
use crate::load::{Batch, drain};
use crate::old::CODECS;
use crate::report::{Column, Report};
use crate::rounds::{Contender, rounds};
use crate::side::{CONNECTIONS, DEPTH, Side, full_batch};

pub const RELAY_MODE: &str = "relay";

const RELAY: Column = Column::Floor("Bare relay");
const DIRECT: Column = Column::Rival("Direct");
const BROKER: Column = Column::Floor("Ottla's broker");

/// A thread for each direction of each connection, which reads 64 KiB at most and writes it.
pub fn relay(address: &str, target: &str) {
    let pass = |mut from: &TcpStream, mut to: &TcpStream| {
        let mut buffer = vec![0; 64 << 10];
        _ = to.set_nodelay(true);
        while from.read(&mut buffer).is_ok_and(|read| read > 0 && to.write_all(&buffer[..read]).is_ok()) {}
        _ = to.shutdown(Shutdown::Both);
    };
    for client in TcpListener::bind(address).expect("the port").incoming().flatten() {
        let broker = TcpStream::connect(target).expect("Kafka");
        std::thread::spawn(move || {
            std::thread::scope(|scope| {
                scope.spawn(|| pass(&broker, &client));
                pass(&client, &broker);
            });
        });
    }
}

/// One way to a broker, and the process whose CPU time counts on it.
struct Way<'a> {
    side: &'a Side,
    address: String,
    pid: u32,
    column: Column,
}

impl Contender for Way<'_> {
    fn pids(&self) -> Vec<u32> {
        self.side.pids()
    }
}

/// `work` gives the bytes of values that it moved.
fn cost(report: &mut Report, name: &str, way: &Way, counts: bool, work: impl FnOnce() -> usize) {
    let (cpu, mut gigabytes) = (cpu_seconds(way.pid), 0.0);
    let took = seconds(|| gigabytes = work() as f64 / 1e9);
    if counts && way.column != DIRECT {
        let row = report.row(name, "CPU s/GB").aim(RELAY, 1.5).aim(BROKER, 1.5);
        row.add(way.column, (cpu_seconds(way.pid) - cpu) / gigabytes);
    }
    // With old clients Kafka's part would count against the gateway.
    if counts && !name.starts_with("0.8") {
        report.row(name, "MB/s").aim(DIRECT, 0.9).add(way.column, gigabytes * 1000.0 / took);
    }
}

/// To a new topic each time, which keeps the page cache from filling.
fn writing(report: &mut Report, name: &str, ways: &[&Way], batch: &Batch) {
    rounds(ways, |way, counts| {
        let (topic, size) = (&format!("written{}", fastrand::u32(..)), batch.values[0].len());
        way.side.create(topic);
        let work = || way.side.write_at(&way.address, topic, batch, CONNECTIONS, DEPTH) * size;
        cost(report, name, way, counts, work);
        way.side.delete(topic);
    });
}

fn reading(report: &mut Report, name: &str, ways: &[&Way], topic: &str, version: i16, batch: &Batch) {
    rounds(ways, |way, counts| {
        let ends = way.side.ends(topic);
        let work = || drain(&way.address, topic, &ends, version, batch).records * batch.values[0].len();
        cost(report, name, way, counts, work);
    });
}

pub fn run(report: &mut Report, _: &mut [Program]) {
    allow_many_files();
    let sides = Side::all(&[Program::Kafka(Kafka::V4), Program::Ottla]);
    let mut gateway = Gateway::configure(&sides[0].address, "", "metadata.max.age.ms=1000");
    gateway.restart();
    gateway.await_log("broker 1 at");
    let (port, scratch) = (Port::reserve(), Scratch::new("relay"));
    let mut command = Command::new(std::env::current_exe().expect("this program"));
    let bare =
        Process::start(command.args([RELAY_MODE, &port.address(), &sides[0].address]), &scratch.log_path());
    until("the relay", || TcpStream::connect(port.address()).is_ok());
    let [direct, broker] = [(&sides[0], DIRECT), (&sides[1], BROKER)].map(|(side, column)| Way {
        side,
        address: side.address.clone(),
        pid: side.pid,
        column,
    });
    let through =
        Way { address: gateway.address_of(1), pid: gateway.process().id(), column: Column::Ottla, ..direct };
    let relayed = Way { address: port.address(), pid: bare.id(), column: RELAY, ..direct };
    let idle = mebibytes(through.pid, "VmRSS").expect("a running gateway");
    report.row("Memory, idle", "MiB").aim(Column::Ottla, 20.0).add(Column::Ottla, idle);

    let (ways, batch) = ([&through, &relayed, &direct], full_batch(Format::V2, Codec::None, 1024));
    writing(report, "Produce, passed through", &ways, &batch);
    Side::fill(&sides[..1], "read", &batch);
    reading(report, "Fetch, passed through", &ways, "read", 11, &batch);
    sides[0].delete("read");

    sides[0].create("timed");
    rounds(&[&direct], |_, counts| {
        let [ours, theirs] = [&through, &direct].map(|way| way.side.delays_at(&way.address));
        for (name, percent) in [("median", 50), ("p99", 99)].into_iter().filter(|_| counts) {
            let added = ours[ours.len() * percent / 100] - theirs[theirs.len() * percent / 100];
            let row = report.row(&format!("Produce to consume at 2,500 a second, {name}"), "ms added");
            row.aim(Column::Ottla, 0.2).add(Column::Ottla, added);
        }
    });

    for (codec, kind) in CODECS {
        let (ways, batch) = ([&through, &broker], full_batch(Format::V0, codec, 100));
        writing(report, &format!("0.8 producers, {kind}"), &ways, &batch);
        let stored = full_batch(Format::V2, codec, 100);
        Side::fill(&sides, kind, &stored);
        reading(report, &format!("0.8 consumers, {kind}"), &ways, kind, 0, &stored);
        sides.iter().for_each(|side| side.delete(kind));
    }

    gateway.restart();
    until("the broker's port", || TcpStream::connect(&through.address).is_ok());
    let stream = Batch::new(Format::V0, Codec::None, 100, 1).produce(&through.address, "timed", 0, 1);
    let (_, crowded) = converse(&stream, 5000, 10, gateway.process().id());
    report
        .row("Memory, with 5,000 old producers", "MiB")
        .aim(Column::Ottla, 100.0)
        .add(Column::Ottla, crowded);
}
