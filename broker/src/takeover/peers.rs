//! The Apache Kafka brokers that are running now, and which release each is.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, DescribeConfigsRequest};
use ottla_client::{ClientError, Connection, ConnectionOptions};
use ottla_wire::ids::BrokerId;
use ottla_wire::version::{ClusterVersion, Release};
use ottla_zk_schema::brokers::{self, Registration};
use ottla_zk_schema::session::Session;

use crate::cluster::znodes::{self, ZnodeError};
use crate::cluster::{BrokerInfo, DialError, Dialer};
use crate::config::Config;

/// Kafka 0.9 meets ApiVersions with silence, so this is also what it takes to recognise one.
const PATIENCE: Duration = Duration::from_secs(3);
const BROKER_RESOURCE: i8 = 4;

/// Each release, with a request version that it was the first to serve.
const FINGERPRINTS: &[(Release, ApiKey, i16)] = &[
    (Release::old(10, 1), ApiKey::Fetch, 3),
    (Release::old(10, 2), ApiKey::UpdateMetadata, 3),
    (Release::old(11, 0), ApiKey::Fetch, 5),
    (Release::new(1, 0), ApiKey::Fetch, 6),
    (Release::new(1, 1), ApiKey::Fetch, 7),
    (Release::new(2, 0), ApiKey::Fetch, 8),
    (Release::new(2, 1), ApiKey::Fetch, 10),
    (Release::new(2, 2), ApiKey::LeaderAndIsr, 2),
    (Release::new(2, 3), ApiKey::Fetch, 11),
    (Release::new(2, 4), ApiKey::LeaderAndIsr, 4),
    (Release::new(2, 5), ApiKey::InitProducerId, 3),
    (Release::new(2, 6), ApiKey::StopReplica, 3),
    (Release::new(2, 7), ApiKey::Fetch, 12),
    (Release::new(2, 8), ApiKey::LeaderAndIsr, 5),
    (Release::new(3, 0), ApiKey::ListOffsets, 7),
    (Release::new(3, 1), ApiKey::Fetch, 13),
    (Release::new(3, 2), ApiKey::LeaderAndIsr, 6),
    (Release::new(3, 3), ApiKey::AlterPartition, 2),
    (Release::new(3, 4), ApiKey::LeaderAndIsr, 7),
    (Release::new(3, 5), ApiKey::Fetch, 15),
    (Release::new(3, 6), ApiKey::OffsetCommit, 9),
    (Release::new(3, 7), ApiKey::Fetch, 16),
    (Release::new(3, 8), ApiKey::Produce, 11),
    (Release::new(3, 9), ApiKey::Fetch, 17),
];

#[derive(Clone, Debug)]
pub(super) struct Peer {
    pub id: BrokerId,
    /// Or why it could not be asked.
    pub found: Result<Kafka, String>,
}

#[derive(Clone, Debug)]
pub(super) struct Kafka {
    pub release: Release,
    /// What it writes, which its settings may hold below its release.
    pub version: ClusterVersion,
    /// As far as it tells them: from 0.11 on, and to those whom it allows.
    pub settings: BTreeMap<String, String>,
}

impl Kafka {
    pub fn at(release: Release) -> Self {
        Self { release, version: ClusterVersion::of(release), settings: BTreeMap::new() }
    }
}

/// A registration under `me` is that of the broker being replaced, and is passed over.
pub(super) async fn find(
    config: &Config,
    me: Option<BrokerId>,
    session: &Session,
) -> Result<Vec<Peer>, ZnodeError> {
    let names = session.children(&brokers::ids()).await?.unwrap_or_default();
    let ids = names.iter().filter_map(|name| BrokerId::from_wire(name.parse().ok()?));
    let ids: Vec<BrokerId> = ids.filter(|id| Some(*id) != me).collect();
    let paths: Vec<_> = ids.iter().copied().map(brokers::registration).collect();
    let registrations = znodes::read_all(session, &paths, Registration::decode).await?;
    let dialer = &Dialer::new(&config.listeners);
    let asked = ids.into_iter().zip(registrations).map(|(id, registration)| async move {
        let found = match registration {
            Ok(registration) => {
                let (registration, _) = registration.filter(|(registration, _)| !registration.is_ottla())?;
                identify(dialer, id, registration).await.map_err(|error| error.to_string())
            }
            Err(error) => Err(error.to_string()),
        };
        Some(Peer { id, found })
    });
    Ok(join_all(asked).await.into_iter().flatten().collect())
}

async fn identify(dialer: &Dialer, id: BrokerId, registration: Registration) -> Result<Kafka, DialError> {
    const V0_9: Release = Release::old(9, 0);
    if registration.version < 2 {
        return Ok(Kafka::at(Release::old(8, 2)));
    }
    // Later releases register like 0.9 for as long as they keep to its protocol.
    let acts_as_0_9 = registration.version == 2;
    let broker = BrokerInfo { id, endpoints: registration.endpoints, rack: None };
    let options = ConnectionOptions { timeout: PATIENCE, ..ConnectionOptions::new("ottla-takeover") };
    let connection = dialer.dial(&broker, options).await?;
    let served = match connection.call(&ApiVersionsRequest::default(), 0).await {
        Err(ClientError::Timeout(_) | ClientError::Closed) if acts_as_0_9 => return Ok(Kafka::at(V0_9)),
        answer => answer?.api_keys,
    };
    let serves = |(_, key, version): &&(Release, ApiKey, i16)| {
        served.iter().any(|api| api.api_key == *key as i16 && api.max_version >= *version)
    };
    let release = FINGERPRINTS.iter().rfind(serves).map_or(Release::old(10, 0), |(release, ..)| *release);
    let settings = if release >= Release::old(11, 0) { settings(&connection, id).await? } else { [].into() };
    let set = |key: &str| settings.get(key).and_then(|text| text.parse::<Release>().ok());
    let protocol = set("inter.broker.protocol.version").unwrap_or(if acts_as_0_9 { V0_9 } else { release });
    let messages = set("log.message.format.version").unwrap_or(release);
    Ok(Kafka { release, version: ClusterVersion { protocol, messages }, settings })
}

async fn settings(connection: &Connection, id: BrokerId) -> Result<BTreeMap<String, String>, ClientError> {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(BROKER_RESOURCE)
        .with_resource_name(id.to_string().into())
        .with_configuration_keys(None);
    let answer =
        connection.call(&DescribeConfigsRequest::default().with_resources(vec![resource]), 0).await?;
    let entries = answer.results.into_iter().flat_map(|result| result.configs);
    Ok(entries.filter_map(|entry| Some((entry.name.to_string(), entry.value?.to_string()))).collect())
}
