//! `/brokers/ids` and `/brokers/seqid`.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use ottla_wire::ids::{BrokerId, Timestamp};
use ottla_wire::since;
use ottla_wire::version::ClusterVersion;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::payload::{Number, from_json, to_json};
use crate::{PayloadError, Unknown, ZnodePath};

const WHAT: &str = "broker registration";

pub fn ids() -> ZnodePath {
    ZnodePath::fixed("/brokers/ids")
}

/// Ephemeral. Its czxid is the broker's epoch.
pub fn registration(broker: BrokerId) -> ZnodePath {
    ids().join(broker)
}

/// Setting this znode to nothing raises its version, which Kafka adds to `reserved.broker.max.id` to make
/// a broker id.
pub fn sequence() -> ZnodePath {
    ZnodePath::fixed("/brokers/seqid")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum SecurityProtocol {
    Plaintext,
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

impl SecurityProtocol {
    /// In the order of their ids.
    const ALL: [Self; 4] = [Self::Plaintext, Self::Ssl, Self::SaslPlaintext, Self::SaslSsl];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plaintext => "PLAINTEXT",
            Self::Ssl => "SSL",
            Self::SaslPlaintext => "SASL_PLAINTEXT",
            Self::SaslSsl => "SASL_SSL",
        }
    }

    pub fn has_tls(self) -> bool {
        matches!(self, Self::Ssl | Self::SaslSsl)
    }

    pub fn has_sasl(self) -> bool {
        matches!(self, Self::SaslPlaintext | Self::SaslSsl)
    }

    /// The number that stands for it in UpdateMetadata.
    pub fn id(self) -> i16 {
        self as i16
    }

    pub fn from_id(id: i16) -> Option<Self> {
        Self::ALL.into_iter().find(|protocol| protocol.id() == id)
    }
}

impl FromStr for SecurityProtocol {
    type Err = PayloadError;

    fn from_str(name: &str) -> Result<Self, PayloadError> {
        Self::ALL.into_iter().find(|protocol| protocol.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            let cause = format!("{name:?} is none of PLAINTEXT, SSL, SASL_PLAINTEXT and SASL_SSL");
            PayloadError::new("security protocol", cause)
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoint {
    pub listener: String,
    /// An IPv6 address has no brackets here.
    pub host: String,
    pub port: u16,
    pub protocol: SecurityProtocol,
}

impl Endpoint {
    pub fn plaintext(host: &str, port: u16) -> Self {
        let protocol = SecurityProtocol::Plaintext;
        Self { listener: protocol.name().into(), host: host.into(), port, protocol }
    }

    /// `host:port`, fit to connect to.
    pub fn address(&self) -> String {
        let Self { host, port, .. } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }

    fn parse(text: &str, protocols: &BTreeMap<String, SecurityProtocol>) -> Result<Self, PayloadError> {
        let malformed = || PayloadError::new(WHAT, format_args!("{text:?} is not LISTENER://host:port"));
        let (listener, address) = text.split_once("://").ok_or_else(malformed)?;
        let (host, port) = address.rsplit_once(':').ok_or_else(malformed)?;
        Ok(Self {
            listener: listener.into(),
            host: host.trim_matches(['[', ']']).into(),
            port: port.parse().map_err(|_| malformed())?,
            protocol: protocols.get(listener).copied().map_or_else(|| listener.parse(), Ok)?,
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.listener, self.address())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Registration {
    /// As read: 1 is 0.8, 2 is 0.9 or Ottla, 3 is 0.10.0, 4 is 0.10.2 and 5 is 2.7. Not used in writing.
    pub version: i64,
    pub endpoints: Vec<Endpoint>,
    pub rack: Option<String>,
    pub timestamp: Timestamp,
    pub unknown: Unknown,
}

/// The field by which Ottla's brokers are told from Kafka's, which pass over it.
const OTTLA: &str = "ottla";

impl Registration {
    pub fn of_ottla(endpoints: Vec<Endpoint>, rack: Option<String>, timestamp: Timestamp) -> Self {
        Self {
            version: 2,
            endpoints,
            rack,
            timestamp,
            unknown: [(OTTLA.into(), 1.into())].into_iter().collect(),
        }
    }

    pub fn is_ottla(&self) -> bool {
        self.unknown.contains_key(OTTLA)
    }

    pub fn decode(data: &[u8]) -> Result<Self, PayloadError> {
        #[derive(Deserialize)]
        struct Stored {
            version: Number,
            host: Option<String>,
            port: Option<Number>,
            endpoints: Option<Vec<String>>,
            #[serde(default)]
            listener_security_protocol_map: BTreeMap<String, SecurityProtocol>,
            rack: Option<String>,
            #[serde(default)]
            timestamp: Number,
            #[serde(flatten)]
            unknown: Unknown,
        }
        let stored: Stored = from_json(WHAT, data)?;
        let port = stored.port.and_then(|port| u16::try_from(port.0).ok());
        let protocols = &stored.listener_security_protocol_map;
        let endpoints = match (&stored.endpoints, &stored.host, port) {
            (Some(all), ..) => {
                all.iter().map(|text| Endpoint::parse(text, protocols)).collect::<Result<_, _>>()?
            }
            (None, Some(host), Some(port)) => vec![Endpoint::plaintext(host, port)],
            _ => return Err(PayloadError::new(WHAT, "it has neither endpoints nor a host and port")),
        };
        let Stored { version, rack, timestamp, unknown, .. } = stored;
        Ok(Self { version: version.0, endpoints, rack, timestamp: Timestamp(timestamp.0), unknown })
    }

    /// The version is 2 at most, because 0.9.0.0 consumers throw on anything higher. Every release reads
    /// the later fields whatever the version says.
    pub fn encode(&self, cluster: ClusterVersion) -> Vec<u8> {
        // Old clients know only `host` and `port`, and only plaintext.
        let plain = self.endpoints.iter().find(|endpoint| endpoint.protocol == SecurityProtocol::Plaintext);
        let protocols: BTreeMap<_, _> = self.endpoints.iter().map(|e| (&e.listener, e.protocol)).collect();
        let mut known = json!({
            "version": if cluster.protocol >= since::ENDPOINTS { 2 } else { 1 },
            "host": plain.map(|endpoint| &endpoint.host),
            "port": plain.map_or(-1, |endpoint| i32::from(endpoint.port)),
            "endpoints": self.endpoints.iter().map(Endpoint::to_string).collect::<Vec<_>>(),
            "listener_security_protocol_map": protocols,
            "jmx_port": self.unknown.get("jmx_port").unwrap_or(&json!(-1)),
            "timestamp": self.timestamp.to_string(),
        });
        if let Some(rack) = &self.rack {
            known["rack"] = json!(rack);
        }
        to_json(known, &self.unknown)
    }
}
