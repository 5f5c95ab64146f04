//! From the command line to the exit status.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::cli::Arguments;
use crate::config::Config;
use crate::{check, server, znodes};

pub fn main() -> ExitCode {
    ottla_server::run_program("ottla-gateway", async { run(Arguments::parse()).await })
}

async fn run(arguments: Arguments) -> Result<ExitCode> {
    let read = || Config::parse(&arguments.source()?);
    let config = read()?;
    if arguments.check {
        let report = check::check(&config).await;
        write!(io::stdout(), "{report}")?;
        return Ok(if report.passes() { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    } else if arguments.unpublish {
        let removed = znodes::unpublish(config.needed_zookeeper()?).await?;
        writeln!(io::stdout(), "Removed {} broker ids: {removed:?}", removed.len())?;
    } else {
        server::run(config, read).await?;
    }
    Ok(ExitCode::SUCCESS)
}
