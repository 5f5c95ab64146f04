//! Ottla at ten times the connections and the log size. The sections that have partitions and offsets grow those.

use std::time::Instant;

use futures::future::join_all;
use ottla_tests::{Cluster, Program};
use ottla_wire::records::Codec;
use ottla_wire::version::Format;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::gauge::mebibytes;
use crate::load::{Batch, Link, Stream};
use crate::report::{Report, SAMPLES, median};
use crate::single::{SETTINGS, end_of, full_batch, time_start};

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
            assert!(stream.error_at.is_some_and(|at| answer[at..at + 2] == [0, 0]));
        }
    };
    join_all(links.iter_mut().map(talk)).await;
    (start.elapsed().as_secs_f64(), mebibytes(pid, "VmRSS").expect("a running broker"))
}

fn fresh() -> Cluster {
    let cluster = Cluster::single(Program::Ottla, SETTINGS);
    cluster.create_topic("t", 1, 1, &[]);
    end_of(&cluster.brokers[0], "t", 0);
    cluster
}

pub fn allow_many_files() {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).expect("more open files");
}

pub fn run(report: &mut Report, _: &mut [Program]) {
    allow_many_files();
    let crowds = [500, 5000].map(|connections| {
        let mut cluster = fresh();
        let stream = Batch::new(Format::V2, Codec::None, 100, 1).produce(&cluster.bootstrap(), "t", 0, 1);
        converse(&stream, connections, 40, cluster.broker(1).process().id())
    });
    report.growth("500 to 5,000 connections: 40 writes on each", "s", crowds.map(|(time, _)| time));
    report.growth("500 to 5,000 connections: memory", "MiB", crowds.map(|(_, memory)| memory));

    let logs = [300 << 20, 3000 << 20].map(|bytes: usize| {
        let mut cluster = fresh();
        let stream = full_batch(Format::V2, Codec::None, 1024).produce(&cluster.bootstrap(), "t", 0, 1);
        let (time, memory) =
            converse(&stream, 8, bytes / 8 / stream.frame.len(), cluster.broker(1).process().id());
        [time, memory, median(&[(); SAMPLES].map(|()| time_start(cluster.broker(1)))) * 1000.0]
    });
    for (index, (work, unit)) in
        [("writing it", "s"), ("memory", "MiB"), ("start", "ms")].into_iter().enumerate()
    {
        report.growth(
            &format!("A log of 300 to 3,000 MiB: {work}"),
            unit,
            logs.map(|figures| figures[index]),
        );
    }
}
