//! A group's consumers coming and going under live, numbered traffic.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::Duration;

use ottla_tests::{Client, Cluster, Consumer, Kafka, Process, Setup, until};

use super::fixture::Fixture;

pub const PARTITIONS: u64 = 6;
/// Where an answer shrinks as it is converted, these fill it up with zeros. kafka-node takes those for records at
/// offset 0, and reads on from there. A batch of four records or more does not shrink.
const PADDING: &[Kafka] = &[Kafka::V2_8, Kafka::V3_9];

/// Every consumer that the group has had, and those that still run.
pub struct Readers {
    pub fixture: Fixture,
    pub running: Vec<Consumer>,
    pub stopped: Vec<Consumer>,
}

impl Readers {
    /// Returns once the newcomer has had its share of the traffic.
    pub fn add(&mut self, setup: Setup) {
        let mut consumer = setup.auto_commit().consumer("g", "live");
        consumer.wait_for_records(30);
        self.running.push(consumer);
    }

    pub fn stop_oldest(&mut self) {
        let mut consumer = self.running.remove(0);
        consumer.stop();
        self.stopped.push(consumer);
    }

    fn numbers(&mut self) -> Vec<u64> {
        let is_padded = self.fixture.is(PADDING);
        let all = self.running.iter_mut().chain(&mut self.stopped).flat_map(|consumer| consumer.records());
        let real = all.filter(|it| !(is_padded && it.record.value.as_ref().is_none_or(Vec::is_empty)));
        let mut numbers: Vec<u64> = real.map(|it| it.record.number()).collect();
        numbers.sort_unstable();
        numbers
    }

    /// Kills a command at random moments, and then lets it finish.
    pub fn interrupted(&self, arguments: &str) {
        for _ in 0..6 {
            let mut doomed =
                Process::start(&mut self.fixture.command(arguments), &self.fixture.folder.join("killed.log"));
            sleep(Duration::from_millis(fastrand::u64(0..250)));
            doomed.kill();
        }
        self.fixture.run(0, arguments);
    }
}

/// Runs `story` while a producer writes, and gives how many records were lost and how many repeated.
pub fn under_traffic(cluster: Cluster, producer: Client, story: impl FnOnce(&mut Readers)) -> (usize, usize) {
    let fixture = Fixture::of(cluster);
    fixture.cluster.create_topic("live", PARTITIONS as usize, fixture.cluster.brokers.len(), &[]);
    let mut producer = producer.at(&fixture.cluster.endpoints()).producer("live");
    let each = if fixture.is(PADDING) { 8 } else { 2 };
    let mut readers = Readers { fixture, running: Vec::new(), stopped: Vec::new() };
    let done = AtomicBool::new(false);
    let sent = scope(|scope| {
        let sender = scope.spawn(|| {
            let mut sent = 0;
            while !done.load(Ordering::Relaxed) {
                producer.send_numbered(sent..sent + each * PARTITIONS, PARTITIONS);
                producer.flush();
                sent += each * PARTITIONS;
                sleep(Duration::from_millis(25 * each));
            }
            sent
        });
        let told = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| story(&mut readers)));
        done.store(true, Ordering::Relaxed);
        told.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        sender.join().unwrap()
    });
    until("the last record of each partition", || {
        let numbers = readers.numbers();
        (sent - PARTITIONS..sent).all(|number| numbers.binary_search(&number).is_ok())
    });
    let mut numbers = readers.numbers();
    let read = numbers.len();
    numbers.dedup();
    eprintln!("{sent} records sent, {read} read");
    (sent as usize - numbers.len(), read - numbers.len())
}
