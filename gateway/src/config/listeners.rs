//! Where clients bootstrap, and where each broker is served.

use std::collections::BTreeMap;

use ottla_operations::Address;
use ottla_server::config::listeners::{self, Named};
use ottla_server::config::{ConfigError, Expected, Kind, Reader, TlsSettings};
use ottla_wire::ids::BrokerId;
use ottla_zk_schema::brokers::SecurityProtocol;

use super::kafka::{self, Route};

const LISTENERS: &str = "listeners";
const ADVERTISED: &str = "advertised.listeners";
const BROKER: &str = "ottla.broker.";

#[derive(Clone, Debug)]
pub struct Listener {
    pub name: String,
    pub protocol: SecurityProtocol,
    pub tls: Option<TlsSettings>,
    /// For its clients' connections.
    pub kafka: Route,
    /// For bootstrapping. Brokers with no keys of their own follow on from these ports.
    pub bind: Address,
    pub advertised: Address,
    mapped: BTreeMap<BrokerId, Mapping>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// `None` if another gateway serves the broker.
    pub bind: Option<Address>,
    pub advertised: Address,
}

impl Listener {
    /// The error says what to set.
    pub fn mapping(&self, broker: BrokerId) -> Result<Mapping, String> {
        let after = |Address { host, port }: &Address| {
            let port = u16::try_from(broker.0).ok()?.checked_add(*port)?.checked_add(1)?;
            Some(Address { host: host.clone(), port })
        };
        let counted =
            || Some(Mapping { bind: Some(after(&self.bind)?), advertised: after(&self.advertised)? });
        let found = self.mapped.get(&broker).cloned().or_else(counted);
        found.ok_or_else(|| format!("its id is too large to add to a port; set {BROKER}{broker}.{LISTENERS}"))
    }
}

pub(super) fn read(reader: &mut Reader, own: &Route) -> Result<Vec<Listener>, ConfigError> {
    let bound = reader.with_default(LISTENERS, Kind::String, "PLAINTEXT://127.0.0.1:19092", parse)?;
    let advertised = list(reader, ADVERTISED, &bound)?;
    let mut by_broker = BTreeMap::new();
    for key in reader.source.entries.keys() {
        let id = key.strip_prefix(BROKER).and_then(|rest| rest.split_once('.')?.0.parse().ok());
        if let Some(id) = id.and_then(BrokerId::from_wire) {
            let mut of = |name| list(reader, &format!("{BROKER}{id}.{name}"), &bound);
            by_broker.insert(id, (of(LISTENERS)?, of(ADVERTISED)?));
        }
    }
    let mut all = Vec::new();
    for (name, bind) in bound {
        let pick = |list: &[Named]| list.iter().find(|(other, _)| *other == name).map(|(_, it)| it.clone());
        let given = pick(&advertised);
        let advertised = given.clone().unwrap_or_else(|| on_host(&bind, listeners::own_host_name));
        let mapping = |(binds, advertised_as): &(Vec<Named>, Vec<Named>)| {
            let bind = pick(binds);
            let derived = bind.as_ref().map(|bind| match &given {
                Some(given) => Address { host: given.host.clone(), port: bind.port },
                None => on_host(bind, || advertised.host.clone()),
            });
            Some(Mapping { advertised: pick(advertised_as).or(derived)?, bind })
        };
        let mapped = by_broker.iter().filter_map(|(id, lists)| Some((*id, mapping(lists)?))).collect();
        let protocol = listeners::protocol(reader, &name)?;
        let kafka = kafka::for_listener(reader, own, &name)?;
        if protocol.has_sasl() && !kafka.lacks_login() {
            let why = format!(
                "{name} promises a login, which only Kafka can check: kafka.security.protocol must have SASL, \
                 and the listener no login of its own"
            );
            return Err(reader.unusable(LISTENERS, why));
        }
        let tls = protocol.has_tls().then(|| listeners::tls_keys(reader, &name).server(protocol.has_sasl()));
        all.push(Listener { name, protocol, tls: tls.transpose()?, kafka, bind, advertised, mapped });
    }
    Ok(all)
}

/// Clients cannot be sent to "every interface".
fn on_host(address: &Address, instead: impl FnOnce() -> String) -> Address {
    Address { host: if address.is_wildcard() { instead() } else { address.host.clone() }, port: address.port }
}

fn parse(text: &str) -> Result<Vec<Named>, Expected> {
    let all = listeners::parse_list(text)?;
    if all.iter().any(|(_, it)| it.port == 0) { Err(Expected("a port above 0".into())) } else { Ok(all) }
}

/// A key in the form of `listeners`, which may name only those.
fn list(reader: &mut Reader, key: &str, known: &[Named]) -> Result<Vec<Named>, ConfigError> {
    let Some(text) = reader.private(key).filter(|text| !text.is_empty()) else { return Ok(Vec::new()) };
    let all = parse(&text).map_err(|expected| reader.wrong(key, expected))?;
    for (name, address) in &all {
        if known.iter().all(|(other, _)| other != name) {
            return Err(reader.wrong(key, Expected(format!("names from listeners, not {name}"))));
        } else if key.ends_with(ADVERTISED) && address.is_wildcard() {
            return Err(reader.wrong(key, Expected(format!("a host for {name} that clients can reach"))));
        }
    }
    Ok(all)
}
