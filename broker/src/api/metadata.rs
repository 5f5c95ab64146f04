//! Metadata, v0 to v12.
//!
//! - In v0 an empty list asks for every topic; from v1 it asks for none, and null for all.
//! - v0 lists only replicas that are alive, as old clients look each one up among the brokers.
//! - Below v4 a missing topic is always created, if the broker allows that.
//! - Topics can be asked for by id from v12.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use ottla_wire::ids::{BrokerId, Topic};
use ottla_zk_schema::acls::{CLUSTER, Kind};

use super::Call;
use super::access::Operation;
use super::services::MetadataServices;
use crate::cluster::codec::ids_to_wire;
use crate::cluster::topics::CreateError;
use crate::cluster::{PartitionInfo, View};

pub const VERSIONS: RangeInclusive<i16> = 0..=12;

/// How long a broker that has just started holds a client, rather than show it an empty cluster.
pub(super) const FIRST_NEWS_PATIENCE: Duration = Duration::from_secs(10);

pub async fn handle(call: &Call<'_, MetadataServices>, request: MetadataRequest) -> MetadataResponse {
    let metadata = &call.services.metadata;
    let informed = metadata.wait_for(FIRST_NEWS_PATIENCE, |view| view.controller.is_some()).await;
    let mut topics = Vec::new();
    match request.topics.as_ref().filter(|asked| call.version > 0 || !asked.is_empty()) {
        None => {
            let view = metadata.view();
            topics.extend(
                view.topics
                    .iter()
                    .filter(|(topic, _)| call.allows(Operation::Describe, Kind::Topic, topic.as_str()))
                    .map(|(topic, partitions)| describe(call, &view, topic, partitions)),
            );
        }
        Some(asked) => {
            let mut seen = HashSet::new();
            for asked in asked.iter().filter(|asked| seen.insert((&asked.name, asked.topic_id))) {
                let error = match find(call, asked) {
                    Ok(found) => {
                        topics.push(found);
                        continue;
                    }
                    Err(ResponseError::UnknownTopicOrPartition) if !informed => {
                        ResponseError::LeaderNotAvailable
                    }
                    Err(ResponseError::UnknownTopicOrPartition) if request.allow_auto_topic_creation => {
                        create(call, asked).await
                    }
                    Err(error) => error,
                };
                let name = asked.name.clone().or_else(|| (call.version < 12).then(Default::default));
                let internal =
                    name.as_ref().is_some_and(|name| Topic::new(name).is_ok_and(|topic| topic.is_internal()));
                let missing = MetadataResponseTopic::default().with_name(name).with_topic_id(asked.topic_id);
                topics.push(missing.with_is_internal(internal).with_error_code(error.code()));
            }
        }
    }
    if request.include_topic_authorized_operations {
        for topic in topics
            .iter_mut()
            .filter(|topic| topic.error_code != ResponseError::TopicAuthorizationFailed.code())
        {
            let name = topic.name.as_ref().map_or("", |name| name.as_str());
            topic.topic_authorized_operations = call.operations(Kind::Topic, name);
        }
    }

    let view = metadata.view();
    let brokers = view.brokers.values().filter_map(|broker| {
        let endpoint = broker.endpoint(&call.peer.listener)?;
        let entry = MetadataResponseBroker::default()
            .with_node_id(broker.id.0.into())
            .with_port(endpoint.port.into());
        Some(entry.with_host(endpoint.host.clone().into()).with_rack(broker.rack.clone().map(Into::into)))
    });
    let mut response = MetadataResponse::default()
        .with_brokers(brokers.collect())
        .with_cluster_id(Some(call.services.cluster_id.clone().into()))
        .with_controller_id(BrokerId::to_wire(view.controller).into())
        .with_topics(topics);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = call.operations(Kind::Cluster, CLUSTER);
    }
    response
}

fn find(
    call: &Call<'_, MetadataServices>,
    asked: &MetadataRequestTopic,
) -> Result<MetadataResponseTopic, ResponseError> {
    let view = call.services.metadata.view();
    let topic = match (&asked.name, asked.topic_id.is_nil()) {
        (_, false) if call.version >= 12 => {
            view.names.get(&asked.topic_id).cloned().ok_or(ResponseError::UnknownTopicId)?
        }
        (Some(name), true) => Topic::new(name).map_err(|_| ResponseError::InvalidTopicException)?,
        _ => return Err(ResponseError::InvalidRequest),
    };
    call.on_topic(Operation::Describe, topic.as_str())?;
    let partitions = view.topics.get(&topic).ok_or(ResponseError::UnknownTopicOrPartition)?;
    Ok(describe(call, &view, &topic, partitions))
}

/// Gives the error that the topic has in this answer.
async fn create(call: &Call<'_, MetadataServices>, asked: &MetadataRequestTopic) -> ResponseError {
    let topic = asked.name.as_ref().and_then(|name| Topic::new(name).ok());
    let allowed =
        |topic: &Topic| call.services.auto_create.is_enabled() && call.services.auto_create.can_have(topic);
    let Some(topic) = topic.filter(allowed) else { return ResponseError::UnknownTopicOrPartition };
    if let Err(refusal) = call.may_create(topic.as_str()) {
        return refusal;
    }
    match call.services.auto_create.create(&topic, call.peer.address).await {
        Err(error @ (CreateError::Collides(..) | CreateError::Brokers(_))) => error.code(),
        Err(CreateError::Zookeeper(error)) if !error.is_outage() => {
            call.services.auto_create.log_refusal(&topic, &error);
            CreateError::Zookeeper(error).code()
        }
        _ => ResponseError::LeaderNotAvailable,
    }
}

fn describe(
    call: &Call<'_, MetadataServices>,
    view: &View,
    topic: &Topic,
    partitions: &BTreeMap<i32, PartitionInfo>,
) -> MetadataResponseTopic {
    MetadataResponseTopic::default()
        .with_name(Some(topic.to_wire()))
        .with_topic_id(view.topic_id(topic.as_str()).unwrap_or_default())
        .with_is_internal(topic.is_internal())
        .with_partitions(partitions.values().map(|info| describe_partition(call, view, info)).collect())
}

fn describe_partition(
    call: &Call<'_, MetadataServices>,
    view: &View,
    info: &PartitionInfo,
) -> MetadataResponsePartition {
    let reachable = |id: &BrokerId| {
        view.brokers.get(id).is_some_and(|broker| broker.endpoint(&call.peer.listener).is_some())
    };
    let shown = |ids: &[BrokerId]| -> Vec<BrokerId> {
        ids.iter().copied().filter(|id| call.version > 0 || reachable(id)).collect()
    };
    let (replicas, isr) = (shown(&info.replicas), shown(&info.isr));
    let leader = info.leader.filter(reachable);
    let error = match info.leader {
        _ if leader.is_some() => {
            (replicas.len() < info.replicas.len()).then_some(ResponseError::ReplicaNotAvailable)
        }
        Some(alive) if call.version >= 6 && view.brokers.contains_key(&alive) => {
            Some(ResponseError::ListenerNotFound)
        }
        _ => Some(ResponseError::LeaderNotAvailable),
    };
    MetadataResponsePartition::default()
        .with_error_code(error.map_or(0, |error| error.code()))
        .with_partition_index(info.id.partition)
        .with_leader_id(BrokerId::to_wire(leader).into())
        .with_leader_epoch(info.leader_epoch.0)
        .with_replica_nodes(ids_to_wire(&replicas))
        .with_isr_nodes(ids_to_wire(&isr))
        .with_offline_replicas(ids_to_wire(&info.offline))
}
