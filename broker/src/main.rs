//! `ottla-broker`.

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use ottla_broker::cli::Arguments;
use ottla_broker::config::{Config, ConfigError, Source};
use ottla_broker::dev::DevZookeeper;
use ottla_broker::{describe, server, takeover};
use ottla_server::signals::Signals;
use tokio::sync::oneshot;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[tokio::main]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let output = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal());
    let level = if arguments.describe || arguments.check { Level::ERROR } else { Level::INFO };
    tracing_subscriber::registry()
        .with(output.with_target(false))
        .with(Targets::new().with_target("ottla", level))
        .init();

    run(arguments).await.unwrap_or_else(|error| {
        eprintln!("ottla-broker: {error:#}");
        ExitCode::from(if error.is::<ConfigError>() { 2 } else { 1 })
    })
}

async fn run(arguments: Arguments) -> Result<ExitCode> {
    let mut source = arguments.config.as_deref().map(Source::read).transpose()?.unwrap_or_default();
    arguments.overrides.iter().try_for_each(|pair| source.add_override(pair))?;
    if arguments.hand_back.is_none() {
        takeover::complete_from_zookeeper(&mut source).await?;
    }
    if arguments.check {
        let report = match arguments.hand_back {
            Some(release) => takeover::check_hand_back(&source, release).await?,
            None => takeover::check(source).await?,
        };
        print(&report)?;
        return Ok(if report.passes() { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    }
    let dev = arguments.dev.then(|| DevZookeeper::configure(&mut source)).transpose()?;
    let config = Config::parse(&source)?;
    if arguments.describe {
        print(&describe::describe(&config).await?)?;
    } else {
        serve(config, dev).await?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print(text: &impl std::fmt::Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

async fn serve(config: Config, mut dev: Option<DevZookeeper>) -> Result<()> {
    if !config.ignored.is_empty() {
        tracing::info!("these Kafka settings have no effect here: {}", config.ignored.join(", "));
    }
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    // A private ZooKeeper must not outlive its terminal.
    let mut signals = Signals::catch(dev.is_some())?;
    let mut served = match &mut dev {
        Some(dev) => dev.start().await,
        None => Ok(()),
    };
    if served.is_ok() {
        let (stop, stopped) = oneshot::channel();
        let mut running = std::pin::pin!(server::run(config, async { _ = stopped.await }));
        let insisted = async {
            signals.stop().await;
            _ = stop.send(());
            signals.stop().await;
        };
        served = tokio::select! {
            served = &mut running => served,
            () = insisted => {
                tracing::warn!("ending at once on a second signal; the next start recovers the logs");
                drop(dev);
                // Returning would wait for the disk.
                std::process::exit(1)
            }
        };
    }
    match dev {
        Some(dev) => served.and(dev.stop().await),
        None => served,
    }
}
