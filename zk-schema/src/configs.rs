//! `/config`: settings of topics and brokers, and notices of changes to them.

use std::collections::BTreeMap;

use ottla_wire::ids::{BrokerId, Topic};
use ottla_wire::since;
use ottla_wire::version::{ClusterVersion, Release};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use serde_json::json;

use crate::payload::{from_json, to_json};
use crate::{InvalidName, PayloadError, Unknown, ZnodePath};

pub(crate) const DEFAULT: &str = "<default>";
const CHANGE_PREFIX: &str = "config_change_";

pub(crate) fn kind(kind: &str) -> ZnodePath {
    ZnodePath::fixed("/config").join(kind)
}

pub fn topics() -> ZnodePath {
    kind("topics")
}

pub fn brokers() -> ZnodePath {
    kind("brokers")
}

pub fn clients() -> ZnodePath {
    kind("clients")
}

pub fn users() -> ZnodePath {
    kind("users")
}

/// Holds a [`Config`], with the user's SCRAM credentials under the names of their mechanisms.
pub fn user(name: &str) -> Result<ZnodePath, InvalidName> {
    users().child(&sanitized(name))
}

/// A name as Kafka's `Sanitizer` writes it in a path.
pub(crate) fn sanitized(name: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
    utf8_percent_encode(name, ESCAPED).to_string()
}

/// The user of a child of [`users`].
pub fn user_named(child: &str) -> Option<String> {
    percent_decode_str(child).decode_utf8().ok().filter(|_| child != DEFAULT).map(Into::into)
}

pub fn addresses() -> ZnodePath {
    kind("ips")
}

/// Each child holds the [`Entity`] whose settings changed.
pub fn changes() -> ZnodePath {
    kind("changes")
}

/// For a sequential create.
pub fn new_change() -> ZnodePath {
    changes().join(CHANGE_PREFIX)
}

/// The sequence number in the name of a child of [`changes`].
pub fn change_number(name: &str) -> Option<i64> {
    name.strip_prefix(CHANGE_PREFIX)?.parse().ok()
}

/// The first release that starts with this setting stored. Kafka passes over a key that it does not know, but
/// not over such a value.
pub fn value_since(key: &str, value: &str) -> Release {
    match key.strip_prefix("log.").unwrap_or(key) {
        "compression.type" if value.trim() == "zstd" => since::ZSTD,
        "cleanup.policy" if value.contains(',') => since::TWO_CLEANUP_POLICIES,
        "request_percentage" => since::REQUEST_QUOTAS,
        "message.format.version" => value.trim().parse().unwrap_or(Release::OLDEST),
        _ => Release::OLDEST,
    }
}

/// Something that has settings.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Entity {
    Topic(Topic),
    Broker(BrokerId),
    /// The defaults of every broker.
    AllBrokers,
    /// A client, user or address, by its full path.
    Other(ZnodePath),
}

impl Entity {
    /// Holds a [`Config`].
    pub fn path(&self) -> ZnodePath {
        match self {
            Self::Topic(topic) => topics().join(topic),
            Self::Broker(broker) => brokers().join(broker),
            Self::AllBrokers => brokers().join(DEFAULT),
            Self::Other(path) => path.clone(),
        }
    }

    /// The first release that can read its znode and the notices of its changes.
    pub fn since(&self) -> Release {
        match self {
            Self::Topic(_) => Release::OLDEST,
            Self::Other(path) if is_named_client(path) => since::CLIENT_CONFIGS,
            Self::Broker(_) | Self::Other(_) => since::ENTITY_PATHS,
            Self::AllBrokers => since::DYNAMIC_BROKER_CONFIGS,
        }
    }

    /// Reads a change notice: a bare topic name (0.8), a type and a name (0.9), or a path (0.10.1).
    pub fn decode_change(data: &[u8]) -> Result<Self, PayloadError> {
        const WHAT: &str = "config change notice";
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "it names no entity")]
        enum Stored {
            Topic(String),
            Named { entity_type: String, entity_name: String },
            Path { entity_path: String },
        }
        let path = match from_json(WHAT, data)? {
            Stored::Topic(topic) => format!("topics/{topic}"),
            Stored::Named { entity_type, entity_name } => format!("{entity_type}/{entity_name}"),
            Stored::Path { entity_path } => entity_path,
        };
        let invalid =
            |cause: &dyn std::fmt::Display| PayloadError::new(WHAT, format_args!("{path:?}: {cause}"));
        match path.split_once('/') {
            Some(("topics", name)) => name.parse().map(Self::Topic).map_err(|cause| invalid(&cause)),
            Some(("brokers", DEFAULT)) => Ok(Self::AllBrokers),
            Some(("brokers", id)) => id.parse().map(BrokerId).map(Self::Broker).map_err(|e| invalid(&e)),
            _ => ZnodePath::parse(kind(&path).as_str()).map(Self::Other).map_err(|cause| invalid(&cause)),
        }
    }

    pub fn encode_change(&self, cluster: ClusterVersion) -> Vec<u8> {
        let notice = match self {
            Self::Topic(topic) if cluster.protocol < since::ENTITY_TYPES => json!(topic),
            Self::Topic(topic) if cluster.protocol < since::ENTITY_PATHS => {
                json!({ "version": 1, "entity_type": "topics", "entity_name": topic })
            }
            Self::Other(path) if cluster.protocol < since::ENTITY_PATHS && is_named_client(path) => {
                json!({ "version": 1, "entity_type": "clients", "entity_name": path.name() })
            }
            _ => json!({ "version": 2, "entity_path": self.path().as_str().strip_prefix("/config/") }),
        };
        notice.to_string().into_bytes()
    }
}

/// A client id that needs no sanitizing, which came later.
fn is_named_client(path: &ZnodePath) -> bool {
    path.parent() == Some(clients()) && path.name() != DEFAULT && !path.name().contains('%')
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Config {
    #[serde(default, rename = "config")]
    pub settings: BTreeMap<String, String>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl Config {
    /// An empty znode has no settings.
    pub fn decode(data: &[u8]) -> Result<Self, PayloadError> {
        let mut config = if data.is_empty() { Self::default() } else { from_json("config", data)? };
        config.unknown.shift_remove("version");
        Ok(config)
    }

    /// Every release has the same format.
    pub fn encode(&self, _: ClusterVersion) -> Vec<u8> {
        to_json(json!({ "version": 1, "config": self.settings }), &self.unknown)
    }
}
