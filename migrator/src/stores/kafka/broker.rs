//! A connection to one broker, and which versions of each request it takes.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, DescribeGroupsRequest, FetchRequest, FetchResponse, MetadataRequest,
};
use kafka_protocol::protocol::Request;
use ottla_wire::client::{ClientError, Connection, ConnectionOptions};

use super::KafkaError;

/// How long a broker that might be 0.9 gets to answer ApiVersions.
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);

type Versions = HashMap<i16, RangeInclusive<i16>>;

#[derive(Clone)]
pub(super) struct Broker {
    address: Arc<str>,
    connection: Connection,
    versions: Arc<Versions>,
}

impl Broker {
    /// Brokers before 0.10 do not know ApiVersions: 0.8.2 closes the connection, and 0.9 says nothing.
    pub async fn open(address: &str, options: &ConnectionOptions) -> Result<Self, KafkaError> {
        let failed = |cause| KafkaError::Connection { address: address.into(), cause };
        let open = async || Connection::open(address, options).await.map_err(failed);
        let ready =
            |connection, versions| Self { address: address.into(), connection, versions: Arc::new(versions) };

        let first = open().await?;
        match ask_versions(&first).await {
            Ok(versions) => return Ok(ready(first, versions)),
            Err(ClientError::Correlation { .. }) => {
                return Ok(ready(open().await?, before_api_versions(true)));
            }
            Err(_) => {}
        }
        // A broker that was stopping, or that expects TLS, closes it too. So ask one that has just answered.
        let second = open().await?;
        let alive = second.call(&MetadataRequest::default().with_topics(Some(Vec::new())), 0).await;
        alive.map_err(|cause| KafkaError::NotKafka { address: address.into(), cause })?;
        if let Ok(versions) = ask_versions(&second).await {
            return Ok(ready(second, versions));
        }
        let has_groups = open().await?.call(&DescribeGroupsRequest::default(), 0).await.is_ok();
        Ok(ready(open().await?, before_api_versions(has_groups)))
    }

    pub fn is_closed(&self) -> bool {
        self.connection.is_closed()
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
        self.connection.call(request, version).await.map_err(|cause| self.failed(cause))
    }

    pub async fn fetch(&self, request: &FetchRequest, version: i16) -> Result<FetchResponse, KafkaError> {
        self.connection.fetch(request, version).await.map_err(|cause| self.failed(cause))
    }

    fn failed(&self, cause: ClientError) -> KafkaError {
        KafkaError::Connection { address: self.address.to_string(), cause }
    }
}

/// A harmless request follows, so that 0.9 gives itself away at once by answering that one first.
async fn ask_versions(connection: &Connection) -> Result<Versions, ClientError> {
    let (ask, follow) = (ApiVersionsRequest::default(), DescribeGroupsRequest::default());
    let answer = async {
        let mut answer = std::pin::pin!(connection.call(&ask, 0));
        tokio::select! {
            biased;
            answer = &mut answer => answer,
            _ = connection.call(&follow, 0) => answer.await,
        }
    };
    let answer = tokio::time::timeout(PROBE_TIMEOUT, answer)
        .await
        .map_err(|_| ClientError::Timeout(PROBE_TIMEOUT))??;
    Ok(answer.api_keys.iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect())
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
