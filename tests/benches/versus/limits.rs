//! How near a throttled move and a client under a quota come to the rate that was set. Ottla alone.

use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::messages::DescribeLogDirsRequest;
use ottla_tests::{Broker, Cluster, Program, ZooKeeper, ZooKeeperRelease, until};
use ottla_wire::envelope;
use ottla_wire::records::{self, Codec};
use ottla_wire::version::Format;
use serde_json::{Value, json};

use crate::gauge::{poll, seconds};
use crate::load::{Batch, encode, fetch_request};
use crate::report::Report;
use crate::side::{SETTINGS, end_of};

const RATE: usize = 5_000_000;
/// Each measure is of as many bytes as the rate allows in this time.
const SECONDS: usize = 8;

/// As `kafka-configs --zookeeper` does it. Returns once each broker has logged `sign`.
fn store(cluster: &Cluster, entity: &str, settings: Value, sign: &str) {
    let znodes = cluster.zookeeper.znodes();
    znodes.set(&format!("/config/{entity}"), json!({"version": 1, "config": settings}).to_string());
    let notice = format!("/config/changes/config_change_{:010}", znodes.children("/config/changes").len());
    znodes.set(&notice, json!({"version": 2, "entity_path": entity}).to_string());
    until(sign, || cluster.brokers.iter().all(|broker| broker.log().contains(sign)));
}

fn size_on(broker: &Broker) -> usize {
    let dirs = broker.connect().call(&DescribeLogDirsRequest::default().with_topics(None), 2).results;
    dirs.iter()
        .flat_map(|dir| &dir.topics)
        .flat_map(|topic| &topic.partitions)
        .map(|it| it.partition_size as usize)
        .sum()
}

/// Repeats a step that gives the bytes which it moved, as fast as the broker lets it. What the quota had saved up
/// goes first, and is not measured.
fn rate_of(mut step: impl FnMut() -> usize) -> f64 {
    let start = Instant::now();
    while start.elapsed() < Duration::from_secs(2) {
        step();
    }
    let (start, mut bytes) = (Instant::now(), 0);
    while bytes < RATE * SECONDS {
        bytes += step();
    }
    bytes as f64 / start.elapsed().as_secs_f64()
}

pub fn run(report: &mut Report, _: &mut [Program]) {
    let mut note = |work: &str, rate: f64| {
        let percent = 100.0 * rate / RATE as f64;
        report.row(&format!("{work}, at {} MB/s", RATE / 1_000_000), "% of it").add(Program::Ottla, percent);
        assert!((80.0..=120.0).contains(&percent), "{work} is at {percent:.0}% of the rate that was set");
    };
    let cluster = Cluster::start(ZooKeeper::start(ZooKeeperRelease::V3_8), Program::Ottla, 2, SETTINGS);
    let listed = [
        ("leader.replication.throttled.replicas", "0:1"),
        ("follower.replication.throttled.replicas", "0:2"),
    ];
    cluster.create_topic("t", 1, 1, &listed);
    let (leader, batch) = (&cluster.brokers[0], Batch::new(Format::V2, Codec::None, 1024, 16));
    let (mut wire, stream) = (leader.connect(), batch.produce(&leader.address(), "t", 0, -1));
    let mut write = || {
        wire.send_bytes(&stream.frame).expect("a write");
        let answer = wire.receive_frame().expect("an answer");
        assert!(stream.error_at.is_some_and(|at| answer[at..at + 2] == [0, 0]));
        batch.bytes.len()
    };
    end_of(leader, "t", 0);
    (0..RATE * SECONDS / batch.bytes.len()).for_each(|_| _ = write());

    let rate = RATE.to_string();
    let rates =
        json!({"leader.replication.throttled.rate": rate, "follower.replication.throttled.rate": rate});
    store(&cluster, "brokers/<default>", rates, "follower.replication.throttled.rate is now");
    let (bytes, plan) = (
        size_on(leader),
        json!({"version": 1, "partitions": [{"topic": "t", "partition": 0, "replicas": [1, 2]}]}),
    );
    let znodes = cluster.zookeeper.znodes();
    let took = seconds(|| {
        znodes.set("/admin/reassign_partitions", plan.to_string());
        poll(Duration::from_millis(20), || size_on(&cluster.brokers[1]) == bytes);
    });
    note("A throttled move", bytes as f64 / took);

    store(
        &cluster,
        "clients/bench",
        json!({"producer_byte_rate": rate, "consumer_byte_rate": rate}),
        "quotas are now set",
    );
    note("A producer under a quota", rate_of(write));
    let (mut wire, mut offset) = (leader.connect(), 0);
    let end = end_of(leader, "t", 0);
    let read = || {
        wire.send_bytes(&encode(&fetch_request("t", 0, offset, 0), 11)).expect("a fetch");
        let answer = envelope::decode_fetch_response(wire.receive_frame().expect("an answer").slice(4..), 11);
        let records: Bytes =
            answer.expect("an answer").responses.remove(0).partitions.remove(0).records.unwrap_or_default();
        let whole: Vec<_> = records::batches(&records).map_while(Result::ok).map(|it| it.header).collect();
        offset = whole.last().map_or(offset, |last| last.next_offset().0 % end);
        whole.iter().map(|header| header.size).sum()
    };
    note("A consumer under a quota", rate_of(read));
}
