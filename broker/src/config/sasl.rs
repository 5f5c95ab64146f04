//! Logins, from the `sasl.*` keys and from a JAAS file.

use std::collections::BTreeMap;
use std::fmt;

use ottla_wire::client::{Mechanism, Sasl};
use ottla_wire::secrets::jaas::{self, Entry};
use ottla_wire::text_file;
use ottla_zk_schema::session::Credentials;

use super::ConfigError;
use super::reader::Reader;
use super::value::{self, Expected};

const FILE_KEY: &str = "ottla.jaas.file";
const JAVA_OPTION: &str = "-Djava.security.auth.login.config=";
const MAX_FILE_MEBIBYTES: u64 = 16;

#[derive(Clone)]
pub struct SaslSettings {
    pub mechanisms: Vec<Mechanism>,
    /// By user, for PLAIN.
    pub passwords: BTreeMap<String, String>,
}

impl fmt::Debug for SaslSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SaslSettings").field("mechanisms", &self.mechanisms).finish_non_exhaustive()
    }
}

/// The sections of the JAAS file, if there is one.
pub(super) struct Logins(BTreeMap<String, Vec<Entry>>);

impl Logins {
    /// The environment that started Kafka names the file too.
    pub fn read(reader: &mut Reader) -> Result<Self, ConfigError> {
        let options = std::env::var("KAFKA_OPTS").unwrap_or_default();
        let for_java = options.split_whitespace().rev().find_map(|option| option.strip_prefix(JAVA_OPTION));
        let Some(file) = reader.text(FILE_KEY)?.or(for_java.map(Into::into)) else {
            return Ok(Self(BTreeMap::new()));
        };
        let text = text_file::read(file.as_ref(), MAX_FILE_MEBIBYTES)
            .map_err(|cause| ConfigError::Read { file: file.clone().into(), cause })?;
        let cause =
            "expected sections like: KafkaServer { some.LoginModule required name=\"value\"; };".into();
        jaas::sections(&text).map(Self).ok_or(ConfigError::Syntax { file: file.into(), cause })
    }

    pub fn zookeeper(&self, reader: &Reader) -> Result<Option<Credentials>, ConfigError> {
        let Some(entry) = self.0.get("Client").and_then(|entries| entries.first()) else { return Ok(None) };
        let danger = "its section Client has no username and password, and Ottla has no Kerberos";
        let (user, password) = entry.user_and_password().ok_or_else(|| reader.refused(FILE_KEY, danger))?;
        Ok(Some(Credentials { user, password }))
    }

    fn entry(
        &self,
        reader: &mut Reader,
        listener: &str,
        mechanism: Mechanism,
    ) -> Result<Option<Entry>, ConfigError> {
        let key = jaas_key(listener, mechanism);
        if let Some(text) = reader.private(&key) {
            let form = "it must be like: some.LoginModule required name=\"value\";";
            return jaas::entry(&text).map(Some).ok_or_else(|| reader.unusable(&key, form));
        }
        let section = self.0.get(&format!("{listener}.KafkaServer")).or(self.0.get("KafkaServer"));
        let module = if mechanism == Mechanism::Plain { "PlainLoginModule" } else { "ScramLoginModule" };
        Ok(section.and_then(|entries| entries.iter().find(|entry| entry.module.ends_with(module))).cloned())
    }

    /// `listener` is its name in lower case.
    pub fn server(&self, reader: &mut Reader, listener: &str) -> Result<SaslSettings, ConfigError> {
        const KEY: &str = "sasl.enabled.mechanisms";
        let own_key = format!("listener.name.{listener}.{KEY}");
        let (key, names) = match (reader.private(&own_key), reader.text(KEY)?) {
            (Some(names), _) => (own_key.as_str(), names),
            (None, names) => (KEY, names.unwrap_or("GSSAPI".into())),
        };
        let mechanisms =
            value::list(&names).map(|name| mechanism(reader, key, name)).collect::<Result<Vec<_>, _>>()?;
        let mut passwords = BTreeMap::new();
        for &mechanism in &mechanisms {
            let options = self.entry(reader, listener, mechanism)?.unwrap_or_default().options;
            if mechanism == Mechanism::Plain {
                let users = options
                    .into_iter()
                    .filter_map(|(name, it)| Some((name.strip_prefix("user_")?.into(), it)));
                passwords = users.collect();
                if passwords.is_empty() {
                    return Err(missing(listener, mechanism, "user_NAME=\"PASSWORD\" for each user"));
                }
            }
        }
        Ok(SaslSettings { mechanisms, passwords })
    }

    /// For logging in to the same listener of another broker.
    pub fn client(
        &self,
        reader: &mut Reader,
        listener: &str,
        offered: &SaslSettings,
    ) -> Result<Sasl, ConfigError> {
        const KEY: &str = "sasl.mechanism.inter.broker.protocol";
        let name = reader.text(KEY)?.unwrap_or("GSSAPI".into());
        let mechanism = mechanism(reader, KEY, &name)?;
        if !offered.mechanisms.contains(&mechanism) {
            return Err(reader.wrong(KEY, Expected("one of sasl.enabled.mechanisms".into())));
        }
        let login = self.entry(reader, listener, mechanism)?.and_then(|entry| entry.user_and_password());
        let (user, password) =
            login.ok_or_else(|| missing(listener, mechanism, "the broker's own username and password"))?;
        Ok(Sasl { mechanism, user, password })
    }
}

fn jaas_key(listener: &str, mechanism: Mechanism) -> String {
    format!("listener.name.{listener}.{}.sasl.jaas.config", mechanism.name().to_lowercase())
}

fn missing(listener: &str, mechanism: Mechanism, what: &str) -> ConfigError {
    let expected = Expected(format!("{what}, there or in the section KafkaServer of {FILE_KEY}"));
    ConfigError::Missing { key: jaas_key(listener, mechanism), expected }
}

fn mechanism(reader: &Reader, key: &str, name: &str) -> Result<Mechanism, ConfigError> {
    let found = Mechanism::ALL.into_iter().find(|mechanism| mechanism.name().eq_ignore_ascii_case(name));
    let danger =
        "it has PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512, and neither Kerberos (GSSAPI, the default) nor OAuth";
    found.ok_or_else(|| reader.refused(key, danger))
}
