//! How Kafka is reached, and as whom.
//!
//! The login and key under `kafka.` are the gateway's own. A client's connection has neither, unless its listener
//! has them under `listener.name.NAME.kafka.`.

use std::time::Duration;

use ottla_client::{ConnectionOptions, Mechanism, Sasl, SettingError, Tls};
use ottla_server::config::sasl::Logins;
use ottla_server::config::{ConfigError, Expected, Kind, Reader, value};
use ottla_settings::jaas::{self, Entry};
use ottla_settings::ssl::{ALLOW_WEAK, Ssl, SslError};
use ottla_zk_schema::brokers::SecurityProtocol;

pub const PROTOCOL: &str = "kafka.security.protocol";
const SHARED: &str = "kafka.";
/// For connecting and logging in, and for each answer to the gateway's own requests.
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Route {
    pub protocol: SecurityProtocol,
    pub options: ConnectionOptions,
    /// Whether it has a login or a key.
    pub has_identity: bool,
}

impl Route {
    /// Whether Kafka wants a login that this route does not bring.
    pub fn lacks_login(&self) -> bool {
        self.protocol.has_sasl() && self.options.sasl.is_none()
    }
}

pub(super) fn own(reader: &mut Reader, logins: &Logins) -> Result<Route, ConfigError> {
    let protocol = reader.with_default(PROTOCOL, Kind::String, "PLAINTEXT", |text| {
        text.parse().map_err(|_| Expected("PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL".into()))
    })?;
    route(reader, protocol, SHARED, logins.section("KafkaClient"))
}

pub(super) fn for_listener(reader: &mut Reader, own: &Route, name: &str) -> Result<Route, ConfigError> {
    route(reader, own.protocol, &format!("listener.name.{}.{SHARED}", name.to_lowercase()), &[])
}

/// `section` stands in for a missing `sasl.jaas.config`.
fn route(
    reader: &mut Reader,
    protocol: SecurityProtocol,
    prefix: &str,
    section: &[Entry],
) -> Result<Route, ConfigError> {
    let mut options = ConnectionOptions { timeout: TIMEOUT, ..ConnectionOptions::new("ottla-gateway") };
    let mut has_key = false;
    if protocol.has_tls() {
        let ssl = Ssl::read(reader.boolean(ALLOW_WEAK, false)?, |name| {
            reader.first_of(&[prefix, SHARED][..if name.starts_with("ssl.key") { 1 } else { 2 }], name)
        });
        let ssl = ssl.map_err(|SslError { key, problem }| reader.unusable(&key, problem))?;
        has_key = ssl.identity.is_some();
        options.tls =
            Some(Tls::new(ssl).map_err(|why| reader.unusable("kafka.ssl.truststore.location", why))?);
    }
    if protocol.has_sasl() {
        options.sasl = login(reader, prefix, section)?;
    }
    Ok(Route { protocol, has_identity: has_key || options.sasl.is_some(), options })
}

fn login(reader: &mut Reader, prefix: &str, section: &[Entry]) -> Result<Option<Sasl>, ConfigError> {
    let named = reader.first_of(&[prefix, SHARED], "sasl.mechanism");
    let (jaas_key, entries) = match reader.first_of(&[prefix], "sasl.jaas.config") {
        Some((key, text)) => {
            let form = "it must be like: some.LoginModule required name=\"value\";";
            let entry = jaas::entry(&text).ok_or_else(|| reader.unusable(&key, form))?;
            (key, vec![entry])
        }
        None if section.is_empty() => return Ok(None),
        None => ("ottla.jaas.file".into(), section.into()),
    };
    let (key, name) = named.unwrap_or((String::new(), "GSSAPI".into()));
    let mechanism = value::choice(&name.to_uppercase(), &Mechanism::ALL.map(|it| (it.name(), it)));
    let mechanism = mechanism.map_err(|expected| reader.wrong(&key, expected))?;
    let mut find = |name: &str| {
        // These say who logs in, and the gateway's own login is never lent.
        let is_personal = name.contains(".client.credentials.");
        let found = reader.first_of(&[prefix, SHARED][..if is_personal { 1 } else { 2 }], name);
        found.filter(|(key, value)| key.starts_with(prefix) || !value.starts_with("file:"))
    };
    Sasl::read(mechanism, &entries, &mut find).map(Some).map_err(|error| match error {
        SettingError::Key { key, problem } => reader.unusable(&key, problem),
        SettingError::Entry(problem) => reader.unusable(&jaas_key, problem),
    })
}
