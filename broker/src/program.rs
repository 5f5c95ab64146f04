//! From the command line to the exit status.

use std::io::Write;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use clap::Parser;
use ottla_operations::logging;
use ottla_server::signals::Signals;
use tokio::sync::oneshot;

use crate::cli::{Arguments, ConfigFile, Output};
use crate::config::{self, Config, Reader};
use crate::dev::DevZookeeper;
use crate::overview::describe::Description;
use crate::overview::safe_to_stop;
use crate::reconfigure::Reloads;
use crate::{server, takeover};

pub fn main() -> ExitCode {
    ottla_server::run_program("ottla-broker", async { run(Arguments::parse()).await })
}

async fn run(arguments: Arguments) -> Result<ExitCode> {
    let file = ConfigFile { path: arguments.config, overrides: arguments.overrides };
    let first = file.read()?;
    logging::configure(match arguments.describe || arguments.check || arguments.safe_to_stop {
        true => config::logging::of_a_command()?,
        false => config::logging::read(&mut Reader::new(&first))?,
    });
    let mut source = first.clone();
    if arguments.hand_back.is_none() {
        takeover::complete_from_zookeeper(&mut source).await?;
    }
    let exit = |passes| if passes { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    if arguments.check {
        let report = match arguments.hand_back {
            Some(release) => takeover::check_hand_back(&source, release).await?,
            None => takeover::check(source).await?,
        };
        return print(&report).map(|()| exit(report.passes()));
    }
    let dev = arguments.dev.then(|| DevZookeeper::configure(&mut source)).transpose()?;
    let config = Config::parse(&source)?;
    if arguments.safe_to_stop {
        let verdict = safe_to_stop::of_file(&config).await?;
        return print(&verdict).map(|()| exit(verdict.is_safe()));
    } else if arguments.describe {
        describe(&Description::read(&config, arguments.problems).await?, arguments.output)?;
    } else {
        serve(config, Reloads { file, first, asked: Arc::default() }, dev).await?;
    }
    Ok(ExitCode::SUCCESS)
}

fn describe(description: &Description, output: Option<Output>) -> Result<()> {
    if output == Some(Output::Json) {
        return print(&description.json());
    }
    // Scripts expect the partitions alone on standard output.
    _ = writeln!(std::io::stderr(), "{}\n", description.summary());
    print(&description.partition_table())
}

fn print(text: &impl std::fmt::Display) -> Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

async fn serve(config: Config, reloads: Reloads, mut dev: Option<DevZookeeper>) -> Result<()> {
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
        let asked = reloads.asked.clone();
        let mut running = std::pin::pin!(server::run(config, reloads, async { _ = stopped.await }));
        let insisted = async {
            signals.stop_or_reload(|| asked.notify_one()).await;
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
