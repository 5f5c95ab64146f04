//! A broker's settings under `/config/brokers`, which in Kafka override its file.
//!
//! The defaults for topics are left out here, as each topic's settings are resolved from the znodes themselves.

use ottla_settings::password_encoder::{EncoderError, PasswordEncoder};
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::configs::Entity;

use super::{Config, Lack, Origin, Overrides, Source};

/// Kafka takes these from either znode.
pub(super) const FOR_ALL: [&str; 14] = [
    "compression.gzip.level",
    "compression.lz4.level",
    "compression.zstd.level",
    "log.cleaner.backoff.ms",
    "log.cleaner.dedupe.buffer.size",
    "log.cleaner.io.max.bytes.per.second",
    "log.preallocate",
    "log.segment.delete.delay.ms",
    "max.connection.creation.rate",
    "max.connections",
    "max.connections.per.ip",
    "max.connections.per.ip.overrides",
    "metric.reporters",
    "producer.id.expiration.ms",
];

/// And these from a broker's own alone, like all that starts with [`LISTENER`]. Stores count only under that prefix.
pub(super) const FOR_ONE: [&str; 15] = [
    "advertised.listeners",
    "listener.security.protocol.map",
    "listeners",
    "principal.builder.class",
    "sasl.enabled.mechanisms",
    "sasl.kerberos.service.name",
    "sasl.mechanism.inter.broker.protocol",
    "ssl.cipher.suites",
    "ssl.client.auth",
    "ssl.enabled.protocols",
    "ssl.endpoint.identification.algorithm",
    "ssl.engine.factory.class",
    "ssl.keymanager.algorithm",
    "ssl.provider",
    "ssl.trustmanager.algorithm",
];
const LISTENER: &str = "listener.name.";

/// Kafka encrypts the values of the keys that end so.
const ENCRYPTED: [&str; 7] = [
    "sasl.jaas.config",
    "ssl.key.password",
    "ssl.keystore.certificate.chain",
    "ssl.keystore.key",
    "ssl.keystore.password",
    "ssl.truststore.certificates",
    "ssl.truststore.password",
];

/// A file with the stored settings on top.
pub struct Overlaid {
    pub source: Source,
    /// The keys that were taken, each with its znode.
    pub taken: Vec<String>,
    /// Those that cannot be decrypted, likewise and with the reason. The file's values stand.
    pub encrypted: Vec<String>,
}

impl Overlaid {
    /// `layers` are the defaults of all brokers, and then this one's settings.
    pub fn new(file: &Source, layers: &[(Entity, Overrides)]) -> Self {
        let mut overlaid = Self { source: file.clone(), taken: Vec::new(), encrypted: Vec::new() };
        for (entity, settings) in layers {
            for (key, value) in settings.iter().filter(|(key, _)| counts(entity, key)) {
                let named = format!("{key} in {}", entity.path());
                match if is_encrypted(key) { secret(file, key, value) } else { Ok(value.clone()) } {
                    Ok(value) => {
                        overlaid.source.set(key, &value, Origin::Stored(entity.path()));
                        overlaid.taken.push(named);
                    }
                    Err(why) => overlaid.encrypted.push(format!("{named} ({why})")),
                }
            }
        }
        overlaid
    }

    /// Whether the operator has said that the file's passwords are the right ones.
    pub fn does_without_encrypted(&self) -> bool {
        let waived = self.source.get("ottla.takeover.without").map_or("", |entry| &entry.value);
        super::value::list(waived).any(|name| name == Lack::StoredPasswords.name())
    }
}

pub fn is_encrypted(key: &str) -> bool {
    ENCRYPTED.iter().any(|ending| key.ends_with(ending))
}

/// With the `password.encoder.*` keys of `file`.
pub fn encrypt(file: &Source, password: &str) -> Result<String, EncoderError> {
    encoder(file).encode(password)
}

/// Only these values may hold placeholders. Any other is shown to clients, who could so read the broker's files.
fn secret(file: &Source, key: &str, stored: &str) -> Result<String, Box<dyn std::error::Error>> {
    let written = encoder(file).decode(stored)?;
    Ok(file.providers()?.fill(key, &written)?)
}

fn encoder<'a>(file: &'a Source) -> PasswordEncoder<impl Fn(&str) -> Option<&'a str>> {
    PasswordEncoder(move |key: &str| file.get(key).map(|entry| entry.value.as_str()))
}

fn counts(entity: &Entity, key: &str) -> bool {
    let is_limit = || key.ends_with(".max.connections") || key.ends_with(".max.connection.creation.rate");
    let is_own = matches!(entity, Entity::Broker(_));
    FOR_ALL.contains(&key)
        || is_own && FOR_ONE.contains(&key)
        || key.starts_with(LISTENER) && (is_own || is_limit())
}

impl Config {
    pub fn source(&self) -> &Source {
        &self.source
    }

    /// The znode that a key's value came from, if it came from one.
    pub fn stored_at(&self, key: &str) -> Option<&ZnodePath> {
        match &self.source.get(key)?.origin {
            Origin::Stored(znode) => Some(znode),
            _ => None,
        }
    }
}
