//! The high watermark, the ISR and divergence, with followers held back by SIGSTOP.

use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ListOffsetsRequest, ProduceRequest};
use ottla_tests::{Acked, Broker, Client, Cluster, Kafka, Record, Wire, ZooKeeperRelease, text, until};
use ottla_wire::ids::Timestamp;
use ottla_wire::records::{BatchBuilder, Codec};
use ottla_wire::version::Format;
use serde_json::json;

use super::{await_state, controller_of, three_brokers};
use crate::storage::requests::{
    append, contents, fetch, list_offset, numbered, produce, produce_at, records,
};

fn request(topic: &str, acks: i16, numbers: std::ops::Range<u64>) -> ProduceRequest {
    let partition = PartitionProduceData::default().with_records(Some(records(numbers)));
    let topic = TopicProduceData::default().with_name(text(topic)).with_partition_data(vec![partition]);
    ProduceRequest::default().with_acks(acks).with_timeout_ms(100_000).with_topic_data(vec![topic])
}

/// The error code and the offset that this kind of asker gets for "latest".
fn latest(wire: &mut Wire, topic: &str, replica: i32) -> (i16, i64) {
    let asked = ListOffsetsTopic::default()
        .with_name(text(topic))
        .with_partitions(vec![ListOffsetsPartition::default().with_timestamp(-1)]);
    let request = ListOffsetsRequest::default().with_replica_id(replica.into()).with_topics(vec![asked]);
    let answer = wire.call(&request, 5).topics.remove(0).partitions.remove(0);
    (answer.error_code, answer.offset)
}

fn segment(broker: &Broker, topic: &str) -> Vec<u8> {
    std::fs::read(broker.data_folder().join(format!("{topic}-0/{:020}.log", 0))).unwrap()
}

/// Sessions outlast every pause here, so only the leader can shrink the ISR.
fn patient_cluster(max_lag_ms: &str) -> Cluster {
    let settings = [
        ("zookeeper.session.timeout.ms", "40000"),
        ("replica.lag.time.max.ms", max_lag_ms),
        ("auto.leader.rebalance.enable", "false"),
    ];
    three_brokers(ZooKeeperRelease::V3_8, &settings)
}

#[test]
fn the_isr_shrinks_and_grows_and_acks_all_needs_its_minimum() {
    let mut cluster = patient_cluster("3000");
    cluster.create_topic("t", 1, 2, &[("min.insync.replicas", "2")]);
    let mut wire = cluster.broker(1).connect();
    until("a first commit", || produce(&mut wire, "t", records(0..1), 60_000).error_code == 0);
    let committed = list_offset(&mut wire, "t", -1);

    cluster.broker(2).process().pause();
    // Later writes are appended while the first still waits, and the answers keep their order.
    for (acks, number) in [(-1, 1), (0, 2), (1, 3)] {
        wire.send(&request("t", acks, number..number + 1), 9).unwrap();
    }
    let mut answer =
        || wire.receive::<ProduceRequest>(9).unwrap().responses.remove(0).partition_responses.remove(0);
    let (first, last) = (answer(), answer());
    assert_eq!((first.error_code, last.error_code, last.base_offset), (20, 0, committed + 2));
    assert_eq!(await_state(&cluster, "t", 1, &[1])["leader_epoch"], 0);
    assert_eq!(produce(&mut wire, "t", records(4..5), 60_000).error_code, 19);
    assert_eq!((latest(&mut wire, "t", -1), latest(&mut wire, "t", 2)), ((0, committed), (0, committed + 3)));
    assert_eq!(contents(&fetch(&mut wire, 11, "t", committed, 1 << 20)), []);

    cluster.broker(2).process().resume();
    assert_eq!(await_state(&cluster, "t", 1, &[1, 2])["leader_epoch"], 0);
    until("the rest to be committed", || latest(&mut wire, "t", -1) == (0, committed + 3));

    wire.send(&request("missing", 0, 0..1), 9).unwrap();
    assert!(wire.receive_frame().is_err(), "a failed write with acks=0 closes the connection");
}

/// KAFKA-7897 and KAFKA-2334.
#[test]
fn a_failover_cuts_only_the_uncommitted_tail_and_never_shows_a_smaller_end() {
    let mut cluster = patient_cluster("100000");
    let znodes = cluster.zookeeper.znodes();
    // The controller must be the one broker that stays awake.
    let next = controller_of(&cluster);
    let (old, slow) = (next % 3 + 1, (next + 1) % 3 + 1);
    znodes.set(
        "/brokers/topics/t",
        serde_json::json!({"version": 1, "partitions": {"0": [old, next, slow]}}).to_string(),
    );
    let mut wire = cluster.broker(old).connect();
    for round in 0..5 {
        append(&mut wire, "t", records(round * 2..round * 2 + 1));
        let old_format = numbered(
            BatchBuilder::new(Format::V0, Codec::None),
            round * 2 + 1..round * 2 + 2,
            Timestamp::now(),
        );
        assert_eq!(produce_at(0, &mut wire, "t", old_format, 60_000).error_code, 0);
    }

    cluster.broker(slow).process().pause();
    wire.call(&request("t", 1, 10..12), 9);
    let mut successor = cluster.broker(next).connect();
    until("the successor to have all", || latest(&mut successor, "t", -2) == (0, 12));
    cluster.broker(next).process().pause();
    // Two writes, as the first may still find a fetch waiting.
    wire.call(&request("t", 1, 900..901), 9);
    wire.call(&request("t", 1, 901..902), 9);
    cluster.broker(old).kill();
    znodes.delete(&format!("/brokers/ids/{old}"));
    cluster.broker(next).process().resume();
    until("the new leader", || latest(&mut successor, "t", -1).0 != 6);
    assert_eq!(
        latest(&mut successor, "t", -1),
        (78, -1),
        "its watermark may be behind what clients have seen"
    );

    cluster.broker(slow).process().resume();
    append(&mut successor, "t", records(12..15));
    cluster.broker(old).restart();
    await_state(&cluster, "t", next, &[1, 2, 3]);
    let values: Vec<Vec<u8>> = contents(&fetch(&mut successor, 11, "t", 0, 1 << 20))
        .into_iter()
        .map(|(_, value)| value)
        .filter(|value| value != b"900")
        .collect();
    assert_eq!(values, (0..15).map(|number| number.to_string().into_bytes()).collect::<Vec<_>>());
    assert!(cluster.brokers.iter().all(|broker| segment(broker, "t") == segment(&cluster.brokers[0], "t")));
}

#[test]
fn a_follower_that_fell_behind_retention_starts_again_from_the_leaders_start() {
    let mut cluster = three_brokers(ZooKeeperRelease::V3_8, &[("log.retention.check.interval.ms", "100")]);
    cluster.create_topic("t", 1, 2, &[("segment.bytes", "1000"), ("retention.bytes", "2000")]);
    let mut wire = cluster.broker(1).connect();
    append(&mut wire, "t", records(0..10));
    assert!(cluster.broker(2).stop().success());
    (1..50).for_each(|batch| _ = append(&mut wire, "t", records(batch * 10..batch * 10 + 10)));
    until("retention", || list_offset(&mut wire, "t", -2) > 10);

    cluster.broker(2).restart();
    await_state(&cluster, "t", 1, &[1, 2]);
    assert!(cluster.broker(2).log().contains("behind the leader's retention"));
    assert!(cluster.broker(1).stop().success());
    let mut wire = cluster.broker(2).connect();
    assert_eq!(list_offset(&mut wire, "t", -1), 500);
    assert_eq!(contents(&fetch(&mut wire, 11, "t", 490, 1 << 20)).len(), 10);
}

/// The limit of five requests is on each connection, so the new leader can get any number of later batches.
#[test]
fn a_batch_left_waiting_at_the_old_leader_is_acknowledged_by_the_new_one() {
    let mut cluster = patient_cluster("100000");
    let (znodes, new) = (cluster.zookeeper.znodes(), controller_of(&cluster));
    let (old, absent) = (new % 3 + 1, (new + 1) % 3 + 1);
    let place = |partitions| {
        znodes.set("/brokers/topics/t", json!({"version": 1, "partitions": partitions}).to_string())
    };
    place(json!({"0": [old, new], "1": [old, absent], "2": [new]}));
    await_state(&cluster, "t", old, &[old.min(new), old.max(new)]);
    let java = Client::Java(Kafka::V4).at(&cluster.endpoints());
    let mut producer = java
        .with("linger.ms", 200)
        .with("request.timeout.ms", 100_000)
        .with("delivery.timeout.ms", 200_000)
        .producer("t");
    producer.send_numbered(3..6, 3);
    producer.flush();

    // One request has both partitions, and the second keeps its answer back.
    cluster.broker(absent).kill();
    producer.send_numbered(0..2, 2);
    until("the record to be committed", || list_offset(&mut cluster.broker(old).connect(), "t", -1) == 2);
    let moved = json!({"version": 1, "partitions": [{"topic": "t", "partition": 0, "replicas": [new]}]});
    znodes.set("/admin/reassign_partitions", moved.to_string());
    until("the move to end", || znodes.get("/admin/reassign_partitions").is_none());

    // To find a new partition, the producer reads the metadata.
    place(json!({"0": [new], "1": [old, absent], "2": [new], "3": [new]}));
    for (partition, acked) in [3, 0, 0, 0, 0, 0, 0].into_iter().zip(4..) {
        producer.send([Record { partition, ..Record::numbered(acked as u64 + 10, 1) }]);
        until("a later record to be acknowledged", || producer.acked().len() >= acked);
    }
    cluster.broker(old).kill();
    let waiting = Acked { record: Record::numbered(0, 2), offset: None };
    until("the first record to be acknowledged", || producer.acked().contains(&waiting));
    assert_eq!(list_offset(&mut cluster.broker(new).connect(), "t", -1), 8);
}
