//! Taking the place of an Apache Kafka broker: what the cluster is, and whether that is safe.
//!
//! `peers`, `traces` and `estate` only look. `settle` and `review` decide, and do no I/O.

mod check;
mod estate;
mod peers;
mod review;
mod settle;
mod traces;

use anyhow::{Result, bail};
pub use check::{Report, check};
use estate::Estate;
use ottla_wire::version::{ClusterVersion, Format};
use ottla_zk_schema::ottla::brokers::{self as ours, Settled};
use ottla_zk_schema::session::{Error, Mode, Session, Stat};
use review::{Finding, Level};
use settle::{Evidence, Outcome};

use crate::cluster::znodes;
use crate::config::Config;
use crate::log::{self, Survey};

struct Assessment {
    /// With the defaults of the release that is replaced.
    config: Config,
    outcome: Outcome,
    stored: Option<(Settled, Stat)>,
    findings: Vec<Finding>,
}

/// Gives the settings and the version that this broker works under, or the reasons why it must not start.
pub async fn admit(config: &Config, session: &Session) -> Result<(Config, ClusterVersion)> {
    loop {
        let Assessment { config, outcome, stored, findings } = assess(config, session, false).await?;
        let (refusals, others): (Vec<_>, Vec<_>) = findings.iter().partition(|f| f.level == Level::Refused);
        if !refusals.is_empty() {
            let reasons: Vec<&str> = refusals.iter().map(|finding| finding.text.as_str()).collect();
            bail!("this broker cannot be taken over: {}", reasons.join("; also, "));
        }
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
        for finding in others {
            match finding.level {
                Level::Note => tracing::info!("{}", finding.text),
                _ => tracing::warn!("{}", finding.text),
            }
        }
        return Ok((config, outcome.own));
    }
}

/// An ordinary restart among Ottla's own brokers is not reviewed, unless `thorough`.
async fn assess(config: &Config, session: &Session, thorough: bool) -> Result<Assessment> {
    session.sync().await?;
    // First, since an Ottla broker stores the version before it leaves anything that could pass for a trace.
    let traces = traces::read(session).await?;
    let stored = znodes::read(session, &ours::cluster_version(), Settled::decode).await?;
    let dirs = &config.storage.dirs;
    let peers = peers::find(config, config.identity.id.or_else(|| log::owner(dirs)), session).await?;

    let is_takeover = stored.is_none() || !peers.is_empty() || log::last_run_by_kafka(dirs);
    let may_be_behind = stored.is_some_and(|(stored, _)| stored.version.protocol.format() < Format::V2);
    let disk = if thorough || is_takeover || may_be_behind {
        let dirs = dirs.clone();
        tokio::task::spawn_blocking(move || Survey::of(&dirs)).await?
    } else {
        Survey::default()
    };
    let evidence = Evidence { stored: stored.map(|(stored, _)| stored), peers, traces, disk };
    let outcome = evidence.settle(config.protocol_version, config.message_version);
    let config = config.replacing(outcome.to_store.replaced)?;
    let findings = if thorough || is_takeover {
        review::review(&config, &evidence, &outcome, &Estate::read(&config, session).await?)
    } else {
        Vec::new()
    };
    Ok(Assessment { config, outcome, stored, findings })
}
