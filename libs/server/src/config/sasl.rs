//! Logins, from the `sasl.*` keys and from a JAAS file.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ottla_client::oauth::Validator;
use ottla_client::{Find, Mechanism, Sasl, SettingError};
use ottla_kerberos::{Identity, is_kerberos};
use ottla_settings::jaas::{self, Entry, FILE_PROPERTY, MAX_FILE_MEBIBYTES};
use ottla_settings::text_file;
use ottla_zk_schema::session::{Credentials, Settings};

use super::reader::Reader;
use super::value::{self, Expected, Kind};
use super::{ConfigError, LocalRules};

const FILE_KEY: &str = "ottla.jaas.file";

#[derive(Clone, Default)]
pub struct SaslSettings {
    pub mechanisms: Vec<Mechanism>,
    /// By user, for PLAIN.
    pub passwords: Arc<BTreeMap<String, String>>,
    pub kerberos: Option<Arc<(Identity, LocalRules)>>,
    pub tokens: Option<Arc<Validator>>,
    /// `connections.max.reauth.ms`, for the mechanisms that have it.
    pub lifetimes: Vec<(Mechanism, Duration)>,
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

    pub fn section(&self, name: &str) -> &[Entry] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn zookeeper(&self, reader: &Reader, settings: &mut Settings) -> Result<(), ConfigError> {
        let section = reader.system.get("zookeeper.sasl.clientconfig").unwrap_or("Client");
        let Some(entry) = self.section(section).first() else { return Ok(()) };
        let unusable =
            |problem: &str| reader.unusable(FILE_KEY, format!("in its section {section}, {problem}"));
        if !is_kerberos(entry) {
            let login =
                entry.user_and_password().ok_or_else(|| unusable("there is no username and password"));
            settings.sasl = Some(login.map(|(user, password)| Credentials { user, password })?);
        } else if reader.system.get("zookeeper.sasl.client") != Some("false") {
            settings.kerberos =
                Some(ottla_kerberos::Login::to_zookeeper(entry, &reader.system).map_err(unusable)?);
        }
        Ok(())
    }

    /// Every entry that Java would load for the mechanism.
    fn entries(&self, reader: &mut Reader, scope: Scope) -> Result<Vec<Entry>, ConfigError> {
        let key = scope.jaas_key();
        if let Some(text) = reader.private(&key) {
            let form = "it must be like: some.LoginModule required name=\"value\";";
            let entry = jaas::entry(&text).ok_or_else(|| reader.unusable(&key, form))?;
            // The key says what it is for.
            return Ok(vec![Entry { module: scope.mechanism.module().into(), ..entry }]);
        }
        let section = self.0.get(&format!("{}.KafkaServer", scope.listener)).or(self.0.get("KafkaServer"));
        Ok(section.cloned().unwrap_or_default())
    }

    /// `listener` is its name in lower case.
    pub fn server(&self, reader: &mut Reader, listener: &str) -> Result<SaslSettings, ConfigError> {
        const KEY: &str = "sasl.enabled.mechanisms";
        let own_key = format!("listener.name.{listener}.{KEY}");
        let (key, names) = match (reader.private(&own_key), reader.text(KEY)?) {
            (Some(names), _) => (own_key.as_str(), names),
            (None, names) => (KEY, names.unwrap_or("GSSAPI".into())),
        };
        let refusal_delay =
            Duration::from_millis(reader.int("connection.failed.authentication.delay.ms", 100, 0)?);
        let mut settings = SaslSettings { refusal_delay, ..SaslSettings::default() };
        for name in value::list(&names) {
            let scope = Scope { listener, mechanism: mechanism(reader, key, name)? };
            let mut own = self.entries(reader, scope)?;
            let has_entries = !own.is_empty();
            own.retain(|entry| entry.module.ends_with(scope.mechanism.module()));
            match scope.mechanism {
                Mechanism::Plain if !has_entries => {
                    return Err(scope.missing("user_NAME=\"PASSWORD\" for each user"));
                }
                Mechanism::Plain => settings.passwords = passwords(own).into(),
                Mechanism::Gssapi => settings.kerberos = Some(kerberos(reader, scope, own.first())?.into()),
                Mechanism::OauthBearer => {
                    let entry = own.into_iter().next().unwrap_or_default();
                    settings.tokens = Some(scope.read(reader, |find| Validator::read(&entry, find))?.into());
                }
                Mechanism::ScramSha256 | Mechanism::ScramSha512 => {}
            }
            settings.lifetimes.extend(lifetime(reader, scope)?.map(|lifetime| (scope.mechanism, lifetime)));
            settings.mechanisms.push(scope.mechanism);
        }
        if settings.mechanisms.contains(&Mechanism::Plain) && settings.passwords.is_empty() {
            let text =
                format!("has PLAIN, but nobody can log in with it on {listener}: JAAS names no user_NAME");
            reader.warn(key, text);
        }
        if settings.tokens.as_ref().is_some_and(|tokens| tokens.takes_unsigned()) {
            reader.warn(
                key,
                format!("has OAUTHBEARER with unsigned tokens, so anyone can be anyone on {listener}"),
            );
        }
        Ok(settings)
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
        let scope = Scope { listener, mechanism: mechanism(reader, KEY, &name)? };
        if !offered.mechanisms.contains(&scope.mechanism) {
            return Err(reader.wrong(KEY, Expected("one of sasl.enabled.mechanisms".into())));
        }
        let entries = self.entries(reader, scope)?;
        if entries.is_empty() {
            return Err(scope.missing("the broker's own login"));
        }
        scope.read(reader, |find| Sasl::read(scope.mechanism, &entries, find))
    }
}

/// Keys may be set for one mechanism of a listener, for the listener, or for all.
#[derive(Clone, Copy)]
struct Scope<'a> {
    listener: &'a str,
    mechanism: Mechanism,
}

impl Scope<'_> {
    fn prefix(self) -> String {
        format!("listener.name.{}.{}.", self.listener, self.mechanism.name().to_lowercase())
    }

    fn jaas_key(self) -> String {
        self.prefix() + "sasl.jaas.config"
    }

    fn find(self, reader: &mut Reader, name: &str) -> Option<(String, String)> {
        let prefixes = [self.prefix(), format!("listener.name.{}.", self.listener), String::new()];
        // Kafka takes a class only for one mechanism.
        reader.first_of(&prefixes[..if name.ends_with(".class") { 1 } else { 3 }], name)
    }

    fn read<T>(
        self,
        reader: &mut Reader,
        read: impl FnOnce(Find) -> Result<T, SettingError>,
    ) -> Result<T, ConfigError> {
        read(&mut |name| self.find(reader, name)).map_err(|error| match error {
            SettingError::Key { key, problem } => reader.unusable(&key, problem),
            SettingError::Entry(problem) if reader.source.get(&self.jaas_key()).is_some() => {
                reader.unusable(&self.jaas_key(), problem)
            }
            SettingError::Entry(problem) => self.missing(&format!("a usable entry ({problem})")),
        })
    }

    fn missing(self, what: &str) -> ConfigError {
        let expected = Expected(format!("{what}, there or in the section KafkaServer of {FILE_KEY}"));
        ConfigError::Missing { key: self.jaas_key(), expected }
    }
}

/// The first entry that has a user counts.
fn passwords(entries: Vec<Entry>) -> BTreeMap<String, String> {
    let options = entries.into_iter().rev().flat_map(|entry| entry.options);
    options.filter_map(|(name, it)| Some((name.strip_prefix("user_")?.into(), it))).collect()
}

fn kerberos(
    reader: &mut Reader,
    scope: Scope,
    entry: Option<&Entry>,
) -> Result<(Identity, LocalRules), ConfigError> {
    let entry = entry.ok_or_else(|| scope.missing("a Krb5LoginModule for Kerberos (GSSAPI, the default)"))?;
    scope.read(reader, |find| {
        let identity @ Identity::Keytab { .. } = Identity::of(entry, None)? else {
            return Err("a broker needs useKeyTab=true, to check its clients' tickets".into());
        };
        let (key, rules) =
            find("sasl.kerberos.principal.to.local.rules").unwrap_or((String::new(), "DEFAULT".into()));
        Ok((identity, LocalRules::parse(&rules).map_err(|problem| SettingError::Key { key, problem })?))
    })
}

fn lifetime(reader: &mut Reader, scope: Scope) -> Result<Option<Duration>, ConfigError> {
    let Some((key, text)) = scope.find(reader, "connections.max.reauth.ms") else { return Ok(None) };
    let millis: i64 =
        value::number(&text, Kind::Long, i64::MIN).map_err(|expected| reader.wrong(&key, expected))?;
    Ok((millis > 0).then(|| Duration::from_millis(millis.unsigned_abs())))
}

fn mechanism(reader: &Reader, key: &str, name: &str) -> Result<Mechanism, ConfigError> {
    let found = Mechanism::ALL.into_iter().find(|mechanism| mechanism.name().eq_ignore_ascii_case(name));
    found.ok_or_else(|| {
        reader.refused(key, "it has GSSAPI, OAUTHBEARER, PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512")
    })
}
