//! `--command-config`: Kafka's client properties. No message here shows the value of a key that may be secret.

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_client::{ConnectionOptions, Mechanism, Sasl, SettingError, Tls};
use ottla_kerberos::{Login, is_kerberos};
use ottla_settings::jaas::Entry;
use ottla_settings::properties::{self, BadEscape, Property};
use ottla_settings::providers::{self, ProviderError, Providers};
use ottla_settings::ssl::{ALLOW_WEAK, Ssl, SslError};
use ottla_settings::system_properties::SystemProperties;
use ottla_settings::{jaas, text_file};
use ottla_zk_schema::session::{self, Chroot, Credentials};

use crate::stores::Addresses;

#[derive(Debug, thiserror::Error)]
pub enum ClientConfigError {
    #[error(transparent)]
    Syntax(#[from] BadEscape),
    #[error("line {line}: {key} {problem}")]
    Value { line: usize, key: String, problem: String },
    #[error("{key} is needed for {purpose}")]
    Missing { key: String, purpose: &'static str },
    #[error(transparent)]
    Provider(#[from] ProviderError),
    #[error("the JAAS file cannot be used: {0}")]
    Jaas(String),
    #[error(transparent)]
    Tls(#[from] ottla_client::TlsError),
}

pub(super) fn defaults(zookeeper: &str, bootstrap: Vec<String>, separate: bool) -> Addresses {
    let mut zookeeper = session::Settings::new(zookeeper, Chroot::MustExist);
    // This is also how long a standby waits for a `dual-commit` that has died.
    zookeeper.session_timeout = Duration::from_secs(10);
    zookeeper.gather = true;
    let kafka =
        ConnectionOptions { timeout: Duration::from_secs(15), ..ConnectionOptions::new("ottla-migrator") };
    Addresses { zookeeper, bootstrap, kafka, patience: Duration::from_secs(60), separate }
}

/// Each key is taken out as it is read, so what is left at the end was not used.
struct Keys(BTreeMap<String, Property>);

fn wrong(property: &Property, problem: impl ToString) -> ClientConfigError {
    ClientConfigError::Value { line: property.line, key: property.key.clone(), problem: problem.to_string() }
}

pub(super) fn apply(text: &str, addresses: &mut Addresses) -> Result<(), ClientConfigError> {
    let properties = properties::parse(text)?;
    if !text.is_ascii() {
        for Property { line, .. } in properties.iter().filter(|property| !property.value.is_ascii()) {
            tracing::warn!(
                "--command-config: line {line} is read as Latin-1, as Kafka's tools read it; write other \
                 characters as \\uXXXX"
            );
        }
    }
    let mut keys = Keys(properties.into_iter().map(|property| (property.key.clone(), property)).collect());
    keys.fill_placeholders()?;
    let Addresses { zookeeper, kafka, patience, .. } = addresses;

    kafka.client_id = keys.text("client.id").unwrap_or(kafka.client_id.clone());
    kafka.timeout = keys.duration("request.timeout.ms")?.unwrap_or(kafka.timeout);
    *patience = keys.duration("default.api.timeout.ms")?.unwrap_or(*patience);
    let protocol = keys
        .choice("security.protocol", &["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"])?
        .unwrap_or_default();
    let allows_weak = keys.flag(ALLOW_WEAK)?;
    if protocol.ends_with("SSL") {
        kafka.tls = Some(Tls::new(keys.ssl("", allows_weak)?)?);
    }
    if protocol.starts_with("SASL") {
        kafka.sasl = Some(keys.sasl()?);
    }

    zookeeper.session_timeout =
        keys.duration("zookeeper.session.timeout.ms")?.unwrap_or(zookeeper.session_timeout);
    zookeeper.digest = keys.credentials("zookeeper.digest")?;
    zookeeper.sasl = keys.credentials("zookeeper.sasl")?;
    zookeeper.set_acl = keys.flag("zookeeper.set.acl")?;
    if keys.flag("zookeeper.ssl.client.enable")? {
        let ssl = keys.ssl("zookeeper.", false)?;
        zookeeper.tls =
            Some(session::Tls { authorities: ssl.authorities_pem(), identity: ssl.identity_pem() });
    }

    // A password that was wrapped onto a line of its own would be a key here, so only lines are named.
    let mut lines: Vec<usize> = keys.0.values().map(|property| property.line).collect();
    lines.sort_unstable();
    if !lines.is_empty() {
        tracing::warn!(
            "--command-config: the keys on lines {lines:?} are not used; check security.protocol and the spelling"
        );
    }
    Ok(())
}

/// A section of the JAAS file, if the environment names one.
fn section(system: &SystemProperties, name: &str) -> Result<Option<Vec<Entry>>, ClientConfigError> {
    let read = || {
        let Some(file) = jaas::file(system).map_err(|unset| unset.to_string())? else { return Ok(None) };
        let text = text_file::read(file.as_ref(), jaas::MAX_FILE_MEBIBYTES)
            .map_err(|cause| format!("{file}: {cause}"))?;
        Ok(jaas::sections(&text, system).map_err(|cause| format!("{file}: {cause}"))?.remove(name))
    };
    read().map_err(ClientConfigError::Jaas)
}

/// As in Kafka's tools, one that cannot be used is passed over: the file may be there for another program.
pub(super) fn zookeeper_login() -> Option<Login> {
    let system = SystemProperties::from_environment();
    let name = system.get("zookeeper.sasl.clientconfig").unwrap_or("Client");
    let read = section(&system, name).and_then(|entries| {
        let entry = entries.into_iter().flatten().find(is_kerberos);
        let entry = entry.filter(|_| system.get("zookeeper.sasl.client") != Some("false"));
        let login = entry.map(|entry| Login::to_zookeeper(&entry, &system)).transpose();
        login.map_err(|problem| ClientConfigError::Jaas(format!("in its section {name}, {problem}")))
    });
    read.inspect_err(|error| tracing::warn!("going on with no Kerberos login to ZooKeeper: {error}")).ok()?
}

impl Keys {
    fn fill_placeholders(&mut self) -> Result<(), ProviderError> {
        let mut declared = Providers::declared(|key| self.0.get(key).map(|it| it.value.as_str()))?;
        self.0.retain(|key, _| !key.starts_with(providers::KEY));
        self.0.values_mut().try_for_each(|it| declared.fill(&it.key, &it.value).map(|value| it.value = value))
    }

    fn text(&mut self, key: &str) -> Option<String> {
        self.0.remove(key).map(|property| property.value)
    }

    fn duration(&mut self, key: &str) -> Result<Option<Duration>, ClientConfigError> {
        let read = |property: Property| match property.value.parse::<i32>() {
            Ok(millis @ 1..) => Ok(Duration::from_millis(millis.unsigned_abs().into())),
            _ => Err(wrong(&property, "must be a number of milliseconds, in digits alone")),
        };
        self.0.remove(key).map(read).transpose()
    }

    fn choice(
        &mut self,
        key: &str,
        choices: &[&'static str],
    ) -> Result<Option<&'static str>, ClientConfigError> {
        let read = |property: Property| {
            let found = choices.iter().find(|choice| choice.eq_ignore_ascii_case(&property.value));
            found
                .copied()
                .ok_or_else(|| wrong(&property, format_args!("must be one of {}", choices.join(", "))))
        };
        self.0.remove(key).map(read).transpose()
    }

    fn flag(&mut self, key: &str) -> Result<bool, ClientConfigError> {
        Ok(self.choice(key, &["true", "false"])? == Some("true"))
    }

    fn credentials(&mut self, prefix: &str) -> Result<Option<Credentials>, ClientConfigError> {
        let (user, password) = (format!("{prefix}.username"), format!("{prefix}.password"));
        let missing = |key| Err(ClientConfigError::Missing { key, purpose: "logging in to ZooKeeper" });
        match (self.text(&user), self.text(&password)) {
            (Some(user), Some(password)) => Ok(Some(Credentials { user, password })),
            (Some(_), None) => missing(password),
            (None, Some(_)) => missing(user),
            (None, None) => Ok(None),
        }
    }

    fn sasl(&mut self) -> Result<Sasl, ClientConfigError> {
        let name = self.choice("sasl.mechanism", &Mechanism::ALL.map(Mechanism::name))?;
        let mechanism = Mechanism::ALL.into_iter().find(|mechanism| Some(mechanism.name()) == name);
        let inline = self.0.remove("sasl.jaas.config");
        let form = "must be like: some.LoginModule required name=\"value\";";
        let entries = match &inline {
            Some(config) => vec![jaas::entry(&config.value).ok_or_else(|| wrong(config, form))?],
            None => section(&SystemProperties::from_environment(), "KafkaClient")?.ok_or(
                ClientConfigError::Missing {
                    key: "sasl.jaas.config, or a section KafkaClient in the JAAS file,".into(),
                    purpose: "SASL",
                },
            )?,
        };
        let mut lines = BTreeMap::new();
        let read = Sasl::read(mechanism.unwrap_or(Mechanism::Gssapi), &entries, &mut |key| {
            self.take(key, &mut lines)
        });
        read.map_err(|error| match (error, inline) {
            (SettingError::Key { key, problem }, _) => unusable(&lines, key, problem),
            (SettingError::Entry(problem), Some(config)) => {
                wrong(&config, format!("cannot be used: {problem}"))
            }
            (SettingError::Entry(problem), None) => {
                ClientConfigError::Jaas(format!("in its section KafkaClient, {problem}"))
            }
        })
    }

    /// Notes its line, for an error.
    fn take(&mut self, key: &str, lines: &mut BTreeMap<String, usize>) -> Option<(String, String)> {
        let Property { key, value, line } = self.0.remove(key)?;
        lines.insert(key.clone(), line);
        Some((key, value))
    }

    fn ssl(&mut self, prefix: &str, allows_weak: bool) -> Result<Ssl, ClientConfigError> {
        let mut lines = BTreeMap::new();
        let read = Ssl::read(allows_weak, |name| self.take(&format!("{prefix}{name}"), &mut lines));
        read.map_err(|SslError { key, problem }| unusable(&lines, key, problem))
    }
}

fn unusable(
    lines: &BTreeMap<String, usize>,
    key: String,
    problem: impl std::fmt::Display,
) -> ClientConfigError {
    let line = lines.get(&key).copied().unwrap_or_default();
    ClientConfigError::Value { line, key, problem: format!("cannot be used: {problem}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Addresses, String> {
        let mut addresses = defaults("zk:1", Vec::new(), false);
        apply(text, &mut addresses).map(|()| addresses).map_err(|error| error.to_string())
    }

    #[test]
    fn a_password_may_hold_anything() {
        let text = "security.protocol = sasl_plaintext \r\nsasl.mechanism=SCRAM-SHA-512\r\n\
                    sasl.jaas.config=a.Module required \\\r\n  username='al ice' \\\r\n  password = \"p=w;\\\\\"é \";\r\n";
        let sasl = read(text).unwrap().kafka.sasl.unwrap();
        let ottla_client::Credential::Password { user, password } = sasl.credential else { panic!() };
        assert_eq!((sasl.mechanism, &*user, &*password), (Mechanism::ScramSha512, "al ice", "p=w;\"é "));
    }

    #[test]
    fn errors_name_the_key_and_never_the_secret() {
        for (text, expected) in [
            (
                "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.jaas.config=m required password=\"hush",
                "line 3: sasl.jaas.config",
            ),
            (
                "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=KERBEROS",
                "line 2: sasl.mechanism must be one of PLAIN",
            ),
            ("zookeeper.digest.password=hush", "zookeeper.digest.username is needed"),
            (
                "security.protocol=SSL\nssl.truststore.certificates=hush",
                "line 2: ssl.truststore.certificates",
            ),
            ("security.protocol=hush", "line 1: security.protocol"),
        ] {
            let message = read(text).err().unwrap();
            assert!(message.contains(expected) && !message.contains("hush"), "{message}");
        }
    }
}
