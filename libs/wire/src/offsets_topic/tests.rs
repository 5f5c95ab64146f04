use super::consumer_protocol::{Assignment, Subscription};
use super::*;
use crate::ids::{LeaderEpoch, Offset, Timestamp};

struct Recorded {
    key: Bytes,
    value: Option<Bytes>,
    formatted: String,
    entry: Entry,
}

fn recorded(release: &str) -> Vec<Recorded> {
    let path =
        format!("{}/../../tests/reference/kafka-{release}/offsets-topic.jsonl", env!("CARGO_MANIFEST_DIR"));
    let row = |line: &str| {
        let row: serde_json::Value = serde_json::from_str(line).unwrap();
        let bytes = |name: &str| row[name].as_str().map(|digits| Bytes::from(hex::decode(digits).unwrap()));
        let (key, value) = (bytes("key_hex").unwrap(), bytes("value_hex"));
        let entry = Entry::decode(&key, value.as_deref()).unwrap().unwrap();
        Recorded { key, value, formatted: row["formatted"].as_str().unwrap().into(), entry }
    };
    std::fs::read_to_string(path).unwrap().lines().map(row).collect()
}

fn version(release: &str) -> ClusterVersion {
    ClusterVersion::of(release.parse().unwrap())
}

fn stable_group() -> GroupRecord {
    match recorded("3.8.0").remove(0).entry {
        Entry::Group { record: Some(record), .. } => record,
        other => panic!("{other:?}"),
    }
}

fn through(entry: &Entry, release: &str) -> Option<(Option<u8>, Entry)> {
    let (key, value) = entry.encode(version(release)).unwrap()?;
    Some((value.as_ref().map(|value| value[1]), Entry::decode(&key, value.as_deref()).unwrap().unwrap()))
}

#[test]
fn recorded_entries_say_what_kafka_says_and_encode_to_the_same_bytes() {
    for release in ["0.8.2.2", "0.9.0.1", "3.8.0"] {
        let rows = recorded(release);
        assert!(rows.len() >= 15);
        for Recorded { key, value, formatted, entry } in rows {
            let expected = match &entry {
                Entry::Offset { group, partition, commit: Some(commit) } => vec![
                    format!("[{group},{},{}]", partition.topic, partition.partition),
                    format!("{}{},", if release == "3.8.0" { "offset=" } else { "[" }, commit.offset),
                    commit.committed_at.to_string(),
                    commit.metadata.clone(),
                ],
                Entry::Group { record: Some(record), .. } => {
                    record.members.iter().map(|m| m.id.clone()).collect()
                }
                _ => vec!["NULL".into()],
            };
            assert!(expected.iter().all(|part| formatted.contains(part)), "{expected:?} in {formatted}");
            assert_eq!(entry.encode(version(release)), Ok(Some((key, value))), "{formatted}");
        }
    }
}

#[test]
fn each_release_gets_an_offset_value_that_it_can_read() {
    let entry = |leader_epoch, expires_at| Entry::Offset {
        group: "g".into(),
        partition: Topic::new("t").unwrap().partition(1),
        commit: Some(Commit { offset: Offset(7), leader_epoch, expires_at, ..Commit::default() }),
    };
    let (epoch, expiry) = (Some(LeaderEpoch(2)), Some(Timestamp(9)));
    assert_eq!(through(&entry(epoch, expiry), "0.8.2"), Some((Some(0), entry(None, None))));
    assert_eq!(through(&entry(epoch, None), "2.0"), Some((Some(1), entry(None, None))));
    assert_eq!(through(&entry(epoch, None), "2.1"), Some((Some(3), entry(epoch, None))));
    assert_eq!(through(&entry(epoch, expiry), "3.9"), Some((Some(1), entry(None, expiry))));
}

#[test]
fn each_release_gets_a_group_value_that_it_can_read() {
    let entry = |record| Entry::Group { group: "g".into(), record };
    let mut record = stable_group();
    record.members[0].instance_id = Some("static".into());
    let full = entry(Some(record.clone()));
    assert_eq!(through(&full, "2.3"), Some((Some(3), full.clone())));
    record.members[0].instance_id = None;
    assert_eq!(through(&full, "2.1"), Some((Some(2), entry(Some(record.clone())))));
    record.since = None;
    assert_eq!(through(&full, "0.10.1"), Some((Some(1), entry(Some(record.clone())))));
    record.members[0].rebalance_timeout_ms = 45_000;
    assert_eq!(through(&full, "0.9.0"), Some((Some(0), entry(Some(record)))));
    assert_eq!(through(&full, "0.8.2"), None);
    assert_eq!(through(&entry(Some(GroupRecord::default())), "0.10.0"), Some((None, entry(None))));
}

#[test]
fn versions_that_are_never_written_are_read() {
    let bytes = |digits: &str| hex::decode(digits.replace(' ', "")).unwrap();
    let commit =
        Commit { offset: Offset(7), metadata: "m".into(), committed_at: Timestamp(9), ..Commit::default() };
    for value in [
        "0002 0000000000000007 00016d 0000000000000009",
        "0004 0000000000000007 ffffffff 026d 0000000000000009 00",
    ] {
        assert_eq!(Commit::decode(&bytes(value)), Ok(commit.clone()));
    }
    let member = |id| format!("02{id} 00 01 01 00000001 00000002 02aa 01 01 05 02 beef");
    let value = format!("0004 0263 00000003 0272 0261 0000000000000009 03 {} {} 00", member(61), member(62));
    let group = GroupRecord::decode(&bytes(&value)).unwrap();
    assert_eq!(
        (group.generation, group.protocol.as_deref(), group.since),
        (3, Some("r"), Some(Timestamp(9)))
    );
    assert_eq!((&*group.members[1].id, &group.members[1].subscription[..]), ("b", &[0xaa][..]));
}

#[test]
fn later_kinds_of_key_are_passed_over_but_later_values_are_errors() {
    assert_eq!(Entry::decode(b"\0\x03\0\x01g", Some(b"anything")), Ok(None));
    assert_eq!(Entry::decode(b"\0\x01\0\x01g\0\x02..\0\0\0\0", None), Ok(None));
    let error = EntryError::Version { what: "group value", version: 5 };
    assert_eq!(Entry::decode(b"\0\x02\0\x01g", Some(b"\0\x05")), Err(error));
}

#[test]
fn every_cut_record_is_an_error() {
    for Recorded { key, value, .. } in recorded("3.8.0") {
        let value = value.unwrap();
        assert!((0..key.len()).all(|end| Entry::decode(&key[..end], Some(&value)).is_err()));
        assert!((0..value.len()).all(|end| Entry::decode(&key, Some(&value[..end])).is_err()));
    }
    assert!(Subscription::decode(b"\0\0\x7f\xff\xff\xff").is_err());
}

#[test]
fn a_name_too_long_to_store_is_an_error() {
    let entry = Entry::Group { group: "g".repeat(MAX_TEXT_BYTES + 1), record: None };
    assert_eq!(entry.encode(ClusterVersion::CURRENT), Err(EntryError::TooLong(MAX_TEXT_BYTES + 1)));
}

#[test]
fn a_java_consumers_blobs_are_read() {
    let member = stable_group().members.remove(0);
    let subscription = Subscription::decode(&member.subscription).unwrap();
    let assignment = Assignment::decode(&member.assignment).unwrap();
    assert_eq!(subscription.topics, ["weblogs"]);
    assert_eq!(assignment.partitions, [("weblogs".to_owned(), vec![0, 1, 2])].into());
    assert_eq!(Subscription::decode(&subscription.encode().unwrap()), Ok(subscription));
    assert_eq!(Assignment::decode(&assignment.encode().unwrap()), Ok(assignment));
    assert_eq!(Assignment::decode(&[]), Ok(Assignment::default()));
}
