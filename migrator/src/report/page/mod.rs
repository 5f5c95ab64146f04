//! The migration page. It has no script and no outside asset, and `maud` escapes every name.

mod group;
mod plot;

use std::collections::BTreeSet;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::board::{Board, Watched};
use super::{printable, time, word};
use crate::reconcile::Phase;

const STYLE: &str = include_str!("style.css");
const PHASES: [Phase; 5] = [Phase::Zookeeper, Phase::Dual, Phase::Bridged, Phase::Kafka, Phase::Retired];

pub fn overview(board: &Board) -> String {
    let in_phase = |phase| board.groups.values().filter(|it| it.phase() == Some(phase)).count();
    let mut groups: Vec<_> = board.groups.values().collect();
    groups.sort_by_key(|it| !it.outcome.plan.has_errors());
    let body = html! {
        h1 { "Consumer groups" }
        ol.phases {
            @for phase in PHASES { li class=(word(&phase)) { b { (in_phase(phase)) } (word(&phase)) } }
        }
        @if groups.is_empty() {
            p { @if board.read_at.is_some() { "No selected group is in either store." } @else { "Reading the stores." } }
        } @else {
            table {
                thead { tr {
                    th { "Group" } th { "Phase" } th.n { "Old" } th.n { "New" }
                    th.n { "Lag in ZooKeeper" } th.n { "Lag in Kafka" } th.n { "Drift" } th { "Next step" } th { "Findings" }
                } }
                tbody { @for watched in groups { (row(watched)) } }
            }
        }
    };
    frame("Consumer groups", board, body)
}

/// `None` if there is no such group.
pub fn group(board: &Board, name: &str) -> Option<String> {
    Some(frame(&printable(name), board, group::body(board.groups.get(name)?)))
}

fn row(watched @ Watched { outcome, latest, .. }: &Watched) -> Markup {
    let query = form_urlencoded::Serializer::new(String::new()).append_pair("name", &outcome.name).finish();
    let kinds: BTreeSet<_> = outcome.plan.findings.iter().map(|finding| finding.kind).collect();
    html! {
        tr {
            td.name { a href={ "group?" (query) } { (printable(&outcome.name)) } }
            td { (badge(watched)) }
            td.n { (number(outcome.group.as_ref().map(|group| group.old_members.len() as i64))) }
            td.n { (number(outcome.group.as_ref().map(|group| group.new_members.len() as i64))) }
            td.n { (number(latest.zookeeper_lag)) } td.n { (number(latest.kafka_lag)) } td.n { (number(latest.drift)) }
            td { (outcome.next_step.as_deref().unwrap_or_default()) }
            td { @for kind in kinds { span class=(word(&kind.severity())) title=(kind.meaning()) { (kind.name()) } " " } }
        }
    }
}

impl Watched {
    fn phase(&self) -> Option<Phase> {
        self.outcome.group.as_ref().map(|group| group.phase)
    }
}

fn badge(watched: &Watched) -> Markup {
    let phase = watched.phase().map_or("unread".into(), |phase| word(&phase));
    html! { span class={ "badge " (phase) } { (phase) } }
}

/// With a comma between thousands, or a dash if it is not known.
fn number(value: Option<i64>) -> String {
    let Some(digits) = value.map(|value| value.to_string()) else { return "–".into() };
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

fn frame(title: &str, board: &Board, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="refresh" content="15";
                title { (title) " · Ottla" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                header {
                    a href="./" { "Ottla migration" }
                    @if let Some(at) = board.read_at { span { "Read at " (time(at)) } }
                }
                main {
                    @if let Some(failure) = board.health().err().filter(|_| board.read_at.is_some() || board.failure.is_some()) {
                        p.alert role="alert" { "The stores cannot be read, so this may be out of date: " (printable(&failure)) }
                    }
                    (body)
                }
            }
        }
    };
    page.into_string()
}
