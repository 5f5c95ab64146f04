//! What a command found and did: as tables, as JSON, and as an exit status.

mod board;
mod digest;
mod events;
mod json;
mod metrics;
pub mod page;
mod progress;
mod steps;
mod survey;
mod table;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use ottla_wire::ids::{Offset, Timestamp, TopicPartition};
use ottla_zk_schema::ZnodePath;

pub use board::Board;
pub use digest::Digest;
pub use events::Event;
pub use metrics::{Copied, scrape};
pub use ottla_operations::printable;
pub use progress::Progress;
pub use survey::Survey;

use crate::reconcile::{Advice, Finding, Group, Kind, Log, Partition, Phase, Plan, Side, State};
use crate::stores::Target;

/// A store counts as being written for this long after a consumer's commit. Old JVM consumers commit once a minute.
const WRITING_MS: i64 = 120_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Output {
    Table,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Done = 0,
    /// Some group differs, was refused or failed.
    Attention = 1,
    WrongCall = 2,
    Unreachable = 3,
}

/// What became of one group.
#[derive(Debug, Default)]
pub struct Outcome {
    pub name: String,
    pub zookeeper_path: Option<ZnodePath>,
    /// As it was found, if it could be read.
    pub group: Option<Group>,
    /// What was written, or in a dry run would be, and the findings.
    pub plan: Plan,
    pub znodes_deleted: usize,
    pub znodes_restored: usize,
    pub advice: Option<Advice>,
    /// Stands in for the partitions of `group` and `plan`, once those are dropped.
    pub digest: Option<Digest>,
}

impl Outcome {
    pub fn of(group: Group, findings: Vec<Finding>) -> Self {
        Self {
            name: group.name.clone(),
            zookeeper_path: group.zookeeper_path.clone(),
            group: Some(group),
            plan: Plan { findings, ..Plan::default() },
            ..Self::default()
        }
    }

    pub fn new(target: &Target) -> Self {
        let (zookeeper_path, name) = target.key();
        Self { name, zookeeper_path, ..Self::default() }
    }

    pub fn failed(target: &Target, finding: Finding) -> Self {
        Self { plan: Plan { findings: vec![finding], ..Plan::default() }, ..Self::new(target) }
    }

    /// `None` if it could not be read.
    pub fn state(&self) -> Option<State> {
        self.advice.as_ref().map(|advice| advice.state)
    }

    fn next_step(&self) -> Option<&str> {
        self.advice.as_ref().map(|advice| advice.step.text.as_str())
    }

    /// Its name, and its chroot if it has its own, so that no two are alike.
    fn label(&self) -> String {
        self.zookeeper_path
            .as_ref()
            .map_or(self.name.clone(), |path| format!("{} (chroot {path})", self.name))
    }

    pub fn changed(&self) -> bool {
        self.plan.changes_offsets()
            || self.digest.as_ref().is_some_and(|it| it.counts.to_zookeeper + it.counts.to_kafka > 0)
            || self.plan.phase.is_some()
            || self.znodes_deleted + self.znodes_restored > 0
    }

    fn exit(&self) -> Exit {
        match self.plan.findings.iter().any(|finding| finding.kind == Kind::Unreadable) {
            true => Exit::Unreachable,
            false if self.plan.has_errors() => Exit::Attention,
            false => Exit::Done,
        }
    }

    /// What is written to one side of a partition, if anything. `Some(None)` is a removal.
    fn written(&self, id: &TopicPartition, side: Side) -> Option<Option<Offset>> {
        match side {
            Side::Zookeeper => self.plan.zookeeper.get(id).copied(),
            Side::Kafka => self.plan.kafka.get(id).map(|commit| commit.as_ref().map(|commit| commit.offset)),
        }
    }
}

#[derive(Debug)]
pub struct Report {
    pub command: &'static str,
    pub dry_run: bool,
    pub undo_file: Option<PathBuf>,
    pub outcomes: Vec<Outcome>,
    /// The options by which a suggested command reaches the same stores.
    pub connection: Vec<String>,
    pub survey: Option<Survey>,
}

impl Report {
    pub fn exit(&self) -> Exit {
        // To find trouble is what a survey is for.
        let counts = |exit: &Exit| self.survey.is_none() || *exit != Exit::Attention;
        self.outcomes.iter().map(Outcome::exit).filter(counts).max().unwrap_or(Exit::Done)
    }

    pub fn write(&self, output: Output, out: &mut impl Write) -> io::Result<()> {
        match output {
            Output::Table if let Some(survey) = &self.survey => {
                out.write_all(survey::render(self, survey, Timestamp::now()).as_bytes())
            }
            Output::Table => out.write_all(table::render(self, Timestamp::now()).as_bytes()),
            Output::Json => json::write(self, Timestamp::now(), out),
        }?;
        out.flush()
    }
}

/// How many records a consumer of the group has yet to read, going by the store that its phase says.
fn lag(group: &Group, partition: &Partition) -> Option<i64> {
    let Log::Range(log) = &partition.log else { return None };
    let (zookeeper, kafka) = (partition.offset(Side::Zookeeper), partition.offset(Side::Kafka));
    let offset = if group.phase == Phase::Bridged {
        zookeeper.max(kafka)
    } else if group.is_cut_over() || !group.new_members.is_empty() {
        kafka.or(zookeeper)
    } else {
        zookeeper.or(kafka)
    };
    Some(log.end().0.saturating_sub(offset?.max(*log.start()).0)).filter(|lag| *lag >= 0)
}

fn total_lag(group: &Group) -> Option<i64> {
    group.partitions.values().filter_map(|partition| lag(group, partition)).reduce(i64::saturating_add)
}

/// The stores that consumers have lately written, but not the one that they have since been moved off.
fn writing<'a>(
    group: &Group,
    partitions: impl Iterator<Item = &'a Partition> + Clone,
    now: Timestamp,
) -> Option<&'static str> {
    let lately = |side| {
        let left = !matches!(group.phase, Phase::Dual | Phase::Bridged)
            && group.is_cut_over() == (side == Side::Zookeeper);
        let since = Timestamp(now.0 - WRITING_MS).max(if left { group.phase_time } else { Timestamp(0) });
        partitions.clone().any(|partition| partition.written_by_consumer(side) > Some(since))
    };
    match (lately(Side::Zookeeper), lately(Side::Kafka)) {
        (true, true) => Some("both"),
        (true, false) => Some("zookeeper"),
        (false, true) => Some("kafka"),
        (false, false) => None,
    }
}

/// A phase or a severity, as the JSON spells it.
fn word(value: &impl std::fmt::Debug) -> String {
    format!("{value:?}").to_lowercase()
}

/// In UTC. A time beyond what can be spelled so is held to the nearest that can.
fn time(time: Timestamp) -> String {
    const END_OF_9999_MS: i64 = 253_402_300_799_000;
    let since = Duration::from_millis(time.0.clamp(0, END_OF_9999_MS).unsigned_abs());
    humantime::format_rfc3339_seconds(UNIX_EPOCH + since).to_string()
}
