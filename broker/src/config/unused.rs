//! What becomes of keys that Ottla does not honour: a refusal, a warning that says what is lost, or nothing.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use super::reader::Reader;
use super::source::Origin;
use super::{ConfigError, value};

static WITHOUT_EFFECT: LazyLock<Vec<&str>> = LazyLock::new(|| {
    include_str!("kafka-keys.txt").lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect()
});
/// The search for a similar key is slow, and a file with more unknown keys than this is the wrong file.
const MAX_HINTS: usize = 50;
/// An unknown key in one of these families is a warning in any kind of file.
const OPEN_FAMILIES: [&str; 6] =
    ["listener.name.", "sasl.", "ssl.", "zookeeper.ssl.", "quota.", "kafka.metrics."];
/// Where the classes are that Kafka takes by default.
const PACKAGE: &str = "org.apache.kafka.common.";

/// A key (under any listener too), the values besides none at which it asks for nothing, and what ignoring it means.
type Rule = (&'static str, &'static [&'static str], &'static str);

#[rustfmt::skip]
const UNSAFE: &[Rule] = &[
    ("principal.builder.class",
        &["security.authenticator.DefaultKafkaPrincipalBuilder", "security.auth.DefaultPrincipalBuilder"],
        "clients would be known by other names than ACLs expect"),
    ("sasl.server.callback.handler.class",
        &["security.plain.internals.PlainServerCallbackHandler", "security.scram.internals.ScramServerCallbackHandler",
            "security.authenticator.SaslServerCallbackHandler"],
        "passwords would not be checked by that class"),
    ("ssl.engine.factory.class", &["security.ssl.DefaultSslEngineFactory"],
        "certificates would not be checked by that class"),
    ("authorizer.zookeeper.url", &[], "the ACLs in that ZooKeeper would not be enforced"),
    ("create.topic.policy.class.name", &[], "topics that the policy forbids could be created"),
    ("alter.config.policy.class.name", &[], "settings that the policy forbids could be changed"),
    ("process.roles", &[], "this file is for a KRaft node, and Ottla works with ZooKeeper"),
    ("zookeeper.metadata.migration.enable", &["false"], "this broker cannot follow a KRaft controller"),
    ("remote.log.storage.system.enable", &["false"], "records in tiered storage would seem to be gone"),
];

const NO_REPORTERS: &str = "that reporter will get no metrics; Ottla serves them at ottla.metrics.listener";
const NO_TOKENS: &str = "clients cannot log in with delegation tokens";
const OWN_LOGIN: &str = "this broker logs in to others with what its JAAS entry has";
const OWN_TLS: &str = "TLS is by rustls, with no Java provider";
const OWN_LEVEL: &str = "what the broker compresses has the codec's default level";
const NO_REVOCATION: &str = "a revoked certificate of ZooKeeper's is accepted";
const ZOOKEEPER_TLS: &str = "ZooKeeper is offered TLS 1.2 and 1.3, with every cipher suite of rustls";
const PER_TOPIC: &str =
    "only Kafka 0.8.0 reads it, and those topics get the broker's default; set it on each topic";

#[rustfmt::skip]
const LOST: &[Rule] = &[
    ("metric.reporters", &["metrics.JmxReporter"], NO_REPORTERS),
    ("kafka.metrics.reporters", &[], NO_REPORTERS),
    ("client.quota.callback.class", &[], "only the quotas that are stored in ZooKeeper are enforced"),
    ("log.cleaner.io.max.bytes.per.second", &["1.7976931348623157E308"], "compaction is not throttled"),
    ("max.incremental.fetch.session.cache.slots", &["1000"], "fetch sessions have a limit of Ottla's own"),
    ("delegation.token.master.key", &[], NO_TOKENS),
    ("delegation.token.secret.key", &[], NO_TOKENS),
    ("sasl.client.callback.handler.class", &["security.authenticator.SaslClientCallbackHandler"], OWN_LOGIN),
    ("sasl.login.callback.handler.class", &["security.authenticator.AbstractLogin$DefaultLoginCallbackHandler",
        "security.oauthbearer.OAuthBearerLoginCallbackHandler", "security.oauthbearer.secured.OAuthBearerLoginCallbackHandler"], OWN_LOGIN),
    ("sasl.login.class", &["security.authenticator.DefaultLogin", "security.kerberos.KerberosLogin"], OWN_LOGIN),
    ("sasl.server.max.receive.size", &["524288"], "a message of a login may have 80 KiB"),
    ("security.providers", &[], OWN_TLS),
    ("ssl.provider", &["SunJSSE"], OWN_TLS),
    ("ssl.keymanager.algorithm", &["SunX509", "NewSunX509", "PKIX"], OWN_TLS),
    ("ssl.trustmanager.algorithm", &["SunX509", "SunPKIX", "PKIX"], OWN_TLS),
    ("zookeeper.ssl.cipher.suites", &[], ZOOKEEPER_TLS),
    ("zookeeper.ssl.enabled.protocols", &[], ZOOKEEPER_TLS),
    ("zookeeper.ssl.crl.enable", &["false"], NO_REVOCATION),
    ("zookeeper.ssl.ocsp.enable", &["false"], NO_REVOCATION),
    ("compression.gzip.level", &["-1"], OWN_LEVEL),
    ("compression.lz4.level", &["9"], OWN_LEVEL),
    ("compression.zstd.level", &["3"], OWN_LEVEL),
    ("offsets.commit.required.acks", &["-1"], "a commit waits for every in-sync replica"),
    ("offsets.topic.compression.codec", &["0"], "commits are stored uncompressed"),
    ("replica.lag.max.messages", &[], "a follower falls out of sync by time alone, after replica.lag.time.max.ms"),
    ("log.preallocate", &["false"], "a segment's file grows as it is written"),
    ("log.segment.delete.delay.ms", &["60000"], "a deleted segment's files go at once"),
    ("log.initial.task.delay.ms", &["30000"], "retention does not wait that long after a start"),
    ("log.cleanup.interval.mins", &[], "only Kafka 0.8.0 reads it; set log.retention.check.interval.ms"),
    ("log.flush.interval.ms.per.topic", &[], PER_TOPIC),
    ("log.retention.bytes.per.topic", &[], PER_TOPIC),
    ("log.retention.hours.per.topic", &[], PER_TOPIC),
    ("log.roll.hours.per.topic", &[], PER_TOPIC),
    ("log.segment.bytes.per.topic", &[], PER_TOPIC),
];

/// Gives the keys that have no effect.
pub(super) fn sort(reader: &mut Reader) -> Result<Vec<String>, ConfigError> {
    let honoured: BTreeSet<String> =
        reader.described.keys().map(|key| key.to_string()).chain(reader.private.iter().cloned()).collect();
    let (source, mut ignored, mut unknown) = (reader.source, Vec::new(), 0);
    for (key, entry) in source.entries.iter().filter(|(key, _)| !honoured.contains(*key)) {
        let origin = entry.origin.clone();
        let rule =
            |rules: &[Rule]| rules.iter().find(|(name, ..)| bare_names(key).any(|it| it == *name)).copied();
        match (rule(UNSAFE), rule(LOST)) {
            (Some((_, harmless, _)), _) | (_, Some((_, harmless, _)))
                if is_harmless(&entry.value, harmless) => {}
            (Some((.., danger)), _) => return Err(ConfigError::Unsafe { origin, key: key.clone(), danger }),
            (_, Some((.., loss))) => reader.warn(key, format_args!("is not honoured: {loss}")),
            _ if bare_names(key).any(has_no_effect) => ignored.push(key.clone()),
            _ => {
                unknown += 1;
                let like = if unknown <= MAX_HINTS { like(reader, key) } else { None };
                let error = ConfigError::Unknown { origin, key: key.clone(), program: "broker", like };
                // A file shared with Kafka may hold its plug-ins' keys. Anywhere else this is a slip.
                let may_be_foreign = matches!(entry.origin, Origin::Properties { .. } | Origin::Stored(_));
                if !may_be_foreign && !OPEN_FAMILIES.iter().any(|family| key.starts_with(family)) {
                    return Err(error);
                }
                reader.warnings.push(error.to_string());
            }
        }
    }
    Ok(ignored)
}

/// Whether this is one of Kafka's keys that may be stored for a broker, and holds no secret.
pub fn is_public(key: &str) -> bool {
    let is_known = super::Changeable::of(key).is_some()
        || super::stored::FOR_ALL.contains(&key)
        || bare_names(key).any(|name| has_no_effect(name) || super::stored::FOR_ONE.contains(&name));
    is_known
        && !super::is_encrypted(key)
        && !["password", "secret", "token"].iter().any(|word| key.contains(word))
}

/// The key, and what is left of `listener.name.NAME.MECHANISM.KEY` as each part is taken off.
fn bare_names(key: &str) -> impl Iterator<Item = &str> {
    let first = key.strip_prefix("listener.name.");
    let rests = std::iter::successors(first, |rest| Some(rest.split_once('.')?.1));
    std::iter::once(key).chain(rests.skip(1).take(8))
}

fn is_harmless(value: &str, harmless: &[&str]) -> bool {
    value::list(value).all(|item| {
        harmless.iter().any(|it| it.eq_ignore_ascii_case(item) || item.strip_prefix(PACKAGE) == Some(it))
    })
}

fn has_no_effect(key: &str) -> bool {
    WITHOUT_EFFECT.iter().any(|line| *line == key || line.ends_with('.') && key.starts_with(line))
}

fn like(reader: &Reader, key: &str) -> Option<&'static str> {
    const MAX_SLIPS: usize = 3;
    let key = key.to_lowercase();
    let ruled = UNSAFE.iter().chain(LOST).map(|(name, ..)| *name);
    let known = reader.described.keys().copied().chain(ruled).chain(WITHOUT_EFFECT.iter().copied());
    let near = known.filter(|name| !name.ends_with('.') && name.len().abs_diff(key.len()) <= MAX_SLIPS);
    let (distance, name) = near.map(|name| (strsim::osa_distance(name, &key), name)).min()?;
    (distance <= MAX_SLIPS).then_some(name)
}
