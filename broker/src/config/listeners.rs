//! Where the broker listens, and the addresses that it gives out.

use ottla_wire::client::{Sasl, Tls};

use super::ConfigError;
use super::reader::Reader;
use super::value::{self, Expected, Kind};

const PLAINTEXT: &str = "PLAINTEXT";
const LOOPBACK: &str = "127.0.0.1";
const ANY_ADDRESS: [&str; 2] = ["0.0.0.0", "::"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// Reads `host:port` or `[ipv6]:port`. The host may be empty.
    pub fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let legal = host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:%".contains(c));
        legal.then_some(Self { host: host.into(), port: port.parse().ok()? })
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    pub name: String,
    /// An empty host means every interface.
    pub bind: Address,
    /// An empty host means this machine's name, and port 0 the port that was bound.
    pub advertised: Address,
}

#[derive(Clone, Debug)]
pub struct Listeners {
    pub all: Vec<Listener>,
    /// How brokers reach each other.
    pub inter_broker: Route,
    /// How the controller reaches brokers.
    pub control_plane: Route,
}

/// A listener of the other brokers, and what it takes to be let in there.
#[derive(Clone, Debug)]
pub struct Route {
    pub listener: String,
    pub tls: Option<Tls>,
    pub sasl: Option<Sasl>,
}

fn parse_list(text: &str) -> Result<Vec<(String, Address)>, Expected> {
    let mut parsed: Vec<(String, Address)> = Vec::new();
    for item in value::list(text) {
        let (name, address) = item
            .split_once("://")
            .and_then(|(name, address)| Some((name.to_ascii_uppercase(), Address::parse(address)?)))
            .ok_or_else(|| Expected("NAME://host:port, with commas between several".into()))?;
        if parsed.iter().any(|(other, _)| *other == name) {
            return Err(Expected(format!("one listener named {name}, not two")));
        }
        parsed.push((name, address));
    }
    if parsed.is_empty() { Err(Expected("at least one listener".into())) } else { Ok(parsed) }
}

pub(super) fn read(reader: &mut Reader) -> Result<Listeners, ConfigError> {
    let port = |text: &str| text.parse::<u16>().map_err(|_| Expected("a port from 0 to 65535".into()));
    let old_host = reader.text("host.name")?;
    let old_port = reader.optional("port", Kind::Int, port)?;
    let old_advertised_host = reader.text("advertised.host.name")?;
    let old_advertised_port = reader.optional("advertised.port", Kind::Int, port)?;
    let advertised = reader.optional("advertised.listeners", Kind::String, parse_list)?;

    // Any of these keys shows that the broker is meant to be reached, as Kafka would be.
    let public = old_port.is_some() || old_advertised_host.is_some() || advertised.is_some();
    let host = old_host.unwrap_or_else(|| if public { "" } else { LOOPBACK }.into());
    let bound = reader.optional("listeners", Kind::String, parse_list)?;
    let bound = bound.unwrap_or(vec![(PLAINTEXT.into(), Address { host, port: old_port.unwrap_or(9092) })]);

    if let Some((name, _)) = advertised.iter().flatten().find(|(name, _)| bound.iter().all(|b| b.0 != *name))
    {
        return Err(
            reader.wrong("advertised.listeners", Expected(format!("names from listeners, not {name}")))
        );
    }
    let protocols = reader.text("listener.security.protocol.map")?.unwrap_or_default().to_ascii_uppercase();
    let mut all = Vec::new();
    for (name, bind) in bound {
        let mut mapped = value::list(&protocols).filter_map(|pair| pair.split_once(':'));
        let protocol =
            mapped.find(|(listener, _)| listener.trim() == name).map_or(&*name, |(_, to)| to.trim());
        if protocol != PLAINTEXT {
            let expected = format!(
                "plaintext listeners, as Ottla has no TLS or SASL yet; {name} is not PLAINTEXT by name or \
                 by listener.security.protocol.map"
            );
            return Err(reader.wrong("listeners", Expected(expected)));
        }
        let given = advertised.iter().flatten().find(|(other, _)| *other == name);
        let advertised = given.map(|(_, address)| address.clone()).unwrap_or_else(|| Address {
            host: old_advertised_host.clone().unwrap_or(bind.host.clone()),
            port: old_advertised_port.unwrap_or(bind.port),
        });
        if ANY_ADDRESS.contains(&&*advertised.host) {
            let expected =
                format!("an address for {name} that clients can reach, which {} is not", advertised.host);
            return Err(reader.wrong("advertised.listeners", Expected(expected)));
        }
        all.push(Listener { name, bind, advertised });
    }

    let inter_broker =
        reader.text("inter.broker.listener.name")?.map_or(PLAINTEXT.into(), |n| n.to_ascii_uppercase());
    if all.iter().all(|listener| listener.name != inter_broker) {
        return Err(
            reader.wrong("inter.broker.listener.name", Expected("the name of one of the listeners".into()))
        );
    }
    let inter_broker = Route { listener: inter_broker, tls: None, sasl: None };
    Ok(Listeners { all, control_plane: inter_broker.clone(), inter_broker })
}
