//! What a review has to tell the operator.

use std::fmt::{self, Display};

use anyhow::{Result, bail};
use ottla_operations::first_few;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    Note,
    Warning,
    Refused,
}

#[derive(Clone, Debug)]
struct Finding {
    level: Level,
    subject: &'static str,
    text: String,
}

#[derive(Debug, Default)]
pub(super) struct Findings(Vec<Finding>);

impl Findings {
    pub fn add(&mut self, level: Level, subject: &'static str, text: impl Display) {
        self.0.push(Finding { level, subject, text: text.to_string() });
    }

    /// Adds `text` with a list after it, unless that is empty.
    pub fn add_list(
        &mut self,
        level: Level,
        subject: &'static str,
        text: impl Display,
        list: &[impl Display],
    ) {
        if !list.is_empty() {
            self.add(level, subject, format_args!("{text}: {}", first_few(list)));
        }
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    pub fn refuse_nothing(&mut self) {
        self.0.iter_mut().for_each(|finding| finding.level = finding.level.min(Level::Warning));
    }

    pub fn has_refusal(&self) -> bool {
        self.refusals().next().is_some()
    }

    pub fn allow_start(&self) -> Result<()> {
        if self.has_refusal() {
            bail!("this broker cannot start: {}", self.refusals().collect::<Vec<_>>().join("; also, "));
        }
        Ok(())
    }

    pub fn log(&self) {
        for Finding { level, text, .. } in &self.0 {
            match level {
                Level::Note => tracing::info!("{text}"),
                _ => tracing::warn!("{text}"),
            }
        }
    }

    fn refusals(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|finding| finding.level == Level::Refused).map(|finding| finding.text.as_str())
    }
}

/// A line for each, with the gravest last.
impl Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (level, name) in [(Level::Note, "note"), (Level::Warning, "warning"), (Level::Refused, "refused")]
        {
            for Finding { subject, text, .. } in self.0.iter().filter(|finding| finding.level == level) {
                writeln!(f, "{name:<8} {subject:<9} {text}")?;
            }
        }
        Ok(())
    }
}
