//! Where the broker listens, and the addresses that it gives out.

use ottla_client::{Sasl, Tls};
use ottla_operations::{Address, LOOPBACK};
use ottla_server::Live;
use ottla_server::config::listeners::{own_host_name, parse_list, protocol, tls_keys};
use ottla_zk_schema::brokers::SecurityProtocol;

use super::reader::Reader;
use super::sasl::Logins;
use super::value::{Expected, Kind};
use super::{ConfigError, SaslSettings, TlsSettings};

const PLAINTEXT: &str = "PLAINTEXT";

#[derive(Clone, Debug)]
pub struct Listener {
    pub name: String,
    /// An empty host means every interface.
    pub bind: Address,
    /// `None` if `advertised.listeners` leaves it out. An empty host means this machine's name, and port 0 the
    /// port that was bound.
    pub advertised: Option<Address>,
    pub protocol: SecurityProtocol,
    pub tls: Option<TlsSettings>,
    pub sasl: Option<SaslSettings>,
}

impl Listener {
    pub fn advertised_host(&self) -> Option<String> {
        self.advertised.as_ref().map(|it| if it.host.is_empty() { own_host_name() } else { it.host.clone() })
    }
}

#[derive(Clone, Debug)]
pub struct Listeners {
    /// In the order of `advertised.listeners`, since the oldest clients are sent to the first plaintext one.
    pub all: Vec<Listener>,
    /// How brokers reach each other.
    pub inter_broker: Route,
    /// How the controller reaches brokers.
    pub control_plane: Route,
}

impl Listeners {
    pub fn named(&self, name: &str) -> Option<&Listener> {
        self.all.iter().find(|listener| listener.name == name)
    }

    /// The same listeners, with key and trust stores of their own that are read afresh.
    pub fn with_stores_of(&self, source: &super::Source) -> Result<Self, ConfigError> {
        let (reader, mut next) = (&mut Reader::new(source), self.clone());
        for listener in next.all.iter_mut().filter(|listener| listener.tls.is_some()) {
            listener.tls = Some(tls_keys(reader, &listener.name).server(listener.sasl.is_some())?);
        }
        for route in
            [&mut next.inter_broker, &mut next.control_plane].into_iter().filter(|it| it.tls.is_some())
        {
            route.tls = Some(Live::new(tls_keys(reader, &route.listener).client()?));
        }
        Ok(next)
    }

    /// Whether brokers reach each other there while clients have another.
    pub fn is_for_brokers(&self, name: &str) -> bool {
        self.all.len() > 1 && (self.inter_broker.listener == name || self.control_plane.listener == name)
    }
}

/// A listener of the other brokers, and what it takes to be let in there.
#[derive(Clone, Debug)]
pub struct Route {
    pub listener: String,
    /// Clones share it, so that new stores reach every dialer.
    pub tls: Option<Live<Tls>>,
    pub sasl: Option<Sasl>,
}

pub(super) fn read(reader: &mut Reader, logins: &Logins) -> Result<Listeners, ConfigError> {
    let old_host = reader.text("host.name")?;
    let old_port = read_old_port(reader, "port")?;
    let old_advertised_host = reader.text("advertised.host.name")?;
    let old_advertised_port = read_old_port(reader, "advertised.port")?;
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
    let (inter_broker, control_plane) = for_brokers(reader)?;
    let mut all = Vec::new();
    for (name, bind) in bound {
        let protocol = protocol(reader, &name)?;
        let (has_sasl, has_tls) = (protocol.has_sasl(), protocol.has_tls());
        let sasl = has_sasl.then(|| logins.server(reader, &name.to_lowercase())).transpose()?;
        let tls = has_tls.then(|| tls_keys(reader, &name).server(has_sasl)).transpose()?;
        let given = advertised.iter().flatten().find(|(other, _)| *other == name);
        let is_for_brokers =
            [&inter_broker, &control_plane].iter().any(|(_, it)| it.eq_ignore_ascii_case(&name));
        let is_left_out = advertised.is_some() && given.is_none();
        if is_left_out {
            let outcome = match is_for_brokers {
                true => {
                    "brokers must reach it, so its own address is advertised; Kafka would refuse to start"
                }
                false => "its clients are told of no broker",
            };
            reader.warn("advertised.listeners", format_args!("leaves out {name}: {outcome}"));
        }
        let advertised = match given {
            Some((_, address)) => Some(address.clone()),
            None if is_left_out && !is_for_brokers => None,
            // The old keys speak of the one plaintext listener that there was.
            None if name != PLAINTEXT => Some(bind.clone()),
            None => Some(Address {
                host: old_advertised_host.clone().unwrap_or(bind.host.clone()),
                port: old_advertised_port.unwrap_or(bind.port),
            }),
        };
        if let Some(Address { host, .. }) =
            advertised.as_ref().filter(|it| !it.host.is_empty() && it.is_wildcard())
        {
            let expected = format!("an address for {name} that clients can reach, which {host} is not");
            return Err(reader.wrong("advertised.listeners", Expected(expected)));
        }
        all.push(Listener { name, bind, advertised, protocol, tls, sasl });
    }
    let place =
        |listener: &Listener| advertised.iter().flatten().position(|(name, _)| *name == listener.name);
    all.sort_by_key(|listener| place(listener).unwrap_or(usize::MAX));

    let is_same = control_plane == inter_broker;
    let inter_broker = route(reader, logins, &all, inter_broker)?;
    let control_plane =
        if is_same { inter_broker.clone() } else { route(reader, logins, &all, control_plane)? };
    Ok(Listeners { all, inter_broker, control_plane })
}

/// Kafka dropped these keys in 3.0. Kubernetes makes `tcp://host:port` of one, by way of `KAFKA_PORT`.
fn read_old_port(reader: &mut Reader, key: &'static str) -> Result<Option<u16>, ConfigError> {
    let has_listeners = reader.source.get("listeners").is_some();
    let read = reader.optional(key, Kind::Int, |text| match text.parse() {
        Err(_) if !has_listeners && !text.contains("://") => Err(Expected("a port from 0 to 65535".into())),
        port => Ok(port.ok()),
    })?;
    if read == Some(None) {
        reader.warn(key, "is no port, and is passed over as in Kafka 3");
    }
    Ok(read.flatten())
}

/// A listener's name, after the key that gives it.
type Named = (&'static str, String);

/// The listeners for replication and for the controller.
fn for_brokers(reader: &mut Reader) -> Result<(Named, Named), ConfigError> {
    const BY_NAME: &str = "inter.broker.listener.name";
    const BY_PROTOCOL: &str = "security.inter.broker.protocol";
    const CONTROL_PLANE: &str = "control.plane.listener.name";
    let inter_broker = match (reader.text(BY_NAME)?, reader.text(BY_PROTOCOL)?) {
        (Some(_), Some(_)) => {
            return Err(reader.wrong(BY_PROTOCOL, Expected(format!("either this or {BY_NAME}"))));
        }
        (None, Some(name)) => (BY_PROTOCOL, name),
        (name, None) => (BY_NAME, name.unwrap_or(PLAINTEXT.into())),
    };
    let control_plane =
        reader.text(CONTROL_PLANE)?.map_or(inter_broker.clone(), |name| (CONTROL_PLANE, name));
    Ok((inter_broker, control_plane))
}

fn route(
    reader: &mut Reader,
    logins: &Logins,
    all: &[Listener],
    (key, name): Named,
) -> Result<Route, ConfigError> {
    let found = all.iter().find(|listener| listener.name.eq_ignore_ascii_case(&name));
    let Listener { name, tls, sasl, .. } =
        found.ok_or_else(|| reader.wrong(key, Expected("the name of one of the listeners".into())))?;
    Ok(Route {
        listener: name.clone(),
        tls: tls.as_ref().map(|_| tls_keys(reader, name).client().map(Live::new)).transpose()?,
        sasl: sasl
            .as_ref()
            .map(|offered| logins.client(reader, &name.to_lowercase(), offered))
            .transpose()?,
    })
}
