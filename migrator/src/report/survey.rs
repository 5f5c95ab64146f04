//! What a survey found beside the groups, and how it is told.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ottla_wire::ids::{Timestamp, Topic};
use ottla_zk_schema::ZnodePath;
use serde_json::{Value, json};

use super::table::{cell, count, name, table};
use super::{Outcome, Report, printable, steps, time};
use crate::reconcile::{State, age, roughly};
use crate::stores::kafka::OldClient;

/// Of each kind of blocker. The JSON has all.
pub(super) const SHOWN: usize = 20;
const NEVER_KNOWN: &str = "clients that only look up brokers in ZooKeeper, which leave no trace there";

#[derive(Debug, Default)]
pub struct Survey {
    pub zookeeper: String,
    pub cluster_id: Option<String>,
    /// With the number of spouts.
    pub storm_roots: BTreeMap<ZnodePath, usize>,
    pub old_clients: Vec<OldClient>,
    /// From when on every broker that keeps a list has kept it.
    pub old_clients_since: Option<Timestamp>,
    pub colliding_topics: Vec<Vec<Topic>>,
    pub unknown: Vec<String>,
    pub plan_file: Option<PathBuf>,
}

/// One kind of thing that blocks Kafka 4.
pub(super) struct Blocker {
    pub title: String,
    pub items: Vec<String>,
}

impl Survey {
    pub(super) fn cluster(&self) -> String {
        printable(
            &self
                .cluster_id
                .as_ref()
                .map_or(self.zookeeper.clone(), |id| format!("{} ({id})", self.zookeeper)),
        )
    }

    pub(super) fn unknown(&self) -> impl Iterator<Item = &str> {
        self.unknown.iter().map(String::as_str).chain([NEVER_KNOWN])
    }

    /// Only the kinds of which there are some.
    pub(super) fn blockers(&self, outcomes: &[&Outcome]) -> Vec<Blocker> {
        let groups = |coordinated: bool| {
            let live = outcomes
                .iter()
                .filter(|it| it.state() == Some(State::Live) && is_coordinated(it) == coordinated);
            let client =
                |it: &Outcome| it.advice.as_ref()?.client.as_ref().map(|client| format!(" ({client})"));
            live.map(|it| name(it) + &client(it).unwrap_or_default()).collect()
        };
        let mut clients = BTreeMap::<_, (Vec<String>, Timestamp)>::new();
        for it in &self.old_clients {
            let (requests, last) = clients.entry((&it.address, &it.client)).or_default();
            requests.push(format!("{} v{}", it.request, it.version));
            *last = it.last_seen.max(*last);
        }
        let clients = clients.into_iter().map(|((address, client), (requests, last))| {
            printable(&format!("\"{client}\" at {address}: {}, last at {}", requests.join(", "), time(last)))
        });
        let topics = self.colliding_topics.iter();
        let topics = topics.map(|alike| alike.iter().map(Topic::as_str).collect::<Vec<_>>().join(" and "));
        let all: [(&str, Vec<String>); 4] = [
            ("Groups that ZooKeeper still coordinates", groups(true)),
            ("Groups with no members that still commit to ZooKeeper", groups(false)),
            ("Clients that send versions which Kafka 4 has dropped", clients.collect()),
            ("Topics whose names collide in metrics", topics.collect()),
        ];
        let found = all.into_iter().filter(|(_, items)| !items.is_empty());
        found.map(|(title, items)| Blocker { title: format!("{title}: {}", items.len()), items }).collect()
    }

    /// How far back the brokers' lists of old clients go, if any broker has one.
    pub(super) fn horizon(&self) -> Option<String> {
        self.old_clients_since.map(|since| format!("old clients that were last seen before {}", time(since)))
    }
}

fn is_coordinated(outcome: &Outcome) -> bool {
    outcome.group.as_ref().is_some_and(|group| !group.old_members.is_empty())
}

/// A group that could not be read may depend on it too.
pub(super) fn dependent(outcomes: &[&Outcome]) -> usize {
    outcomes.iter().filter(|outcome| outcome.state() != Some(State::OffZookeeper)).count()
}

pub(super) fn verdict(outcomes: &[&Outcome]) -> String {
    match dependent(outcomes) {
        0 => "Nothing depends on ZooKeeper, as far as can be seen.".into(),
        1 => "1 group is not off ZooKeeper yet.".into(),
        groups => format!("{groups} groups are not off ZooKeeper yet."),
    }
}

pub(super) fn in_state(outcomes: &[&Outcome], state: State) -> usize {
    outcomes.iter().filter(|outcome| outcome.state() == Some(state)).count()
}

pub(super) fn last_commit(outcome: &Outcome, now: Timestamp) -> Option<String> {
    Some(format!("{} ago", roughly(age(outcome.group.as_ref()?.last_commit()?, now))))
}

fn list<T: AsRef<str>>(title: &str, indent: &str, items: &[T]) -> String {
    let lines = items.iter().take(SHOWN).map(|item| format!("\n{indent}{}", printable(item.as_ref())));
    let more = (items.len() > SHOWN).then(|| format!("\n{indent}and {} more", items.len() - SHOWN));
    std::iter::once(title.into()).chain(lines).chain(more).collect()
}

pub(super) fn render(report: &Report, survey: &Survey, now: Timestamp) -> String {
    let outcomes = Vec::from_iter(&report.outcomes);
    let row = |outcome: &&Outcome| {
        let advice = outcome.advice.as_ref();
        let reason = advice.map(|it| &it.reason).or(outcome.plan.findings.first().map(|it| &it.detail));
        vec![
            name(outcome),
            outcome.state().map_or("unread", State::name).into(),
            cell(advice.and_then(|it| it.client.as_ref())),
            cell(last_commit(outcome, now)),
            cell(advice.and_then(|it| it.road).map(|road| road.name())),
            cell(reason.map(|reason| printable(reason))),
        ]
    };
    let mut sections = vec![format!("Cluster {}", survey.cluster())];
    if !outcomes.is_empty() {
        sections.push(table(
            &["GROUP", "STATE", "CLIENT", "LAST COMMIT", "ROAD", "REASON"],
            outcomes.iter().map(row),
        ));
    }
    let roots: Vec<_> =
        survey.storm_roots.iter().map(|(root, n)| format!("{root}: {}", count(*n, "spout"))).collect();
    sections.extend((!roots.is_empty()).then(|| list("Storm roots", "  ", &roots)));
    let blockers = survey.blockers(&outcomes);
    let blockers: Vec<_> =
        blockers.iter().map(|it| list(&format!("  {}", it.title), "    ", &it.items)).collect();
    let blockers =
        if blockers.is_empty() { "  Nothing that can be seen.".into() } else { blockers.join("\n") };
    sections.push(format!("What blocks Kafka 4\n{blockers}"));
    sections.push(list(
        "Not known",
        "  ",
        &Vec::from_iter(survey.unknown().map(String::from).chain(survey.horizon())),
    ));
    sections.extend(steps::section(report));
    let by_hand = outcomes.iter().filter_map(|it| {
        let step = &it.advice.as_ref().filter(|advice| advice.road.is_some())?.step;
        let cause = it.plan.findings.iter().find(|finding| finding.is_error());
        let cause = cause.map(|it| format!(" ({}: {})", it.kind.name(), it.detail)).unwrap_or_default();
        step.command.is_empty().then(|| format!("{}: {}{cause}", name(it), step.text))
    });
    let by_hand = Vec::from_iter(by_hand);
    sections.extend((!by_hand.is_empty()).then(|| list("Steps that no command can take", "  ", &by_hand)));
    let counts =
        State::ALL.map(|state| format!("{} {}", in_state(&outcomes, state), state.title())).join(", ");
    let plan = survey.plan_file.as_ref().map(|file| format!(" The plan is in {}.", file.display()));
    sections.push(format!(
        "{}: {counts}. {}{}",
        count(outcomes.len(), "group"),
        verdict(&outcomes),
        plan.unwrap_or_default()
    ));
    sections.join("\n\n") + "\n"
}

pub(super) fn json(report: &Report, survey: &Survey) -> Value {
    let outcomes = Vec::from_iter(&report.outcomes);
    let states: serde_json::Map<_, _> = State::ALL
        .into_iter()
        .map(|state| (state.name().into(), in_state(&outcomes, state).into()))
        .collect();
    let client = |it: &OldClient| {
        let OldClient { client, address, request, version, last_seen } = it;
        json!({ "client": client, "address": address, "request": request, "version": version, "last_seen": time(*last_seen) })
    };
    json!({
        "zookeeper": survey.zookeeper,
        "cluster_id": survey.cluster_id,
        "states": states,
        "depend_on_zookeeper": dependent(&outcomes),
        "storm_roots": Vec::from_iter(survey.storm_roots.keys()),
        "coordinated_by_zookeeper": Vec::from_iter(outcomes.iter().filter(|it| is_coordinated(it)).map(|it| &it.name)),
        "old_clients": survey.old_clients_since.map(|_| Vec::from_iter(survey.old_clients.iter().map(client))),
        "old_clients_since": survey.old_clients_since.map(time),
        "colliding_topics": survey.colliding_topics,
        "unknown": Vec::from_iter(survey.unknown()),
        "plan_file": survey.plan_file.as_ref().map(|file| file.to_string_lossy()),
    })
}
