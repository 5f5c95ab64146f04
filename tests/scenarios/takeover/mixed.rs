//! What one release or another does that a roll under traffic does not bring about.

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, ElectLeadersRequest, EndTxnRequest, FetchRequest, FindCoordinatorRequest,
    InitProducerIdRequest, InitProducerIdResponse, ListPartitionReassignmentsRequest,
};
use ottla_tests::{Broker, Cluster, Kafka, Program, ZooKeeper, ZooKeeperRelease, eventually, text, until};
use ottla_wire::ids::ProducerId;
use ottla_wire::records::{BatchBuilder, Codec, Producer};
use ottla_wire::version::Format;

use super::assert_says;
use super::requests::{one_record, produce, write};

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

fn begin_transaction(broker: &Broker, topic: &str) -> InitProducerIdResponse {
    let (mut wire, id) = (broker.connect(), "x");
    let find = FindCoordinatorRequest::default().with_key(text(id)).with_key_type(1);
    until("a coordinator", || wire.call(&find, 1).error_code == 0);
    let init = InitProducerIdRequest::default()
        .with_transactional_id(Some(text(id)))
        .with_transaction_timeout_ms(900_000);
    let given = eventually("a producer id", || Some(wire.call(&init, 0)).filter(|it| it.error_code == 0));
    let add = AddPartitionsToTxnRequest::default()
        .with_v3_and_below_transactional_id(text(id))
        .with_v3_and_below_producer_id(given.producer_id)
        .with_v3_and_below_producer_epoch(given.producer_epoch)
        .with_v3_and_below_topics(vec![
            AddPartitionsToTxnTopic::default().with_name(text(topic)).with_partitions(vec![0]),
        ]);
    until("the partition to be added", || {
        wire.call(&add, 0).results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code == 0
    });
    let producer =
        Producer { id: ProducerId(given.producer_id.0), epoch: given.producer_epoch, first_sequence: 0 };
    let batch =
        BatchBuilder::new(Format::V2, Codec::None).with_producer(Some(producer)).in_transaction(false);
    let request = produce(topic, one_record(batch)).with_transactional_id(Some(text(id)));
    until("a write", || wire.call(&request, 3).responses[0].partition_responses[0].error_code == 0);
    given
}

#[test]
fn a_second_takeover_is_reviewed_anew_and_waits_for_an_open_transaction_to_end() {
    const KAFKA: Program = Program::Kafka(Kafka::V3_6);
    let settings = [
        ("inter.broker.protocol.version", "3.6"),
        ("transaction.state.log.num.partitions", "1"),
        ("transaction.state.log.replication.factor", "1"),
        ("transaction.state.log.min.isr", "1"),
    ];
    let mut cluster = Cluster::single(Program::Ottla, &settings);
    cluster.create_topic("open", 1, 1, &[]);
    let newcomer = Broker::configure(Program::Ottla, 2, &cluster.zookeeper, &settings);
    let broker = cluster.broker(1);
    write(broker, "open");
    broker.stop();
    broker.set_program(KAFKA);
    broker.restart();
    assert_says(&newcomer.run_ottla("--check"), 0, &["broker 1 runs Kafka 3.6"]);

    let producer = begin_transaction(broker, "open");
    let (waiver, open) =
        ("--override ottla.takeover.without=transactions", "the one that is open in: open-0");
    // It is found after the last snapshot while Kafka runs, and in the snapshot once Kafka has stopped.
    assert_says(&broker.run_ottla(&format!("--check {waiver}")), 1, &[open]);
    broker.stop();
    assert_says(&broker.run_ottla(""), 1, &["transactions are in use"]);
    assert_says(&broker.run_ottla(waiver), 1, &[open]);

    broker.restart();
    let end = EndTxnRequest::default()
        .with_transactional_id(text("x"))
        .with_producer_id(producer.producer_id)
        .with_producer_epoch(producer.producer_epoch);
    until("the abort", || broker.connect().call(&end, 0).error_code == 0);
    until("its marker", || broker.run_ottla(&format!("--check {waiver}")).code == Some(0));
    broker.stop();
    broker.set("ottla.takeover.without", "transactions");
    broker.set_program(Program::Ottla);
    broker.restart();
    write(broker, "open");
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
