//! Plans for the commands that set offsets outright: `reset`, `import` and `retire`.

use std::collections::BTreeMap;

use ottla_wire::ids::{Offset, TopicPartition};

use super::merge::{Verdict, merge};
use super::review::{after_cutover, unknown};
use super::{Baseline, Commit, Finding, Group, Kind, Log, Partition, Phase, Plan, Side};

/// Moves both stores, or none. A group with no znodes gets none.
pub fn plan_reset(group: &Group, targets: &BTreeMap<TopicPartition, Offset>) -> Plan {
    let mut plan = Plan::refusal(group, group.old_consumers().into_iter().chain(group.new_consumers()));
    // Overwriting is how a bad offset is mended.
    plan.findings.retain(|finding| finding.kind != Kind::BadZnode || finding.partition.is_none());
    plan.findings.extend(unknown(group));
    for (id, partition) in &group.partitions {
        // With no target the log is missing or unreadable, and checking any offset says so.
        let offset = targets.get(id).copied().or(partition.offset(Side::Zookeeper)).unwrap_or_default();
        if !plan.admit(id, partition, offset) {
            continue;
        }
        let both = group.has_znodes && group.phase != Phase::Retired;
        if both && (partition.bad_znode || partition.offset(Side::Zookeeper) != group.as_stored(Some(offset)))
        {
            plan.zookeeper.insert(id.clone(), Some(offset));
        }
        if partition.offset(Side::Kafka) != Some(offset) {
            let commit = match partition.zookeeper {
                Some(znode) if both => Commit::stamped(offset, znode.mzxid),
                _ => Commit::deliberate(offset),
            };
            plan.kafka.insert(id.clone(), Some(commit));
        }
        if both {
            plan.remember(id, partition, offset, offset);
        }
    }
    if plan.has_errors() { Plan { findings: plan.findings, ..Plan::default() } } else { plan }
}

/// Where the group's consumers would go on from. The error is a conflict.
pub fn position(
    group: &Group,
    id: &TopicPartition,
    partition: &Partition,
) -> Result<Option<Offset>, Finding> {
    match merge(partition) {
        _ if partition.bad_znode => Err(Finding::at(Kind::BadZnode, id, "there is no offset to shift")),
        _ if group.is_cut_over() => Ok(partition.offset(Side::Kafka)),
        Verdict::Empty => Ok(None),
        Verdict::Agreed(offset) | Verdict::Newer(_, offset) => Ok(Some(offset)),
        Verdict::Conflict { why, .. } => {
            Err(Finding::at(Kind::Conflict, id, format!("{}: {why}; run copy first", partition.describe())))
        }
    }
}

/// A value from a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Restore<T> {
    /// From an export, which says nothing of what has happened since.
    Saved(T),
    /// From an undo file: a command found `was`, and meant to leave `became`.
    Undo { was: T, became: T },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WantedPartition {
    pub zookeeper: Option<Restore<Option<Offset>>>,
    pub kafka: Option<Restore<Option<Offset>>>,
    /// Of the commit that an undo brings back.
    pub metadata: String,
    /// Without its old baseline, `dual-commit` would take an undo for a rewind and spread it.
    pub baseline: Option<Option<Baseline>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    pub partitions: BTreeMap<TopicPartition, WantedPartition>,
    /// As it was, and as it became.
    pub phase: Option<(Phase, Phase)>,
}

pub fn plan_import(group: &Group, wanted: &Wanted, force: bool, can_delete_commits: bool) -> Plan {
    if group.has_bridge_znodes {
        return Plan::refusal(
            group,
            [Finding::new(Kind::WrongPhase, "it is bridged; rollback or cutover ends that")],
        );
    }
    let mut plan = Plan::refusal(group, []);
    plan.findings
        .retain(|finding| finding.partition.as_ref().is_some_and(|id| wanted.partitions.contains_key(id)));
    for (id, partition) in group.readable() {
        let Some(wanted) = wanted.partitions.get(id) else { continue };
        let findings_before = plan.findings.len();
        for (side, restore) in [(Side::Zookeeper, &wanted.zookeeper), (Side::Kafka, &wanted.kafka)] {
            let now = partition.offset(side);
            let stored = |offset| if side == Side::Zookeeper { group.as_stored(offset) } else { offset };
            let shown = |offset: Option<Offset>| offset.map_or("none".into(), |offset| offset.to_string());
            let refuse = |kind, offset| {
                Finding::at(kind, id, format!("{side} has {}, the file has {}", shown(now), shown(offset)))
            };
            match *restore {
                None | Some(Restore::Saved(None)) => {}
                Some(Restore::Saved(offset) | Restore::Undo { was: offset, .. }) if stored(offset) == now => {
                }
                Some(Restore::Saved(offset)) if now > offset && !force => {
                    plan.findings.push(refuse(Kind::Rewind, offset))
                }
                Some(Restore::Undo { was, became }) if now != stored(became) && !force => {
                    plan.findings.push(refuse(Kind::MovedSince, was));
                }
                Some(Restore::Undo { was: None, .. }) if side == Side::Kafka && !can_delete_commits => {
                    plan.findings.push(refuse(Kind::CannotUndo, None));
                }
                Some(Restore::Saved(Some(offset))) if !plan.admit(id, partition, offset) => {}
                Some(Restore::Saved(offset) | Restore::Undo { was: offset, .. })
                    if side == Side::Zookeeper =>
                {
                    plan.zookeeper.insert(id.clone(), offset);
                }
                Some(Restore::Saved(offset)) => {
                    drop(plan.kafka.insert(id.clone(), offset.map(Commit::deliberate)))
                }
                Some(Restore::Undo { was, .. }) => {
                    plan.kafka.insert(
                        id.clone(),
                        was.map(|offset| Commit { offset, metadata: wanted.metadata.clone() }),
                    );
                }
            }
        }
        let whole = !plan.findings[findings_before..].iter().any(Finding::is_error);
        if let Some(baseline) = wanted.baseline.filter(|baseline| whole && *baseline != partition.baseline) {
            plan.baselines.insert(id.clone(), baseline);
        }
    }
    let mut running = if plan.zookeeper.is_empty() { Vec::new() } else { group.old_consumers() };
    running.extend(if plan.kafka.is_empty() { Vec::new() } else { group.new_consumers() });
    if !running.is_empty() {
        return Plan::refusal(group, running);
    }
    match wanted.phase {
        Some((was, _)) if was == group.phase => {}
        Some((was, became)) if became != group.phase && !force => {
            let detail = format!("the phase is {}, the file has {was}", group.phase);
            return Plan::refusal(group, [Finding::new(Kind::MovedSince, detail)]);
        }
        _ if plan.findings.iter().any(|finding| finding.is_error() && finding.kind != Kind::CannotUndo) => {}
        phase => plan.phase = phase.map(|(was, _)| was),
    }
    plan
}

/// With no error in the plan, the group's znodes may go. `force` gives up offsets that only they hold.
pub fn plan_retire(group: &Group, force: bool) -> Plan {
    if !group.is_cut_over() {
        let finding = match group.named {
            _ if group.shown_phase() == Phase::Kafka => Finding::new(Kind::LeftAlone, "it has no znodes"),
            true => {
                Finding::new(Kind::WrongPhase, format!("its phase is {}; cut it over first", group.phase))
            }
            false => Finding::new(Kind::LeftAlone, "it is not cut over"),
        };
        return Plan::refusal(group, [finding]);
    }
    let mut plan = Plan::refusal(group, after_cutover(group));
    plan.findings.extend(group.readable().filter_map(|(id, partition)| {
        let never_copied =
            partition.baseline.is_none() && partition.kafka.is_none() && partition.log != Log::Missing;
        (never_copied && partition.zookeeper.is_some())
            .then(|| Finding::at(Kind::NotInKafka, id, partition.describe()))
    }));
    plan.findings
        .retain(|finding| finding.kind == Kind::TwoSources || !force && finding.kind != Kind::OldConsumers);
    plan.findings.extend(group.old_consumers());
    plan.phase = (!plan.has_errors() && group.phase != Phase::Retired).then_some(Phase::Retired);
    plan
}
