//! Three brokers whose programs are swapped under clients that never restart.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{JoinHandle, sleep, spawn};
use std::time::Duration;

use ottla_tests::{
    Client, Cluster, Consumer, Counter, Kafka, Program, Setup, Store, Znodes, ZooKeeper, eventually, until,
};
use serde_json::json;

use super::librdkafka;
use super::requests::commit;
use super::secured::Security;
use crate::storage::{assert_kafka_accepts, files_in};

const PARTITIONS: i32 = 6;
/// A group that commits once, at the start, and then sleeps.
const PARKED: &str = "parked";

struct Group {
    store: Store,
    /// The last one runs.
    consumers: Vec<Consumer>,
    committed: Vec<i64>,
}

pub struct Stage {
    pub cluster: Cluster,
    pub znodes: Znodes,
    pub kafka: Kafka,
    pub security: Option<Security>,
    /// Kafka's tool finds fault with entries that Kafka wrote itself, so it is not shown these.
    kafkas_indexes: BTreeSet<PathBuf>,
    groups: BTreeMap<&'static str, Group>,
    counter: Option<Counter>,
    acked: Arc<AtomicU64>,
    done: Arc<AtomicBool>,
    sender: Option<JoinHandle<BTreeSet<u64>>>,
}

impl Stage {
    pub fn start(kafka: Kafka, security: Option<Security>) -> Self {
        let settings = [
            ("min.insync.replicas", "2"),
            ("default.replication.factor", "3"),
            ("log.index.interval.bytes", "200"),
            ("controlled.shutdown.retry.backoff.ms", "500"),
            ("zookeeper.session.timeout.ms", "20000"),
        ];
        let cluster = match &security {
            Some(security) => security.start_cluster(&settings),
            None => Cluster::start(ZooKeeper::start(kafka.zookeeper()), Program::Kafka(kafka), 3, &settings),
        };
        cluster.create_topic("live", PARTITIONS as usize, 3, &[("segment.bytes", "5000")]);
        let at = cluster.endpoints();
        let producer = match kafka {
            _ if security.is_some() || kafka == Kafka::V0_9 => librdkafka(&cluster, kafka, security.as_ref())
                .with("enable.idempotence", kafka >= Kafka::V1_1),
            Kafka::V0_8 => Client::Scala(kafka).at(&at).with("message.send.max.retries", 100),
            Kafka::V0_10 => Client::Java(kafka).at(&at).with("retries", 1000),
            _ => Client::Java(Kafka::V3_9).at(&at),
        };
        let mut producer = producer.producer("live");
        let (acked, done) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicBool::new(false)));
        let (count, stop) = (acked.clone(), done.clone());
        let sender = spawn(move || {
            for first in (0..).step_by(12).take_while(|_| !stop.load(Ordering::Relaxed)) {
                producer.send_numbered(first..first + 12, PARTITIONS as u64);
                producer.settle();
                count.store(producer.acked().len() as u64, Ordering::Relaxed);
                sleep(Duration::from_millis(100));
            }
            producer.acked().iter().map(|acked| acked.record.number()).collect()
        });
        let znodes = cluster.zookeeper.znodes();
        commit(&cluster, PARKED, "live", 7, 1);
        Self {
            cluster,
            znodes,
            kafka,
            security,
            kafkas_indexes: BTreeSet::new(),
            groups: BTreeMap::new(),
            counter: None,
            acked,
            done,
            sender: Some(sender),
        }
    }

    /// Starts a group, or hands one that was stopped to another consumer.
    pub fn consume(&mut self, name: &'static str, store: Store, setup: Setup) {
        let fresh = Group { store, consumers: Vec::new(), committed: vec![0; PARTITIONS as usize] };
        let group = self.groups.entry(name).or_insert(fresh);
        group.store = store;
        group.consumers.push(setup.auto_commit().consumer(name, "live"));
    }

    pub fn count_with_streams(&mut self) {
        self.counter = Some(Counter::start(&self.cluster, "live"));
    }

    pub fn consumer(&mut self, group: &str) -> &mut Consumer {
        self.groups.get_mut(group).unwrap().consumers.last_mut().unwrap()
    }

    pub fn controller(&self) -> i32 {
        eventually("a controller", || self.znodes.json("/controller")?["brokerid"].as_i64()) as i32
    }

    /// The controller comes last, so that it governs both kinds of broker for as long as can be.
    pub fn order(&self) -> [i32; 3] {
        let (mut ids, controller) = ([1, 2, 3], self.controller());
        ids.sort_by_key(|id| *id == controller);
        ids
    }

    /// One step of the runbook. The broker then leads again, so that each kind follows the other.
    pub fn replace(&mut self, id: i32, program: Program) {
        let broker = self.cluster.broker(id);
        match (broker.program(), program) {
            (Program::Kafka(_), Program::Ottla) => drop(broker.run_ottla("--check").success()),
            (Program::Ottla, Program::Kafka(kafka)) => {
                broker.run_ottla(&format!("--check --hand-back {}", kafka.version())).success();
            }
            _ => {}
        }
        let stopped = broker.stop();
        if broker.program() == Program::Ottla {
            assert!(stopped.success());
        }
        let logs: Vec<_> = files_in(&[broker.data_folder()]).filter(|path| path.is_dir()).collect();
        match (broker.program(), program) {
            (Program::Kafka(_), _) => {
                let is_index = |path: &PathBuf| path.to_string_lossy().ends_with("index");
                self.kafkas_indexes.extend(files_in(&logs).filter(is_index));
            }
            (Program::Ottla, Program::Kafka(kafka)) => {
                assert_kafka_accepts(kafka, files_in(&logs).filter(|it| !self.kafkas_indexes.contains(it)));
            }
            _ => {}
        }
        broker.set_program(program);
        broker.restart();
        self.until_states("every replica to be in sync", |state| state["isr"].as_array().unwrap().len() == 3);

        let all: Vec<_> =
            (0..PARTITIONS).map(|partition| json!({"topic": "live", "partition": partition})).collect();
        let request = "/admin/preferred_replica_election";
        until("the preferred replicas to lead", || {
            let leads =
                |p: i32| self.state("live", &p.to_string()).is_some_and(|state| state["leader"] == p % 3 + 1);
            let (done, pending) = ((0..PARTITIONS).all(leads), self.znodes.get(request).is_some());
            // A Kafka controller may not have heard of the ISR yet, and then does nothing.
            if !done && !pending {
                self.znodes.set(request, json!({"version": 1, "partitions": all}).to_string());
            }
            done && !pending
        });
        self.carry_on();
    }

    fn state(&self, topic: &str, partition: &str) -> Option<serde_json::Value> {
        self.znodes.json(&format!("/brokers/topics/{topic}/partitions/{partition}/state"))
    }

    fn until_states(&self, what: &str, holds: impl Fn(serde_json::Value) -> bool) {
        for topic in self.znodes.children("/brokers/topics") {
            for partition in self.znodes.children(&format!("/brokers/topics/{topic}/partitions")) {
                until(&format!("{what} in {topic}-{partition}"), || {
                    self.state(&topic, &partition).is_some_and(&holds)
                });
            }
        }
    }

    /// Waits for new records to be written, read and committed. No committed offset may have gone back.
    pub fn carry_on(&mut self) {
        let before = self.acked.load(Ordering::Relaxed);
        until("more records", || self.acked.load(Ordering::Relaxed) >= before + 24);
        self.counter.iter_mut().for_each(Counter::await_progress);
        assert_eq!(self.cluster.committed(Store::Topic, PARKED, "live", 0), Some(7));
        for (name, group) in &mut self.groups {
            for (partition, known) in (0..).zip(&mut group.committed) {
                *known = eventually(&format!("group {name} to commit more of partition {partition}"), || {
                    let now = self.cluster.committed(group.store, name, "live", partition).unwrap_or(0);
                    assert!(now >= *known, "group {name} went back from {known} to {now} in {partition}");
                    (now > *known).then_some(now)
                });
            }
        }
    }

    /// Every group has read every acknowledged record, and a newcomer still finds them all.
    pub fn finish(mut self) {
        self.done.store(true, Ordering::Relaxed);
        let acked = self.sender.take().unwrap().join().unwrap();
        self.counter.take().into_iter().for_each(|counter| counter.assert_total(acked.len()));
        let newcomer = match &self.security {
            Some(security) => librdkafka(&self.cluster, self.kafka, Some(security)),
            None => Client::Scala(Kafka::V0_8).at(&self.cluster.endpoints()),
        };
        self.consume("newcomer", Store::ZooKeeper, newcomer);
        for (name, group) in &mut self.groups {
            let mut read = Vec::new();
            until(&format!("group {name} to have read every acknowledged record"), || {
                read = group.consumers.iter_mut().flat_map(Consumer::numbers).collect();
                acked.is_subset(&read.iter().copied().collect())
            });
            eprintln!("group {name}: {} records acknowledged, {} read", acked.len(), read.len());
        }
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        self.done.store(true, Ordering::Relaxed);
    }
}
