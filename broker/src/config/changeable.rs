//! The broker's keys that can be changed while it runs, and what may be stored for them.
//!
//! Kafka reads the same znodes, so a value is stored only if the cluster's release of Kafka would honour it too.

use ottla_operations::logging::LEVEL_KEY;
use ottla_server::config::LimitSettings;
use ottla_settings::keystore;
use ottla_wire::since;
use ottla_wire::version::Release;
use ottla_zk_schema::configs::{self, Entity};

use super::{
    Config, ConfigError, Expected, Kind, Listeners, Origin, Reader, Source, StorageSettings, TopicKey,
    check_topic_default, network, rates, value,
};

const PER_ADDRESS: &str = "max.connections.per.ip";
const BY_ADDRESS: &str = "max.connections.per.ip.overrides";
const LIMITS: [&str; 4] = ["max.connections", "max.connection.creation.rate", PER_ADDRESS, BY_ADDRESS];
const CLEANING: [&str; 3] =
    ["log.cleaner.backoff.ms", "log.cleaner.dedupe.buffer.size", "producer.id.expiration.ms"];
const STORES: [&str; 10] = [
    "ssl.key.password",
    "ssl.keystore.certificate.chain",
    "ssl.keystore.key",
    "ssl.keystore.location",
    "ssl.keystore.password",
    "ssl.keystore.type",
    "ssl.truststore.certificates",
    "ssl.truststore.location",
    "ssl.truststore.password",
    "ssl.truststore.type",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Changeable {
    TopicDefault,
    Throttle,
    Limit,
    Cleaning,
    /// A listener's key store or trust store.
    Store,
}

/// The listener and the rest of `listener.name.NAME.KEY`.
fn split_listener(key: &str) -> Option<(&str, &str)> {
    key.strip_prefix("listener.name.")?.split_once('.')
}

fn bare(key: &str) -> &str {
    split_listener(key).map_or(key, |(_, rest)| rest)
}

impl Changeable {
    pub fn of(key: &str) -> Option<Self> {
        match key {
            _ if TopicKey::behind(key).is_some() => Some(Self::TopicDefault),
            _ if rates::THROTTLES.contains(&key) => Some(Self::Throttle),
            _ if LIMITS.contains(&key) || network::limited_listener(key).is_some() => Some(Self::Limit),
            _ if CLEANING.contains(&key) => Some(Self::Cleaning),
            _ => STORES.contains(&bare(key)).then_some(Self::Store),
        }
    }

    /// The first release that honours this under `/config/brokers`.
    pub fn since(self, key: &str, value: &str) -> Release {
        match bare(key) {
            _ if self == Self::TopicDefault => configs::value_since(key, value),
            rates::LEADER_THROTTLE | rates::FOLLOWER_THROTTLE => since::ENTITY_PATHS,
            PER_ADDRESS | BY_ADDRESS => since::STORED_ADDRESS_LIMITS,
            "max.connections" => since::STORED_CONNECTION_LIMIT,
            "max.connection.creation.rate" => since::STORED_CONNECTION_RATE,
            "producer.id.expiration.ms" => since::STORED_PRODUCER_EXPIRATION,
            "ssl.keystore.key" | "ssl.keystore.certificate.chain" | "ssl.truststore.certificates" => {
                since::PEM_STORES
            }
            "ssl.keystore.type" | "ssl.truststore.type" if value == "PEM" => since::PEM_STORES,
            _ => since::DYNAMIC_BROKER_CONFIGS,
        }
    }

    /// Checks one value by itself. It may look a host up. The error names the key, and no secret.
    pub fn check(self, entity: &Entity, listeners: &Listeners, key: &str, value: &str) -> Result<(), String> {
        let listener = split_listener(key).map(|(name, _)| name);
        let found = listeners.all.iter().find(|it| Some(&*it.name.to_lowercase()) == listener);
        let why = match (self, entity) {
            (Self::Store, _) if listener.is_none() => {
                "can be changed for one listener only, after listener.name.NAME."
            }
            (Self::Store, Entity::AllBrokers) => "can be changed for one broker only",
            (Self::Store, _) if found.is_none_or(|it| it.tls.is_none()) => {
                "does not name one of this broker's TLS listeners, in lower case"
            }
            (Self::Limit, Entity::Broker(_)) if listener.is_some() && found.is_none() => {
                "does not name one of this broker's listeners, in lower case"
            }
            _ => return self.check_value(key, value).map_err(|it| format!("{key} is {value:?}: {it}")),
        };
        Err(format!("{key} {why}"))
    }

    fn check_value(self, key: &str, value: &str) -> Result<(), Expected> {
        let at_least = |kind, least| value::number::<i64>(value.trim(), kind, least).map(drop);
        match bare(key) {
            _ if self == Self::TopicDefault => check_topic_default(key, value).unwrap_or(Ok(())),
            _ if self == Self::Throttle => rates::throttle_rate(value).map(drop),
            "log.cleaner.backoff.ms" => at_least(Kind::Long, 0),
            "log.cleaner.dedupe.buffer.size" => at_least(Kind::Long, 1 << 20),
            "producer.id.expiration.ms" => at_least(Kind::Int, 1),
            BY_ADDRESS if value.contains('[') => Err(Expected("addresses without brackets".into())),
            BY_ADDRESS => network::by_address(value).map(drop),
            "ssl.keystore.type" | "ssl.truststore.type" => {
                value::choice(value, &["JKS", "jks", "PKCS12", "pkcs12", "PEM"].map(|name| (name, ())))
            }
            _ if self == Self::Limit => at_least(Kind::Int, 0),
            _ => Ok(()),
        }
    }
}

/// Whether SIGHUP takes this key from the file. Throttles and the defaults for topics are changed through
/// ZooKeeper alone.
pub fn is_reloaded(key: &str) -> bool {
    Changeable::of(key).is_some_and(|it| !matches!(it, Changeable::TopicDefault | Changeable::Throttle))
        || key == LEVEL_KEY
        || bare(key).starts_with("ssl.allow.")
}

/// The settings of the start, but with the keys that are reloaded as `file` has them.
pub fn reloaded(start: &Source, file: &Source) -> Source {
    let mut source = start.clone();
    source.entries.retain(|key, entry| !is_reloaded(key) || matches!(entry.origin, Origin::Replaced(_)));
    let fresh = file.entries.iter().filter(|(key, _)| is_reloaded(key));
    source.entries.extend(fresh.map(|(key, entry)| (key.clone(), entry.clone())));
    source
}

impl Config {
    pub fn parse_limits(source: &Source) -> Result<LimitSettings, ConfigError> {
        network::limits(&mut Reader::new(source))
    }

    pub fn parse_storage(source: &Source) -> Result<StorageSettings, ConfigError> {
        super::storage(&mut Reader::new(source))
    }
}

/// Kafka refuses this, as nobody could connect to undo it.
pub fn check_someone_may_connect(source: &Source) -> Result<(), String> {
    let given = |key| source.get(key).map_or("", |entry| &entry.value);
    if given(PER_ADDRESS).parse() == Ok(0) && given(BY_ADDRESS).is_empty() {
        return Err(format!("{PER_ADDRESS} can be 0 only with {BY_ADDRESS}"));
    }
    Ok(())
}

/// Ottla tells a store's type from its contents, and Kafka does not. This is whether Kafka would start on the
/// store that `key` is about.
pub fn check_kafka_opens_store(source: &Source, key: &str) -> Result<(), String> {
    let Some((listener, rest)) = split_listener(key) else { return Ok(()) };
    let (store, inline) = if rest.starts_with("ssl.truststore.") {
        ("truststore", "certificates")
    } else {
        ("keystore", "key")
    };
    let prefix = format!("listener.name.{listener}.ssl.{store}");
    let find = |name: &str| {
        let entry = source.get(&format!("{prefix}.{name}")).or(source.get(&format!("ssl.{store}.{name}")));
        entry.map(|entry| entry.value.as_str())
    };
    let contents = match (find("location"), find(inline)) {
        (Some(_), Some(_)) => {
            return Err(format!("Kafka takes {prefix}.location or {prefix}.{inline}, not both"));
        }
        (Some(file), None) => {
            keystore::read_file(file).map_err(|cause| format!("{prefix}.location: {cause}"))?
        }
        (None, Some(text)) => text.into(),
        (None, None) => return Ok(()),
    };
    let contents = String::from_utf8_lossy(&contents);
    let (name, need) = match (contents.contains("-----BEGIN"), find("type") == Some("PEM"), find("password"))
    {
        (true, false, _) => ("type", "to be PEM"),
        (false, true, _) => ("type", "to be JKS or PKCS12"),
        (true, true, Some(_)) => ("password", "to be left out for PEM"),
        (false, false, None) if store == "keystore" => ("password", "to be set"),
        (true, ..) if ["RSA PRIVATE KEY", "EC PRIVATE KEY"].iter().any(|label| contents.contains(label)) => {
            (if find(inline).is_some() { inline } else { "location" }, "to hold its key as PKCS #8")
        }
        _ => return Ok(()),
    };
    Err(format!("after a hand-back Kafka would need {prefix}.{name} {need}"))
}
