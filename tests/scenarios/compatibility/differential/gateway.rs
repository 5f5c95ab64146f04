//! The versions that the gateway translates, through it to Kafka 4 and straight to Kafka 3.9.

use kafka_protocol::messages::*;
use ottla_tests::{Cluster, Gateway, Kafka, Program};

use super::deliberate::{Difference, row};
use super::side::{Advertised, Exchange, Side};
use super::{SETTINGS, admin, compare, groups, offsets, records, security};

const DOCUMENT: &str = include_str!("../../../../docs/gateway.md");

/// Each with the last version that is translated.
const TRANSLATED: [(ApiKey, i16); 20] = [
    (ApiKey::Produce, 2),
    (ApiKey::Fetch, 9),
    (ApiKey::ListOffsets, 0),
    (ApiKey::OffsetCommit, 2),
    (ApiKey::OffsetFetch, 0),
    (ApiKey::JoinGroup, 1),
    (ApiKey::CreateTopics, 1),
    (ApiKey::DeleteTopics, 0),
    (ApiKey::OffsetForLeaderEpoch, 1),
    (ApiKey::WriteTxnMarkers, 0),
    (ApiKey::DescribeAcls, 0),
    (ApiKey::CreateAcls, 0),
    (ApiKey::DeleteAcls, 0),
    (ApiKey::DescribeConfigs, 0),
    (ApiKey::AlterReplicaLogDirs, 0),
    (ApiKey::DescribeLogDirs, 0),
    (ApiKey::CreateDelegationToken, 0),
    (ApiKey::RenewDelegationToken, 0),
    (ApiKey::ExpireDelegationToken, 0),
    (ApiKey::DescribeDelegationToken, 0),
];

const DELIBERATE: &[Difference] = &[
    row("Converted fetches", "Fetch, a limit below one record: .records_read[*] is missing"),
    // The case before it has left the first batch in hand.
    row("Converted fetches", "Fetch, from the start: .records_read[*] is missing"),
    row("zstd", "Fetch, zstd: *error_code is 0, and 76"),
    row("zstd", "Fetch, zstd: *high_watermark is 3, and -1"),
    row("zstd", "Fetch, zstd: .records_read[*and missing"),
    row("Cut-off or empty records", "Produce, half a batch: *error_code is 2, and 0"),
    row("Cut-off or empty records", "Produce, no records: *error_code is 2, and 0"),
    row("Cut-off or empty records", "Produce, no records: *error_code is 87, and 0"),
    row("Errors at v0", "Produce, acks of 2: *error_code is -1, and 21"),
    row("Errors at v0", "Produce, no key in a compacted topic: *error_code is 2, and 87"),
    row("ListOffsets v0 by time", "ListOffsets, a time *old_style_offsets[*and missing"),
    row("Group names at v0", "OffsetCommit, * group name: *error_code is 24"),
    row("Group names at v0", "OffsetFetch, after * group name: *error_code is 24"),
    row(
        "Group names at v0",
        "OffsetFetch, after a slash in the group name: *committed_offset is -1, and 100",
    ),
    row("DescribeConfigs v0", "DescribeConfigs, *is_default is true, and false"),
    row("Kafka 4's own ways", "DescribeConfigs, *configs[*] is there, and missing"),
    row("Kafka 4's own ways", "DescribeConfigs, all of a topic: *configs[message.*] is missing, and there"),
    row("Kafka 4's own ways", "DescribeConfigs, all of a topic: *[message.timestamp.after.max.ms].value"),
    row("Kafka 4's own ways", "CreateTopics, wrong: .topics[twice again] is missing"),
];

/// Those that Ottla's broker does not serve, and so no other script sends.
fn others(side: &mut Side) {
    side.ask("none", &WriteTxnMarkersRequest::default(), 0);
    side.ask("none", &AlterReplicaLogDirsRequest::default(), 0);
    side.ask("with no login", &CreateDelegationTokenRequest::default(), 0);
    side.ask("with no login", &RenewDelegationTokenRequest::default(), 0);
    side.ask("with no login", &ExpireDelegationTokenRequest::default(), 0);
    side.ask("with no login", &DescribeDelegationTokenRequest::default(), 0);
}

fn transcript(cluster: &Cluster, address: String, versions: &Advertised) -> Vec<Exchange> {
    let mut side = Side::new(cluster, address, versions);
    [records::run, groups::run, offsets::run, admin::run, security::run, others]
        .iter()
        .for_each(|run| run(&mut side));
    side.assert_all_covered();
    let is_translated =
        |it: &Exchange| versions.get(&(it.api as i16)).is_some_and(|all| all.contains(&it.version));
    side.exchanges.into_iter().filter(is_translated).collect()
}

#[test]
fn old_versions_are_answered_through_the_gateway_as_by_kafka_3_9_but_for_the_documented_differences() {
    let versions: &Advertised = &TRANSLATED.iter().map(|(key, last)| (*key as i16, 0..=*last)).collect();
    let (ours, theirs) = std::thread::scope(|scope| {
        let theirs = scope.spawn(|| {
            let kafka = Cluster::single(Program::Kafka(Kafka::V3_9), SETTINGS);
            transcript(&kafka, kafka.bootstrap(), versions)
        });
        let kafka = Cluster::single(Program::Kafka(Kafka::V4), SETTINGS);
        let gateway = Gateway::start(&kafka);
        (transcript(&kafka, gateway.address_of(1), versions), theirs.join().unwrap())
    });
    compare(&ours, &theirs, DELIBERATE, DOCUMENT);
}
