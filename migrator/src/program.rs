//! From the command line to the exit status.

use std::process::ExitCode;

use clap::Parser;
use ottla_operations::logging::{self, Format, Level, Levels, Part, ROOT, Settings};

use crate::commands::run;
use crate::options::Arguments;

const PARTS: &[Part] = &[
    ("kafka", &["ottla_migrator::stores::kafka"]),
    ("zookeeper", &["ottla_zk_schema", "ottla_migrator::stores::zookeeper"]),
];
const WRONG_CALL: u8 = 2;

pub fn main() -> ExitCode {
    ottla_kerberos::with_private_credentials(start)
}

#[tokio::main]
async fn start() -> ExitCode {
    let arguments = Arguments::parse();
    let usual = Settings { levels: Levels::new(PARTS, Level::Info), format: Format::Text };
    let mut log = match usual.with_environment() {
        Ok(log) => log,
        Err(error) => {
            logging::report_exit("error", &error.to_string());
            return ExitCode::from(WRONG_CALL);
        }
    };
    if arguments.verbose || arguments.quiet {
        log.levels.set(ROOT, Some(if arguments.quiet { Level::Warn } else { Level::Debug }));
    }
    logging::configure(log);
    let exit = run(arguments).await.unwrap_or_else(|failure| {
        logging::report_exit("error", &failure.to_string());
        failure.exit()
    });
    ExitCode::from(exit as u8)
}
