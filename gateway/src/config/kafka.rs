//! How Kafka is reached, and as whom.
//!
//! The login and key under `kafka.` are the gateway's own. A client's connection has neither, unless its listener
//! has them under `listener.name.NAME.kafka.`.

use std::time::Duration;

use ottla_client::{ConnectionOptions, Mechanism, Sasl, Tls};
use ottla_server::config::{ConfigError, Expected, Kind, Reader, value};
use ottla_settings::jaas;
use ottla_settings::ssl::{Ssl, SslError};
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

pub(super) fn own(reader: &mut Reader) -> Result<Route, ConfigError> {
    let protocol = reader.with_default(PROTOCOL, Kind::String, "PLAINTEXT", |text| {
        text.parse().map_err(|_| Expected("PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL".into()))
    })?;
    route(reader, protocol, SHARED)
}

pub(super) fn for_listener(reader: &mut Reader, own: &Route, name: &str) -> Result<Route, ConfigError> {
    route(reader, own.protocol, &format!("listener.name.{}.{SHARED}", name.to_lowercase()))
}

fn route(reader: &mut Reader, protocol: SecurityProtocol, prefix: &str) -> Result<Route, ConfigError> {
    let mut options = ConnectionOptions { timeout: TIMEOUT, ..ConnectionOptions::new("ottla-gateway") };
    let mut has_key = false;
    if protocol.has_tls() {
        let ssl = Ssl::read(|name| {
            let own = find(reader, prefix, name);
            if name.starts_with("ssl.key") { own } else { own.or(find(reader, SHARED, name)) }
        });
        let ssl = ssl.map_err(|SslError { key, problem }| reader.unusable(&key, problem))?;
        has_key = ssl.identity.is_some();
        options.tls =
            Some(Tls::new(ssl).map_err(|why| reader.unusable("kafka.ssl.truststore.location", why))?);
    }
    if protocol.has_sasl() {
        options.sasl = login(reader, prefix)?;
    }
    Ok(Route { protocol, has_identity: has_key || options.sasl.is_some(), options })
}

fn find(reader: &mut Reader, prefix: &str, name: &str) -> Option<(String, String)> {
    let key = format!("{prefix}{name}");
    reader.private(&key).map(|value| (key, value))
}

fn login(reader: &mut Reader, prefix: &str) -> Result<Option<Sasl>, ConfigError> {
    let named = find(reader, prefix, "sasl.mechanism").or(find(reader, SHARED, "sasl.mechanism"));
    let Some((key, text)) = find(reader, prefix, "sasl.jaas.config") else { return Ok(None) };
    let form = "it must be like: some.LoginModule required username=\"...\" password=\"...\";";
    let login = jaas::entry(&text).and_then(|entry| entry.user_and_password());
    let (user, password) = login.ok_or_else(|| reader.unusable(&key, form))?;
    let (key, name) = named.unwrap_or((format!("{prefix}sasl.mechanism"), String::new()));
    let mechanism = value::choice(&name.to_uppercase(), &Mechanism::ALL.map(|it| (it.name(), it)));
    Ok(Some(Sasl { mechanism: mechanism.map_err(|expected| reader.wrong(&key, expected))?, user, password }))
}
