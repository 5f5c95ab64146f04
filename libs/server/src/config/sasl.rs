//! Logins, from the `sasl.*` keys and from a JAAS file.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use ottla_client::{Mechanism, Sasl};
use ottla_settings::jaas::{self, Entry, FILE_PROPERTY, MAX_FILE_MEBIBYTES};
use ottla_settings::text_file;
use ottla_zk_schema::session::Credentials;

use super::ConfigError;
use super::reader::Reader;
use super::value::{self, Expected};

const FILE_KEY: &str = "ottla.jaas.file";

#[derive(Clone)]
pub struct SaslSettings {
    pub mechanisms: Vec<Mechanism>,
    /// By user, for PLAIN.
    pub passwords: BTreeMap<String, String>,
    /// Makes guessing passwords slow.
    pub refusal_delay: Duration,
}

impl fmt::Debug for SaslSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SaslSettings").field("mechanisms", &self.mechanisms).finish_non_exhaustive()
    }
}

/// The sections of the JAAS file, if there is one.
pub struct Logins(BTreeMap<String, Vec<Entry>>);

impl Logins {
    /// The environment that started Kafka names the file too.
    pub fn read(reader: &mut Reader) -> Result<Self, ConfigError> {
        let file = match reader.text(FILE_KEY)? {
            None => jaas::file(&reader.system)
                .map_err(|unset| reader.unusable(&format!("-D{FILE_PROPERTY}"), unset))?,
            given => given,
        };
        let Some(file) = file else { return Ok(Self(BTreeMap::new())) };
        let text = text_file::read(file.as_ref(), MAX_FILE_MEBIBYTES)
            .map_err(|cause| ConfigError::Read { file: file.clone().into(), cause })?;
        let sections = jaas::sections(&text, &reader.system);
        sections
            .map(Self)
            .map_err(|cause| ConfigError::Syntax { file: file.into(), cause: cause.to_string() })
    }

    pub fn zookeeper(&self, reader: &Reader) -> Result<Option<Credentials>, ConfigError> {
        let section = reader.system.get("zookeeper.sasl.clientconfig").unwrap_or("Client");
        let Some(entry) = self.0.get(section).and_then(|entries| entries.first()) else { return Ok(None) };
        let danger = "its section Client has no username and password, and Ottla has no Kerberos";
        let (user, password) = entry.user_and_password().ok_or_else(|| reader.refused(FILE_KEY, danger))?;
        Ok(Some(Credentials { user, password }))
    }

    /// Every entry that Java would load for the mechanism, each with whether its module is that mechanism's.
    fn entries(
        &self,
        reader: &mut Reader,
        listener: &str,
        mechanism: Mechanism,
    ) -> Result<Vec<(Entry, bool)>, ConfigError> {
        let key = jaas_key(listener, mechanism);
        if let Some(text) = reader.private(&key) {
            let form = "it must be like: some.LoginModule required name=\"value\";";
            return Ok(vec![(jaas::entry(&text).ok_or_else(|| reader.unusable(&key, form))?, true)]);
        }
        let section = self.0.get(&format!("{listener}.KafkaServer")).or(self.0.get("KafkaServer"));
        let module = if mechanism == Mechanism::Plain { "PlainLoginModule" } else { "ScramLoginModule" };
        Ok(section
            .into_iter()
            .flatten()
            .map(|entry| (entry.clone(), entry.module.ends_with(module)))
            .collect())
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
            let entries = self.entries(reader, listener, mechanism)?;
            if mechanism != Mechanism::Plain {
                continue;
            } else if entries.is_empty() {
                return Err(missing(listener, mechanism, "user_NAME=\"PASSWORD\" for each user"));
            }
            // The first entry that has a user counts.
            let options =
                entries.into_iter().rev().filter(|(_, is_own)| *is_own).flat_map(|(it, _)| it.options);
            passwords =
                options.filter_map(|(name, it)| Some((name.strip_prefix("user_")?.into(), it))).collect();
            if passwords.is_empty() {
                let text = format!(
                    "has PLAIN, but nobody can log in with it on {listener}: JAAS names no user_NAME"
                );
                reader.warn(key, text);
            }
        }
        let refusal_delay =
            Duration::from_millis(reader.int("connection.failed.authentication.delay.ms", 100, 0)?);
        Ok(SaslSettings { mechanisms, passwords, refusal_delay })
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
        // Java pools the logins of a section's modules, so another mechanism's will do.
        let mut entries = self.entries(reader, listener, mechanism)?;
        entries.sort_by_key(|(_, is_own)| !is_own);
        let login = entries.iter().find_map(|(entry, _)| entry.user_and_password());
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
