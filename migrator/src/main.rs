//! `ottla-migrator`.

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use clap::Parser;
use ottla_migrator::{Arguments, printable, run};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// A large copy spends a quarter of its time in the system's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    // The ZooKeeper library logs its requests, credentials included, and reports what we expect of old servers.
    let ours = Targets::new().with_target("ottla", LevelFilter::INFO);
    let format =
        tracing_subscriber::fmt::layer().with_target(false).with_ansi(std::io::stderr().is_terminal());
    tracing_subscriber::registry().with(format.with_writer(std::io::stderr).with_filter(ours)).init();
    let exit = run(arguments).await.unwrap_or_else(|failure| {
        let _ = writeln!(std::io::stderr(), "error: {}", printable(&failure.to_string()));
        failure.exit()
    });
    ExitCode::from(exit as u8)
}
