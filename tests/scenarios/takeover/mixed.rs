//! What one release or another does that a roll under traffic does not bring about.

use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{ElectLeadersRequest, FetchRequest, ListPartitionReassignmentsRequest};
use ottla_tests::{
    Broker, Cluster, Kafka, Program, Store, Transactor, ZooKeeper, ZooKeeperRelease, eventually, text, until,
};

use super::assert_says;
use super::requests::write;
use crate::transactions::assert_read;

#[test]
fn a_2_8_leader_takes_writes_again_after_the_controller_refuses_its_follower() {
    let zookeeper = ZooKeeper::start(ZooKeeperRelease::V3_8);
    let controller =
        Broker::start(Program::Ottla, 1, &zookeeper, &[("inter.broker.protocol.version", "2.8")]);
    let leader = Broker::start(Program::Kafka(Kafka::V2_8), 2, &zookeeper, &[]);
    let znodes = zookeeper.znodes();
    znodes.set("/brokers/topics/t", r#"{"version":1,"partitions":{"0":[2,3]}}"#);
    write(&leader, "t");

    // Broker 3 has no session, catches up, and is never heard of again.
    let at_the_end = FetchPartition::default().with_fetch_offset(1).with_partition_max_bytes(1000);
    let topic = FetchTopic::default().with_topic(text("t")).with_partitions(vec![at_the_end]);
    let fetch = FetchRequest::default().with_replica_id(3.into()).with_topics(vec![topic]);
    assert_eq!(leader.connect().call(&fetch, 4).responses[0].partitions[0].error_code, 0);

    write(&leader, "t");
    let state = znodes.json("/brokers/topics/t/partitions/0/state").unwrap();
    assert_eq!((state["isr"].to_string(), state["leader_epoch"].as_i64()), ("[2]".into(), Some(1)));
    drop(controller);
}

#[test]
fn transactions_that_are_open_at_a_takeover_or_a_hand_back_end_as_they_would_have() {
    const KAFKA: Program = Program::Kafka(Kafka::V3_6);
    let settings = [
        ("inter.broker.protocol.version", "3.6"),
        ("transaction.abort.timed.out.transaction.cleanup.interval.ms", "100"),
    ];
    let mut cluster = Cluster::single(Program::Ottla, &settings);
    cluster.create_topic("t", 1, 1, &[]);
    let newcomer = Broker::configure(Program::Ottla, 2, &cluster.zookeeper, &settings);
    for (next, first) in [(KAFKA, 0), (Program::Ottla, 10)] {
        let [committed, aborted, _] = [(0, 600_000), (1, 600_000), (2, 2000)].map(|(step, timeout_ms)| {
            let mut producer = Transactor::start(&cluster, &format!("x{step}"), timeout_ms);
            assert_eq!([producer.add(&[("t", 0)]), producer.write(("t", 0), first + step)], [0; 2]);
            assert!(step == 2 || producer.commit_offset("g", ("t", 0), (first + step) as i64) == 0);
            producer.identity
        });
        if next == Program::Ottla {
            assert_says(&newcomer.run_ottla("--check"), 0, &["broker 1 runs Kafka 3.6"]);
            cluster.broker(1).run_ottla("--check --override ottla.takeover.without=transactions").success();
        }
        cluster.broker(1).stop();
        cluster.broker(1).set_program(next);
        cluster.broker(1).restart();
        for (identity, commit) in [(committed, true), (aborted, false)] {
            assert_eq!(Transactor::resume(&cluster, identity).end(commit), 0);
        }
        until("the offset", || cluster.committed(Store::Topic, "g", "t", 0) == Some(first as i64));
    }
    // It is read only once the two that were left have timed out.
    let mut last = Transactor::start(&cluster, "last", 600_000);
    assert_eq!([last.add(&[("t", 0)]), last.write(("t", 0), 20), last.end(true)], [0; 3]);
    assert_read(&cluster, "t", "read_committed", &[0, 10, 20]);
}

#[test]
fn the_controller_answers_a_request_that_allows_it_no_time() {
    let mut cluster = Cluster::start(ZooKeeper::start(ZooKeeperRelease::V3_8), Program::Ottla, 2, &[]);
    cluster.create_topic("t", 20, 2, &[]);
    let znodes = cluster.zookeeper.znodes();
    let controller = znodes.json("/controller").unwrap()["brokerid"].as_i64().unwrap() as i32;
    let other = 3 - controller;
    cluster.broker(other).stop();
    cluster.broker(other).restart();
    let mut wire = cluster.broker(controller).connect();
    for partition in (other - 1..20).step_by(2) {
        let state = || znodes.json(&format!("/brokers/topics/t/partitions/{partition}/state")).unwrap();
        until("both replicas to be in sync", || state()["isr"].as_array().unwrap().len() == 2);
        let topic = TopicPartitions::default().with_topic(text("t")).with_partitions(vec![partition]);
        let elect =
            ElectLeadersRequest::default().with_topic_partitions(Some(vec![topic])).with_timeout_ms(0);
        let error = eventually("the controller to know of the ISR", || {
            let answer = wire.call(&elect, 1);
            Some(answer.replica_election_results[0].partition_result[0].error_code)
                .filter(|error| *error != 80)
        });
        assert_eq!((error, state()["leader"].as_i64()), (0, Some(other.into())));
        assert_eq!(
            wire.call(&ListPartitionReassignmentsRequest::default().with_timeout_ms(0), 0).error_code,
            0
        );
    }
}
