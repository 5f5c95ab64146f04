//! `--check`: the review that a start makes, with nothing changed.

use std::fmt;

use anyhow::Result;
use ottla_zk_schema::session::Chroot;

use super::review::{Finding, Level};
use crate::config::{Config, ConfigError, Source};

pub struct Report(Vec<Finding>);

impl Report {
    pub fn allows_start(&self) -> bool {
        self.0.iter().all(|finding| finding.level != Level::Refused)
    }

    fn add(&mut self, level: Level, subject: &'static str, text: String) {
        self.0.push(Finding { level, subject, text });
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Finding { level, subject, text } in &self.0 {
            let level = match level {
                Level::Note => "note",
                Level::Warning => "warning",
                Level::Refused => "refused",
            };
            writeln!(f, "{level:<8} {subject:<9} {text}")?;
        }
        write!(f, "This broker {} be taken over.", if self.allows_start() { "can" } else { "cannot" })
    }
}

/// A fault in the configuration comes back as a [`ConfigError`].
pub async fn check(mut source: Source) -> Result<Report> {
    let mut report = Report(Vec::new());
    // Each refused key is put aside, so that one run shows all that stands in the way.
    let config = loop {
        match Config::parse(&source) {
            Ok(config) => break config,
            Err(error) => match &error {
                ConfigError::Unsafe { key, .. } => {
                    report.add(Level::Refused, "settings", error.to_string());
                    if !source.remove(key) {
                        return Ok(report);
                    }
                }
                _ if report.allows_start() => return Err(error.into()),
                // It may only follow from the key that was put aside.
                _ => return Ok(report),
            },
        }
    };
    if !config.ignored.is_empty() {
        report.add(Level::Note, "settings", format!("no effect here: {}", config.ignored.join(", ")));
    }
    config.warnings.iter().for_each(|text| report.add(Level::Warning, "settings", text.clone()));

    let zookeeper = crate::server::connect(&config.zookeeper, Chroot::MustExist).await?;
    let assessed = super::assess(&config, &zookeeper.session().await, true).await;
    zookeeper.close().await;
    report.0.extend(assessed?.findings);
    report.0.sort_by_key(|finding| finding.level);
    Ok(report)
}
