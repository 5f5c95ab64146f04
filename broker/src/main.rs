//! The command line of `ottla-broker`.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use ottla_broker::config::{Config, Source};
use ottla_broker::dev::DevZookeeper;
use ottla_broker::{describe, server};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const EXAMPLES: &str = "\
Examples:
  ottla-broker --dev
  ottla-broker server.properties --override broker.id=2
  ottla-broker --describe server.properties

Exits 0 after a clean stop (SIGTERM or Ctrl-C), 1 on a failure, and 2 on a wrong call or configuration.";

/// A Kafka-compatible broker that runs beside ZooKeeper and serves clients from 0.8 to 4.x.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES, arg_required_else_help = true)]
struct Arguments {
    /// Kafka's server.properties, or a .yaml file with the same keys
    config: Option<PathBuf>,
    /// Set a key, whatever the file says
    #[arg(long = "override", value_name = "KEY=VALUE")]
    overrides: Vec<String>,
    /// Start a private ZooKeeper, and keep all data in a temporary folder
    #[arg(long, group = "mode")]
    dev: bool,
    /// Show each partition's leader and replicas, and exit
    #[arg(long, group = "mode")]
    describe: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let output = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal());
    let level = if arguments.describe { Level::ERROR } else { Level::INFO };
    tracing_subscriber::registry()
        .with(output.with_target(false))
        .with(Targets::new().with_target("ottla", level))
        .init();

    let configured = (|| -> Result<_> {
        let mut source = arguments.config.as_deref().map(Source::read).transpose()?.unwrap_or_default();
        arguments.overrides.iter().try_for_each(|pair| source.add_override(pair))?;
        let dev = arguments.dev.then(|| DevZookeeper::configure(&mut source)).transpose()?;
        Ok((Config::parse(&source)?, dev))
    })();
    let (result, failure) = match configured {
        Ok((config, _)) if arguments.describe => (print_description(&config).await, 1),
        Ok((config, dev)) => (serve(config, dev).await, 1),
        Err(error) => (Err(error), 2),
    };
    result.map_or_else(
        |error| {
            eprintln!("ottla-broker: {error:#}");
            ExitCode::from(failure)
        },
        |()| ExitCode::SUCCESS,
    )
}

async fn print_description(config: &Config) -> Result<()> {
    let table = describe::describe(config).await?;
    match writeln!(std::io::stdout(), "{table}") {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

async fn serve(config: Config, dev: Option<DevZookeeper>) -> Result<()> {
    if !config.unused.ignored.is_empty() {
        tracing::info!("these Kafka settings have no effect here: {}", config.unused.ignored.join(", "));
    }
    config.unused.unknown.iter().for_each(|unknown| tracing::warn!("{unknown}"));
    // Every segment and connection is a file, and the usual soft limit is 1,024.
    let most = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    let Some(mut dev) = dev else { return server::run(config, stop).await };
    let served = async {
        dev.start().await?;
        server::run(config, stop).await
    };
    served.await.and(dev.stop().await)
}
