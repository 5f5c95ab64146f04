//! A connection to one broker, and which versions of each request it takes.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kafka_protocol::messages::metadata_response::MetadataResponseBroker;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, FetchRequest, FetchResponse, MetadataRequest, MetadataResponse,
};
use kafka_protocol::protocol::Request;
use ottla_client::{ClientError, Connection, ConnectionOptions};

use super::KafkaError;

/// No name in the DNS is longer.
const MAX_HOST_BYTES: usize = 255;

type Versions = HashMap<i16, RangeInclusive<i16>>;

#[derive(Clone)]
pub(super) struct Broker {
    address: Arc<str>,
    connection: Connection,
    versions: Arc<Versions>,
    /// 0.9 can lose a request, and every later answer is then to the wrong one.
    out_of_step: Arc<AtomicBool>,
}

impl Broker {
    pub async fn open(address: &str, options: &ConnectionOptions) -> Result<Self, KafkaError> {
        let connection = Connection::open(address, options).await;
        let connection =
            connection.map_err(|cause| KafkaError::Connection { address: address.into(), cause })?;
        let versions = ask_versions(&connection).await;
        let versions = versions.map_err(|cause| KafkaError::NotKafka { address: address.into(), cause })?;
        tracing::debug!("connected to the broker at {address}");
        Ok(Self {
            address: address.into(),
            connection,
            versions: Arc::new(versions),
            out_of_step: Arc::default(),
        })
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn is_closed(&self) -> bool {
        self.connection.is_closed() || self.out_of_step.load(Ordering::Relaxed)
    }

    /// The highest version that both we and the broker have.
    pub fn version<R: Request>(&self, ours: RangeInclusive<i16>) -> Result<i16, KafkaError> {
        let theirs = self.versions.get(&R::KEY);
        ours.rev().find(|version| theirs.is_some_and(|theirs| theirs.contains(version))).ok_or_else(|| {
            let request = std::any::type_name::<R>().rsplit("::").next().unwrap_or_default();
            KafkaError::Unsupported { address: self.address.to_string(), request }
        })
    }

    pub async fn call<R: Request>(&self, request: &R, version: i16) -> Result<R::Response, KafkaError> {
        let name = std::any::type_name::<R>().rsplit("::").next().unwrap_or_default();
        tracing::debug!("sending {name} v{version} to {}", self.address);
        self.connection.call(request, version).await.map_err(|cause| self.failed(cause))
    }

    pub async fn fetch(&self, request: &FetchRequest, version: i16) -> Result<FetchResponse, KafkaError> {
        self.connection.fetch(request, version).await.map_err(|cause| self.failed(cause))
    }

    fn failed(&self, cause: ClientError) -> KafkaError {
        self.out_of_step.fetch_or(matches!(cause, ClientError::Correlation { .. }), Ordering::Relaxed);
        KafkaError::Connection { address: self.address.to_string(), cause }
    }
}

/// ApiVersions must never reach 0.9. It throws in the broker's network thread, which then drops what it had in hand
/// for every other connection, so that other clients hang. Old brokers do take Metadata and Fetch at any version, and
/// answer in the newest layout that they have. That tells the release, and harms nobody.
async fn ask_versions(connection: &Connection) -> Result<Versions, ClientError> {
    let no_topics = MetadataRequest::default().with_topics(Some(Vec::new()));
    if decoded(connection.call(&no_topics, 1).await)?.as_ref().is_some_and(is_version_1) {
        let answer = connection.call(&ApiVersionsRequest::default(), 0).await?;
        return Ok(answer
            .api_keys
            .iter()
            .map(|api| (api.api_key, api.min_version..=api.max_version))
            .collect());
    }
    // 0.9 added the throttle time, without which an empty answer is too short.
    let is_0_9 = decoded(connection.fetch(&FetchRequest::default(), 1).await)?.is_some();
    Ok(before_api_versions(is_0_9))
}

/// `None` for an answer in another layout.
fn decoded<T>(answer: Result<T, ClientError>) -> Result<Option<T>, ClientError> {
    match answer {
        Err(ClientError::Decode(_)) => Ok(None),
        answer => answer.map(Some),
    }
}

/// Version 0 can happen to decode as version 1. Its first topic is then read as a count of topics, or its second
/// broker's id as the length of a rack, and what follows that as a broker.
fn is_version_1(answer: &MetadataResponse) -> bool {
    let is_sound = |broker: &MetadataResponseBroker| {
        let is_text = |text: &str| !text.contains(char::is_control);
        (1..=MAX_HOST_BYTES).contains(&broker.host.len())
            && is_text(&broker.host)
            && broker.rack.as_deref().is_none_or(is_text)
    };
    answer.topics.is_empty() && answer.brokers.iter().all(is_sound)
}

/// What the migrator uses of 0.8.2, or of 0.9, which added groups.
fn before_api_versions(has_groups: bool) -> Versions {
    let mut newest = vec![
        (ApiKey::Fetch, 0),
        (ApiKey::ListOffsets, 0),
        (ApiKey::Metadata, 0),
        (ApiKey::OffsetCommit, if has_groups { 2 } else { 1 }),
        (ApiKey::OffsetFetch, 1),
        (ApiKey::FindCoordinator, 0),
    ];
    if has_groups {
        newest.extend([(ApiKey::DescribeGroups, 0), (ApiKey::ListGroups, 0)]);
    }
    newest.into_iter().map(|(key, newest)| (key as i16, 0..=newest)).collect()
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::metadata_response::{MetadataResponsePartition, MetadataResponseTopic};
    use kafka_protocol::protocol::Encodable;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 500, failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn an_old_brokers_metadata_never_passes_for_version_1(
            brokers in prop::collection::vec((prop_oneof![0..9, 0..i32::MAX], "[a-z0-9.-]{2,30}"), 0..4),
            topics in prop::collection::vec(("[a-z]{1,20}", 0..1000usize), 0..4),
        ) {
            let broker = |(id, host): (i32, String)| {
                MetadataResponseBroker::default().with_node_id(id.into()).with_host(host.into()).with_port(9092)
            };
            let topic = |(name, partitions): (String, usize)| {
                MetadataResponseTopic::default()
                    .with_name(Some(kafka_protocol::messages::TopicName(name.into())))
                    .with_partitions(vec![MetadataResponsePartition::default(); partitions])
            };
            let answer = MetadataResponse::default().with_brokers(brokers.into_iter().map(broker).collect());
            let read_as_1 = |answer: &MetadataResponse, version| {
                let mut bytes = Vec::new();
                answer.encode(&mut bytes, version).unwrap();
                ottla_wire::guard::decode(&mut bytes.into(), 1).as_ref().is_ok_and(is_version_1)
            };
            prop_assert!(read_as_1(&answer, 1));
            prop_assert!(!read_as_1(&answer.with_topics(topics.into_iter().map(topic).collect()), 0));
        }
    }
}
