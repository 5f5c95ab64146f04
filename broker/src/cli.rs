//! The command line. The comments on its items are the help text.

use std::path::PathBuf;

use clap::{Parser, ValueEnum, ValueHint};
use ottla_wire::version::Release;

use crate::config::{ConfigError, Source};

const EXAMPLES: &str = "\
Examples:
  ottla-broker --dev
  ottla-broker server.properties --override broker.id=2
  ottla-broker --check server.properties
  ottla-broker --check --hand-back 2.8 server.properties
  ottla-broker --describe --problems server.properties
  ottla-broker --safe-to-stop server.properties

SIGHUP reads certificates, connection limits and log levels again. OTTLA_LOG overrides ottla.log.level.

Exits 0 after a clean stop (SIGTERM or Ctrl-C), 1 on a failure or a refusal, and 2 on a wrong call or configuration.";

/// clap excuses a required option that conflicts with one which is given.
const NOT_DESCRIBE: [&str; 3] = ["dev", "check", "safe_to_stop"];

/// A Kafka-compatible broker that runs beside ZooKeeper and serves clients from 0.8 to 4.x
#[derive(Parser)]
#[command(name = "ottla-broker", version, after_help = EXAMPLES, arg_required_else_help = true)]
pub struct Arguments {
    /// Kafka's server.properties, or a .yaml file with the same keys
    #[arg(value_hint = ValueHint::FilePath)]
    pub config: Option<PathBuf>,
    /// Set a key, whatever the file says
    #[arg(long = "override", value_name = "KEY=VALUE")]
    pub overrides: Vec<String>,
    /// Start a private ZooKeeper, and keep all data in a temporary folder
    #[arg(long, group = "mode")]
    pub dev: bool,
    /// Show the brokers, the controller and each partition's leader and replicas, and exit
    #[arg(long, group = "mode")]
    pub describe: bool,
    /// With --describe: show only what is wrong
    #[arg(long, requires = "describe", conflicts_with_all = NOT_DESCRIBE)]
    pub problems: bool,
    /// With --describe: a table, or one JSON object
    #[arg(long, requires = "describe", conflicts_with_all = NOT_DESCRIBE)]
    pub output: Option<Output>,
    /// Exit 0 if every partition that has other replicas can do without this broker, and else 1
    #[arg(long, group = "mode")]
    pub safe_to_stop: bool,
    /// Say whether this Kafka broker can be taken over, change nothing, and exit
    #[arg(long, group = "mode")]
    pub check: bool,
    /// With --check: say instead whether this release of Kafka, such as 2.8, can take the broker back
    #[arg(long, value_name = "RELEASE", requires = "check", conflicts_with = "safe_to_stop")]
    pub hand_back: Option<Release>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Output {
    Table,
    Json,
}

/// Where the broker's settings are.
#[derive(Clone)]
pub struct ConfigFile {
    pub path: Option<PathBuf>,
    pub overrides: Vec<String>,
}

impl ConfigFile {
    pub fn read(&self) -> Result<Source, ConfigError> {
        let mut source = self.path.as_deref().map(Source::read).transpose()?.unwrap_or_default();
        self.overrides.iter().try_for_each(|pair| source.add_override(pair))?;
        source.filled()
    }
}
