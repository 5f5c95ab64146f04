//! The settings under `/config/brokers`, which in Kafka override the file.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use ottla_wire::ids::BrokerId;
use ottla_zk_schema::configs::{self, Entity};
use ottla_zk_schema::session::{Chroot, Error, Session};

use super::{Findings, Level};
use crate::cluster::{connect, znodes};
use crate::config::{Config, Lack, Overlaid, Source};
use crate::log::Survey;

/// An error in the file is not kept waiting for a ZooKeeper that is away.
const PATIENCE: Duration = Duration::from_secs(5);
const HOW_TO_DELETE: &str = "`kafka-configs --zookeeper` deletes a stored key";

/// Adds the stored settings to a file that is of no use without them, as when it names no key store.
pub async fn complete_from_zookeeper(source: &mut Source) -> Result<()> {
    if !Config::parse(source).is_err_and(|error| error.may_be_overridden()) {
        return Ok(());
    }
    let mut findings = Findings::default();
    let fetch = async {
        let (zookeeper, identity, storage) = Config::parse_start(source)?;
        let me = identity.resolve(Survey::of(&storage.dirs).owner());
        let zookeeper = connect(&zookeeper, Chroot::MustExist).await?;
        let overlaid = read(&mut findings, source, me, &zookeeper.session().await).await;
        zookeeper.close().await;
        anyhow::Ok(overlaid?)
    };
    // Otherwise the file's own error is told next.
    let Ok(Ok(overlaid)) = tokio::time::timeout(PATIENCE, fetch).await else { return Ok(()) };
    if Config::parse(&overlaid.source).is_err() {
        report_encrypted(&mut findings, &overlaid, true);
        findings.allow_start()?;
    }
    *source = overlaid.source;
    Ok(())
}

/// The settings that the broker runs on, or the file's alone if the stored ones cannot be used.
pub async fn with_stored_settings(given: &Config, me: BrokerId, session: &Session) -> Result<Config, Error> {
    Ok(apply(&mut Findings::default(), given, Some(me), Some(session)).await?.0)
}

/// The file's settings with the stored ones on top. Those that cannot be used are a refusal.
pub(super) async fn apply(
    findings: &mut Findings,
    given: &Config,
    me: Option<BrokerId>,
    session: Option<&Session>,
) -> Result<(Config, Overlaid), Error> {
    let overlaid = match session {
        Some(session) => read(findings, given.source(), me, session).await?,
        None => Overlaid::new(given.source(), &[]),
    };
    if overlaid.taken.is_empty() {
        return Ok((given.clone(), overlaid));
    }
    findings.add_list(Level::Note, "settings", "stored settings override the file", &overlaid.taken);
    let config = Config::parse(&overlaid.source).unwrap_or_else(|error| {
        let text = format_args!("with the settings under /config/brokers, {error}; {HOW_TO_DELETE}");
        findings.add(Level::Refused, "settings", text);
        given.clone()
    });
    let told: HashSet<_> = given.warnings.iter().collect();
    for warning in config.warnings.iter().filter(|warning| !told.contains(warning)) {
        findings.add(Level::Warning, "settings", warning);
    }
    Ok((config, overlaid))
}

/// A broker that has run on its file's passwords before is not kept down for them.
pub(super) fn report_encrypted(findings: &mut Findings, overlaid: &Overlaid, is_takeover: bool) {
    if is_takeover && !overlaid.does_without_encrypted() {
        let text = format!(
            "Ottla cannot decrypt what Kafka has stored; give it Kafka's password.encoder.secret, or put these \
             values in the file and add {} to ottla.takeover.without",
            Lack::StoredPasswords.name()
        );
        findings.add_list(Level::Refused, "settings", text, &overlaid.encrypted);
    } else {
        let text = "the file's values are used for these, which are stored encrypted and cannot be decrypted";
        findings.add_list(Level::Warning, "settings", text, &overlaid.encrypted);
    }
}

async fn read(
    findings: &mut Findings,
    file: &Source,
    me: Option<BrokerId>,
    session: &Session,
) -> Result<Overlaid, Error> {
    let entities: Vec<_> = [Entity::AllBrokers].into_iter().chain(me.map(Entity::Broker)).collect();
    let paths: Vec<_> = entities.iter().map(Entity::path).collect();
    session.sync().await?;
    let found = znodes::read_all(session, &paths, configs::Config::decode).await?;
    let mut layers = Vec::new();
    for (entity, found) in entities.into_iter().zip(found) {
        match found {
            Ok(found) => layers.extend(found.map(|(stored, _)| (entity, stored.settings))),
            Err(error) => {
                findings.add(Level::Warning, "settings", format_args!("{error}; it overrides nothing"))
            }
        }
    }
    Ok(Overlaid::new(file, &layers))
}
