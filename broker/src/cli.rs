//! The command line. The comments on its items are the help text.

use std::path::PathBuf;

use clap::{Parser, ValueHint};
use ottla_wire::version::Release;

const EXAMPLES: &str = "\
Examples:
  ottla-broker --dev
  ottla-broker server.properties --override broker.id=2
  ottla-broker --check server.properties
  ottla-broker --check --hand-back 2.8 server.properties
  ottla-broker --describe server.properties

Exits 0 after a clean stop (SIGTERM or Ctrl-C), 1 on a failure or a refusal, and 2 on a wrong call or configuration.";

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
    /// Show each partition's leader and replicas, and exit
    #[arg(long, group = "mode")]
    pub describe: bool,
    /// Say whether this Kafka broker can be taken over, change nothing, and exit
    #[arg(long, group = "mode")]
    pub check: bool,
    /// With --check: say instead whether this release of Kafka, such as 2.8, can take the broker back
    #[arg(long, value_name = "RELEASE", requires = "check")]
    pub hand_back: Option<Release>,
}
