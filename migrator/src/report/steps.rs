//! The suggested commands, whole, so that they can be run as they stand.

use std::collections::BTreeMap;

use super::{Outcome, Report, printable};
use crate::options::option;
use crate::stores::escape;

const GROUPS_A_LINE: usize = 25;
/// For one step. The groups beyond them are shown once these are done.
const LINES: usize = 4;

/// The arguments that take groups with the same step through it. `None` if no command does that.
pub(super) fn arguments(outcomes: &[&Outcome], connection: &[String]) -> Option<Vec<String>> {
    let command = &outcomes.first()?.advice.as_ref()?.step.command;
    let groups = outcomes.iter().flat_map(|outcome| option("group", escape(&outcome.name)));
    (!command.is_empty()).then(|| command.iter().cloned().chain(groups).chain(connection.to_vec()).collect())
}

/// For a shell, to which a group's name must stay text.
pub(super) fn command_line(arguments: &[String]) -> String {
    let quoted = arguments.iter().map(|word| {
        let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.,:/=".contains(c));
        let word = printable(word);
        if is_plain { word } else { shlex::try_quote(&word).unwrap_or_default().into_owned() }
    });
    format!("ottla-migrator {}", quoted.collect::<Vec<_>>().join(" "))
}

pub(super) fn section(report: &Report) -> Option<String> {
    let mut steps = BTreeMap::<_, Vec<&Outcome>>::new();
    for outcome in &report.outcomes {
        if let Some(advice) = outcome.advice.as_ref().filter(|advice| !advice.step.command.is_empty()) {
            steps.entry((&advice.step.text, &advice.step.command)).or_default().push(outcome);
        }
    }
    let mut lines = Vec::new();
    let mut heading = None;
    for ((text, _), outcomes) in steps {
        if heading.replace(text) != Some(text) {
            lines.push(format!("  # {}", printable(text)));
        }
        let parts = outcomes.chunks(GROUPS_A_LINE).take(LINES);
        lines.extend(
            parts.filter_map(|part| {
                Some(format!("  {}", command_line(&arguments(part, &report.connection)?)))
            }),
        );
        let more = outcomes.len().saturating_sub(GROUPS_A_LINE * LINES);
        lines.extend(
            (more > 0).then(|| format!("  # and {more} more: use a pattern or a plan, or see --output json")),
        );
    }
    (!lines.is_empty()).then(|| format!("Next steps\n{}", lines.join("\n")))
}
