//! The groups, searched, sorted and a page at a time.

use std::collections::BTreeSet;

use maud::{Markup, html};
use ottla_wire::ids::Timestamp;

use super::{badges, number};
use crate::reconcile::{Group, State};
use crate::report::board::Watched;
use crate::report::survey::last_commit;
use crate::report::{Board, printable, total_lag, word};

const ROWS: usize = 100;
const SORTS: [(&str, &str); 4] =
    [("group", "Group"), ("state", "State"), ("commit", "Last commit"), ("lag", "Lag")];

/// What the address asks for. What it does not understand is left as by default.
#[derive(Clone, Default)]
pub(super) struct View {
    search: String,
    pub state: Option<State>,
    /// With a dash in front for the reverse order.
    sort: String,
    /// From 0.
    page: usize,
}

impl View {
    pub fn parse(query: &str) -> Self {
        let mut view = Self::default();
        for (key, value) in form_urlencoded::parse(query.as_bytes()) {
            match &*key {
                "search" => view.search = value.trim().into(),
                "state" => view.state = State::ALL.into_iter().find(|state| state.name() == value),
                "sort" => view.sort = value.into(),
                "page" => view.page = value.parse::<usize>().unwrap_or(1).saturating_sub(1),
                _ => {}
            }
        }
        view
    }

    fn link(&self) -> String {
        let page = if self.page == 0 { String::new() } else { (self.page + 1).to_string() };
        let state = self.state.map_or("", State::name);
        let pairs = [("search", &*self.search), ("state", state), ("sort", &self.sort), ("page", &page)];
        let given = pairs.into_iter().filter(|(_, value)| !value.is_empty());
        format!("?{}#groups", form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish())
    }

    /// To this state alone, or from it back to all.
    pub fn in_state(&self, state: State) -> String {
        Self { state: (self.state != Some(state)).then_some(state), page: 0, ..self.clone() }.link()
    }

    fn sorted_by(&self, key: &str) -> String {
        let sort = if self.sort == key { format!("-{key}") } else { key.into() };
        Self { sort, page: 0, ..self.clone() }.link()
    }

    fn select<'a>(&self, board: &'a Board) -> Vec<&'a Watched> {
        let search = self.search.to_lowercase();
        let is_wanted = |(label, it): &(&String, &Watched)| {
            label.to_lowercase().contains(&search)
                && self.state.is_none_or(|state| it.outcome.state() == Some(state))
        };
        let mut groups: Vec<_> = board.groups.iter().filter(is_wanted).map(|(_, watched)| watched).collect();
        let group = |it: &&'a Watched| it.outcome.group.as_ref();
        match self.sort.trim_start_matches('-') {
            "group" => {}
            "commit" => {
                groups.sort_by_cached_key(|it| std::cmp::Reverse(group(it).and_then(Group::last_commit)))
            }
            "lag" => groups.sort_by_cached_key(|it| std::cmp::Reverse(group(it).and_then(total_lag))),
            _ => groups.sort_by_cached_key(|it| (it.outcome.state(), !it.outcome.plan.has_errors())),
        }
        if self.sort.starts_with('-') {
            groups.reverse();
        }
        groups
    }
}

pub(super) fn body(board: &Board, view: &View, now: Timestamp) -> Markup {
    let groups = view.select(board);
    let pages = groups.len().div_ceil(ROWS).max(1);
    let page = view.page.min(pages - 1);
    let link_to = |page| View { page, ..view.clone() }.link();
    let order = |key: &str| match view.sort.strip_suffix(key) {
        Some("") => " ↓",
        Some("-") => " ↑",
        _ => "",
    };
    html! {
        form role="search" action="#groups" {
            input type="search" name="search" value=(view.search) placeholder="Part of a group's name" aria-label="Search";
            @if let Some(state) = view.state { input type="hidden" name="state" value=(state.name()); }
            @if !view.sort.is_empty() { input type="hidden" name="sort" value=(view.sort); }
            button { "Search" }
        }
        @if groups.is_empty() {
            p { @if board.groups.is_empty() { "No selected group is in either store." } @else { "No group matches." } }
        } @else {
            table.groups {
                thead { tr {
                    @for (key, title) in SORTS {
                        th.n[key == "lag"] { a href=(view.sorted_by(key)) { (title) (order(key)) } }
                    }
                    th.n { "Drift" } th.n { "Old / new" } th { "Next step" }
                } }
                tbody { @for watched in groups.iter().skip(page * ROWS).take(ROWS) { (row(watched, now)) } }
            }
            nav.pages {
                @if page > 0 { a rel="prev" href=(link_to(page - 1)) { "Previous" } }
                span.quiet { "Page " (page + 1) " of " (pages) ", " (number(Some(groups.len() as i64))) " in all" }
                @if page + 1 < pages { a rel="next" href=(link_to(page + 1)) { "Next" } }
            }
        }
    }
}

fn row(watched @ Watched { outcome, latest, .. }: &Watched, now: Timestamp) -> Markup {
    let query =
        form_urlencoded::Serializer::new(String::new()).append_pair("name", &outcome.label()).finish();
    let kinds: BTreeSet<_> = outcome.plan.findings.iter().map(|finding| finding.kind).collect();
    let group = outcome.group.as_ref();
    let members = group.map(|group| format!("{} / {}", group.old_members.len(), group.new_members.len()));
    html! {
        tr {
            td.name { a href={ "group?" (query) } { (printable(&outcome.label())) } }
            td.state { (badges(watched)) }
            td data-title="Last commit" { (last_commit(outcome, now).unwrap_or("–".into())) }
            td.n data-title="Lag" { (number(group.and_then(total_lag))) }
            td.n data-title="Drift" { (number(latest.drift)) }
            td.n data-title="Old / new" { (members.unwrap_or("–".into())) }
            td.step {
                (outcome.next_step().unwrap_or_default())
                @for kind in kinds { " " span class=(word(&kind.severity())) title=(kind.meaning()) { (kind.name()) } }
            }
        }
    }
}
