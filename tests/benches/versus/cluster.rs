//! Three brokers of one kind.

use std::thread::sleep;
use std::time::Duration;

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use ottla_tests::{Broker, Cluster, Kafka, Program, ZooKeeper, ZooKeeperRelease, text};
use ottla_wire::records::Codec;
use ottla_wire::version::Format;
use serde_json::json;

use crate::gauge::{cpu_seconds, mebibytes, poll, seconds};
use crate::load::{SAMPLE_BYTES, pump};
use crate::report::{Report, SAMPLES, median};
use crate::rounds::{Contender, rounds};
use crate::single::{DEPTH, SETTINGS, end_of, full_batch};

fn with_zookeeper(programs: &[Program]) -> impl Iterator<Item = Program> {
    programs.iter().copied().filter(|program| *program != Program::Kafka(Kafka::V4))
}

fn three(program: Program) -> Cluster {
    Cluster::start(ZooKeeper::start(ZooKeeperRelease::V3_8), program, 3, SETTINGS)
}

pub struct Trio {
    pub cluster: Cluster,
    pids: Vec<u32>,
}

impl Trio {
    /// For each program that uses ZooKeeper, with the topic `t`.
    pub fn each(programs: &[Program], partitions: usize) -> Vec<Self> {
        let start = |program| {
            let mut cluster = three(program);
            cluster.create_topic("t", partitions, 3, &[("min.insync.replicas", "2")]);
            Self { pids: cluster.brokers.iter_mut().map(|broker| broker.process().id()).collect(), cluster }
        };
        with_zookeeper(programs).map(start).collect()
    }
}

impl Contender for Trio {
    fn pids(&self) -> Vec<u32> {
        self.pids.clone()
    }
}

pub fn replicated(report: &mut Report, programs: &mut [Program]) {
    const PARTITIONS: usize = 12;
    let (trios, batch) = (Trio::each(programs, PARTITIONS), full_batch(Format::V2, Codec::None, 1024));
    rounds(&trios, |Trio { cluster, .. }, counts| {
        let leader = |partition: usize| &cluster.brokers[partition % 3];
        let ends = || (0..PARTITIONS).map(|partition| end_of(leader(partition), "t", partition)).sum::<i64>();
        // Kafka serves one request of a connection at a time, so the same load comes on more connections.
        let stream = |n: usize| batch.produce(&leader(n).address(), "t", n % PARTITIONS, -1);
        let streams: Vec<_> = (0..PARTITIONS * DEPTH).map(stream).collect();
        let (before, mut batches) = (ends(), 0);
        let took = seconds(|| batches = pump(&streams, 1, SAMPLE_BYTES / 2).iter().sum());
        assert_eq!(ends() - before, (batches * batch.values.len()) as i64);
        if counts {
            let row = report.row("Produce, `acks=all`, 3 replicas", "MB/s").aim(Some(2.0), None);
            row.add(cluster.brokers[0].program(), (batches * batch.value_bytes()) as f64 / 1e6 / took);
        }
    });
}

struct Figures {
    failover: Vec<f64>,
    shutdown: Vec<f64>,
    idle_cpu_percent: f64,
    mebibytes: f64,
}

/// Whether a broker sees a leader and `replicas` in sync for each of so many partitions, of one topic or of all.
fn is_settled(broker: &Broker, topic: Option<&str>, partitions: usize, replicas: usize) -> bool {
    let topics = topic.map(|name| vec![MetadataRequestTopic::default().with_name(Some(text(name)))]);
    let request = MetadataRequest::default().with_topics(topics).with_allow_auto_topic_creation(false);
    let answer = broker.connect().call(&request, 4);
    let all = answer
        .topics
        .iter()
        .filter(|it| topic.is_some() || it.name.as_ref().is_some_and(|name| name.starts_with('t')));
    all.flat_map(|it| &it.partitions)
        .filter(|it| it.leader_id.0 > 0 && it.isr_nodes.len() == replicas)
        .count()
        == partitions
}

/// With topics of 100 partitions, each with two replicas.
fn govern(program: Program, partitions: usize) -> Figures {
    let mut cluster = three(program);
    let znodes = cluster.zookeeper.znodes();
    let placed: serde_json::Map<_, _> =
        (0..100).map(|n| (n.to_string(), json!([n % 3 + 1, (n + 1 + n / 3 % 2) % 3 + 1]))).collect();
    for topic in 0..partitions / 100 {
        znodes.set(
            &format!("/brokers/topics/t{topic}"),
            json!({"version": 1, "partitions": placed}).to_string(),
        );
    }
    let settle = |cluster: &mut Cluster| {
        cluster
            .brokers
            .iter()
            .for_each(|broker| poll(Duration::from_millis(500), || is_settled(broker, None, partitions, 2)));
    };
    settle(&mut cluster);
    let pids: Vec<u32> = cluster.brokers.iter_mut().map(|broker| broker.process().id()).collect();
    let cpu = || pids.iter().copied().map(cpu_seconds).sum::<f64>() / 3.0;
    sleep(Duration::from_secs(6));
    let before = cpu();
    sleep(Duration::from_secs(10));
    let idle_cpu_percent = (cpu() - before) * 10.0;
    let mebibytes = pids.iter().filter_map(|pid| mebibytes(*pid, "VmRSS")).sum::<f64>() / 3.0;

    // The wait for a dead controller's session is a setting, and is left out. A successor is at work once
    // every broker has heard from it of a new topic.
    let failover = (0..SAMPLES).map(|number| {
        let probe = format!("probe{number}");
        let epoch = znodes.get("/controller_epoch");
        seconds(|| {
            znodes.delete("/controller");
            poll(Duration::from_millis(1), || znodes.get("/controller_epoch") != epoch);
            znodes.set(
                &format!("/brokers/topics/{probe}"),
                json!({"version": 1, "partitions": {"0": [1]}}).to_string(),
            );
            cluster
                .brokers
                .iter()
                .for_each(|broker| poll(Duration::from_millis(5), || is_settled(broker, Some(&probe), 1, 1)));
        })
    });
    let failover = failover.collect();
    // Each of the two that are not the controller, from SIGTERM until it is gone.
    let controller = znodes.json("/controller").expect("a controller")["brokerid"].clone();
    let mut shutdown = Vec::new();
    for id in (1..=3).filter(|id| controller != *id) {
        shutdown.push(seconds(|| _ = cluster.broker(id).stop()));
        if shutdown.len() < 2 {
            cluster.broker(id).restart();
            settle(&mut cluster);
        }
    }
    Figures { failover, shutdown, idle_cpu_percent, mebibytes }
}

pub fn controller(report: &mut Report, programs: &mut [Program]) {
    let small = govern(Program::Ottla, 1000);
    for program in with_zookeeper(programs) {
        let large = govern(program, 10_000);
        for (name, samples) in
            [("Controller failover", &large.failover), ("Controlled shutdown", &large.shutdown)]
        {
            let row = report.row(&format!("{name}, 10,000 partitions"), "s").aim(Some(2.0), None);
            samples.iter().for_each(|sample| _ = row.add(program, *sample));
        }
        report.row("A broker at rest, 10,000 partitions", "% of a core").add(program, large.idle_cpu_percent);
        if program == Program::Ottla {
            let mut grows = |work: &str, unit, of: fn(&Figures) -> f64| {
                report.growth(&format!("1,000 to 10,000 partitions: {work}"), unit, [&small, &large].map(of));
            };
            grows("controller failover", "s", |it| median(&it.failover));
            grows("controlled shutdown", "s", |it| median(&it.shutdown));
            grows("a broker's memory", "MiB", |it| it.mebibytes);
            grows("a broker at rest", "% of a core", |it| it.idle_cpu_percent);
        }
    }
}
