//! The gateway's settings. Kafka's keys are for the clients' side, and under `kafka.` for the brokers'.

mod kafka;
mod listeners;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use kafka::Route;
pub use listeners::{Listener, Mapping};
use ottla_operations::Address;
use ottla_operations::logging::{self, Part, REQUESTS};
use ottla_server::config::sasl::Logins;
use ottla_server::config::{
    ConfigError, Expected, Kind, NetworkSettings, Reader, Source, ZookeeperSettings, network, value,
    zookeeper,
};

const PARTS: &[Part] = &[
    ("brokers", &["ottla_gateway::brokers", "ottla_gateway::kafka"]),
    ("network", &["ottla_server", "ottla_gateway::connection"]),
    ("translation", &["ottla_gateway::requests"]),
    ("zookeeper", &["ottla_zk_schema", "ottla_gateway::znodes"]),
    ("requests", &[REQUESTS]),
];

/// Keys that are read only when another is set, for the hint about a slip.
const SOMETIMES_READ: [&str; 12] = [
    "kafka.sasl.jaas.config",
    "kafka.sasl.mechanism",
    "kafka.ssl.key.password",
    "kafka.ssl.keystore.location",
    "kafka.ssl.keystore.password",
    "kafka.ssl.truststore.location",
    "kafka.ssl.truststore.password",
    "ssl.keystore.location",
    "ssl.keystore.password",
    "ssl.truststore.location",
    "ssl.truststore.password",
    ZOOKEEPER,
];
const ZOOKEEPER: &str = "zookeeper.connect";

#[derive(Clone, Debug)]
pub struct Config {
    pub bootstrap: Vec<String>,
    /// How the gateway itself reaches Kafka, to follow the cluster.
    pub own: Route,
    /// The pause between two looks at the cluster.
    pub refresh: Duration,
    pub listeners: Vec<Listener>,
    pub network: NetworkSettings,
    pub zookeeper: Option<ZookeeperSettings>,
    /// Whether znodes that another cluster has left may be written over.
    pub replaces_cluster: bool,
    pub metrics: Option<Address>,
    pub logging: logging::Settings,
    pub warnings: Vec<String>,
}

impl Config {
    pub fn parse(source: &Source) -> Result<Self, ConfigError> {
        let reader = &mut Reader::new(source);
        let address =
            |text: &str| Address::parse_private(text).ok_or_else(|| Expected("a port, or host:port".into()));
        let logins = Logins::read(reader)?;
        let has_zookeeper = reader.private(ZOOKEEPER).is_some_and(|hosts| !hosts.is_empty());
        let own = kafka::own(reader, &logins)?;
        let config = Self {
            bootstrap: reader.with_default("bootstrap.servers", Kind::List, "", servers)?,
            refresh: reader.pause("metadata.max.age.ms", Kind::Long, 1000)?,
            listeners: listeners::read(reader, &own)?,
            own,
            network: network::read(reader)?,
            zookeeper: has_zookeeper.then(|| zookeeper::read(reader, &logins)).transpose()?,
            replaces_cluster: reader.boolean("ottla.zookeeper.replace.cluster", false)?,
            metrics: reader.optional("ottla.metrics.listener", Kind::String, address)?,
            logging: ottla_server::config::logging::read(reader, PARTS)?,
            warnings: std::mem::take(&mut reader.warnings),
        };
        refuse_unread(reader).map(|()| config)
    }

    pub fn needed_zookeeper(&self) -> Result<&ZookeeperSettings, ConfigError> {
        let expected = Expected("the ZooKeeper to work on, there or in --zookeeper".into());
        self.zookeeper.as_ref().ok_or(ConfigError::Missing { key: ZOOKEEPER.into(), expected })
    }
}

/// As Kafka's clients do, it passes over a protocol before the host.
fn servers(text: &str) -> Result<Vec<String>, Expected> {
    let server = |item: &str| {
        let address = Address::parse(item.split_once("://").map_or(item, |(_, rest)| rest))?;
        (!address.host.is_empty() && address.port != 0).then(|| address.to_string())
    };
    let all: Option<Vec<String>> = value::list(text).map(server).collect();
    all.filter(|all| !all.is_empty()).ok_or_else(|| {
        Expected("Kafka's brokers as host:port, with commas between (or --bootstrap-server)".into())
    })
}

/// The file is the gateway's alone, so a key that nothing has read is a slip, and may be one about security.
fn refuse_unread(reader: &Reader) -> Result<(), ConfigError> {
    const MAX_SLIPS: usize = 3;
    let is_read = |key: &str| reader.described.contains_key(key) || reader.private.contains(key);
    let Some((key, entry)) = reader.source.entries.iter().find(|(key, _)| !is_read(key)) else {
        return Ok(());
    };
    let bare =
        key.strip_prefix("listener.name.").and_then(|rest| rest.split_once('.')).map_or(&**key, |it| it.1);
    let needs = [
        ("kafka.ssl.", "kafka.security.protocol has no SSL, or there is no such listener or key"),
        ("kafka.sasl.", "kafka.security.protocol has no SASL, or there is no such listener or key"),
        ("ssl.", "no listener has TLS, or there is no such key; for TLS towards Kafka, put kafka. before it"),
        ("sasl.", "clients' logins pass through to Kafka; for the gateway's own, put kafka. before it"),
        ("zookeeper.", "zookeeper.connect is not set, or there is no such key"),
    ];
    let (typed, known) = (key.to_lowercase(), reader.described.keys().chain(&SOMETIMES_READ));
    let distance = |name: &str| strsim::osa_distance(name, &typed);
    let near =
        known.filter(|name| name.len().abs_diff(key.len()) <= MAX_SLIPS).map(|name| (distance(name), *name));
    let like = near.min().filter(|(slips, name)| *slips <= MAX_SLIPS && name != key).map(|(_, name)| name);
    let like = like.or((key == "security.protocol").then_some(kafka::PROTOCOL));
    Err(match needs.iter().find(|(family, _)| like.is_none() && bare.starts_with(family)) {
        Some((_, why)) => reader.unusable(key, why),
        None => {
            ConfigError::Unknown { origin: entry.origin.clone(), key: key.clone(), program: "gateway", like }
        }
    })
}
