//! Progress, on standard error.

use indicatif::{ProgressBar, ProgressStyle};
use tracing::Level;

use super::{printable, table};
use crate::reconcile::Finding;

/// The bar is drawn only on a terminal, and not with `--quiet`, or among the lines of `--verbose`.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(command: &'static str, groups: usize) -> Self {
        if !tracing::enabled!(Level::INFO) || tracing::enabled!(Level::DEBUG) {
            return Self(ProgressBar::hidden());
        }
        let style =
            ProgressStyle::with_template("{prefix} {bar:30} {pos}/{len} groups, {elapsed} {wide_msg}");
        let bar = ProgressBar::new(groups as u64)
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        bar.set_prefix(command);
        bar.enable_steady_tick(std::time::Duration::from_millis(200));
        Self(bar)
    }

    pub fn finished(&self, group: &str) {
        self.0.set_message(printable(group));
        self.0.inc(1);
    }

    pub fn waiting(&self, group: &str, reason: &Finding) {
        self.0.suspend(|| {
            tracing::info!("waiting ({}): {}", reason.kind.name(), table::describe(group, reason))
        });
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}
