//! Taking the place of an Apache Kafka broker, and giving it back: what the cluster is, and what is safe.
//!
//! `peers`, `possible_releases` and `usage` only look. `version` and `review` decide, and do no I/O.

mod check;
mod findings;
mod former_chroot;
mod hand_back;
mod mend;
mod own_handshake;
mod peers;
mod possible_releases;
mod rehearsal;
mod review;
mod stored_settings;
mod usage;
mod version;

use anyhow::Result;
pub use check::{Report, check, check_hand_back};
use findings::{Findings, Level};
use ottla_wire::version::{ClusterVersion, Format};
use ottla_zk_schema::cluster::{self as cluster_znodes, ClusterId};
use ottla_zk_schema::ottla::brokers::{self as ours, StoredVersion};
use ottla_zk_schema::session::{Chroot, Error, Mode, Session, Stat, Zookeeper};
pub use stored_settings::{complete_from_zookeeper, with_stored_settings};
use tokio::task::spawn_blocking;
use usage::Usage;
use version::{Evidence, Outcome};

use crate::cluster::{connect, connect_if_exists, znodes};
use crate::config::Config;
use crate::log::Survey;

struct Assessment {
    /// With the defaults of the release that is replaced.
    config: Config,
    evidence: Evidence,
    outcome: Outcome,
    stored: Option<(StoredVersion, Stat)>,
    findings: Findings,
}

/// Gives the settings and the version that this broker works under, or the reasons why it must not start.
/// A start that is refused leaves nothing in ZooKeeper, not even its chroot.
pub async fn admit(given: &Config) -> Result<(Config, ClusterVersion, Zookeeper)> {
    let mut zookeeper = match connect_if_exists(&given.zookeeper).await? {
        Some(zookeeper) => zookeeper,
        None => {
            assess(given, None, false).await?.findings.allow_start()?;
            connect(&given.zookeeper, Chroot::Create).await?
        }
    };
    let admitted = join(given, &zookeeper.session().await).await;
    let same_session = |config: &Config| {
        config.zookeeper.ensemble.session_timeout == given.zookeeper.ensemble.session_timeout
    };
    if !admitted.as_ref().is_ok_and(|(config, _)| same_session(config)) {
        zookeeper.close().await;
    }
    let (config, version) = admitted?;
    if !same_session(&config) {
        zookeeper = connect(&config.zookeeper, Chroot::MustExist).await?;
    }
    Ok((config, version, zookeeper))
}

async fn join(given: &Config, session: &Session) -> Result<(Config, ClusterVersion)> {
    loop {
        let Assessment { config, evidence, outcome, stored, findings } =
            assess(given, Some(session), false).await?;
        findings.allow_start()?;
        let (path, data) = (ours::cluster_version(), outcome.to_store.encode());
        let written = match stored {
            Some((stored, _)) if stored == outcome.to_store => Ok(()),
            Some((_, stat)) => session.set(&path, &data, Some(stat.version)).await.map(drop),
            None => session.create_with_parents(&path, &data, Mode::Persistent).await.map(drop),
        };
        if matches!(written, Err(Error::Exists(_) | Error::BadVersion(_) | Error::OutcomeUnknown(_))) {
            continue;
        }
        written?;
        findings.log();
        mend::leftovers(session, &evidence, outcome.to_store.version).await?;
        return Ok((config, outcome.own));
    }
}

/// With no `session` the cluster is new. An ordinary restart among Ottla's own brokers is reviewed only if
/// `thorough`, and what would refuse a takeover is then a warning.
async fn assess(given: &Config, session: Option<&Session>, thorough: bool) -> Result<Assessment> {
    let dirs = given.storage.dirs.clone();
    let mut evidence =
        Evidence { disk: spawn_blocking(move || Survey::of(&dirs)).await?, ..Evidence::default() };
    evidence.me = given.identity.resolve(evidence.disk.owner());
    let mut findings = Findings::default();
    former_chroot::review(&mut findings, &given.zookeeper).await?;
    // It syncs, and so also serves the reads below.
    let (given, overlaid) = &stored_settings::apply(&mut findings, given, evidence.me, session).await?;
    own_handshake::review(&mut findings, &given.listeners, evidence.me, session).await?;
    let mut stored = None;
    if let Some(session) = session {
        // First, since an Ottla broker stores the version before it leaves anything that could pass for Kafka's.
        evidence.by_znodes = possible_releases::read(session).await?;
        let (version_path, id_path) = (ours::cluster_version(), cluster_znodes::id());
        let cluster_id;
        (stored, cluster_id, (evidence.peers, evidence.registered)) = tokio::try_join!(
            znodes::read(session, &version_path, StoredVersion::decode),
            znodes::read(session, &id_path, ClusterId::decode),
            peers::find(given, evidence.me, session),
        )?;
        evidence.stored = stored.map(|(stored, _)| stored);
        evidence.cluster_id = cluster_id.map(|(found, _)| found.id);
    }

    let is_reviewed = thorough || evidence.is_takeover() || !evidence.disk.blank.is_empty();
    if is_reviewed || evidence.stored.is_some_and(|stored| stored.version.protocol.format() < Format::V2) {
        evidence.disk = spawn_blocking(move || evidence.disk.with_formats()).await?;
    }
    let outcome = evidence.choose_version(given.protocol_version, given.message_version);
    let config = given.replacing(outcome.to_store.replaced)?;
    if is_reviewed {
        let usage = match session {
            Some(session) => Usage::read(&config, evidence.me, session).await?,
            None => Usage::default(),
        };
        findings.extend(review::review(&config, &evidence, &outcome, &usage));
    }
    stored_settings::report_encrypted(&mut findings, overlaid, evidence.is_takeover());
    review::identity(&mut findings, &config, &evidence, &outcome);
    Ok(Assessment { config, evidence, outcome, stored, findings })
}
