//! The command line. The comments on its items are the help text.

use std::path::PathBuf;

use clap::{Parser, ValueHint};
use ottla_operations::Address;
use ottla_server::config::{ConfigError, Origin, Source};

const EXAMPLES: &str = "\
Examples:
  ottla-gateway --bootstrap-server kafka1:9092,kafka2:9092
  ottla-gateway --bootstrap-server kafka1:9092 --zookeeper zk1:2181/kafka --listen 10.0.0.7:19092
  ottla-gateway gateway.properties --override ottla.log.level=debug
  ottla-gateway gateway.properties --check

Exits 0 after a clean stop (SIGTERM or Ctrl-C), 1 on a failure or a refusal, and 2 on a wrong call or configuration.";

/// Keeps Kafka clients from 0.8 on working in front of Kafka 4
#[derive(Parser)]
#[command(name = "ottla-gateway", version, after_help = EXAMPLES, arg_required_else_help = true)]
pub struct Arguments {
    /// A properties file, or a .yaml file with the same keys
    #[arg(value_hint = ValueHint::FilePath)]
    pub config: Option<PathBuf>,
    /// Kafka's brokers, as host:port with commas between
    #[arg(long, value_name = "HOSTS")]
    pub bootstrap_server: Option<String>,
    /// Where old consumers look for brokers and keep their offsets
    #[arg(long, value_name = "HOSTS[/CHROOT]")]
    pub zookeeper: Option<String>,
    /// Where clients bootstrap. Broker N is served on this port + 1 + N [default: 127.0.0.1:19092]
    #[arg(long, value_name = "HOST:PORT", value_parser = address)]
    pub listen: Option<Address>,
    /// Set a key, whatever the file says
    #[arg(long = "override", value_name = "KEY=VALUE")]
    pub overrides: Vec<String>,
    /// Show where each broker would be served and what stands in the way, change nothing, and exit
    #[arg(long, group = "mode")]
    pub check: bool,
    /// Remove the broker ids that gateways have written to ZooKeeper, so that brokers can register again, and exit
    #[arg(long, group = "mode")]
    pub unpublish: bool,
}

fn address(text: &str) -> Result<Address, &'static str> {
    Address::parse_private(text).ok_or("expected host:port, or a port")
}

impl Arguments {
    /// Reads the file as it is now. Options override it.
    pub fn source(&self) -> Result<Source, ConfigError> {
        let mut source = self.config.as_deref().map(Source::read).transpose()?.unwrap_or_default();
        let listeners = self.listen.as_ref().map(|address| format!("PLAINTEXT://{address}"));
        for (option, key, value) in [
            ("--bootstrap-server", "bootstrap.servers", &self.bootstrap_server),
            ("--zookeeper", "zookeeper.connect", &self.zookeeper),
            ("--listen", "listeners", &listeners),
        ] {
            value.iter().for_each(|value| source.set(key, value, Origin::Option(option)));
        }
        self.overrides.iter().try_for_each(|pair| source.add_override(pair))?;
        source.filled()
    }
}
