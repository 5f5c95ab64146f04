//! What becomes of keys that Ottla does not honour.

use std::collections::BTreeSet;

use super::ConfigError;
use super::reader::Reader;
use super::source::Origin;

/// Kafka's broker keys, 0.8 to 3.9, one a line. A line that ends in a dot stands for a family.
const KAFKA_KEYS: &str = include_str!("kafka-keys.txt");

const DEFAULT_PRINCIPALS: &str =
    "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder";

/// Each key (under any listener too), the value (besides none) at which it asks for nothing, and what
/// ignoring it would mean.
const UNSAFE: &[(&str, &str, &str)] = &[
    ("principal.builder.class", DEFAULT_PRINCIPALS, "clients would be known by other names than ACLs expect"),
    ("sasl.server.callback.handler.class", "", "passwords would not be checked by that class"),
    ("ssl.engine.factory.class", "", "certificates would not be checked by that class"),
    ("connections.max.reauth.ms", "0", "a login would last for as long as its connection"),
    ("config.providers", "", "placeholders would be taken for the passwords themselves"),
    ("authorizer.zookeeper.url", "", "the ACLs in that ZooKeeper would not be enforced"),
    ("create.topic.policy.class.name", "", "topics that the policy forbids could be created"),
    ("alter.config.policy.class.name", "", "settings that the policy forbids could be changed"),
    ("process.roles", "", "this file is for a KRaft node, and Ottla works with ZooKeeper"),
    ("zookeeper.metadata.migration.enable", "false", "this broker cannot follow a KRaft controller"),
    ("remote.log.storage.system.enable", "false", "records in tiered storage would seem to be gone"),
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unused {
    /// Kafka's keys that have no effect here.
    pub ignored: Vec<String>,
    /// Keys that Kafka does not know either, each described with its line.
    pub unknown: Vec<String>,
}

pub(super) fn sort(Reader { source, described, private }: &Reader) -> Result<Unused, ConfigError> {
    let mut unused = Unused::default();
    let honoured: BTreeSet<&str> =
        described.keys().copied().chain(private.iter().map(String::as_str)).collect();
    for (key, entry) in source.entries.iter().filter(|(key, _)| !honoured.contains(key.as_str())) {
        let is_it = |name: &str| key == name || key.starts_with("listener.name.") && key.ends_with(name);
        let origin = entry.origin.clone();
        if let Some((_, harmless, danger)) = UNSAFE.iter().find(|(name, ..)| is_it(name)) {
            if !entry.value.is_empty() && !entry.value.eq_ignore_ascii_case(harmless) {
                return Err(ConfigError::Unsafe { origin, key: key.clone(), danger });
            }
        } else if KAFKA_KEYS.lines().any(|line| line == key || line.ends_with('.') && key.starts_with(line)) {
            unused.ignored.push(key.clone());
        } else {
            let known = described.keys().copied().chain(UNSAFE.iter().map(|(name, ..)| *name));
            let nearest = known.map(|name| (strsim::osa_distance(name, &key.to_lowercase()), name)).min();
            let like = nearest.filter(|(distance, _)| *distance <= 3).map(|(_, name)| name);
            let error = ConfigError::Unknown { origin, key: key.clone(), like };
            // A file shared with Kafka may hold its plug-ins' keys. Anywhere else this is a slip.
            match entry.origin {
                Origin::Properties { .. } => unused.unknown.push(error.to_string()),
                _ => return Err(error),
            }
        }
    }
    Ok(unused)
}
