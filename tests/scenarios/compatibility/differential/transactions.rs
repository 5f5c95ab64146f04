//! A transaction's life, and every way of being out of step with it.

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use kafka_protocol::messages::*;
use ottla_tests::{Identity, Transactor, text, until};

use super::groups::Member;
use super::side::Side;

const TOPIC: &str = "ledger";
const FIRST: (&str, i32) = (TOPIC, 0);
const SECOND: (&str, i32) = (TOPIC, 1);
const TIMEOUT_MS: i32 = 600_000;

fn describe(ids: &[&str]) -> DescribeTransactionsRequest {
    DescribeTransactionsRequest::default().with_transactional_ids(ids.iter().map(|id| text(id)).collect())
}

/// Until its markers are written, and that is stored.
fn await_end(side: &mut Side, id: &str) {
    until("the transaction to end", || {
        !side.wire.call(&describe(&[id]), 0).transaction_states[0].transaction_state.starts_with("Prepare")
    });
}

/// A producer at epoch 1 with nothing open, and the ways of being some other producer.
fn producers(side: &Side, id: &str) -> (Identity, [(&'static str, Identity); 5]) {
    Transactor::start(side.cluster, id, TIMEOUT_MS);
    let it = Transactor::start(side.cluster, id, TIMEOUT_MS).identity;
    let others = [
        ("an earlier epoch", Identity { epoch: 0, ..it.clone() }),
        ("a later epoch", Identity { epoch: 2, ..it.clone() }),
        ("another producer", Identity { producer: 77_777, ..it.clone() }),
        ("an unknown id", Identity { id: "unknown".into(), ..it.clone() }),
        ("an empty id", Identity { id: String::new(), ..it.clone() }),
    ];
    (it, others)
}

fn open(side: &mut Side, it: &Identity) {
    assert_eq!(Transactor::resume(side.cluster, it.clone()).add(&[FIRST]), 0);
}

fn end(side: &mut Side, it: &Identity, commit: bool) {
    assert_eq!(side.wire.call(&it.end(commit), 2).error_code, 0);
    await_end(side, &it.id);
}

/// Up to v3 as a producer asks, and then as a broker does.
fn add(
    it: &Identity,
    partitions: &[(&str, i32)],
    verify_only: bool,
    version: i16,
) -> AddPartitionsToTxnRequest {
    let request = it.add(partitions);
    if version < 4 {
        return request;
    }
    let transaction = AddPartitionsToTxnTransaction::default()
        .with_transactional_id(text(&it.id))
        .with_producer_id(it.producer.into())
        .with_producer_epoch(it.epoch)
        .with_verify_only(verify_only)
        .with_topics(request.v3_and_below_topics);
    AddPartitionsToTxnRequest::default().with_transactions(vec![transaction])
}

pub fn run(side: &mut Side) {
    side.cluster.create_topic(TOPIC, 2, 1, &[]);
    Transactor::start(side.cluster, "first", TIMEOUT_MS);
    until("every coordinator", || {
        let found = side.wire.call(&describe(&["a", "b", "c", "d", "e"]), 0).transaction_states;
        found.iter().all(|it| it.error_code == 105)
    });
    for script in [finds, inits, adds, writes, ends, offsets, markers, descriptions] {
        script(side);
    }
}

fn finds(side: &mut Side) {
    for version in side.versions::<FindCoordinatorRequest>().skip(1) {
        side.ask("a transaction", &super::groups::find(1, "t", version), version);
    }
}

fn inits(side: &mut Side) {
    for version in side.versions::<InitProducerIdRequest>() {
        let id = &format!("init-{version}");
        let first = side.ask("a new id", &Identity::init(id, 1000), version).unwrap();
        side.ask("the same id", &Identity::init(id, TIMEOUT_MS), version);
        side.ask("no timeout", &Identity::init(id, 0), version);
        side.ask("too long a timeout", &Identity::init(id, 900_001), version);
        let from = |producer: i64, epoch| {
            Identity::init(id, TIMEOUT_MS).with_producer_id(producer.into()).with_producer_epoch(epoch)
        };
        if version >= 3 {
            for (case, epoch) in
                [("its own epoch", 1), ("that again", 1), ("an earlier epoch", 0), ("a later epoch", 9)]
            {
                side.ask(case, &from(first.producer_id.0, epoch), version);
            }
            side.ask("another producer", &from(77_777, 2), version);
        }
        let old = Transactor::start(side.cluster, id, TIMEOUT_MS).identity;
        open(side, &old);
        let new = Transactor::start(side.cluster, id, TIMEOUT_MS).identity;
        side.note::<InitProducerIdRequest>("over an open transaction", version, &new.epoch);
    }
}

fn adds(side: &mut Side) {
    for version in side.versions::<AddPartitionsToTxnRequest>() {
        let (it, others) = producers(side, &format!("add-{version}"));
        for verify_only in [true, false, true].into_iter().filter(|verify_only| !verify_only || version >= 4)
        {
            let mut ask = |case: &str, it: &Identity, partitions: &[(&str, i32)]| {
                side.ask(
                    &format!("{case}, verifying {verify_only}"),
                    &add(it, partitions, verify_only, version),
                    version,
                );
            };
            others.iter().for_each(|(case, other)| ask(case, other, &[FIRST]));
            ask("an unknown partition", &it, &[FIRST, (TOPIC, 9), ("unknown", 0)]);
            ask("a partition", &it, &[FIRST]);
            ask("it again", &it, &[FIRST]);
        }
        if version < 4 {
            side.ask("an internal topic", &it.add(&[FIRST, ("__consumer_offsets", 0)]), version);
        }
        end(side, &it, false);
    }
    for version in side.versions::<AddOffsetsToTxnRequest>() {
        let (it, others) = producers(side, &format!("add-offsets-{version}"));
        others.iter().for_each(|(case, other)| drop(side.ask(case, &other.add_offsets("g"), version)));
        side.ask("a group", &it.add_offsets("g"), version);
        end(side, &it, false);
    }
}

fn writes(side: &mut Side) {
    for version in side.versions::<ProduceRequest>().filter(|version| *version >= 3) {
        let (it, others) = producers(side, &format!("write-{version}"));
        side.ask("before its transaction", &it.produce(FIRST, 0, 1), version);
        open(side, &it);
        for (case, other) in &others {
            side.ask(&format!("a transaction of {case}"), &other.produce(FIRST, 0, 1), version);
        }
        side.ask("no transactional id", &it.produce(FIRST, 0, 1).with_transactional_id(None), version);
        side.ask("a partition that was not added", &it.produce(SECOND, 0, 1), version);
        side.ask("a transaction's first batch", &it.produce(FIRST, 0, 1), version);
        side.ask("a transaction's second batch", &it.produce(FIRST, 1, 2), version);
        side.ask("a gap in a transaction", &it.produce(FIRST, 5, 3), version);
        end(side, &it, version % 2 == 0);
        side.ask("after its transaction", &it.produce(FIRST, 2, 3), version);
    }
}

fn ends(side: &mut Side) {
    for version in side.versions::<EndTxnRequest>() {
        let (it, others) = producers(side, &format!("end-{version}"));
        side.ask("with nothing open", &it.end(true), version);
        for commit in [true, false] {
            open(side, &it);
            others.iter().for_each(|(case, other)| drop(side.ask(case, &other.end(commit), version)));
            side.ask("an open transaction", &it.end(commit), version);
            await_end(side, &it.id);
            side.ask("the same again", &it.end(commit), version);
            side.ask("the opposite", &it.end(!commit), version);
        }
    }
}

fn offsets(side: &mut Side) {
    for version in side.versions::<TxnOffsetCommitRequest>() {
        let group = &format!("in-transaction-{version}");
        let (it, others) = producers(side, group);
        let fetch = |side: &mut Side, case: &str| {
            let topic =
                OffsetFetchRequestTopic::default().with_name(text(TOPIC)).with_partition_indexes(vec![0, 1]);
            let request =
                OffsetFetchRequest::default().with_group_id(text(group)).with_topics(Some(vec![topic]));
            side.ask(case, &request, 7);
            side.ask(&format!("{case}, stable"), &request.with_require_stable(true), 7);
        };
        side.ask("before the group is added", &it.commit_offset(group, FIRST, 1), version);
        for (offset, commit) in [(2, false), (3, true)] {
            assert_eq!(side.wire.call(&it.add_offsets(group), 2).error_code, 0);
            others.iter().for_each(|(case, other)| {
                drop(side.ask(case, &other.commit_offset(group, FIRST, 1), version))
            });
            side.ask("an unknown partition", &it.commit_offset(group, (TOPIC, 9), 1), version);
            side.ask("an offset", &it.commit_offset(group, FIRST, offset), version);
            fetch(side, "while a transaction is open");
            end(side, &it, commit);
            fetch(side, "after a transaction");
        }
        if version >= 3 {
            let member = Member::stable(side, &format!("member-{group}"), Some("one"));
            assert_eq!(side.wire.call(&it.add_offsets(&member.group), 2).error_code, 0);
            let outsider = it.commit_offset(&member.group, FIRST, 1);
            let own = outsider.clone().with_member_id(member.id.clone()).with_generation_id(1);
            side.ask("no member of a live group", &outsider, version);
            side.ask("a member", &own, version);
            side.ask("another generation", &own.clone().with_generation_id(2), version);
            side.ask("another member id", &own.clone().with_member_id(text("ghost")), version);
            side.ask(
                "a fenced instance",
                &own.with_member_id(text("ghost")).with_group_instance_id(member.instance),
                version,
            );
            end(side, &it, true);
        }
    }
}

fn markers(side: &mut Side) {
    for version in side.versions::<WriteTxnMarkersRequest>() {
        let mut ask = |case: &str, (topic, partition): (&str, i32), epoch: i16, coordinator_epoch: i32| {
            let topic = WritableTxnMarkerTopic::default()
                .with_name(text(topic))
                .with_partition_indexes(vec![partition]);
            let marker = WritableTxnMarker::default()
                .with_producer_id((88_880 + i64::from(version)).into())
                .with_producer_epoch(epoch)
                .with_coordinator_epoch(coordinator_epoch);
            side.ask(
                case,
                &WriteTxnMarkersRequest::default().with_markers(vec![marker.with_topics(vec![topic])]),
                version,
            );
        };
        for partition in [SECOND, ("__consumer_offsets", 0)] {
            ask("a marker", partition, 3, 5);
            ask("it again", partition, 3, 5);
            ask("an earlier producer epoch", partition, 2, 5);
            ask("an earlier coordinator", partition, 3, 4);
        }
        ask("an unknown partition", (TOPIC, 9), 3, 5);
        ask("a log in an old format", ("old", 0), 3, 5);
        side.ask("no markers", &WriteTxnMarkersRequest::default(), version);
    }
}

fn descriptions(side: &mut Side) {
    side.cluster.create_topic("described", 1, 1, &[]);
    let mut producer = Transactor::start(side.cluster, "described", TIMEOUT_MS);
    assert_eq!([producer.add(&[("described", 0), SECOND]), producer.write(("described", 0), 1)], [0; 2]);

    let topic = |name: &str, numbers: &[i32]| {
        TopicRequest::default().with_name(text(name)).with_partition_indexes(numbers.into())
    };
    let topics = vec![topic("described", &[0, 9]), topic("unknown", &[0]), topic("a/b", &[0])];
    let mut answer = side.wire.call(&DescribeProducersRequest::default().with_topics(topics), 0);
    for it in &mut answer.topics[0].partitions[0].active_producers {
        assert_eq!(std::mem::take(&mut it.producer_id).0, producer.identity.producer);
        it.last_timestamp = it.last_timestamp.signum();
    }
    side.note::<DescribeProducersRequest>("some partitions", 0, &answer);

    let mut answer = side.wire.call(&describe(&["described", "first", "end-0", "write-4", "unknown", ""]), 0);
    for it in &mut answer.transaction_states {
        (it.producer_id, it.transaction_start_time_ms) = (0.into(), it.transaction_start_time_ms.signum());
        it.topics.sort_by(|a, b| a.topic.cmp(&b.topic));
    }
    side.note::<DescribeTransactionsRequest>("some ids", 0, &answer);

    for version in side.versions::<ListTransactionsRequest>() {
        let all = ListTransactionsRequest::default;
        let states = ["Ongoing", "CompleteCommit", "Dead", "Nonsense"].map(text).into();
        let mut cases = vec![
            ("all", all()),
            ("some states", all().with_state_filters(states)),
            ("a producer", all().with_producer_id_filters(vec![producer.identity.producer.into()])),
        ];
        cases.extend((version >= 1).then(|| ("old ones", all().with_duration_filter(3_600_000))));
        for (case, request) in cases {
            let mut answer = side.wire.call(&request, version);
            answer.transaction_states.iter_mut().for_each(|it| it.producer_id = 0.into());
            answer.transaction_states.sort_by(|a, b| a.transactional_id.cmp(&b.transactional_id));
            side.note::<ListTransactionsRequest>(case, version, &answer);
        }
    }
    assert_eq!(producer.end(false), 0);
    await_end(side, "described");
}
