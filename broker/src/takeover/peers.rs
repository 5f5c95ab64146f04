//! The Apache Kafka brokers that are running now, and which release each is.

use std::collections::BTreeMap;
use std::io::ErrorKind;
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

const PATIENCE: Duration = Duration::from_secs(10);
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
    (Release::new(3, 6), ApiKey::AddPartitionsToTxn, 4),
    (Release::new(3, 7), ApiKey::Fetch, 16),
    (Release::new(3, 8), ApiKey::Produce, 11),
    (Release::new(3, 9), ApiKey::Fetch, 17),
];

#[derive(Clone, Debug)]
pub(super) struct Peer {
    pub id: BrokerId,
    pub found: Result<Kafka, Unasked>,
}

#[derive(Clone, Debug)]
pub(super) struct Unasked {
    pub why: String,
    /// It is up, and this broker's listener name, certificates or login do not get it in.
    pub turned_away: bool,
}

impl From<DialError> for Unasked {
    fn from(error: DialError) -> Self {
        let turned_away = match &error {
            DialError::NoListener(_) => true,
            DialError::Client(ClientError::Sasl(cause)) => !cause.may_pass(),
            DialError::Client(ClientError::Tls(cause)) => cause.kind() == ErrorKind::InvalidData,
            DialError::Client(_) => false,
        };
        Self { why: error.to_string(), turned_away }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Kafka {
    /// If it keeps to the protocol of 0.9 or before, it may really be later.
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

/// Also gives the registration under `me`, which is that of the broker being replaced.
pub(super) async fn find(
    config: &Config,
    me: Option<BrokerId>,
    session: &Session,
) -> Result<(Vec<Peer>, Option<Registration>), ZnodeError> {
    let names = session.children(&brokers::ids()).await?.unwrap_or_default();
    let ids: Vec<BrokerId> =
        names.iter().filter_map(|name| BrokerId::from_wire(name.parse().ok()?)).collect();
    let paths: Vec<_> = ids.iter().copied().map(brokers::registration).collect();
    let registrations = znodes::read_all(session, &paths, Registration::decode).await?;
    let (own, others): (Vec<_>, Vec<_>) =
        ids.into_iter().zip(registrations).partition(|(id, _)| Some(*id) == me);
    let dialer = &Dialer::new(&config.listeners);
    let asked = others.into_iter().map(|(id, registration)| async move {
        let found = match registration {
            Ok(registration) => {
                let (registration, _) = registration.filter(|(registration, _)| !registration.is_ottla())?;
                identify(dialer, id, registration).await.map_err(Unasked::from)
            }
            Err(error) => Err(Unasked { why: error.to_string(), turned_away: false }),
        };
        Some(Peer { id, found })
    });
    let own = own.into_iter().find_map(|(_, registration)| Some(registration.ok()??.0));
    Ok((join_all(asked).await.into_iter().flatten().collect(), own))
}

async fn identify(dialer: &Dialer, id: BrokerId, registration: Registration) -> Result<Kafka, DialError> {
    let broker = BrokerInfo { id, endpoints: registration.endpoints, rack: None };
    let options = ConnectionOptions { timeout: PATIENCE, ..ConnectionOptions::new("ottla-takeover") };
    // Kafka 0.9 is sent no request: one that it cannot parse makes it drop those that it read along with it.
    let connection = match registration.version {
        ..=1 => return Ok(Kafka::at(Release::old(8, 2))),
        2 => return dialer.dial(&broker, options).await.map(|_| Kafka::at(Release::old(9, 0))),
        _ => dialer.dial(&broker, options).await?,
    };
    let served = connection.call(&ApiVersionsRequest::default(), 0).await?.api_keys;
    let serves = |(_, key, version): &&(Release, ApiKey, i16)| {
        served.iter().any(|api| api.api_key == *key as i16 && api.max_version >= *version)
    };
    let release = FINGERPRINTS.iter().rfind(serves).map_or(Release::old(10, 0), |(release, ..)| *release);
    let settings = if release >= Release::old(11, 0) { settings(&connection, id).await? } else { [].into() };
    let set = |key: &str| settings.get(key).and_then(|text| text.parse::<Release>().ok());
    let protocol = set("inter.broker.protocol.version").unwrap_or(release);
    // No Kafka is older than its own protocol, whichever requests it keeps back.
    let release = release.max(protocol);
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
