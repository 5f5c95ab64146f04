//! From what the stores hold to what `copy`, `dual-commit`, `bridge`, `cutover` and `rollback` write.

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_wire::ids::{Offset, Timestamp, TopicPartition};

use super::merge::{Verdict, merge};
use super::review::{after_cutover, hints};
use super::{Baseline, Commit, Finding, Group, Kind, Partition, Phase, Side, bridge};

/// Applied in the order of its fields. `None` in a map removes what is there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub zookeeper: BTreeMap<TopicPartition, Option<Offset>>,
    pub kafka: BTreeMap<TopicPartition, Option<Commit>>,
    /// Saved after the stores, and only where their writes took effect.
    pub baselines: BTreeMap<TopicPartition, Option<Baseline>>,
    /// Recorded once everything else has been read back.
    pub phase: Option<Phase>,
    pub findings: Vec<Finding>,
}

impl Plan {
    pub fn refusal(group: &Group, reasons: impl IntoIterator<Item = Finding>) -> Self {
        Self { findings: group.findings.iter().cloned().chain(reasons).collect(), ..Self::default() }
    }

    pub fn has_errors(&self) -> bool {
        self.findings.iter().any(Finding::is_error)
    }

    pub fn changes_offsets(&self) -> bool {
        !self.zookeeper.is_empty() || !self.kafka.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        !self.changes_offsets() && self.baselines.is_empty() && self.phase.is_none()
    }

    /// Notes what is wrong with an offset, and says whether it may be written.
    pub(super) fn admit(&mut self, id: &TopicPartition, partition: &Partition, offset: Offset) -> bool {
        let finding = partition.check(id, offset);
        let allowed = !finding.as_ref().is_some_and(Finding::is_error);
        self.findings.extend(finding);
        allowed
    }

    pub(super) fn remember(
        &mut self,
        id: &TopicPartition,
        partition: &Partition,
        zookeeper: Offset,
        kafka: Offset,
    ) {
        let written = partition.our_version().filter(|_| !self.zookeeper.contains_key(id));
        let baseline = Baseline { zookeeper, kafka, written };
        let unchanged =
            partition.baseline.is_some_and(|old| (old.zookeeper, old.kafka) == (zookeeper, kafka));
        if !unchanged || partition.baseline_is_unsaved || self.zookeeper.contains_key(id) {
            self.baselines.insert(id.clone(), Some(baseline));
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal {
    Copy,
    DualCommit,
    /// Level the stores, as `dual-commit` would, for a bridge to start from.
    Bridge,
    Cutover,
    Rollback,
}

impl Goal {
    fn writes(self, side: Side) -> bool {
        match self {
            Self::Copy | Self::Cutover => side == Side::Kafka,
            Self::Rollback => side == Side::Zookeeper,
            Self::DualCommit | Self::Bridge => true,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Rules {
    /// Who wins a conflict.
    pub prefer: Option<Side>,
    /// How long the store that is given up must have gone without a commit.
    pub quiet_period: Duration,
    /// By the clock of that store, as far as it is known.
    pub now: Timestamp,
}

pub fn plan(group: &Group, goal: Goal, rules: &Rules) -> Plan {
    if group.phase == Phase::Bridged && goal != Goal::Bridge {
        return bridge::plan(group, goal);
    }
    if let Some(plan) = gate(group, goal, rules) {
        return plan;
    }
    let mut plan = Plan::refusal(group, []);
    for (id, partition) in group.readable() {
        plan_partition(&mut plan, group, goal, rules.prefer, id, partition);
    }
    if !plan.kafka.is_empty() && !group.new_members.is_empty() {
        if goal != Goal::DualCommit {
            return Plan::refusal(group, group.new_consumers());
        }
        // The broker would refuse these. An old client that registers nowhere may be behind them.
        for id in std::mem::take(&mut plan.kafka).keys() {
            plan.baselines.remove(id);
            plan.findings.push(Finding::at(
                Kind::CommitsRefused,
                id,
                "ZooKeeper has moved while new consumers run",
            ));
        }
    }
    let old_consumers = group.old_consumers();
    match goal {
        // A running consumer would not read the znodes again, and would overwrite them.
        Goal::Rollback if !plan.zookeeper.is_empty() && !old_consumers.is_empty() => {
            return Plan::refusal(group, old_consumers);
        }
        Goal::Copy if !old_consumers.is_empty() => {
            plan.findings.push(Finding::new(Kind::StillRunning, &old_consumers[0].detail));
        }
        Goal::Bridge => bridge::fill_gaps(group, &mut plan),
        _ => {}
    }
    if matches!(goal, Goal::Copy | Goal::Cutover) {
        plan.findings.extend(hints(group));
    }
    let phase = match goal {
        Goal::DualCommit => Some(Phase::Dual),
        Goal::Bridge if !plan.has_errors() => Some(Phase::Bridged),
        Goal::Cutover if !plan.has_errors() => Some(Phase::Kafka),
        Goal::Rollback if !plan.has_errors() => Some(Phase::Zookeeper),
        _ => None,
    };
    plan.phase = phase.filter(|phase| *phase != group.phase);
    plan
}

/// The plan for a group that this goal must leave as it is.
fn gate(group: &Group, goal: Goal, rules: &Rules) -> Option<Plan> {
    let stop = |reasons: Vec<Finding>| Some(Plan::refusal(group, reasons));
    if goal == Goal::Rollback && group.phase == Phase::Retired {
        let finding = Finding::new(Kind::WrongPhase, "it is retired; import its archive first");
        return stop(Vec::from_iter(group.named.then_some(finding)));
    }
    if goal == Goal::Bridge && group.is_cut_over() {
        return stop(Vec::from_iter(group.named.then(|| Finding::new(Kind::WrongPhase, "it is cut over"))));
    }
    if goal != Goal::Rollback && group.is_cut_over() {
        let left = Finding::new(Kind::LeftAlone, format!("its phase is {}", group.phase));
        let left = (group.named && goal == Goal::Copy).then_some(left);
        return stop(after_cutover(group).into_iter().chain(left).collect());
    }
    // As with `offsets.storage=kafka`: ZooKeeper has its members, and none of its offsets.
    let is_only_registered = group.has_znodes
        && (group.has_offsets(Side::Kafka) || !group.old_members.is_empty() || !group.new_members.is_empty());
    let has_source = match goal {
        Goal::Rollback => group.phase != Phase::Zookeeper || group.has_znodes && group.named,
        // Old consumers may keep their offsets in Kafka alone.
        Goal::Bridge => group.phase != Phase::Zookeeper || !group.old_members.is_empty(),
        Goal::Cutover => group.phase == Phase::Dual || is_only_registered,
        _ => group.phase == Phase::Dual,
    };
    if !has_source && !group.has_offsets(Side::Zookeeper) {
        if is_only_registered {
            let left = Finding::new(Kind::LeftAlone, "it has no offsets in ZooKeeper");
            return stop(Vec::from_iter(group.both_live().or((goal != Goal::DualCommit).then_some(left))));
        }
        let unexplained = group.named && !group.findings.iter().any(Finding::is_error);
        return stop(Vec::from_iter(
            unexplained.then(|| Finding::new(Kind::NoSuchGroup, "none in ZooKeeper")),
        ));
    }
    let (mut reasons, leaving) = match goal {
        Goal::Copy | Goal::DualCommit => return stop(vec![group.both_live()?]),
        Goal::Bridge => return stop(Some(group.new_consumers()).filter(|new| !new.is_empty())?),
        Goal::Cutover => (group.old_consumers(), Side::Zookeeper),
        Goal::Rollback => (group.new_consumers(), Side::Kafka),
    };
    if reasons.is_empty() {
        let (id, age) = group.last_write(leaving, rules.now).filter(|(_, age)| *age < rules.quiet_period)?;
        let detail = format!("{leaving} may have been written {} s ago", age.as_secs());
        reasons.push(Finding::at(Kind::RecentWrites, id, detail));
    }
    reasons.extend(group.both_live());
    stop(reasons)
}

fn plan_partition(
    plan: &mut Plan,
    group: &Group,
    goal: Goal,
    prefer: Option<Side>,
    id: &TopicPartition,
    partition: &Partition,
) {
    let in_zookeeper = partition.offset(Side::Zookeeper);
    let stamped = |offset| Some(Commit::stamped(offset, partition.zookeeper.map_or(0, |znode| znode.mzxid)));
    let (winner, offset) = match (merge(partition), prefer) {
        (Verdict::Empty, _) => return,
        (Verdict::Agreed(offset), _) => {
            // A consumer's own commit expires with the broker's retention, perhaps before it is next needed.
            let theirs = partition.kafka.as_ref().is_some_and(|value| !value.commit.is_ours());
            let idle = group.old_members.is_empty() && group.new_members.is_empty();
            if goal == Goal::Cutover && theirs && idle && partition.check(id, offset).is_none() {
                plan.kafka.insert(id.clone(), stamped(offset));
            }
            return plan.remember(id, partition, offset, offset);
        }
        (Verdict::Conflict { zookeeper, .. }, Some(Side::Zookeeper)) => (Side::Zookeeper, zookeeper),
        (Verdict::Conflict { kafka, .. }, Some(Side::Kafka)) => (Side::Kafka, kafka),
        (Verdict::Conflict { zookeeper, kafka, why }, None) => {
            plan.findings.push(Finding::at(Kind::Conflict, id, format!("{}: {why}", partition.describe())));
            return plan.remember(id, partition, zookeeper, kafka);
        }
        // A copy promises that Kafka ends up with ZooKeeper's offsets, so it does not pass over one.
        (Verdict::Newer(Side::Kafka, kafka), _) if goal == Goal::Copy => match (in_zookeeper, prefer) {
            (Some(zookeeper), Some(Side::Zookeeper)) => (Side::Zookeeper, zookeeper),
            (Some(_), None) => {
                return plan.findings.push(Finding::at(Kind::KafkaNewer, id, partition.describe()));
            }
            _ => (Side::Kafka, kafka),
        },
        (Verdict::Newer(side, offset), _) => (side, offset),
    };
    let loser = if winner == Side::Kafka { Side::Zookeeper } else { Side::Kafka };
    if !goal.writes(loser) {
        // The winner keeps its lead over this baseline, for whichever command comes next.
        if let Some(behind) = partition.offset(loser) {
            plan.remember(id, partition, behind, behind);
        }
        return;
    }
    if loser == Side::Zookeeper && group.as_stored(Some(offset)) == in_zookeeper
        || !plan.admit(id, partition, offset)
    {
        return;
    }
    match loser {
        Side::Kafka => drop(plan.kafka.insert(id.clone(), stamped(offset))),
        Side::Zookeeper => drop(plan.zookeeper.insert(id.clone(), Some(offset))),
    }
    plan.remember(id, partition, offset, offset);
}
