//! `--command-config`: Kafka's client properties. No message here shows the value of a key that may be secret.

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_wire::client::{CertificateDer, ConnectionOptions, Identity, Mechanism, Sasl, Tls};
use ottla_wire::secrets::jaas;
use ottla_wire::secrets::keystore::{self, Store};
use ottla_wire::text_file::{self, Property};
use ottla_zk_schema::session::{self, Chroot, Credentials};

use crate::stores::Addresses;

#[derive(Debug, thiserror::Error)]
pub enum ClientConfigError {
    #[error("line {0} is not in Java's properties format")]
    Syntax(usize),
    #[error("line {line}: {key} {problem}")]
    Value { line: usize, key: String, problem: String },
    #[error("{key} is needed for {purpose}")]
    Missing { key: String, purpose: &'static str },
    #[error(transparent)]
    Tls(#[from] ottla_wire::client::TlsError),
}

pub(super) fn defaults(zookeeper: &str, bootstrap: Vec<String>, separate: bool) -> Addresses {
    let mut zookeeper = session::Settings::new(zookeeper, Chroot::MustExist);
    // This is also how long a standby waits for a mirror that has died.
    zookeeper.session_timeout = Duration::from_secs(10);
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
    let properties = text_file::properties(text)
        .map_err(|error| ClientConfigError::Syntax(error.line_number().unwrap_or(1)))?;
    let mut keys = Keys(properties.into_iter().map(|property| (property.key.clone(), property)).collect());
    let Addresses { zookeeper, kafka, patience, .. } = addresses;

    kafka.client_id = keys.text("client.id").unwrap_or(kafka.client_id.clone());
    kafka.timeout = keys.duration("request.timeout.ms")?.unwrap_or(kafka.timeout);
    *patience = keys.duration("default.api.timeout.ms")?.unwrap_or(*patience);
    let protocol = keys
        .choice("security.protocol", &["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"])?
        .unwrap_or_default();
    if protocol.ends_with("SSL") {
        let check = keys.text("ssl.endpoint.identification.algorithm").is_none_or(|name| !name.is_empty());
        kafka.tls = Some(Tls::new(keys.authorities("")?, keys.identity("")?, check)?);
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
        let authorities = keystore::certificates_pem(&keys.authorities("zookeeper.")?);
        let identity = keys
            .identity("zookeeper.")?
            .map(|(chain, key)| (keystore::certificates_pem(&chain), keystore::key_pem(&key)));
        zookeeper.tls = Some(session::Tls { authorities, identity });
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

impl Keys {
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
        let missing = |key: &str| ClientConfigError::Missing { key: key.into(), purpose: "SASL" };
        let name = self.choice("sasl.mechanism", &Mechanism::ALL.map(Mechanism::name))?;
        let mechanism = Mechanism::ALL.into_iter().find(|mechanism| Some(mechanism.name()) == name);
        let mechanism = mechanism.ok_or_else(|| missing("sasl.mechanism"))?;
        let config = self.0.remove("sasl.jaas.config").ok_or_else(|| missing("sasl.jaas.config"))?;
        let (user, password) =
            jaas::entry(&config.value).and_then(|entry| entry.user_and_password()).ok_or_else(|| {
                wrong(&config, "must be like: some.LoginModule required username=\"...\" password=\"...\";")
            })?;
        Ok(Sasl { mechanism, user, password })
    }

    /// A store's file or, under these keys, its PEM text. Its type is told from its contents. With no
    /// `key_password` its keys are not wanted, and with an empty one they have the store's.
    fn store(
        &mut self,
        prefix: &str,
        inline: &[&str],
        key_password: Option<Option<String>>,
    ) -> Result<Option<(Property, Store)>, ClientConfigError> {
        self.text(&format!("{prefix}.type"));
        let password = self.text(&format!("{prefix}.password")).unwrap_or_default();
        let texts: Vec<Property> =
            inline.iter().filter_map(|key| self.0.remove(&format!("{prefix}.{key}"))).collect();
        let (property, bytes) = match (self.0.remove(&format!("{prefix}.location")), texts.first()) {
            (Some(location), _) => {
                let read = keystore::read_file(&location.value);
                let bytes = read.map_err(|error| {
                    wrong(&location, format_args!("names a file that cannot be read: {error}"))
                })?;
                (location, bytes)
            }
            (None, Some(first)) => {
                (first.clone(), texts.iter().flat_map(|text| text.value.bytes()).collect())
            }
            (None, None) => return Ok(None),
        };
        let store = keystore::open(
            &bytes,
            &password,
            key_password.as_ref().map(|own| own.as_deref().unwrap_or(&password)),
        );
        Ok(Some((
            property.clone(),
            store.map_err(|error| wrong(&property, format_args!("cannot be used: {error}")))?,
        )))
    }

    /// The system's, unless a trust store is given.
    fn authorities(&mut self, prefix: &str) -> Result<Vec<CertificateDer<'static>>, ClientConfigError> {
        match self.store(&format!("{prefix}ssl.truststore"), &["certificates"], None)? {
            Some((property, store)) if store.certificates.is_empty() => {
                Err(wrong(&property, "holds no certificate"))
            }
            Some((_, store)) => Ok(store.certificates),
            None => Ok(keystore::system_authorities()),
        }
    }

    fn identity(&mut self, prefix: &str) -> Result<Option<Identity>, ClientConfigError> {
        let key_password = self.text(&format!("{prefix}ssl.key.password"));
        let store =
            self.store(&format!("{prefix}ssl.keystore"), &["key", "certificate.chain"], Some(key_password))?;
        store
            .map(|(property, store)| {
                store.identity.ok_or_else(|| wrong(&property, "holds no key with its certificate"))
            })
            .transpose()
    }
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
        assert_eq!(
            (sasl.mechanism, &*sasl.user, &*sasl.password),
            (Mechanism::ScramSha512, "al ice", "p=w;\"é ")
        );
    }

    #[test]
    fn errors_name_the_key_and_never_the_secret() {
        for (text, expected) in [
            (
                "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.jaas.config=m required password=\"hush",
                "line 3: sasl.jaas.config",
            ),
            (
                "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=GSSAPI",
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
