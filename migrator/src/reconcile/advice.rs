//! What a group is, and its best road off ZooKeeper.

use std::time::Duration;

use ottla_wire::ids::Timestamp;

use super::step::{Step, next_step, preferred};
use super::{Finding, Group, Kind, Partition, Phase, Side, age};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Periods {
    /// A group that has committed within this time is live, members or none.
    pub quiet: Duration,
    /// One that has not within this time is not worth moving.
    pub idle: Duration,
}

impl Default for Periods {
    /// Old JVM consumers commit once a minute.
    fn default() -> Self {
        Self { quiet: Duration::from_secs(120), idle: Duration::from_secs(30 * 24 * 3600) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Live,
    Idle,
    DeletedTopics,
    Empty,
    OffZookeeper,
}

impl State {
    pub const ALL: [Self; 5] = [Self::Live, Self::Idle, Self::DeletedTopics, Self::Empty, Self::OffZookeeper];

    pub fn name(self) -> &'static str {
        match self {
            Self::Live => "live",
            Self::Idle => "idle",
            Self::DeletedTopics => "deleted-topics",
            Self::Empty => "empty",
            Self::OffZookeeper => "off-zookeeper",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::DeletedTopics => "on deleted topics",
            Self::OffZookeeper => "off ZooKeeper",
            _ => self.name(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Road {
    Bridge,
    DualCommit,
    Cutover,
    Discard,
}

impl Road {
    pub fn name(self) -> &'static str {
        match self {
            Self::Bridge => "bridge",
            Self::DualCommit => "dual-commit",
            Self::Cutover => "cutover",
            Self::Discard => "discard",
        }
    }
}

/// What `bridge` would say of a group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Bridging {
    #[default]
    NotAsked,
    /// `is_held` if it would take `--hold`.
    Possible {
        is_held: bool,
    },
    /// The owners fit both strategies.
    NeedsStrategy {
        is_held: bool,
    },
    Refused(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Advice {
    pub state: State,
    pub client: Option<String>,
    /// `None` once it is off ZooKeeper.
    pub road: Option<Road>,
    pub reason: String,
    /// Which store should win, if they conflict.
    pub prefer: Option<Side>,
    pub step: Step,
}

/// `findings` are those of [`super::review`].
pub fn advise(
    group: &Group,
    findings: &[Finding],
    bridging: &Bridging,
    periods: Periods,
    now: Timestamp,
) -> Advice {
    let state = state(group, findings, periods, now);
    let (road, reason) = road(group, state, bridging, periods, now);
    let mut advice = Advice {
        state,
        client: client(group),
        road,
        reason,
        prefer: preferred(group),
        step: Step::default(),
    };
    advice.step = next_step(group, findings, &advice, bridging, periods, now);
    advice
}

/// Rounded down to its largest unit, as `--idle-for` would take it.
pub fn roughly(time: Duration) -> String {
    let (seconds, units) = (time.as_secs(), [(86_400, "d"), (3600, "h"), (60, "m")]);
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= *size).unwrap_or((1, "s"));
    format!("{}{unit}", seconds / size)
}

fn state(group: &Group, findings: &[Finding], periods: Periods, now: Timestamp) -> State {
    let written = group.last_write(Side::Zookeeper, now).map(|(_, age)| age);
    let is_written = written
        .into_iter()
        .chain(group.last_bad_write.map(|time| age(time, now)))
        .any(|it| it < periods.quiet);
    let has = |kind| findings.iter().any(|finding| finding.kind == kind);
    let mut stored = group.partitions.values().filter(|it| it.zookeeper.is_some() || it.bad_znode).peekable();
    let has_offsets =
        stored.peek().is_some() || has(Kind::BadZnode) || has(Kind::TwoSources) || group.is_partial;
    if !group.old_consumers().is_empty() || group.phase == Phase::Bridged {
        State::Live
    } else if !group.has_znodes || group.is_cut_over() && !has(Kind::Straggler) {
        State::OffZookeeper
    } else if stored.peek().is_some() && stored.all(Partition::is_orphan) && !has(Kind::TwoSources) {
        State::DeletedTopics
    } else if is_written {
        State::Live
    } else if has_offsets {
        State::Idle
    } else if !group.new_members.is_empty() {
        State::OffZookeeper
    } else if group.has_offsets(Side::Kafka) {
        State::Idle
    } else {
        State::Empty
    }
}

fn client(group: &Group) -> Option<String> {
    let kind = match group.clients.keys().map(|client| client.name()).collect::<Vec<_>>().join(", ") {
        names if !names.is_empty() => names,
        _ if !group.has_znodes => return None,
        _ if group.is_storm => "Storm".into(),
        _ if group.has_had_members => "high-level".into(),
        _ if group.has_offsets(Side::Zookeeper) => "simple consumer".into(),
        _ => return None,
    };
    Some(if commits_to_kafka(group) { kind + ", offsets in Kafka" } else { kind })
}

/// As a high-level consumer with `offsets.storage=kafka` does.
fn commits_to_kafka(group: &Group) -> bool {
    group.phase == Phase::Zookeeper && !group.has_offsets(Side::Zookeeper) && group.has_offsets(Side::Kafka)
}

fn road(
    group: &Group,
    state: State,
    bridging: &Bridging,
    periods: Periods,
    now: Timestamp,
) -> (Option<Road>, String) {
    let (old, new) = (!group.old_consumers().is_empty(), !group.new_members.is_empty());
    let idle = group.last_commit().map(|time| age(time, now));
    let is_undated = group
        .partitions
        .values()
        .filter_map(|it| it.kafka.as_ref())
        .any(|it| it.committed.is_none() && !it.commit.is_ours());
    let since = |words: &str| {
        idle.map_or("its last commit has no date".into(), |it| format!("{words} {}", roughly(it)))
    };
    let (road, reason) = match (state, bridging) {
        (State::OffZookeeper, _) => {
            let reason = match group.phase {
                Phase::Kafka => "it is cut over",
                Phase::Retired => "it is retired",
                _ if group.has_znodes => "new consumers run, and only empty znodes are left",
                _ => "it has no znodes",
            };
            return (None, reason.into());
        }
        _ if group.is_cut_over() => (Road::Cutover, "an old consumer came back after the cutover".into()),
        _ if group.phase == Phase::Bridged => (Road::Bridge, "it is bridged".into()),
        _ if group.phase == Phase::Dual && group.dual_commit_running => {
            (Road::DualCommit, "dual-commit is running".into())
        }
        (State::Live, Bridging::Possible { .. } | Bridging::NeedsStrategy { .. }) => {
            (Road::Bridge, "its consumers can be replaced one by one".into())
        }
        (State::Live, _) if commits_to_kafka(group) => {
            (Road::Cutover, "its offsets are in Kafka, but ZooKeeper still coordinates it".into())
        }
        (State::Live, Bridging::Refused(why)) => (Road::DualCommit, format!("no bridge: {why}")),
        (State::Live, _) if old => (Road::DualCommit, "old consumers are running".into()),
        (State::Live, _) => (Road::DualCommit, "it has no members, but is still committing".into()),
        (State::DeletedTopics, _) => (Road::Discard, "the cluster no longer has its topics".into()),
        (State::Empty, _) => (Road::Discard, "it has no offsets and no members".into()),
        (State::Idle, _) if new => (Road::Cutover, "new consumers have taken it over".into()),
        (State::Idle, _) if !is_undated && idle.is_some_and(|idle| idle >= periods.idle) => {
            (Road::Discard, since("no commit for"))
        }
        (State::Idle, _) => (Road::Cutover, since("stopped for only")),
    };
    (Some(road), reason)
}
