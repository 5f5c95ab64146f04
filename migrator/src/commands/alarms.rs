//! Turns the findings of each pass into events: once when a kind appears, and once when it has gone.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::reconcile::{Finding, Kind};
use crate::report::{Event, Output};

/// The stores are not read in one instant, so a busy group shows conflicts that the next pass does not.
const CONFIRMATION: Duration = Duration::from_secs(1);

pub(super) struct Alarms {
    group: String,
    output: Output,
    /// When each kind was first found, or `None` once it has been told.
    standing: BTreeMap<Kind, Option<Instant>>,
}

impl Alarms {
    pub fn new(group: &str, output: Output) -> Self {
        Self { group: group.into(), output, standing: BTreeMap::new() }
    }

    pub fn tell(&self, event: &Event<'_>) {
        event.print(&self.group, self.output);
    }

    /// `looked_for` says which kinds this pass would have found, had they been there.
    pub fn update(&mut self, findings: &[Finding], looked_for: impl Fn(Kind) -> bool) {
        let mut found = BTreeMap::<Kind, Vec<&Finding>>::new();
        findings.iter().for_each(|finding| found.entry(finding.kind).or_default().push(finding));
        let gone: Vec<_> =
            self.standing.extract_if(.., |kind, _| !found.contains_key(kind) && looked_for(*kind)).collect();
        for (kind, _) in gone.into_iter().filter(|(_, untold)| untold.is_none()) {
            self.tell(&Event::Cleared(kind));
        }
        for (kind, findings) in found {
            let since = self.standing.entry(kind).or_insert_with(|| Some(Instant::now()));
            let doubtful = matches!(kind, Kind::Conflict | Kind::Unreadable | Kind::WriteFailed);
            if since.take_if(|since| !doubtful || since.elapsed() >= CONFIRMATION).is_some() {
                self.tell(&Event::Alarm(&findings));
            }
        }
    }
}
