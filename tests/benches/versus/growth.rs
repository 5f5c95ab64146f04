//! Ottla at ten times the connections and the log size. The sections that have partitions and offsets grow those.

use std::time::Instant;

use futures::future::join_all;
use ottla_tests::{Cluster, Program};
use ottla_wire::records::Codec;
use ottla_wire::version::Format;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::floor::Floor;
use crate::gauge::{mebibytes, touch_memory};
use crate::load::{Batch, Link, Stream};
use crate::report::{Column, Report, SAMPLES, TENTH, median};
use crate::side::{SETTINGS, end_of, full_batch, releases};
use crate::single::time_start;

/// Sends so many requests on each of so many connections. Gives the time, and the broker's memory at the end.
#[tokio::main(flavor = "current_thread")]
pub async fn converse(stream: &Stream, connections: usize, requests: usize, pid: u32) -> (f64, f64) {
    let mut links = Vec::new();
    for _ in 0..connections {
        links.push(Link::open(&stream.address).await);
    }
    let start = Instant::now();
    let talk = async |link: &mut Link| {
        for _ in 0..requests {
            link.send(&stream.frame).await;
            let answer = link.receive().await;
            assert!(stream.error_at.is_none_or(|at| answer[at..at + 2] == [0, 0]));
        }
    };
    join_all(links.iter_mut().map(talk)).await;
    (start.elapsed().as_secs_f64(), mebibytes(pid, "VmRSS").expect("a running broker"))
}

fn fresh(program: Program) -> Cluster {
    let cluster = Cluster::single(program, SETTINGS);
    cluster.create_topic("t", 1, 1, &[]);
    end_of(&cluster.brokers[0], "t", 0);
    cluster
}

pub fn allow_many_files() {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).expect("more open files");
}

/// Ottla takes a tenth of the work, and then each of its releases the whole.
fn turns(programs: &[Program], whole: usize) -> Vec<(Column, Program, usize)> {
    let releases = releases(programs).map(|program| (program.into(), program, whole));
    [(TENTH, Program::Ottla, whole / 10)].into_iter().chain(releases).collect()
}

pub fn run(report: &mut Report, programs: &mut [Program]) {
    allow_many_files();
    for (column, program, connections) in turns(programs, 5000).repeat(3) {
        let mut cluster = fresh(program);
        let stream = Batch::new(Format::V2, Codec::None, 100, 1).produce(&cluster.bootstrap(), "t", 0, 1);
        let (time, memory) = converse(&stream, connections, 40, cluster.broker(1).process().id());
        report.row("5,000 connections, 40 writes on each", "s").add(column, time);
        report.row("5,000 connections, 40 writes on each", "MiB").add(column, memory);
    }

    let (batch, name) = (full_batch(Format::V2, Codec::None, 1024), "Writing a log of 3,000 MiB");
    for (column, program, bytes) in turns(programs, 3000 << 20).repeat(2) {
        let (floor, requests) = (Floor::start(), bytes / 8 / batch.bytes.len());
        touch_memory(bytes);
        let (bare, _) = converse(&floor.streams(&batch, 1)[0], 8, requests, floor.process.id());
        drop(floor);
        let mut cluster = fresh(program);
        let stream = batch.produce(&cluster.bootstrap(), "t", 0, 1);
        touch_memory(bytes);
        let (time, memory) = converse(&stream, 8, requests, cluster.broker(1).process().id());
        report.row(name, "s").aim(TENTH, 11.0).add(column, time);
        report.row(name, "MiB").add(column, memory);
        report.row("The floor's time for that log", "s").add(column, bare);
        let start = median(&[(); SAMPLES].map(|()| time_start(cluster.broker(1))));
        report.row("Start with that log", "ms").add(column, start * 1000.0);
    }
}
