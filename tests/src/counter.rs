//! A Kafka Streams program that counts records with `exactly_once_v2`, and a reader of its counts.

use std::collections::BTreeMap;

use crate::driver::Driver;
use crate::{Client, Cluster, Consumer, Kafka, Scratch, peers, until};

const OUTPUT: &str = "counts";

#[derive(Debug)]
pub struct Counter {
    streams: Driver,
    reader: Consumer,
    _state: Scratch,
}

impl Counter {
    /// For three brokers.
    pub fn start(cluster: &Cluster, topic: &str) -> Self {
        cluster.create_topic(OUTPUT, 3, 3, &[]);
        let (mut java, state) = (peers::jvm_driver(Kafka::V3_9, "StreamsCounter"), Scratch::new("streams"));
        let properties = format!(
            "bootstrap.servers={} application.id=counter processing.guarantee=exactly_once_v2 replication.factor=3 \
             state.dir={} request.timeout.ms=3000 session.timeout.ms=6000 heartbeat.interval.ms=500 \
             metadata.max.age.ms=2000 reconnect.backoff.max.ms=300 retry.backoff.max.ms=300 \
             default.timestamp.extractor=org.apache.kafka.streams.processor.WallclockTimestampExtractor",
            cluster.bootstrap(),
            state.path().display()
        );
        java.args([&format!("{topic},{OUTPUT}"), "0"]).args(properties.split(' '));
        let reader = Client::Librdkafka.at(&cluster.endpoints()).with("isolation.level", "read_committed");
        let reader = reader.with("reconnect.backoff.max.ms", 300).auto_commit().consumer("of-counts", OUTPUT);
        Self { streams: Driver::start(java), reader, _state: state }
    }

    /// How many records have been counted. Each key's counts must have gone up by one at a time.
    #[track_caller]
    pub fn total(&mut self) -> usize {
        self.streams.process.assert_running();
        // The reader may itself repeat, after a rebalance.
        let by_place: BTreeMap<_, _> =
            self.reader.records().iter().map(|it| ((it.record.partition, it.offset), &it.record)).collect();
        let mut counts = BTreeMap::new();
        for (place, record) in &by_place {
            let count = counts.entry(&record.key).or_insert(0);
            *count += 1;
            assert_eq!(record.number(), *count, "the count at {place:?} of {OUTPUT}");
        }
        by_place.len()
    }

    #[track_caller]
    pub fn await_progress(&mut self) {
        let before = self.total();
        until("Streams to count more", || self.total() > before);
    }

    /// Stops it once it has counted so many, and sees that it has counted no more.
    #[track_caller]
    pub fn assert_total(mut self, records: usize) {
        until("Streams to count every record", || self.total() >= records);
        let before = self.total();
        self.streams.stop();
        self.reader.stop();
        let places: std::collections::BTreeSet<_> =
            self.reader.records().iter().map(|it| (it.record.partition, it.offset)).collect();
        assert_eq!([before, places.len()], [records; 2]);
        eprintln!("Streams counted {records} records, each once");
    }
}
