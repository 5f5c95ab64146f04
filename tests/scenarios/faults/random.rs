//! Real clients at work while faults are dealt at random. `OTTLA_FAULTS` sets how many (one of each
//! kind by default), and `OTTLA_FAULT_SEED` repeats a run's choices, though not its timing.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{OffsetCommitRequest, OffsetFetchRequest};
use ottla_tests::{Client, Codec, Counter, Kafka, Producer, Wire, text, until};

use super::history::{Logs, PER_PRODUCER, numbers_in};
use super::nemesis::{FAULTS, PARTITIONS, TOPIC, deal};
use super::stage::{Stage, stored};

const FOR_EVER_MS: i32 = 900_000;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect("a number"))
}

/// Ends the clients' threads when the faults end, by a panic too.
struct Finish<'a>(&'a AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn nothing_acknowledged_is_lost_reordered_or_doubled_and_replicas_end_identical() {
    let count = setting("OTTLA_FAULTS").map_or(FAULTS.len(), |count| count as usize);
    let seed = setting("OTTLA_FAULT_SEED").unwrap_or(fastrand::u64(..));
    eprintln!("OTTLA_FAULT_SEED={seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let mut stage = Stage::start(
        3,
        &[("leader.imbalance.check.interval.seconds", "5"), ("offsets.topic.segment.bytes", "20000")],
    );
    stage.cluster.create_topic(TOPIC, PARTITIONS as usize, 3, &[("segment.bytes", "100000")]);

    let at = stage.cluster.endpoints();
    let java = Client::Java(Kafka::V4).at(&at).with("request.timeout.ms", 3000);
    let librdkafka = Client::Librdkafka.at(&at).with("reconnect.backoff.max.ms", 500);
    // The old producer is not idempotent, so it must not retry, and it keeps one request in flight.
    let old = Client::KafkaPython(Some("0.8.2"))
        .at(&at)
        .with("retries", 0)
        .with("max_in_flight_requests_per_connection", 1);
    let mut producers = [
        java.clone()
            .codec(Codec::Lz4)
            .with("delivery.timeout.ms", FOR_EVER_MS)
            .with("max.block.ms", FOR_EVER_MS),
        librdkafka
            .clone()
            .codec(Codec::Zstd)
            .with("enable.idempotence", true)
            .with("message.timeout.ms", FOR_EVER_MS)
            .with("request.timeout.ms", 3000),
        old.with("request_timeout_ms", 3000).with("linger_ms", 20).with("max_block_ms", FOR_EVER_MS),
    ]
    .map(|setup| setup.producer(TOPIC));
    let mut consumers = [
        java.with("session.timeout.ms", 6000).auto_commit().consumer("java", TOPIC),
        librdkafka.with("session.timeout.ms", 6000).auto_commit().consumer("librdkafka", TOPIC),
    ];
    consumers.iter_mut().for_each(|consumer| consumer.wait_for_partitions(PARTITIONS as usize));

    // Like Kafka, a broker lets a producer that it does not know start anywhere, so a first batch can be overtaken.
    for (producer, first) in producers.iter_mut().zip((0..).step_by(PER_PRODUCER as usize)).take(2) {
        producer.send_numbered(first..first + PARTITIONS, PARTITIONS);
        producer.flush();
    }

    let mut counter = Counter::start(&stage.cluster, TOPIC);
    counter.await_progress();

    let (done, started) = (AtomicBool::new(false), Instant::now());
    let commits = thread::scope(|scope| {
        let _finish = Finish(&done);
        for (producer, first) in producers.iter_mut().zip((0..).step_by(PER_PRODUCER as usize)) {
            let done = &done;
            scope.spawn(move || keep_producing(producer, first + PARTITIONS, done));
        }
        let committer = scope.spawn(|| keep_committing(&at.bootstrap, &done));
        let mut deck = Vec::new();
        for _ in 0..count {
            if deck.is_empty() {
                deck = FAULTS.to_vec();
                random.shuffle(&mut deck);
            }
            eprint!("at {:.0?}: ", started.elapsed());
            deal(deck.pop().unwrap(), &mut stage, &mut random);
        }
        stage.await_health();
        done.store(true, Ordering::Relaxed);
        committer.join().unwrap()
    });

    // The idempotent producers may retry for as long as it takes, so nothing of theirs may fail.
    producers[..2].iter_mut().for_each(Producer::flush);
    producers[2].settle();
    let acked: Vec<_> = producers.iter_mut().flat_map(|producer| producer.acked().to_vec()).collect();
    for consumer in &mut consumers {
        until("a consumer to read all that was acknowledged", || {
            let read: BTreeSet<_> = consumer.records().iter().map(|read| read.record.number()).collect();
            acked.iter().all(|acked| read.contains(&acked.record.number()))
        });
    }
    stage.await_health();
    let names: Vec<_> = (0..PARTITIONS).map(|number| format!("{TOPIC}-{number}")).collect();
    let brokers = &stage.cluster.brokers;
    until("the replicas to be identical", || {
        names
            .iter()
            .all(|name| brokers.windows(2).all(|pair| stored(&pair[0], name) == stored(&pair[1], name)))
    });
    let logs = Logs(names.iter().map(|name| numbers_in(&stored(&brokers[0], name))).collect());
    let counted_meanwhile = counter.total();
    counter.assert_total(logs.0.iter().map(Vec::len).sum());
    eprintln!("{counted_meanwhile} of them by the time that the other consumers had read all");
    let breaches = logs.breaches(&acked, &consumers.each_mut().map(|consumer| consumer.records()));
    assert!(
        breaches.is_empty(),
        "{} breaches, first {:?}",
        breaches.len(),
        &breaches[..breaches.len().min(10)]
    );
    assert!(commits > 0 && !producers[2].acked().is_empty());
    assert!(brokers.iter().all(|broker| !broker.log().contains("panicked")));
    eprintln!(
        "{} acknowledgements gave no offset",
        acked.iter().filter(|acked| acked.offset.is_none()).count()
    );
    let (time, records, failed) = (started.elapsed(), acked.len(), producers[2].failed().len());
    eprintln!(
        "{count} faults in {time:.0?}: {records} records and {commits} commits acknowledged, {failed} old-client writes failed"
    );
}

fn keep_producing(producer: &mut Producer, first: u64, done: &AtomicBool) {
    for next in (first..).step_by(10).take_while(|_| !done.load(Ordering::Relaxed)) {
        producer.send_numbered(next..next + 10, PARTITIONS);
        sleep(Duration::from_millis(100));
    }
}

/// Commits 1, 2, 3 and so on at whichever broker takes them. A broker that takes one is the coordinator,
/// and what it showed just before must not be behind the last that was acknowledged. Returns how many were.
fn keep_committing(bootstrap: &str, done: &AtomicBool) -> usize {
    let asked = OffsetFetchRequestTopic::default().with_name(text(TOPIC)).with_partition_indexes(vec![0]);
    let fetch = OffsetFetchRequest::default().with_group_id(text("rising")).with_topics(Some(vec![asked]));
    let (mut next, mut acknowledged, mut count) = (0, -1, 0);
    for address in bootstrap.split(',').cycle().take_while(|_| !done.load(Ordering::Relaxed)) {
        sleep(Duration::from_millis(20));
        let Ok(mut wire) = Wire::open(address).and_then(|wire| wire.with_timeout(Duration::from_secs(2)))
        else {
            continue;
        };
        let Ok(before) = wire.try_call(&fetch, 5) else { continue };
        let Some(shown) = before
            .topics
            .first()
            .map(|topic| &topic.partitions[0])
            .filter(|p| (before.error_code, p.error_code) == (0, 0))
        else {
            continue;
        };
        next += 1;
        let offset = OffsetCommitRequestPartition::default().with_committed_offset(next);
        let topic = OffsetCommitRequestTopic::default().with_name(text(TOPIC)).with_partitions(vec![offset]);
        let commit = OffsetCommitRequest::default().with_group_id(text("rising")).with_topics(vec![topic]);
        if wire.try_call(&commit, 5).is_ok_and(|answer| answer.topics[0].partitions[0].error_code == 0) {
            assert!(
                shown.committed_offset >= acknowledged,
                "commit {acknowledged} was lost: {address} showed {}",
                shown.committed_offset
            );
            (acknowledged, count) = (next, count + 1);
        }
    }
    count
}
