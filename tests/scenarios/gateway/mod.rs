//! `ottla-gateway` in front of real Kafka 4.

mod clients;
mod connections;
mod fetch;
mod kerberos;
mod logins;
mod offsets;
mod produce;
mod znodes;

use std::sync::{Arc, Mutex, PoisonError, Weak};

use bytes::Bytes;
use ottla_tests::{Cluster, Gateway, Kafka, Program, Wire};
use ottla_wire::ids::{Offset, Timestamp};
use ottla_wire::records::{self, Codec, Record};
use ottla_wire::version::Format;

use crate::storage::requests::{append, records};

const KAFKA_4: Program = Program::Kafka(Kafka::V4);

/// One broker, and a gateway with its ZooKeeper.
struct Stage {
    cluster: Cluster,
    gateway: Gateway,
}

impl Stage {
    /// Kafka is slow to start, so tests that overlap share one, each with topics of its own.
    fn shared() -> Arc<Self> {
        static LATEST: Mutex<Weak<Stage>> = Mutex::new(Weak::new());
        let mut latest = LATEST.lock().unwrap_or_else(PoisonError::into_inner);
        let stage = latest.upgrade().unwrap_or_else(|| {
            let cluster = Cluster::single(KAFKA_4, &[]);
            Arc::new(Self { gateway: Gateway::start(&cluster), cluster })
        });
        *latest = Arc::downgrade(&stage);
        stage
    }

    /// Straight to Kafka.
    fn direct(&self) -> Wire {
        self.cluster.brokers[0].connect()
    }

    /// Returns once it takes writes, with the record 0 in its first partition.
    fn topic(&self, name: &str, partitions: usize, config: &[(&str, &str)]) {
        self.cluster.create_topic(name, partitions, 1, config);
        append(&mut self.direct(), name, records(0..1));
    }
}

/// `count` records of noise, which no codec makes smaller.
fn noise(format: Format, codec: Codec, count: usize, bytes: usize) -> Bytes {
    let values: Vec<Vec<u8>> = (0..count).map(|_| (0..bytes).map(|_| fastrand::u8(..)).collect()).collect();
    let timestamp = Some(Timestamp::now());
    records::build(
        format,
        codec,
        values.iter().map(|value| Record { value: Some(value), timestamp, ..Record::default() }),
    )
    .unwrap()
}

/// The offset and the value of each whole record.
fn values(bytes: &[u8]) -> Vec<(i64, Vec<u8>)> {
    let mut all = Vec::new();
    for batch in records::batches(bytes).map(Result::unwrap) {
        batch.verify().unwrap();
        let value = |Record { offset: Offset(offset), value, .. }: Record| (offset, value.unwrap().to_vec());
        all.extend(batch.records().unwrap().iter().map(|record| value(record.unwrap())));
    }
    all
}
