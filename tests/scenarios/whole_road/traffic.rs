//! One 0.8.2 producer that never stops, a group's consumers, and how long each record takes between them.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use ottla_tests::{Client, Consumer, Endpoints, Kafka, Producer, Setup, until};

pub const TOPIC: &str = "invoices";
pub const GROUP: &str = "billing";
pub const PARTITIONS: u64 = 6;

struct State {
    producer: Producer,
    is_sending: bool,
    /// By the record's number.
    sent: Vec<Instant>,
    /// Each with how many of its records have been counted.
    consumers: Vec<(Consumer, usize)>,
    read: BTreeSet<u64>,
    longest: Duration,
}

pub struct Traffic(Arc<Mutex<State>>);

impl State {
    /// The producer has records in hand at all times, so no pause goes unseen.
    fn step(&mut self) {
        let next = self.sent.len();
        if self.is_sending && self.producer.acked().len() + self.producer.failed().len() == next {
            self.sent.resize(next + PARTITIONS as usize, Instant::now());
            self.producer.send_numbered(next as u64..self.sent.len() as u64, PARTITIONS);
        }
        for (consumer, counted) in &mut self.consumers {
            for number in consumer.records()[*counted..].iter().map(|it| it.record.number()) {
                *counted += 1;
                if self.read.insert(number) {
                    self.longest = self.longest.max(self.sent[number as usize].elapsed());
                }
            }
        }
    }
}

impl Traffic {
    pub fn start(at: &Endpoints) -> Self {
        let old = Client::Scala(Kafka::V0_8).at(at);
        let traffic = Self(Arc::new(Mutex::new(State {
            producer: old.clone().with("message.send.max.retries", 300).producer(TOPIC),
            is_sending: true,
            sent: Vec::new(),
            consumers: Vec::new(),
            read: BTreeSet::new(),
            longest: Duration::ZERO,
        })));
        let state = Arc::downgrade(&traffic.0);
        spawn(move || {
            while state.upgrade().map(|state| state.lock().unwrap().step()).is_some() {
                sleep(Duration::from_millis(50));
            }
        });
        traffic.add_consumer(old);
        traffic.longest_pause();
        traffic
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    /// Returns once it has read a record.
    pub fn add_consumer(&self, setup: Setup) {
        let consumer = setup.auto_commit().consumer(GROUP, TOPIC);
        self.state().consumers.push((consumer, 0));
        until("the consumer's first record", || self.state().consumers.last().unwrap().1 > 0);
    }

    pub fn stop_old_consumer(&self) {
        self.state().consumers[0].0.stop();
    }

    /// Until a record that is yet to be sent has been read from each partition.
    #[track_caller]
    pub fn await_progress(&self) {
        let next = self.state().sent.len() as u64;
        until("new records from each partition", || {
            let state = self.state();
            (0..PARTITIONS).all(|partition| state.read.range(next..).any(|it| it % PARTITIONS == partition))
        });
    }

    /// Since this was last asked.
    pub fn longest_pause(&self) -> Duration {
        self.await_progress();
        std::mem::take(&mut self.state().longest)
    }

    pub fn assert_none_lost(self) {
        let mut state = self.state();
        state.is_sending = false;
        state.producer.flush();
        let sent = state.sent.len();
        drop(state);
        until("every record to be read", || self.state().read.len() == sent);
        let read: usize = self.state().consumers.iter().map(|(_, counted)| counted).sum();
        eprintln!("{sent} records acknowledged and read, {} of them twice", read - sent);
    }
}
