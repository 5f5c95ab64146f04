//! The gateway's own connection to Kafka, by which it follows the cluster.

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, MetadataRequest, MetadataResponse};
use ottla_client::{ClientError, Connection, ConnectionOptions};
use ottla_operations::Address;
use ottla_wire::ids::Topic;

/// How long an address has before the next one is tried beside it.
const HEAD_START: std::time::Duration = std::time::Duration::from_millis(250);
/// Kafka 2.1. Old fetches are sent as this, the first version that may carry zstd.
pub const FETCH_VERSION: i16 = 10;
/// The first with leader epochs, and the last that the library reads.
const METADATA_VERSIONS: std::ops::RangeInclusive<i16> = 7..=12;

#[derive(Debug, thiserror::Error)]
pub enum KafkaError {
    #[error("Kafka at {address}: {cause}")]
    Connection { address: String, cause: ClientError },
    #[error("Kafka at {0} is older than 2.1, and needs no gateway")]
    TooOld(String),
}

/// The first of `addresses`, which are not none, to be reached. A host that is silent delays the rest but little.
pub async fn first_reached<T, F: Future<Output = Result<T, ClientError>>>(
    addresses: Vec<String>,
    open: impl Fn(String) -> F,
) -> Result<(String, T), KafkaError> {
    let (mut left, mut attempts, mut failure) = (addresses.into_iter(), FuturesUnordered::new(), None);
    loop {
        attempts.extend(left.next().map(|address| {
            let opening = open(address.clone());
            async { (address, opening.await) }
        }));
        match tokio::time::timeout(HEAD_START, attempts.next()).await {
            Ok(Some((address, Ok(opened)))) => return Ok((address, opened)),
            Ok(Some((address, Err(cause)))) => _ = failure.get_or_insert((address, cause)),
            Ok(None) => {
                let (address, cause) = failure.unwrap_or((String::new(), ClientError::Closed));
                return Err(KafkaError::Connection { address, cause });
            }
            Err(_) => {}
        }
    }
}

/// `host:port` from the fields of an answer.
pub fn address(host: &str, port: i32) -> String {
    Address { host: host.into(), port: port.try_into().unwrap_or(0) }.to_string()
}

pub struct Kafka {
    address: String,
    connection: Connection,
    metadata_version: i16,
    /// Whether that broker takes a ZooKeeper controller's requests.
    pub uses_zookeeper: bool,
}

impl Kafka {
    /// Needs no login.
    pub async fn connect(addresses: Vec<String>, options: &ConnectionOptions) -> Result<Self, KafkaError> {
        let open = |address: String| async move {
            let connection = Connection::open(&address, options).await?;
            let versions = connection.call(&ApiVersionsRequest::default(), 0).await?;
            Ok((connection, versions.api_keys))
        };
        let (address, (connection, served)) = first_reached(addresses, open).await?;
        let newest = |key: ApiKey| served.iter().find(|it| it.api_key == key as i16).map(|it| it.max_version);
        let metadata = newest(ApiKey::Metadata).filter(|newest| newest >= METADATA_VERSIONS.start());
        let Some(metadata) = metadata else { return Err(KafkaError::TooOld(address)) };
        Ok(Self {
            address,
            connection,
            metadata_version: metadata.min(*METADATA_VERSIONS.end()),
            uses_zookeeper: newest(ApiKey::LeaderAndIsr).is_some(),
        })
    }

    /// `None` asks for all topics. None is created.
    pub async fn metadata(&self, topics: Option<&[Topic]>) -> Result<MetadataResponse, KafkaError> {
        let named = |topic: &Topic| MetadataRequestTopic::default().with_name(Some(topic.to_wire()));
        let request = MetadataRequest::default()
            .with_topics(topics.map(|topics| topics.iter().map(named).collect()))
            .with_allow_auto_topic_creation(false);
        let answer = self.connection.call(&request, self.metadata_version).await;
        answer.map_err(|cause| KafkaError::Connection { address: self.address.clone(), cause })
    }
}
