//! A controller's orders, and a broker's request to stop. These come last, since they mislead the broker.

use kafka_protocol::messages::leader_and_isr_request::*;
use kafka_protocol::messages::stop_replica_request::*;
use kafka_protocol::messages::update_metadata_request::*;
use kafka_protocol::messages::*;
use ottla_tests::text;

use super::side::Side;

const ME: BrokerId = BrokerId(1);
/// A zxid from before any broker registered.
const STALE: i64 = 1;

pub fn run(side: &mut Side) {
    for script in [proposals, producer_ids, leadership, stops, updates, shutdowns] {
        script(side);
    }
}

/// The epoch of the broker's registration, which only ZooKeeper tells.
fn own_epoch(side: &Side) -> i64 {
    side.cluster.zookeeper.znodes().czxid("/brokers/ids/1")
}

fn proposals(side: &mut Side) {
    side.cluster.create_topic("proposed", 1, 1, &[]);
    let topic = side.cluster.zookeeper.znodes().json("/brokers/topics/proposed").unwrap();
    let id = ottla_zk_schema::topics::id_from_text(topic["topic_id"].as_str().unwrap()).unwrap();
    let epoch = own_epoch(side);
    for version in side.versions::<AlterPartitionRequest>() {
        let propose = |partition: i32, leader_epoch: i32, isr: &[i32]| {
            let mut data = alter_partition_request::PartitionData::default().with_partition_index(partition);
            for member in isr.iter().copied().map(BrokerId) {
                match version {
                    ..3 => data.new_isr.push(member),
                    _ => data
                        .new_isr_with_epochs
                        .push(alter_partition_request::BrokerState::default().with_broker_id(member)),
                }
            }
            let topic = alter_partition_request::TopicData::default()
                .with_partitions(vec![data.with_leader_epoch(leader_epoch)]);
            let topic =
                if version < 2 { topic.with_topic_name(text("proposed")) } else { topic.with_topic_id(id) };
            AlterPartitionRequest::default()
                .with_broker_id(ME)
                .with_broker_epoch(epoch)
                .with_topics(vec![topic])
        };
        let mut ask = |case: &str, request: AlterPartitionRequest| drop(side.ask(case, &request, version));
        ask("the ISR that it has", propose(0, 0, &[1]));
        ask("an absent broker", propose(0, 0, &[1, 9]));
        ask("an earlier epoch", propose(0, -1, &[1]));
        ask("a later epoch", propose(0, 5, &[1]));
        ask("an unknown partition", propose(7, 0, &[1]));
        ask("an earlier life of the broker", propose(0, 0, &[1]).with_broker_epoch(STALE));
        ask("an unknown broker", propose(0, 0, &[1]).with_broker_id(BrokerId(9)));
    }
}

fn producer_ids(side: &mut Side) {
    let request = AllocateProducerIdsRequest::default().with_broker_id(ME).with_broker_epoch(own_epoch(side));
    side.ask("an earlier life of the broker", &request.clone().with_broker_epoch(STALE), 0);
    side.ask("an unknown broker", &request.clone().with_broker_id(BrokerId(9)), 0);
    let [first, second] = [(); 2].map(|()| side.wire.call(&request, 0));
    assert_eq!((first.error_code, first.producer_id_len), (0, 1000));
    assert!(second.producer_id_start.0 >= first.producer_id_start.0 + 1000);
}

fn lead(topic: &str, epoch: i32, replica: BrokerId, version: i16) -> LeaderAndIsrRequest {
    let state = LeaderAndIsrPartitionState::default()
        .with_controller_epoch(1)
        .with_leader(replica)
        .with_leader_epoch(epoch)
        .with_isr(vec![replica])
        .with_replicas(vec![replica])
        .with_partition_epoch(epoch)
        .with_is_new(true);
    let request = LeaderAndIsrRequest::default().with_controller_id(ME).with_controller_epoch(1);
    if version < 2 {
        return request.with_ungrouped_partition_states(vec![state.with_topic_name(text(topic))]);
    }
    let id = uuid::Uuid::from_u64_pair(1, ottla_wire::ids::java_hash(topic).unsigned_abs().into());
    let topic = LeaderAndIsrTopicState::default().with_topic_name(text(topic)).with_topic_id(id);
    request.with_topic_states(vec![topic.with_partition_states(vec![state])])
}

fn leadership(side: &mut Side) {
    for version in side.versions::<LeaderAndIsrRequest>() {
        let topic = format!("led-{version}");
        let mut ask = |case: &str, request: LeaderAndIsrRequest| drop(side.ask(case, &request, version));
        ask("a new replica", lead(&topic, 5, ME, version));
        ask("the same again", lead(&topic, 5, ME, version));
        ask("a later epoch", lead(&topic, 6, ME, version));
        ask("an earlier epoch", lead(&topic, 4, ME, version));
        ask("another broker's replica", lead(&format!("elsewhere-{version}"), 5, BrokerId(9), version));
        ask("a deposed controller", lead(&topic, 7, ME, version).with_controller_epoch(0));
        if version >= 2 {
            ask("an earlier life of the broker", lead(&topic, 7, ME, version).with_broker_epoch(STALE));
        }
    }
}

fn stops(side: &mut Side) {
    for version in side.versions::<StopReplicaRequest>() {
        let stop = |topic: &str, epoch: i32, delete: bool| {
            let request = StopReplicaRequest::default().with_controller_id(ME).with_controller_epoch(1);
            match version {
                0 => request.with_delete_partitions(delete).with_ungrouped_partitions(vec![
                    StopReplicaPartitionV0::default().with_topic_name(text(topic)),
                ]),
                1 | 2 => request.with_delete_partitions(delete).with_topics(vec![
                    StopReplicaTopicV1::default().with_name(text(topic)).with_partition_indexes(vec![0]),
                ]),
                _ => {
                    let state = StopReplicaPartitionState::default()
                        .with_leader_epoch(epoch)
                        .with_delete_partition(delete);
                    let topic = StopReplicaTopicState::default().with_topic_name(text(topic));
                    request.with_topic_states(vec![topic.with_partition_states(vec![state])])
                }
            }
        };
        let topic = format!("led-{version}");
        let mut ask = |case: &str, request: StopReplicaRequest| drop(side.ask(case, &request, version));
        ask("a deposed controller", stop(&topic, 7, true).with_controller_epoch(0));
        if version >= 1 {
            ask("an earlier life of the broker", stop(&topic, 7, true).with_broker_epoch(STALE));
        }
        if version >= 3 {
            ask("an earlier epoch", stop(&topic, 2, true));
        }
        ask("stopping", stop(&topic, 7, false));
        ask("deleting", stop(&topic, -2, true));
        ask("an unknown replica", stop("unknown", 7, true));
    }
}

fn updates(side: &mut Side) {
    let port = side.cluster.brokers[0].port().into();
    for version in side.versions::<UpdateMetadataRequest>() {
        let topic = format!("told-{version}");
        let endpoint = UpdateMetadataEndpoint::default().with_host(text("127.0.0.1")).with_port(port);
        let broker = UpdateMetadataBroker::default().with_id(ME).with_rack((version >= 2).then(|| text("r")));
        let broker = match version {
            0 => broker.with_v0_host(text("127.0.0.1")).with_v0_port(port),
            _ => broker.with_endpoints(vec![endpoint.with_listener(text("PLAINTEXT"))]),
        };
        let update = |leader: i32| {
            let state =
                UpdateMetadataPartitionState::default().with_leader(leader.into()).with_leader_epoch(3);
            let state = state.with_isr(vec![ME]).with_replicas(vec![ME, BrokerId(9)]);
            let request = UpdateMetadataRequest::default().with_controller_id(ME).with_controller_epoch(1);
            let request = request.with_live_brokers(vec![broker.clone()]);
            if version < 5 {
                return request.with_ungrouped_partition_states(vec![state.with_topic_name(text(&topic))]);
            }
            let topic = UpdateMetadataTopicState::default().with_topic_name(text(&topic));
            request.with_topic_states(vec![topic.with_partition_states(vec![state])])
        };
        let asked = metadata_request::MetadataRequestTopic::default().with_name(Some(text(&topic)));
        let metadata = MetadataRequest::default().with_topics(Some(vec![asked]));
        side.ask("a deposed controller", &update(1).with_controller_epoch(0), version);
        if version >= 5 {
            side.ask("an earlier life of the broker", &update(1).with_broker_epoch(STALE), version);
        }
        for (case, leader) in [("a replica that is down", 1), ("a leader that is down", 9), ("no leader", -1)]
        {
            side.ask(case, &update(leader), version);
            // Kafka takes the missing rack of v1 for an empty one.
            side.ask(case, &metadata, if version == 1 { 0 } else { version });
        }
        side.ask("a deleted topic", &update(-2), version);
        if version >= 4 {
            side.ask("a deleted topic", &metadata.with_allow_auto_topic_creation(false), version);
        }
    }
}

fn shutdowns(side: &mut Side) {
    for version in side.versions::<ControlledShutdownRequest>() {
        let from = |id| ControlledShutdownRequest::default().with_broker_id(id);
        if version >= 2 {
            side.ask("an earlier life of the broker", &from(ME).with_broker_epoch(STALE), version);
        }
        for (case, id) in [("an unknown broker", BrokerId(9)), ("the only broker", ME)] {
            if version > 0 {
                side.ask(case, &from(id), version);
                continue;
            }
            // Its header has no client id, so it is written by hand: length, key, version, correlation id.
            side.wire
                .send_bytes(&[[0, 0, 0, 12], [0, 7, 0, 0], [0; 4], id.0.to_be_bytes()].concat())
                .unwrap();
            let answer = side.wire.receive::<ControlledShutdownRequest>(0).unwrap();
            side.note::<ControlledShutdownRequest>(case, 0, &answer);
        }
    }
}
