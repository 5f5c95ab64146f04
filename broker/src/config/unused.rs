//! What becomes of keys that Ottla does not honour.

use std::collections::BTreeMap;

use super::ConfigError;
use super::reader::Described;
use super::source::{Origin, Source};

/// Kafka's broker keys, 0.8 to 3.9, one a line. A line that ends in a dot stands for a family.
const KAFKA_KEYS: &str = include_str!("kafka-keys.txt");

/// Each key, the value (besides none) at which it asks for nothing, and what ignoring it would mean.
const UNSAFE: &[(&str, &str, &str)] = &[
    ("authorizer.class.name", "", "every client would be allowed everything"),
    ("security.inter.broker.protocol", "PLAINTEXT", "traffic between brokers would not be secured"),
    ("zookeeper.set.acl", "false", "anyone could change the znodes that this broker creates"),
    ("zookeeper.ssl.client.enable", "false", "traffic to ZooKeeper would not be encrypted"),
    ("create.topic.policy.class.name", "", "topics that the policy forbids could be created"),
    ("alter.config.policy.class.name", "", "settings that the policy forbids could be changed"),
    ("process.roles", "", "this file is for a KRaft node, and Ottla works with ZooKeeper"),
    ("zookeeper.metadata.migration.enable", "false", "this broker cannot follow a KRaft controller"),
    ("remote.log.storage.system.enable", "false", "records in tiered storage would seem to be gone"),
    ("control.plane.listener.name", "", "the controller would use the brokers' ordinary listener"),
];

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unused {
    /// Kafka's keys that have no effect here.
    pub ignored: Vec<String>,
    /// Keys that Kafka does not know either, each described with its line.
    pub unknown: Vec<String>,
}

pub(super) fn sort(
    source: &Source,
    honoured: &BTreeMap<&'static str, Described>,
) -> Result<Unused, ConfigError> {
    let mut unused = Unused::default();
    for (key, entry) in source.entries.iter().filter(|(key, _)| !honoured.contains_key(key.as_str())) {
        let origin = entry.origin.clone();
        if let Some((_, harmless, danger)) = UNSAFE.iter().find(|(name, ..)| name == key) {
            if !entry.value.is_empty() && !entry.value.eq_ignore_ascii_case(harmless) {
                return Err(ConfigError::Unsafe { origin, key: key.clone(), danger });
            }
        } else if KAFKA_KEYS.lines().any(|line| line == key || line.ends_with('.') && key.starts_with(line)) {
            unused.ignored.push(key.clone());
        } else {
            let known = honoured.keys().copied().chain(UNSAFE.iter().map(|(name, ..)| *name));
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
