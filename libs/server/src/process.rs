//! What a server's process does first and last.

use std::process::ExitCode;

use ottla_operations::logging;

use crate::config::ConfigError;

/// Call it from `main`, before there is a second thread. `name` opens the message of a failure.
pub fn run_program(name: &str, program: impl Future<Output = anyhow::Result<ExitCode>>) -> ExitCode {
    keep_freed_memory();
    ottla_kerberos::with_private_credentials(|| run_to_end(name, program))
}

#[tokio::main]
async fn run_to_end(name: &str, program: impl Future<Output = anyhow::Result<ExitCode>>) -> ExitCode {
    program.await.unwrap_or_else(|error| {
        logging::report_exit(name, &format!("{error:#}"));
        ExitCode::from(if error.is::<ConfigError>() { 2 } else { 1 })
    })
}

/// glibc gives freed memory back at once, so each converted fetch would fault all its pages in again, which is a
/// third of its cost. Once it has seen a block of some size freed, it keeps up to twice that in each arena: see
/// M_MMAP_THRESHOLD in mallopt(3).
fn keep_freed_memory() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(4 << 20)));
}
