//! What would keep one release of Kafka from running in this broker's place.

use anyhow::Result;
use ottla_wire::ids::Topic;
use ottla_wire::since;
use ottla_wire::version::Release;
use ottla_zk_schema::acls::{self, Kind, Pattern};
use ottla_zk_schema::configs::{self, Config as Stored, Entity};
use ottla_zk_schema::ottla::bridge::{self, Bridge};
use ottla_zk_schema::ottla::brokers::{self as ours, StoredVersion};
use ottla_zk_schema::session::{Error, Session};
use ottla_zk_schema::{ZnodePath, cluster};

use super::{Findings, Level, peers};
use crate::cluster::znodes;
use crate::config::Config;
use crate::log::Survey;

const NEVER: Release = Release::new(4, 0);

/// A key, a part of its value, and the releases that understand the two, from the first until the second.
const UNDERSTOOD: &[(&str, &str, Release, Release)] = &[
    ("listeners", "", Release::old(9, 0), NEVER),
    ("authorizer.class.name", "SimpleAclAuthorizer", since::ACLS, Release::new(3, 0)),
    ("authorizer.class.name", ".AclAuthorizer", Release::new(2, 4), NEVER),
    ("zookeeper.set.acl", "true", Release::old(9, 0), NEVER),
    ("sasl.enabled.mechanisms", "PLAIN", Release::old(10, 0), NEVER),
    ("sasl.enabled.mechanisms", "SCRAM", Release::old(10, 2), NEVER),
    ("sasl.enabled.mechanisms", "OAUTHBEARER", Release::new(2, 0), NEVER),
    ("listener.security.protocol.map", "", Release::old(10, 2), NEVER),
    ("inter.broker.listener.name", "", Release::old(10, 2), NEVER),
    ("log.cleanup.policy", ",", since::TWO_CLEANUP_POLICIES, NEVER),
    ("compression.type", "zstd", since::ZSTD, NEVER),
    ("zookeeper.ssl.client.enable", "true", Release::new(2, 5), NEVER),
    ("ssl.keystore.type", "PEM", Release::new(2, 7), NEVER),
    ("ssl.truststore.type", "PEM", Release::new(2, 7), NEVER),
];

/// Kafka 3.0 dropped the first key of each pair, and passes over it in silence.
const DROPPED: [(&str, &str); 4] = [
    ("port", "listeners"),
    ("host.name", "listeners"),
    ("advertised.port", "advertised.listeners"),
    ("advertised.host.name", "advertised.listeners"),
];

pub(super) async fn review(config: &Config, release: Release, session: &Session) -> Result<Findings> {
    let mut findings = Findings::default();
    session.sync().await?;
    let stored = znodes::read(session, &ours::cluster_version(), StoredVersion::decode).await?;
    if let Some((stored, _)) = stored {
        version(&mut findings, config, stored.version.protocol, release);
        defaults(&mut findings, &config.replacing(stored.replaced)?, &config.replacing(Some(release))?);
    }
    keys(&mut findings, config, release);

    let dirs = config.storage.dirs.clone();
    let disk = tokio::task::spawn_blocking(move || Survey::of(&dirs).with_formats()).await?;
    data(&mut findings, &disk, release);

    let names = session.children(&bridge::all()).await?.unwrap_or_default();
    let paths: Vec<_> = names.iter().filter_map(|name| bridge::path(name).ok()).collect();
    let found = paths.iter().zip(znodes::read_all(session, &paths, Bridge::decode).await?);
    // A holder needs no more of a broker than static members.
    let outlives = |bridge: &Bridge| bridge.is_held() && release >= Release::new(2, 4);
    let bridged = found.filter(|(_, read)| !matches!(read, Ok(Some((bridge, _))) if outlives(bridge)));
    let bridged: Vec<_> = bridged.map(|(path, _)| path.name()).collect();
    let text =
        "Kafka's coordinator knows nothing of bridges; end each with `ottla-migrator cutover` or `rollback`";
    findings.add_list(Level::Refused, "groups", text, &bridged);
    if config.authorizer.is_some() {
        let text = format!(
            "the authorizer of Kafka {release} cannot read these znodes; remove their ACLs, and them"
        );
        findings.add_list(Level::Refused, "acls", text, &newer_acls(session, release).await?);
    }
    let text = format!("Kafka {release} cannot read these settings; remove them");
    findings.add_list(Level::Refused, "settings", text, &newer_settings(session, release).await?);

    let block = session.get(&cluster::producer_id_block()).await?;
    if stored.is_some() && release >= since::PRODUCER_ID_BLOCK && block.is_some_and(|it| it.data.is_empty()) {
        let text =
            format!("{} is empty; restart one Ottla broker, which mends it", cluster::producer_id_block());
        // Null, which is sound, looks the same from here, and a Kafka that is already back may have left it.
        let (kafkas, _) = peers::find(config, None, session).await?;
        findings.add(if kafkas.is_empty() { Level::Refused } else { Level::Warning }, "zookeeper", text);
    }
    Ok(findings)
}

fn version(findings: &mut Findings, config: &Config, protocol: Release, release: Release) {
    if release < protocol {
        let text =
            format!("the cluster has written the formats of {protocol}, which Kafka {release} cannot read");
        findings.add(Level::Refused, "version", text);
    } else if release > protocol && config.protocol_version.is_none() {
        let text = format!(
            "Kafka {release} will write its own formats, and there is then no way back to {protocol}; set \
             inter.broker.protocol.version={protocol} to keep one"
        );
        findings.add(Level::Warning, "version", text);
    }
}

fn defaults(findings: &mut Findings, now: &Config, after: &Config) {
    // Kafka listens as it does here if the file names no port.
    let changing = now.inherited().filter(|(key, value)| *key != "port" && after.given(key) != Some(value));
    let changing: Vec<_> = changing.map(|(key, value)| format!("{key}={value}")).collect();
    findings.add_list(
        Level::Warning,
        "defaults",
        "these defaults will change; write out those you rely on",
        &changing,
    );
}

fn keys(findings: &mut Findings, config: &Config, release: Release) {
    let mut refuse = |text: String| findings.add(Level::Refused, "settings", text);
    for (key, part, from, until) in UNDERSTOOD {
        if let Some(value) = config.given(key).filter(|value| !value.is_empty() && value.contains(part))
            && !(from..until).contains(&&release)
        {
            refuse(format!("Kafka {release} does not understand {key}={value}"));
        }
    }
    let named = [
        ("inter.broker.protocol.version", config.protocol_version),
        ("log.message.format.version", config.message_version),
    ];
    for (key, named) in named {
        if let Some(named) = named.filter(|named| *named > release) {
            refuse(format!("Kafka {release} does not understand {key}={named}"));
        }
    }
    for (old, new) in DROPPED.into_iter().filter(|_| release >= Release::new(3, 0)) {
        if config.given(old).is_some() && config.given(new).is_none() {
            refuse(format!("Kafka {release} ignores {old}; replace it with {new}"));
        }
    }
    if release < since::BROKER_ID_SEQUENCE && config.identity.id.is_none() {
        refuse(format!("Kafka {release} needs broker.id"));
    }
    if let Some(file) = config.given("ottla.jaas.file") {
        let text = format!("Kafka needs -Djava.security.auth.login.config={file} in KAFKA_OPTS");
        findings.add(Level::Warning, "settings", text);
    }
}

fn data(findings: &mut Findings, disk: &Survey, release: Release) {
    if let Some(format) = disk.formats.last().filter(|newest| **newest > release.format()) {
        let text = format!("the logs hold record format {format}, which Kafka {release} cannot read");
        findings.add(Level::Refused, "data", text);
    }
    let blank: Vec<_> = disk.blank.iter().map(|dir| dir.display()).collect();
    findings.add_list(Level::Warning, "data", "no broker has used these; check log.dirs", &blank);
    let in_the_way: Vec<_> = disk.unreadable_by(release).map(|dir| dir.display()).collect();
    let text = format!("Kafka {release} does not start beside these directories; move them out of log.dirs");
    findings.add_list(Level::Refused, "data", text, &in_the_way);
    if let Some((one, other)) = &disk.half_moved {
        let (one, other) = (one.display(), other.display());
        let text = format!("a move has left both {one} and {other}; start Ottla once more, to finish it");
        findings.add(Level::Refused, "data", text);
    }
    disk.faults.iter().for_each(|fault| findings.add(Level::Refused, "data", fault));
}

async fn newer_acls(session: &Session, release: Release) -> Result<Vec<ZnodePath>, Error> {
    let mut newer = Vec::new();
    for (pattern, kind) in Pattern::EACH.iter().flat_map(|p| Kind::EACH.iter().map(move |kind| (*p, *kind))) {
        let parent = pattern.resources(kind);
        let Some(names) = session.children(&parent).await? else { continue };
        // A release with no prefixes does not look there, and would drop their ACLs without a word.
        if kind.since() > release && pattern.since() <= release {
            newer.push(parent);
            continue;
        }
        let paths: Vec<_> = names.iter().filter_map(|name| parent.child(name).ok()).collect();
        let found = znodes::read_all(session, &paths, acls::decode_entries).await?;
        let is_newer = |entries: &[acls::Entry]| {
            pattern.since() > release || entries.iter().any(|entry| entry.operation.since() > release)
        };
        let found = paths.into_iter().zip(found);
        newer.extend(
            found
                .filter(|(_, read)| matches!(read, Ok(Some((all, _))) if is_newer(all)))
                .map(|(path, _)| path),
        );
    }
    Ok(newer)
}

async fn newer_settings(session: &Session, release: Release) -> Result<Vec<String>, Error> {
    let names = session.children(&configs::topics()).await?.unwrap_or_default();
    let topics = names.iter().filter_map(|name| Topic::new(name).ok()).map(Entity::Topic);
    // Before 0.10.1 Kafka never looks at the settings of brokers.
    let entities: Vec<_> =
        topics.chain((release >= since::ENTITY_PATHS).then_some(Entity::AllBrokers)).collect();
    let paths: Vec<_> = entities.iter().map(Entity::path).collect();
    let mut newer = Vec::new();
    for (entity, read) in entities.iter().zip(znodes::read_all(session, &paths, Stored::decode).await?) {
        let Ok(Some((stored, _))) = read else { continue };
        if entity.since() > release {
            newer.push(format!("the znode {}", entity.path()));
        }
        let unknown =
            stored.settings.iter().filter(|(key, value)| configs::value_since(key, value) > release);
        newer.extend(unknown.map(|(key, value)| format!("{key}={value} in {}", entity.path())));
    }
    Ok(newer)
}
