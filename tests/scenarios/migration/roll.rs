//! A bridged group's consumers, replaced one at a time under traffic.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ottla_tests::{Client, Consumer, Endpoints, Kafka, Setup, Store, until};
use serde_json::json;

use super::fixture::assert_has;
use super::readers::{PARTITIONS, Readers};

/// The consumers are replaced oldest first, so a consumer's side shows in its place in the order of starts.
pub struct Roll<'a> {
    pub readers: &'a mut Readers,
    topics: &'static str,
    is_new: Vec<bool>,
    /// The longest that a replacement took, from its start until every consumer was reading again.
    longest: Duration,
}

impl<'a> Roll<'a> {
    /// Three old consumers, and then the bridge.
    pub fn begin(readers: &'a mut Readers, topics: &'static str, old: impl Fn(usize) -> Setup) -> Self {
        let roll = Self::with_old_consumers(readers, topics, old);
        assert_has(&roll.readers.fixture.run(0, "bridge --group g").stdout, "rebalance.max.retries");
        roll
    }

    /// Returns once the three could be bridged.
    pub fn with_old_consumers(
        readers: &'a mut Readers,
        topics: &'static str,
        old: impl Fn(usize) -> Setup,
    ) -> Self {
        let mut roll = Self { readers, topics, is_new: Vec::new(), longest: Duration::ZERO };
        // One by one: kafka-node consumers that start together can miss each other, and never share.
        for place in 0..3 {
            roll.start(old(place), false);
            roll.await_progress();
        }
        let cluster = &roll.readers.fixture.cluster;
        until("first commits", || {
            (0..PARTITIONS as i32).all(|p| cluster.committed(Store::ZooKeeper, "g", "live", p).is_some())
        });
        until("the old consumers to settle", || {
            roll.readers
                .fixture
                .command("bridge --hold --group g --dry-run")
                .output()
                .unwrap()
                .status
                .success()
        });
        roll
    }

    pub fn start(&mut self, setup: Setup, is_new: bool) {
        self.readers.running.push(setup.auto_commit().consumer("g", self.topics));
        self.is_new.push(is_new);
    }

    /// Until every running consumer, of either kind, has read something more, and every partition has been read.
    pub fn await_progress(&mut self) {
        let running = &mut self.readers.running;
        let before: Vec<usize> = running.iter_mut().map(|consumer| consumer.records().len()).collect();
        until("every consumer to make progress", || {
            let fresh: Vec<Vec<i32>> = running
                .iter_mut()
                .zip(&before)
                .map(|(consumer, before)| {
                    consumer.records()[*before..].iter().map(|it| it.record.partition).collect()
                })
                .collect();
            fresh.iter().all(|read| read.len() > 10)
                && (0..PARTITIONS as i32).all(|p| fresh.iter().any(|read| read.contains(&p)))
        });
    }

    pub fn replace(&mut self, with: Setup, is_new: bool) {
        self.readers.stop_oldest();
        let stopped = Instant::now();
        self.start(with, is_new);
        self.await_progress();
        self.longest = self.longest.max(stopped.elapsed());
    }

    /// Like [`Self::replace`], with a kill and no wait.
    pub fn supplant(&mut self, with: Setup, is_new: bool) {
        let mut victim = self.readers.running.remove(0);
        victim.kill();
        self.readers.stopped.push(victim);
        self.start(with, is_new);
    }

    /// 2+1, 1+2 and 3 new, or the same the other way.
    pub fn replace_all(&mut self, with: impl Fn(usize) -> Setup, is_new: bool) {
        for place in 0..3 {
            self.replace(with(place), is_new);
            if place == 1 {
                until("status to show both kinds of owner", || {
                    let report = self.readers.fixture.json(0, "status --group g");
                    let sides: Vec<_> = report.group("g")["partitions"]
                        .as_array()
                        .unwrap()
                        .iter()
                        .map(|p| p["owner_side"].clone())
                        .collect();
                    sides.contains(&json!("old"))
                        && sides.contains(&json!("new"))
                        && report.group("g")["phase"] == "bridged"
                });
            }
        }
    }

    pub fn end(&mut self, command: &str, phase: &str) {
        let fixture = &self.readers.fixture;
        assert_eq!(fixture.json(0, &format!("{command} --group g --wait")).group("g")["new_phase"], phase);
        let owners = fixture.znodes.children("/consumers/g/owners/live").into_iter();
        let mut names = owners
            .filter_map(|p| fixture.znodes.get(&format!("/consumers/g/owners/live/{p}")))
            .chain(fixture.znodes.children("/consumers/g/ids"));
        assert_eq!(
            (names.find(|name| name.starts_with("ottla")), fixture.znodes.children("/ottla/bridges")),
            (None, vec![])
        );
        self.await_progress();
        self.readers.fixture.run(0, "status --group g");
    }

    /// For each time that a reader began before the last had ended: (that one is new, this one is, how many records).
    pub fn overlaps(&mut self) -> Vec<(bool, bool, i64)> {
        let mut runs: BTreeMap<i32, Vec<(i64, i64, bool)>> = BTreeMap::new();
        let all: Vec<&mut Consumer> =
            self.readers.stopped.iter_mut().chain(&mut self.readers.running).collect();
        for (consumer, is_new) in all.into_iter().zip(&self.is_new) {
            let mut records = consumer.records().to_vec();
            records.sort_by_key(|it| it.record.partition);
            for run in
                records.chunk_by(|a, b| (a.record.partition, a.offset + 1) == (b.record.partition, b.offset))
            {
                runs.entry(run[0].record.partition).or_default().push((
                    run[0].offset,
                    run[0].offset + run.len() as i64,
                    *is_new,
                ));
            }
        }
        runs.values_mut().for_each(|runs| runs.sort());
        let pairs = runs.values().flat_map(|runs| runs.windows(2));
        let overlaps: Vec<_> = pairs
            .map(|pair| (pair[0].2, pair[1].2, pair[0].1.min(pair[1].1) - pair[1].0))
            .filter(|it| it.2 > 0)
            .collect();
        eprintln!(
            "longest replacement {:.1?}; repeats (from new, to new, records): {overlaps:?}",
            self.longest
        );
        overlaps
    }

    /// Only an old consumer may start too early. One that is closing may also finish the record in its hands.
    pub fn assert_only_old_consumers_repeat(&mut self) {
        let overlaps = self.overlaps();
        assert!(
            overlaps.iter().all(|&(from_new, to_new, records)| !to_new || !from_new && records == 1),
            "{overlaps:?}"
        );
    }
}

pub fn scala(at: &Endpoints) -> Setup {
    Client::Scala(Kafka::V0_8).at(at)
}

pub fn eager(at: &Endpoints, place: usize) -> Setup {
    [Client::Java(Kafka::V4), Client::Librdkafka, Client::Librdkafka][place].at(at)
}

pub fn assert_none_lost((lost, repeated): (usize, usize)) {
    eprintln!("{lost} lost, {repeated} repeated");
    assert_eq!(lost, 0);
}
