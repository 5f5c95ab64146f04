//! Three brokers of one kind.

use std::collections::HashMap;
use std::thread::sleep;
use std::time::Duration;

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use ottla_tests::{Broker, Cluster, Program, ZooKeeper, ZooKeeperRelease, text};
use ottla_wire::records::Codec;
use ottla_wire::version::Format;
use serde_json::json;

use crate::gauge::{cpu_seconds, mebibytes, poll, seconds, touch_memory};
use crate::load::{SAMPLE_BYTES, pump};
use crate::report::{KAFKA, Report, TENTH};
use crate::rounds::{Contender, rounds};
use crate::side::{DEPTH, SETTINGS, end_of, full_batch};

fn three(program: Program) -> Cluster {
    Cluster::start(ZooKeeper::start(ZooKeeperRelease::V3_8), program, 3, SETTINGS)
}

pub struct Trio {
    pub cluster: Cluster,
    pids: Vec<u32>,
}

impl Trio {
    /// For each program, with the topic `t`.
    pub fn each(programs: &[Program], partitions: usize) -> Vec<Self> {
        let start = |program| {
            let mut cluster = three(program);
            cluster.create_topic("t", partitions, 3, &[("min.insync.replicas", "2")]);
            Self { pids: cluster.brokers.iter_mut().map(|broker| broker.process().id()).collect(), cluster }
        };
        programs.iter().copied().map(start).collect()
    }
}

impl Contender for Trio {
    fn pids(&self) -> Vec<u32> {
        self.pids.clone()
    }
}

pub fn replicated(report: &mut Report, programs: &mut [Program]) {
    const PARTITIONS: usize = 12;
    const NAME: &str = "Produce, `acks=all`, 3 replicas";
    /// A new topic after so many samples keeps the page cache from filling, and lets a JVM's compilers rest between.
    const LIFE: usize = 4;
    let (trios, batch) = (Trio::each(programs, 1), full_batch(Format::V2, Codec::None, 1024));
    let mut samples = HashMap::<u32, usize>::new();
    rounds(&trios, |Trio { cluster, pids }, counts| {
        let number = *samples.entry(pids[0]).and_modify(|it| *it += 1).or_default();
        let (topic, leader) =
            (&format!("t{}", number / LIFE), |partition: usize| &cluster.brokers[partition % 3]);
        let ends =
            || (0..PARTITIONS).map(|partition| end_of(leader(partition), topic, partition)).sum::<i64>();
        // Kafka serves one request of a connection at a time, so the same load comes on more connections.
        let stream = |n: usize| batch.produce(&leader(n).address(), topic, n % PARTITIONS, -1);
        let streams: Vec<_> = (0..PARTITIONS * DEPTH).map(stream).collect();
        if number.is_multiple_of(LIFE) {
            if let Some(last) = (number / LIFE).checked_sub(1) {
                cluster.zookeeper.znodes().set(&format!("/admin/delete_topics/t{last}"), "");
            }
            cluster.create_topic(topic, PARTITIONS, 3, &[("min.insync.replicas", "2")]);
            ends();
            // Followers take a while to start fetching.
            pump(&streams, 1, 4 << 20);
        }
        if counts {
            touch_memory(2 * SAMPLE_BYTES);
        }
        let cpu = || pids.iter().copied().map(cpu_seconds).sum::<f64>();
        let (before, cpu_before, mut batches) = (ends(), cpu(), 0);
        let took = seconds(|| batches = pump(&streams, 1, SAMPLE_BYTES / 2).iter().sum());
        let (spent, gigabytes) = (cpu() - cpu_before, (batches * batch.value_bytes()) as f64 / 1e9);
        assert_eq!(ends() - before, (batches * batch.values.len()) as i64);
        if counts {
            report.row(NAME, "MB/s").aim(KAFKA, 3.0).add(leader(0).program(), gigabytes * 1000.0 / took);
            report.row(NAME, "CPU s/GB").add(leader(0).program(), spent / gigabytes);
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
    sleep(Duration::from_secs(3));
    let before = cpu();
    sleep(Duration::from_secs(5));
    let idle_cpu_percent = (cpu() - before) * 20.0;
    let mebibytes = pids.iter().filter_map(|pid| mebibytes(*pid, "VmRSS")).sum::<f64>() / 3.0;

    // The wait for a dead controller's session is a setting, and is left out. A successor is at work once
    // every broker has heard from it of a new topic.
    let failover = (0..3).map(|number| {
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
    let large = programs.iter().map(|program| (*program, (*program).into(), 10_000));
    for (program, column, partitions) in large.chain([(Program::Ottla, TENTH, 1000)]) {
        let Figures { failover, shutdown, idle_cpu_percent, mebibytes } = govern(program, partitions);
        for (name, samples, target) in [
            ("Controller failover less the session timeout", failover, 2.0),
            ("Controlled shutdown", shutdown, 6.0),
        ] {
            let row = report.row(&format!("{name}, 10,000 partitions"), "s").aim(KAFKA, target);
            samples.iter().for_each(|sample| _ = row.add(column, *sample));
        }
        report.row("At rest, 10,000 partitions", "MiB").add(column, mebibytes);
        if column != TENTH {
            report.row("At rest, 10,000 partitions", "% of a core").add(column, idle_cpu_percent);
        }
    }
}
