//! Transactions. Streams under faults and through a takeover is in those subjects' folders.

mod clients;
mod offsets;
mod operators;

use ottla_tests::{Client, Cluster};

/// Waits for as many records of the topic as `expected` has, and compares their numbers.
#[track_caller]
pub fn assert_read(cluster: &Cluster, topic: &str, isolation: &str, expected: &[u64]) {
    let setup = Client::Librdkafka.at(&cluster.endpoints()).with("isolation.level", isolation);
    let mut consumer = setup.consumer(&format!("reader-{}", fastrand::u32(..)), topic);
    consumer.wait_for_records(expected.len());
    assert_eq!(consumer.numbers(), expected);
}
