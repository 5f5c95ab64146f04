//! The same requests, right and wrong, at every advertised version, to Ottla and to Apache Kafka 3.9.

mod admin;
mod between_brokers;
mod broker_settings;
mod deliberate;
mod gateway;
mod groups;
mod limits;
mod offsets;
mod records;
mod security;
mod side;
mod transactions;
mod tree;

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use ottla_tests::{Cluster, Kafka, Program};

use deliberate::{DELIBERATE, Difference};
use side::{Advertised, Exchange, Side};

const DOCUMENT: &str = include_str!("../../../../docs/compatibility.md");
const SETTINGS: &[(&str, &str)] = &[("zookeeper.session.timeout.ms", "60000"), ("log.retention.ms", "-1")];

fn transcript(cluster: &Cluster, advertised: &Advertised) -> Vec<Exchange> {
    let mut side = Side::new(cluster, cluster.bootstrap(), advertised);
    for script in [
        records::run,
        groups::run,
        offsets::run,
        transactions::run,
        admin::run,
        broker_settings::run,
        security::run,
        limits::run,
        between_brokers::run,
    ] {
        script(&mut side);
    }
    side.assert_all_covered();
    side.exchanges
}

/// Fails on a difference that is not deliberate, and on a deliberate one that is gone or not in the document.
fn compare(ours: &[Exchange], theirs: &[Exchange], deliberate: &[Difference], document: &str) {
    assert_eq!(ours.len(), theirs.len());

    let mut unexplained = BTreeMap::<String, BTreeSet<i16>>::new();
    let mut met = BTreeSet::new();
    for (ours, theirs) in ours.iter().zip(theirs) {
        for difference in tree::differences("", Some(&ours.answer), Some(&theirs.answer)) {
            let line = format!("{:?}, {}: {difference}", ours.api, ours.case);
            match deliberate.iter().position(|difference| difference.covers(&line)) {
                Some(index) => drop(met.insert(index)),
                None => drop(unexplained.entry(line).or_default().insert(ours.version)),
            }
        }
    }
    let report: String =
        unexplained.iter().map(|(line, versions)| format!("{line} (at {versions:?})\n")).collect();
    assert!(report.is_empty(), "{} differences in {} answers:\n{report}", unexplained.len(), ours.len());
    println!("{} answers compared", ours.len());

    let stale: Vec<_> = deliberate.iter().enumerate().filter(|(index, _)| !met.contains(index)).collect();
    assert!(stale.is_empty(), "no longer differences: {stale:?}");
    for difference in deliberate {
        assert!(document.contains(&format!("| {} |", difference.row)), "not in the document: {difference:?}");
    }
}

#[test]
fn ottla_answers_as_kafka_does_but_for_the_documented_differences() {
    let [ottla, kafka] =
        [Program::Ottla, Program::Kafka(Kafka::V3_9)].map(|program| Cluster::single(program, SETTINGS));
    let keys = ottla.brokers[0].connect().call(&ApiVersionsRequest::default(), 0).api_keys;
    let advertised: Advertised =
        keys.iter().map(|it| (it.api_key, it.min_version..=it.max_version)).collect();
    let (ours, theirs) = std::thread::scope(|scope| {
        let theirs = scope.spawn(|| transcript(&kafka, &advertised));
        (transcript(&ottla, &advertised), theirs.join().unwrap())
    });
    compare(&ours, &theirs, DELIBERATE, DOCUMENT);
    for (key, versions) in advertised {
        let (first, last) = versions.into_inner();
        let range = if first == last { first.to_string() } else { format!("{first}-{last}") };
        let row = format!("| {:?} | {range} |", ApiKey::try_from(key).unwrap());
        assert!(DOCUMENT.contains(&row), "not in the document: {row}");
    }
}
