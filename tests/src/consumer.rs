//! A real consumer, and what it has reported so far.

use crate::driver::{self, Driver};
use crate::{Process, Record, until};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Consumed {
    pub topic: String,
    pub offset: i64,
    pub record: Record,
}

#[derive(Debug)]
pub struct Consumer {
    driver: Driver,
    records: Vec<Consumed>,
    assignment: Vec<(String, i32)>,
    commits: usize,
}

impl Consumer {
    pub(crate) fn new(driver: Driver) -> Self {
        Self { driver, records: Vec::new(), assignment: Vec::new(), commits: 0 }
    }

    /// In the order in which they were read.
    pub fn records(&mut self) -> &[Consumed] {
        self.read();
        &self.records
    }

    /// The numbers of the records, sorted, with any repeats.
    pub fn numbers(&mut self) -> Vec<u64> {
        let mut numbers: Vec<u64> = self.records().iter().map(|read| read.record.number()).collect();
        numbers.sort_unstable();
        numbers
    }

    /// The topics and partitions that it owns now, sorted.
    pub fn assignment(&mut self) -> &[(String, i32)] {
        self.read();
        &self.assignment
    }

    /// Waits until it has read at least `count` records in all.
    #[track_caller]
    pub fn wait_for_records(&mut self, count: usize) -> &[Consumed] {
        self.wait(&format!("{count} records"), |consumer| consumer.records.len() >= count);
        &self.records
    }

    /// Waits until it owns exactly `count` partitions.
    #[track_caller]
    pub fn wait_for_partitions(&mut self, count: usize) {
        self.wait(&format!("{count} partitions"), |consumer| consumer.assignment.len() == count);
    }

    /// Commits what it has reported, and waits for that.
    #[track_caller]
    pub fn commit(&mut self) {
        let before = self.commits;
        self.driver.say("commit");
        self.wait("a commit", |consumer| consumer.commits > before);
    }

    /// Closes the client cleanly, which commits only if commits are automatic.
    #[track_caller]
    pub fn stop(&mut self) {
        let lines = self.driver.stop();
        self.note(lines);
    }

    /// SIGKILL.
    pub fn kill(&mut self) {
        let lines = self.driver.kill();
        self.note(lines);
    }

    /// For other signals.
    pub fn process(&mut self) -> &mut Process {
        &mut self.driver.process
    }

    /// The library's own log.
    pub fn log(&self) -> String {
        self.driver.scratch.log()
    }

    #[track_caller]
    fn wait(&mut self, what: &str, condition: impl Fn(&Self) -> bool) {
        until(what, || {
            self.read();
            assert!(condition(self) || !self.driver.has_ended(), "the consumer ended before {what}");
            condition(self)
        });
    }

    fn read(&mut self) {
        let lines = self.driver.lines();
        self.note(lines);
    }

    fn note(&mut self, lines: Vec<String>) {
        for line in lines {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                ["ready"] => {}
                ["committed"] => self.commits += 1,
                ["assigned", ref partitions @ ..] => {
                    let owned = partitions.iter().filter_map(|word| word.split_once(':'));
                    self.assignment =
                        owned.map(|(t, p)| (t.into(), p.parse().expect("a partition"))).collect();
                    self.assignment.sort();
                }
                ["record", topic, partition, offset, key, value] => {
                    let partition = partition.parse().expect("a partition");
                    let record = Record { partition, key: driver::decode(key), value: driver::decode(value) };
                    let offset = offset.parse().expect("an offset");
                    self.records.push(Consumed { topic: topic.into(), offset, record });
                }
                _ => panic!("the consumer said {line:?}"),
            }
        }
    }
}
