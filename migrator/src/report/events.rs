//! What `dual-commit` and `bridge --hold` say as they run, a line at a time.

use std::io::Write;

use ottla_wire::ids::Timestamp;
use serde_json::json;

use super::{Output, json, printable, table, time};
use crate::reconcile::{Finding, Kind};

#[derive(Debug)]
pub enum Event<'a> {
    /// Another instance has the group, and is doing this to it.
    Standby(&'static str),
    /// This instance leads the bridged group, so new consumers may start.
    Holding,
    /// This instance has the group, and has been through all of its offsets.
    InStep,
    /// This instance has the group and writes nothing, for this reason.
    Watching(&'static str),
    /// One or more findings, all of one kind.
    Alarm(&'a [&'a Finding]),
    Cleared(Kind),
}

impl Event<'_> {
    pub fn print(&self, group: &str, output: Output) {
        let (now, shown) = (time(Timestamp::now()), printable(group));
        let (name, text, mut fields) = match self {
            Self::Standby(doing) => {
                ("standby", format!("{shown}: another instance is {doing} it"), json!({}))
            }
            Self::Holding => ("holding", shown, json!({})),
            Self::InStep => ("mirroring", shown, json!({})),
            Self::Watching(why) => ("watching", format!("{shown}: {why}"), json!({ "reason": why })),
            Self::Cleared(kind) => {
                ("cleared", format!("{} {shown}", kind.name()), json!({ "kind": kind.name() }))
            }
            Self::Alarm([]) => return,
            Self::Alarm(findings @ [first, rest @ ..]) => {
                let more =
                    if rest.is_empty() { String::new() } else { format!(" (and {} more)", rest.len()) };
                let (kind, what) = (first.kind, table::describe(group, first));
                let all: Vec<_> = findings.iter().map(|finding| json::finding(finding)).collect();
                let text = format!("{} {what}{more}. {}", kind.name(), kind.meaning());
                (
                    if first.is_error() { "alarm" } else { "warning" },
                    text,
                    json!({ "kind": kind.name(), "findings": all }),
                )
            }
        };
        let line = match output {
            Output::Table => format!("{now} {name} {text}"),
            Output::Json => {
                let mut event =
                    json!({ "version": json::VERSION, "time": now, "event": name, "group": group });
                event
                    .as_object_mut()
                    .zip(fields.as_object_mut())
                    .into_iter()
                    .for_each(|(all, own)| all.append(own));
                event.to_string()
            }
        };
        // The command goes on when whatever reads its output has gone.
        let _ = writeln!(std::io::stdout(), "{line}");
    }
}
