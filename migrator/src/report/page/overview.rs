//! The survey: how far the cluster has come, and what blocks Kafka 4.

use maud::{Markup, html};

use super::list::{self, View};
use super::number;
use crate::reconcile::State;
use crate::report::survey::{SHOWN, dependent, in_state, verdict};
use crate::report::{Board, Outcome, printable};

pub(super) fn body(board: &Board, view: &View) -> Markup {
    let Some(now) = board.read_at else { return html! { p { "Reading the stores." } } };
    let outcomes: Vec<&Outcome> = board.groups.values().map(|watched| &watched.outcome).collect();
    let (all, done) = (outcomes.len(), outcomes.len() - dependent(&outcomes));
    // Rounded down, so that only the end is 100.
    let percent = (done * 100).checked_div(all).unwrap_or(100);
    let (blockers, unknown) = (board.survey.blockers(&outcomes), board.survey.unknown().map(String::from));
    let unknown: Vec<String> = unknown.chain(board.survey.horizon()).collect();
    html! {
        h1 { (percent) "% of groups are off ZooKeeper" }
        progress max="100" value=(percent) {}
        p.quiet { (verdict(&outcomes)) }
        nav.states {
            @for state in State::ALL {
                a class=(state.name()) href=(view.in_state(state)) aria-current=[(view.state == Some(state)).then_some("true")] {
                    b { (number(Some(in_state(&outcomes, state) as i64))) } (state.title())
                }
            }
        }
        h2 { "What blocks Kafka 4" }
        @if blockers.is_empty() { p { "Nothing that can be seen." } }
        @for blocker in &blockers { (folded(&blocker.title, &blocker.items)) }
        div.quiet { (folded(&format!("Not known: {}", unknown.len()), &unknown)) }
        h2 #groups { "Groups" }
        (list::body(board, view, now))
    }
}

fn folded(title: &str, items: &[String]) -> Markup {
    html! {
        details {
            summary { (title) }
            ul {
                @for item in items.iter().take(SHOWN) { li { (printable(item)) } }
                @if items.len() > SHOWN { li { "and " (items.len() - SHOWN) " more, in survey --output json" } }
            }
        }
    }
}
