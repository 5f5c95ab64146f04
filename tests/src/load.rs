//! Writes with `acks=all` that go on while a test does something else.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::{Client, Endpoints, Setup, until};

const PAUSE: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub struct Load {
    client: Setup,
    topic: String,
    /// How many records were sent, and how many of them acknowledged.
    counts: Arc<[AtomicU64; 2]>,
    /// The writer stops when this is dropped.
    running: Sender<()>,
    writer: JoinHandle<()>,
}

impl Load {
    /// Returns once the first records are acknowledged.
    pub fn start(endpoints: &Endpoints, topic: &str, partitions: u64) -> Self {
        Self::through(Client::Librdkafka.at(endpoints), topic, partitions)
    }

    /// `client` is librdkafka, with whatever it takes to get in.
    pub fn through(client: Setup, topic: &str, partitions: u64) -> Self {
        let client =
            client.with("topic.metadata.refresh.interval.ms", 1000).with("reconnect.backoff.max.ms", 500);
        let mut producer = client.clone().with("enable.idempotence", true).producer(topic);
        let (counts, (running, stopped)) = (Arc::<[AtomicU64; 2]>::default(), mpsc::channel());
        let shared = counts.clone();
        let writer = std::thread::spawn(move || {
            while stopped.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                let first = shared[0].fetch_add(partitions, Ordering::Relaxed);
                producer.send_numbered(first..first + partitions, partitions);
                shared[1].store(producer.acked().len() as u64, Ordering::Relaxed);
            }
            producer.flush();
        });
        let load = Self { client, topic: topic.into(), counts, running, writer };
        load.await_progress();
        load
    }

    /// Waits until more records are acknowledged than have been sent so far.
    #[track_caller]
    pub fn await_progress(&self) {
        let sent = self.counts[0].load(Ordering::Relaxed);
        until("more writes to be acknowledged", || self.counts[1].load(Ordering::Relaxed) > sent);
    }

    /// Stops, and checks that no write has failed and that a consumer reads each record exactly once.
    #[track_caller]
    pub fn finish(self) {
        self.await_progress();
        drop(self.running);
        self.writer.join().expect("every write to succeed");
        let sent = self.counts[0].load(Ordering::Relaxed);
        let mut consumer = self.client.consumer("of-the-load", &self.topic);
        consumer.wait_for_records(sent as usize);
        assert_eq!(consumer.numbers(), Vec::from_iter(0..sent));
    }
}
