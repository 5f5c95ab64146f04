//! The three controller requests as Kafka's bytes, at every version, and back.

use kafka_protocol::messages::leader_and_isr_request::{
    LeaderAndIsrLiveLeader, LeaderAndIsrPartitionState, LeaderAndIsrTopicState,
};
use kafka_protocol::messages::stop_replica_request::{
    StopReplicaPartitionState, StopReplicaPartitionV0, StopReplicaTopicState, StopReplicaTopicV1,
};
use kafka_protocol::messages::update_metadata_request::{
    UpdateMetadataBroker, UpdateMetadataEndpoint, UpdateMetadataPartitionState, UpdateMetadataTopicState,
};
use kafka_protocol::messages::{self, LeaderAndIsrRequest, StopReplicaRequest, UpdateMetadataRequest};
use ottla_wire::ids::{
    BrokerEpoch, BrokerId, ControllerEpoch, InvalidTopic, LeaderEpoch, Topic, TopicPartition, ZnodeVersion,
};
use ottla_zk_schema::brokers::{Endpoint, SecurityProtocol};
use uuid::Uuid;

use super::{BrokerInfo, PartitionInfo, Stamp, Stop};

/// As a leader, or as a leader epoch, it says that the topic is being deleted.
const DELETING: i32 = -2;

pub fn ids_to_wire(ids: &[BrokerId]) -> Vec<messages::BrokerId> {
    ids.iter().map(|id| id.0.into()).collect()
}

pub fn ids_from_wire(ids: &[messages::BrokerId]) -> Vec<BrokerId> {
    ids.iter().map(|id| BrokerId(id.0)).collect()
}

/// Groups neighbours that share a topic, as requests and responses nest their partitions.
pub fn by_topic<T>(items: impl IntoIterator<Item = (Topic, T)>) -> Vec<(Topic, Vec<T>)> {
    let mut groups: Vec<(Topic, Vec<T>)> = Vec::new();
    for (topic, item) in items {
        match groups.last_mut() {
            Some((last, group)) if *last == topic => group.push(item),
            _ => groups.push((topic, vec![item])),
        }
    }
    groups
}

fn topic_id_of(partitions: &[PartitionInfo]) -> impl Fn(&Topic) -> Uuid + use<> {
    let ids: std::collections::HashMap<Topic, Uuid> =
        partitions.iter().filter_map(|info| Some((info.id.topic.clone(), info.topic_id?))).collect();
    move |topic| ids.get(topic).copied().unwrap_or_default()
}

fn stamp(controller: messages::BrokerId, controller_epoch: i32, broker_epoch: i64) -> Stamp {
    Stamp {
        controller: BrokerId(controller.0),
        controller_epoch: ControllerEpoch(controller_epoch),
        broker_epoch: BrokerEpoch::from_wire(broker_epoch),
    }
}

pub fn leader_and_isr(
    stamp: Stamp,
    partitions: &[PartitionInfo],
    leaders: &[BrokerInfo],
    listener: &str,
    version: i16,
) -> LeaderAndIsrRequest {
    let states = partitions.iter().map(|info| {
        let state = LeaderAndIsrPartitionState::default()
            .with_topic_name(if version < 2 { info.id.topic.to_wire() } else { Default::default() })
            .with_partition_index(info.id.partition)
            .with_controller_epoch(info.controller_epoch.0)
            .with_leader(BrokerId::to_wire(info.leader).into())
            .with_leader_epoch(info.leader_epoch.0)
            .with_isr(ids_to_wire(&info.isr))
            .with_partition_epoch(info.version.0)
            .with_replicas(ids_to_wire(&info.replicas))
            .with_adding_replicas(ids_to_wire(&info.adding))
            .with_removing_replicas(ids_to_wire(&info.removing))
            .with_is_new(info.is_new);
        (info.id.topic.clone(), state)
    });
    let leaders = leaders.iter().filter_map(|broker| {
        let endpoint = broker.endpoint(listener)?;
        let leader = LeaderAndIsrLiveLeader::default().with_broker_id(broker.id.0.into());
        Some(leader.with_host_name(endpoint.host.clone().into()).with_port(endpoint.port.into()))
    });
    let request = LeaderAndIsrRequest::default()
        .with_controller_id(stamp.controller.0.into())
        .with_controller_epoch(stamp.controller_epoch.0)
        .with_broker_epoch(BrokerEpoch::to_wire(stamp.broker_epoch))
        .with_live_leaders(leaders.collect());
    if version < 2 {
        return request.with_ungrouped_partition_states(states.map(|(_, state)| state).collect());
    }
    let topic_id = topic_id_of(partitions);
    let topics = by_topic(states).into_iter().map(|(topic, states)| {
        let group = LeaderAndIsrTopicState::default().with_topic_name(topic.to_wire());
        group.with_topic_id(topic_id(&topic)).with_partition_states(states)
    });
    request.with_topic_states(topics.collect())
}

pub fn read_leader_and_isr(
    request: &LeaderAndIsrRequest,
) -> Result<(Stamp, Vec<PartitionInfo>), InvalidTopic> {
    let flat = request.ungrouped_partition_states.iter().map(|state| (&state.topic_name, Uuid::nil(), state));
    let grouped = request.topic_states.iter().flat_map(|topic| {
        topic.partition_states.iter().map(move |state| (&topic.topic_name, topic.topic_id, state))
    });
    let partitions = flat.chain(grouped).map(|(name, topic_id, state)| {
        Ok(PartitionInfo {
            id: Topic::new(name)?.partition(state.partition_index),
            topic_id: Some(topic_id).filter(|id| !id.is_nil()),
            leader: BrokerId::from_wire(state.leader.0),
            leader_epoch: LeaderEpoch(state.leader_epoch),
            isr: ids_from_wire(&state.isr),
            version: ZnodeVersion(state.partition_epoch),
            controller_epoch: ControllerEpoch(state.controller_epoch),
            replicas: ids_from_wire(&state.replicas),
            adding: ids_from_wire(&state.adding_replicas),
            removing: ids_from_wire(&state.removing_replicas),
            offline: Vec::new(),
            is_new: state.is_new,
        })
    });
    let stamp = stamp(request.controller_id, request.controller_epoch, request.broker_epoch);
    Ok((stamp, partitions.collect::<Result<_, _>>()?))
}

pub fn update_metadata(
    stamp: Stamp,
    brokers: &[BrokerInfo],
    partitions: &[PartitionInfo],
    deleted: &[TopicPartition],
    version: i16,
) -> UpdateMetadataRequest {
    let named = |id: &TopicPartition| {
        let name = if version < 5 { id.topic.to_wire() } else { Default::default() };
        UpdateMetadataPartitionState::default().with_topic_name(name).with_partition_index(id.partition)
    };
    let gone = deleted.iter().map(|id| (id.topic.clone(), named(id).with_leader(DELETING.into())));
    let present = partitions.iter().map(|info| {
        let state = named(&info.id)
            .with_controller_epoch(info.controller_epoch.0)
            .with_leader(BrokerId::to_wire(info.leader).into())
            .with_leader_epoch(info.leader_epoch.0)
            .with_isr(ids_to_wire(&info.isr))
            .with_zk_version(info.version.0)
            .with_replicas(ids_to_wire(&info.replicas))
            .with_offline_replicas(ids_to_wire(&info.offline));
        (info.id.topic.clone(), state)
    });
    let request = UpdateMetadataRequest::default()
        .with_controller_id(stamp.controller.0.into())
        .with_controller_epoch(stamp.controller_epoch.0)
        .with_broker_epoch(BrokerEpoch::to_wire(stamp.broker_epoch))
        .with_live_brokers(brokers.iter().filter_map(|broker| live_broker(broker, version)).collect());
    let states = gone.chain(present);
    if version < 5 {
        return request.with_ungrouped_partition_states(states.map(|(_, state)| state).collect());
    }
    let topic_id = topic_id_of(partitions);
    let topics = by_topic(states).into_iter().map(|(topic, states)| {
        let group = UpdateMetadataTopicState::default().with_topic_name(topic.to_wire());
        group.with_topic_id(topic_id(&topic)).with_partition_states(states)
    });
    request.with_topic_states(topics.collect())
}

fn live_broker(broker: &BrokerInfo, version: i16) -> Option<UpdateMetadataBroker> {
    let entry = UpdateMetadataBroker::default().with_id(broker.id.0.into());
    if version == 0 {
        let endpoint =
            broker.endpoints.iter().find(|endpoint| endpoint.protocol == SecurityProtocol::Plaintext)?;
        return Some(entry.with_v0_host(endpoint.host.clone().into()).with_v0_port(endpoint.port.into()));
    }
    let endpoints = broker.endpoints.iter().map(|endpoint| {
        UpdateMetadataEndpoint::default()
            .with_host(endpoint.host.clone().into())
            .with_port(endpoint.port.into())
            .with_listener(endpoint.listener.clone().into())
            .with_security_protocol(endpoint.protocol.id())
    });
    Some(entry.with_endpoints(endpoints.collect()).with_rack(broker.rack.clone().map(Into::into)))
}

pub struct MetadataUpdate {
    pub stamp: Stamp,
    pub brokers: Vec<BrokerInfo>,
    pub partitions: Vec<PartitionInfo>,
    pub deleted: Vec<TopicPartition>,
}

pub fn read_update_metadata(
    request: &UpdateMetadataRequest,
    version: i16,
) -> Result<MetadataUpdate, InvalidTopic> {
    let mut update = MetadataUpdate {
        stamp: stamp(request.controller_id, request.controller_epoch, request.broker_epoch),
        brokers: request.live_brokers.iter().map(|broker| read_live_broker(broker, version)).collect(),
        partitions: Vec::new(),
        deleted: Vec::new(),
    };
    let flat = request.ungrouped_partition_states.iter().map(|state| (&state.topic_name, Uuid::nil(), state));
    let grouped = request.topic_states.iter().flat_map(|topic| {
        topic.partition_states.iter().map(move |state| (&topic.topic_name, topic.topic_id, state))
    });
    for (name, topic_id, state) in flat.chain(grouped) {
        let id = Topic::new(name)?.partition(state.partition_index);
        if state.leader.0 == DELETING {
            update.deleted.push(id);
            continue;
        }
        update.partitions.push(PartitionInfo {
            id,
            topic_id: Some(topic_id).filter(|id| !id.is_nil()),
            leader: BrokerId::from_wire(state.leader.0),
            leader_epoch: LeaderEpoch(state.leader_epoch),
            isr: ids_from_wire(&state.isr),
            version: ZnodeVersion(state.zk_version),
            controller_epoch: ControllerEpoch(state.controller_epoch),
            replicas: ids_from_wire(&state.replicas),
            adding: Vec::new(),
            removing: Vec::new(),
            offline: ids_from_wire(&state.offline_replicas),
            is_new: false,
        });
    }
    Ok(update)
}

fn read_live_broker(broker: &UpdateMetadataBroker, version: i16) -> BrokerInfo {
    let oldest = u16::try_from(broker.v0_port).ok().filter(|_| version == 0);
    let endpoints = broker.endpoints.iter().filter_map(|endpoint| {
        let protocol = SecurityProtocol::from_id(endpoint.security_protocol)?;
        let listener = if version < 3 { protocol.name() } else { endpoint.listener.as_str() };
        let port = endpoint.port.try_into().ok()?;
        Some(Endpoint { listener: listener.into(), host: endpoint.host.to_string(), port, protocol })
    });
    BrokerInfo {
        id: BrokerId(broker.id.0),
        endpoints: endpoints.chain(oldest.map(|port| Endpoint::plaintext(&broker.v0_host, port))).collect(),
        rack: broker.rack.as_ref().filter(|_| version >= 2).map(ToString::to_string),
    }
}

/// Below version 3 a request deletes all of its partitions or none, so `stops` must agree on that.
pub fn stop_replica(stamp: Stamp, stops: &[Stop], version: i16) -> StopReplicaRequest {
    let request = StopReplicaRequest::default()
        .with_controller_id(stamp.controller.0.into())
        .with_controller_epoch(stamp.controller_epoch.0)
        .with_broker_epoch(BrokerEpoch::to_wire(stamp.broker_epoch))
        .with_delete_partitions(version < 3 && stops.iter().all(|stop| stop.delete));
    let topics = by_topic(stops.iter().map(|stop| (stop.id.topic.clone(), stop))).into_iter();
    match version {
        0 => {
            let flat = |stop: &Stop| {
                let entry = StopReplicaPartitionV0::default().with_topic_name(stop.id.topic.to_wire());
                entry.with_partition_index(stop.id.partition)
            };
            request.with_ungrouped_partitions(stops.iter().map(flat).collect())
        }
        1 | 2 => {
            let topics = topics.map(|(topic, stops)| {
                let numbers = stops.iter().map(|stop| stop.id.partition).collect();
                StopReplicaTopicV1::default().with_name(topic.to_wire()).with_partition_indexes(numbers)
            });
            request.with_topics(topics.collect())
        }
        _ => {
            let state = |stop: &Stop| {
                StopReplicaPartitionState::default()
                    .with_partition_index(stop.id.partition)
                    .with_leader_epoch(stop.leader_epoch.map_or(DELETING, |epoch| epoch.0))
                    .with_delete_partition(stop.delete)
            };
            let topics = topics.map(|(topic, stops)| {
                let group = StopReplicaTopicState::default().with_topic_name(topic.to_wire());
                group.with_partition_states(stops.into_iter().map(state).collect())
            });
            request.with_topic_states(topics.collect())
        }
    }
}

pub fn read_stop_replica(request: &StopReplicaRequest) -> Result<(Stamp, Vec<Stop>), InvalidTopic> {
    let all = request.delete_partitions;
    let v0 =
        request.ungrouped_partitions.iter().map(|entry| (&entry.topic_name, entry.partition_index, -1, all));
    let v1 = request
        .topics
        .iter()
        .flat_map(|t| t.partition_indexes.iter().map(move |number| (&t.name, *number, -1, all)));
    let v3 = request.topic_states.iter().flat_map(|topic| {
        let states = topic.partition_states.iter();
        states.map(move |state| {
            (&topic.topic_name, state.partition_index, state.leader_epoch, state.delete_partition)
        })
    });
    let stops = v0.chain(v1).chain(v3).map(|(name, number, epoch, delete)| {
        Ok(Stop {
            id: Topic::new(name)?.partition(number),
            leader_epoch: LeaderEpoch::from_wire(epoch),
            delete,
        })
    });
    let stamp = stamp(request.controller_id, request.controller_epoch, request.broker_epoch);
    Ok((stamp, stops.collect::<Result<_, _>>()?))
}

#[cfg(test)]
mod tests {
    use kafka_protocol::protocol::{Decodable, Encodable};

    use super::*;

    const STAMP: Stamp = Stamp {
        controller: BrokerId(1),
        controller_epoch: ControllerEpoch(2),
        broker_epoch: Some(BrokerEpoch(3)),
    };

    fn through_bytes<M: Encodable + Decodable>(message: &M, version: i16) -> M {
        let mut bytes = Vec::new();
        message.encode(&mut bytes, version).unwrap();
        ottla_wire::guard::decode(&mut bytes.into(), version).unwrap()
    }

    fn info(topic_id: Option<Uuid>) -> PartitionInfo {
        PartitionInfo {
            id: Topic::new("t").unwrap().partition(4),
            topic_id,
            leader: Some(BrokerId(1)),
            leader_epoch: LeaderEpoch(5),
            isr: vec![BrokerId(1)],
            version: ZnodeVersion(6),
            controller_epoch: ControllerEpoch(2),
            replicas: vec![BrokerId(2), BrokerId(1)],
            adding: vec![],
            removing: vec![],
            offline: vec![],
            is_new: false,
        }
    }

    #[test]
    fn orders_survive_every_version_of_their_request() {
        let id = Some(Uuid::from_u128(9));
        let brokers =
            [BrokerInfo { id: BrokerId(1), endpoints: vec![Endpoint::plaintext("h", 1)], rack: None }];
        let gone = [Topic::new("gone").unwrap().partition(0)];
        for version in 0..=7 {
            let request =
                through_bytes(&leader_and_isr(STAMP, &[info(id)], &brokers, "PLAINTEXT", version), version);
            let stamp = Stamp { broker_epoch: STAMP.broker_epoch.filter(|_| version >= 2), ..STAMP };
            assert_eq!(read_leader_and_isr(&request), Ok((stamp, vec![info(id.filter(|_| version >= 5))])));
        }
        for version in 0..=8 {
            let request =
                through_bytes(&update_metadata(STAMP, &brokers, &[info(id)], &gone, version), version);
            let update = read_update_metadata(&request, version).unwrap();
            assert_eq!(update.partitions, [info(id.filter(|_| version >= 7))]);
            assert_eq!((update.brokers, update.deleted), (brokers.to_vec(), gone.to_vec()));
        }
        for version in 0..=4 {
            let stops = [Stop {
                id: gone[0].clone(),
                leader_epoch: (version >= 3).then_some(LeaderEpoch(5)),
                delete: true,
            }];
            assert_eq!(
                read_stop_replica(&through_bytes(&stop_replica(STAMP, &stops, version), version)).unwrap().1,
                stops
            );
        }
    }
}
