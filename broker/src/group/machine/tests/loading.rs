use ottla_wire::ids::ProducerId;
use ottla_wire::offsets_topic::consumer_protocol::Assignment;

use ottla_wire::offsets_topic::Entry;

use super::*;

fn entry(offset: Option<i64>) -> Entry {
    let commit = offset.map(|offset| Commit { offset: Offset(offset), ..Commit::default() });
    Entry::Offset { group: "g".into(), partition: partition("t"), commit }
}

fn loaded(log: Vec<Logged>) -> Bench {
    let mut bench = Bench::new();
    bench.start_loading();
    bench.event(Event::Replay(log));
    bench.event(Event::Loaded);
    bench
}

#[test]
fn a_restart_forces_no_rebalance() {
    let mut bench = Bench::new();
    let (leader, follower) = bench.pair(join(), join());
    let before = bench.ask(Request::Describe);
    bench.pass(SESSION_MS - 1);
    bench.restart();
    bench.pass(SESSION_MS - 1);
    assert_eq!((bench.heartbeat(&leader), bench.ask(commit(&follower, "t", 1))), (DONE, DONE));
    assert_eq!(bench.ask(Request::Describe), before);
    bench.pass(SESSION_MS);
    assert_eq!(bench.state(), State::Empty);
}

/// KAFKA-5600.
#[test]
fn until_the_log_is_read_to_its_end_the_answer_is_loading_and_never_none() {
    let mut bench = Bench::new();
    bench.start_loading();
    for offset in 1..=3 {
        let fetch = Request::Fetch { partitions: Some(vec![partition("t")]), require_stable: false };
        assert_eq!(bench.ask(fetch), Err(CoordinatorLoadInProgress));
        assert_eq!(bench.machine.list(), Err(CoordinatorLoadInProgress));
        bench.event(Event::Replay(vec![Logged::Entry(entry(Some(offset)))]));
    }
    assert_eq!(bench.heartbeat(&outsider()), DONE);
    bench.event(Event::Loaded);
    assert_eq!(bench.offsets(), "t-0=3");
}

/// KAFKA-4704.
#[test]
fn a_commit_after_a_groups_tombstone_survives_a_restart() {
    let mut bench = Bench::new();
    let member = bench.first_member(join());
    bench.send(leave(&member));
    assert_eq!(bench.ask(Request::Delete), DONE);
    bench.send(commit(&outsider(), "t", 9));
    bench.restart();
    assert_eq!(bench.offsets(), "t-0=9");
}

/// KAFKA-8069.
#[test]
fn a_stored_expiry_of_minus_one_has_not_passed() {
    let mut bench = Bench::new();
    let commit = Some(Commit { offset: Offset(9), committed_at: bench.now.clock, ..Commit::default() });
    let old = ClusterVersion::of("2.0".parse().unwrap());
    let entry = Entry::Offset { group: "g".into(), partition: partition("t"), commit };
    assert!(entry.encode(old).unwrap().unwrap().1.unwrap().ends_with(&[0xff; 8]));
    bench.log.extend(
        records::encode(&[Logged::Entry(entry)], old, old.format(), bench.now.clock).unwrap().concat(),
    );
    bench.restart();
    bench.pass(DAY_MS / 2);
    assert_eq!(bench.offsets(), "t-0=9");
}

#[test]
fn a_transactions_commit_counts_once_it_commits_and_if_nothing_later_has_come() {
    let producer = ottla_wire::ids::ProducerIdAndEpoch { id: ProducerId(1), epoch: 0 };
    let plain = |offset| Logged::Entry(entry(offset));
    let pending = || Logged::InTransaction(producer, entry(Some(7)));
    let end = |committed| {
        Logged::TransactionEnd(producer, ottla_wire::records::Marker { committed, coordinator_epoch: 0 })
    };
    for (log, expected) in [
        (vec![plain(Some(1)), pending()], "t-0=1"),
        (vec![plain(Some(1)), pending(), end(false), end(true)], "t-0=1"),
        (vec![plain(Some(1)), pending(), end(true)], "t-0=7"),
        (vec![pending(), plain(Some(2)), end(true)], "t-0=2"),
        (vec![pending(), plain(None), end(true)], ""),
    ] {
        assert_eq!(loaded(log).offsets(), expected);
    }
    let fetch = Request::Fetch { partitions: Some(vec![partition("t")]), require_stable: true };
    let unstable = Fetched { partition: partition("t"), commit: Err(UnstableOffsetCommit) };
    assert_eq!(loaded(vec![pending()]).ask(fetch), Ok(Answer::Offsets(vec![unstable])));
}

#[test]
fn logs_that_kafka_wrote_give_the_offsets_that_kafka_gave() {
    for (release, group, expected) in [
        ("0.8.2.2", "raw-v1", &[20, 21, 22][..]),
        ("0.9.0.1", "new-consumer", &[100, 101, 102]),
        ("3.8.0", "new-consumer", &[100, 101, 102]),
        ("3.8.0", "txn-group", &[42]),
    ] {
        let mut bench = Bench::new();
        for partition in [3, 4] {
            let folder = format!("{}/../tests/reference/kafka-{release}/log-dir", env!("CARGO_MANIFEST_DIR"));
            bench.log.extend(
                std::fs::read(format!("{folder}/__consumer_offsets-{partition}/{:020}.log", 0)).unwrap(),
            );
        }
        bench.restart();
        let offsets: Vec<_> = bench.commits_of(group).iter().map(|(_, commit)| commit.offset.0).collect();
        assert_eq!(offsets, expected, "{release} {group}");
    }
}

#[test]
fn a_damaged_log_is_an_error_that_names_the_place() {
    let mut bench = Bench::new();
    bench.send(commit(&outsider(), "t", 9));
    *bench.log.last_mut().unwrap() ^= 1;
    assert_eq!(records::decode(&bench.log, Offset(40)).unwrap_err().offset, Offset(40));
}

#[test]
fn a_large_write_is_split_into_batches_that_any_log_takes() {
    let mut bench = Bench::new();
    let offsets = (0..50_000).map(|index| new_offset(partition("t").topic.partition(index), 1)).collect();
    bench.send(Request::Commit { caller: outsider(), retention: None, offsets });
    assert!(ottla_wire::records::batches(&bench.log).all(|batch| batch.unwrap().header.size < 100_000));
    bench.restart();
    assert_eq!(bench.commits_of("g").len(), 50_000);
}

#[test]
fn a_strangers_record_is_passed_over_but_an_unreadable_offset_is_an_error() {
    use ottla_wire::records::{Codec, Record, build};
    let decode = |key| {
        let record = Record { key, value: Some(b"hello"), ..Record::default() };
        records::decode(&build(ClusterVersion::CURRENT.format(), Codec::None, [record]).unwrap(), Offset(0))
    };
    assert_eq!(decode(None).unwrap(), (vec![], Offset(1)));
    let (key, _) = entry(None).encode(ClusterVersion::CURRENT).unwrap().unwrap();
    assert!(decode(Some(&key)).is_err());
}

/// The last coordinator may have released the claim in a round that it never stored.
#[test]
fn a_new_coordinator_of_a_bridged_group_hands_out_no_stored_assignment_before_it_has_seen_its_claims() {
    let sync_after_failover = |bridged: &[&str]| {
        let mut bench = Bench::new();
        let ticket = bench.send(Request::Join(join()));
        let member = caller(&bench.joined(ticket), &join());
        let mut assignment = Assignment::default();
        assignment.partitions.insert("t".into(), vec![0]);
        let assignments = vec![(member.name.id.clone(), assignment.encode().unwrap())];
        let sync = Request::Sync(Sync { caller: member, assignments, ..Sync::default() });
        bench.ask(sync.clone()).unwrap();

        bench.start_loading();
        bench.event(Event::Notice(Notice::Bridged(bridged.iter().map(|name| name.to_string()).collect())));
        bench.event(Event::Loaded);
        bench.ask(sync).err()
    };
    assert_eq!([sync_after_failover(&["g"]), sync_after_failover(&[])], [Some(RebalanceInProgress), None]);
}
