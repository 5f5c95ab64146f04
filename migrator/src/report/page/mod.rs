//! The migration page. It has no script and no outside asset, and `maud` escapes every name.

mod group;
mod list;
mod overview;
mod plot;

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::board::{Board, Watched};
use super::{printable, time, word};
use crate::reconcile::{Group, State};

const STYLE: &str = include_str!("style.css");

pub fn overview(board: &Board, query: &str) -> String {
    frame("Consumer groups", board, overview::body(board, &list::View::parse(query)))
}

/// `None` if there is no such group.
pub fn group(board: &Board, name: &str) -> Option<String> {
    Some(frame(&printable(name), board, group::body(board.groups.get(name)?, board.read_at?)))
}

/// Its state, and its phase where that says more.
fn badges(Watched { outcome, .. }: &Watched) -> Markup {
    let (class, title) =
        outcome.state().map_or(("unread", "unread"), |state| (State::name(state), state.title()));
    let phase =
        outcome.group.as_ref().filter(|group| group.phase != Default::default()).map(Group::shown_phase);
    html! {
        span class={ "badge " (class) } { (title) }
        @if let Some(phase) = phase { " " span class={ "badge " (word(&phase)) } { (word(&phase)) } }
    }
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
                meta http-equiv="refresh" content="60";
                title { (title) " · Ottla" }
                style { (PreEscaped(STYLE)) }
            }
            body {
                header {
                    a href="./" { "Ottla migration" }
                    @if let Some(at) = board.read_at { span.name { (board.survey.cluster()) } span { "Read at " (time(at)) } }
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
