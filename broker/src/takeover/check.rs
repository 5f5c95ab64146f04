//! `--check`: the review that a start makes, or the one for a hand-back, with nothing changed.

use std::fmt;

use anyhow::Result;
use ottla_wire::version::Release;
use ottla_zk_schema::session::Chroot;

use super::{Findings, Level, hand_back, rehearsal};
use crate::cluster::{connect, connect_if_exists};
use crate::config::{Config, ConfigError, Source};

pub struct Report {
    findings: Findings,
    /// The release that would take the broker back, if that is the question.
    successor: Option<Release>,
}

impl Report {
    pub fn passes(&self) -> bool {
        !self.findings.has_refusal()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let can = if self.passes() { "can" } else { "cannot" };
        match self.successor {
            None => write!(f, "{}This broker {can} be taken over.", self.findings),
            Some(release) => {
                write!(f, "{}This broker {can} be handed back to Kafka {release}.", self.findings)
            }
        }
    }
}

/// A fault in the configuration comes back as a [`ConfigError`].
pub async fn check(source: Source) -> Result<Report> {
    let mut findings = Findings::default();
    if let Some(config) = parse(source, &mut findings)? {
        let zookeeper = connect_if_exists(&config.zookeeper).await?;
        let session = match &zookeeper {
            Some(zookeeper) => Some(zookeeper.session().await),
            None => {
                let connect = &config.zookeeper.ensemble.connect;
                let text = format!("the chroot of {connect} does not exist, so a start makes a new cluster");
                findings.add(Level::Warning, "zookeeper", text);
                None
            }
        };
        let reviewed = async {
            let assessed = super::assess(&config, session.as_ref(), true).await?;
            rehearsal::rehearse(&mut findings, &assessed.config, &assessed.evidence, session.as_ref())
                .await?;
            anyhow::Ok(assessed.findings)
        };
        let reviewed = reviewed.await;
        if let Some(zookeeper) = zookeeper {
            zookeeper.close().await;
        }
        findings.extend(reviewed?);
    }
    Ok(Report { findings, successor: None })
}

/// Each refused key is put aside, so that one run shows all that stands in the way.
fn parse(mut source: Source, findings: &mut Findings) -> Result<Option<Config>, ConfigError> {
    let config = loop {
        match Config::parse(&source) {
            Ok(config) => break config,
            Err(error) => match &error {
                ConfigError::Unsafe { key, .. } => {
                    findings.add(Level::Refused, "settings", &error);
                    if !source.remove(key) {
                        return Ok(None);
                    }
                }
                // It may only follow from the key that was put aside.
                _ if findings.has_refusal() => return Ok(None),
                _ => return Err(error),
            },
        }
    };
    if !config.ignored.is_empty() {
        findings.add(Level::Note, "settings", format!("no effect here: {}", config.ignored.join(", ")));
    }
    config.warnings.iter().for_each(|text| findings.add(Level::Warning, "settings", text));
    Ok(Some(config))
}

/// Whether Kafka of that release would run on this broker's file, log directories and ZooKeeper.
pub async fn check_hand_back(source: &Source, release: Release) -> Result<Report> {
    let config = &Config::parse(source)?;
    let zookeeper = connect(&config.zookeeper, Chroot::MustExist).await?;
    let findings = hand_back::review(config, release, &zookeeper.session().await).await;
    zookeeper.close().await;
    let mut findings = findings?;
    if source.has_yaml() {
        findings.add(
            Level::Refused,
            "settings",
            "Kafka reads no YAML; write these settings as server.properties",
        );
    }
    Ok(Report { findings, successor: Some(release) })
}
