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
use crate::report::{Report, figure, median};
use crate::rounds::{Contender, rounds};
use crate::single::{CONNECTIONS, DEPTH, Side, full_batch};

pub const RELAY_MODE: &str = "relay";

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
}

impl Contender for (usize, &Way<'_>) {
    fn pids(&self) -> Vec<u32> {
        self.1.side.pids()
    }
}

/// For each way, the median of each figure that `sample` gives.
fn measure<const N: usize>(ways: &[&Way], mut sample: impl FnMut(&Way) -> [f64; N]) -> Vec<[f64; N]> {
    let (mut all, numbered) =
        (vec![Vec::new(); ways.len()], Vec::from_iter(ways.iter().copied().enumerate()));
    rounds(&numbered, |(index, way), counts| all[*index].extend(Some(sample(way)).filter(|_| counts)));
    let medians = |samples: &Vec<[f64; N]>| {
        std::array::from_fn(|n| median(&Vec::from_iter(samples.iter().map(|it| it[n]))))
    };
    all.iter().map(medians).collect()
}

/// CPU s/GB and MB/s, of work that gives the bytes of values that it moved.
fn cost(way: &Way, work: impl FnOnce() -> usize) -> [f64; 2] {
    let (cpu, mut gigabytes) = (cpu_seconds(way.pid), 0.0);
    let took = seconds(|| gigabytes = work() as f64 / 1e9);
    [(cpu_seconds(way.pid) - cpu) / gigabytes, gigabytes * 1000.0 / took]
}

/// To a new topic each time, which keeps the page cache from filling.
fn writing(ways: &[&Way], name: &str, batch: &Batch) -> Vec<[f64; 2]> {
    let mut round = 0;
    measure(ways, |way| {
        round += 1;
        let (topic, size) = (&format!("{name}-{round}"), batch.values[0].len());
        way.side.create(topic);
        let figures = cost(way, || way.side.write_at(&way.address, topic, batch, CONNECTIONS, DEPTH) * size);
        way.side.delete(topic);
        figures
    })
}

fn reading(ways: &[&Way], topic: &str, version: i16, batch: &Batch) -> Vec<[f64; 2]> {
    measure(ways, |way| {
        let ends = way.side.ends(topic);
        cost(way, || drain(&way.address, topic, &ends, version, batch) * batch.values[0].len())
    })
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
    let [direct, broker] =
        [&sides[0], &sides[1]].map(|side| Way { side, address: side.address.clone(), pid: side.pid });
    let through = Way { side: &sides[0], address: gateway.address_of(1), pid: gateway.process().id() };
    let relayed = Way { side: &sides[0], address: port.address(), pid: bare.id() };

    let mut row =
        |work: &str, unit: &str, ours: f64, beside: Option<(&str, f64)>, result: String, is_met: bool| {
            let (name, theirs) = beside.map_or(("", String::new()), |(name, theirs)| (name, figure(theirs)));
            let result = if is_met { result } else { format!("**{result}**") };
            report.gateway_row(format!(
                "| {work} | {unit} | {} | {name} | {theirs} | {result} |\n",
                figure(ours)
            ));
        };
    let idle = mebibytes(through.pid, "VmRSS").expect("a running gateway");
    row("Memory, idle", "MiB", idle, None, "(20)".into(), idle <= 20.0);

    let (ways, batch) = ([&through, &relayed, &direct], full_batch(Format::V2, Codec::None, 1024));
    sides[0].create("read");
    sides[0].fill("read", &batch);
    for (work, figures) in [
        ("Produce, passed through", writing(&ways, "current", &batch)),
        ("Fetch, passed through", reading(&ways, "read", 11, &batch)),
    ] {
        let [[cpu, rate], [relay_cpu, relay_rate], [_, direct_rate]] = figures[..] else { unreachable!() };
        row(
            work,
            "CPU s/GB",
            cpu,
            Some(("Bare relay", relay_cpu)),
            format!("{}× (1.5×)", figure(cpu / relay_cpu)),
            cpu <= 1.5 * relay_cpu,
        );
        row(
            work,
            "MB/s",
            rate,
            Some(("Direct", direct_rate)),
            format!("{}× (0.9×)", figure(rate / direct_rate)),
            rate >= 0.9 * direct_rate,
        );
        row(
            work,
            "MB/s",
            rate,
            Some(("Bare relay", relay_rate)),
            format!("{}×", figure(rate / relay_rate)),
            true,
        );
    }
    sides[0].delete("read");

    sides[0].create("timed");
    let [[ours], [theirs]] = measure(&[&through, &direct], |way| {
        let delays = way.side.delays_at(&way.address);
        [delays[delays.len() * 99 / 100]]
    })[..] else {
        unreachable!()
    };
    let work = "Produce to consume at 2,500 a second, p99";
    row(
        work,
        "ms",
        ours,
        Some(("Direct", theirs)),
        format!("{} added (0.2)", figure(ours - theirs)),
        ours - theirs < 0.2,
    );

    for codec in [Codec::None, Codec::Snappy, Codec::Gzip] {
        let kind = if codec == Codec::None { "plain".into() } else { codec.to_string() };
        let (ways, batch) = ([&through, &broker], full_batch(Format::V0, codec, 100));
        for way in ways {
            way.side.create(&kind);
            way.side.write_at(&way.address, &kind, &batch, CONNECTIONS, DEPTH);
        }
        for (who, figures) in
            [("producers", writing(&ways, &kind, &batch)), ("consumers", reading(&ways, &kind, 0, &batch))]
        {
            let [[ours, _], [theirs, _]] = figures[..] else { unreachable!() };
            let result = format!("{}× (1.5×)", figure(ours / theirs));
            row(
                &format!("0.8 {who}, {kind}"),
                "CPU s/GB",
                ours,
                Some(("Ottla's broker", theirs)),
                result,
                ours <= 1.5 * theirs,
            );
        }
        sides.iter().for_each(|side| side.delete(&kind));
    }

    gateway.restart();
    until("the broker's port", || TcpStream::connect(&through.address).is_ok());
    let stream = Batch::new(Format::V0, Codec::None, 100, 1).produce(&through.address, "timed", 0, 1);
    let (_, crowded) = converse(&stream, 5000, 10, gateway.process().id());
    row("Memory, with 5,000 old producers", "MiB", crowded, None, "(100)".into(), crowded < 100.0);
}
