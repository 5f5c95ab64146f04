//! What can be said about a group without changing it.

use std::time::Duration;

use ottla_wire::ids::Timestamp;

use super::merge::{Verdict, merge};
use super::model::age;
use super::{Finding, Group, Kind, Log, Phase, Side, bridge};

const EXPIRY_WARNING: Duration = Duration::from_secs(7 * 24 * 3600);

/// For `status`: what needs attention. That a group has yet to be copied does not.
pub fn review(group: &Group, now: Timestamp) -> Vec<Finding> {
    let mut findings = group.findings.clone();
    if group.phase == Phase::Bridged {
        return [findings, bridge::review(group)].concat();
    }
    findings.extend(unknown(group).into_iter().chain(group.both_live()));
    if group.is_cut_over() {
        findings.extend(after_cutover(group));
    } else {
        findings.extend(hints(group));
        for (id, partition) in group.readable() {
            findings.extend(match merge(partition) {
                Verdict::Conflict { why, .. } => {
                    Some(Finding::at(Kind::Conflict, id, format!("{}: {why}", partition.describe())))
                }
                Verdict::Newer(Side::Zookeeper, _) if !group.new_members.is_empty() => {
                    let kind =
                        if partition.kafka.is_none() { Kind::NotInKafka } else { Kind::CommitsRefused };
                    Some(Finding::at(kind, id, format!("{}, and new consumers run", partition.describe())))
                }
                _ => partition.offset(Side::Zookeeper).and_then(|offset| partition.check(id, offset)),
            });
        }
    }
    if group.phase == Phase::Dual && !group.dual_commit_running {
        findings.push(Finding::new(Kind::NoDualCommit, "no dual-commit holds the group's lock"));
    }
    if group.phase != Phase::Zookeeper && group.new_members.is_empty() && group.old_members.is_empty() {
        findings.extend(group.partitions.iter().filter_map(|(id, partition)| {
            let left =
                Some(age(now, partition.kafka.as_ref()?.expires?)).filter(|left| *left < EXPIRY_WARNING)?;
            Some(Finding::at(Kind::Expiring, id, format!("in {} minutes", left.as_secs() / 60)))
        }));
    }
    findings
}

/// For `verify`: every partition where Kafka does not have what ZooKeeper has. After the cutover Kafka is
/// meant to move on.
pub fn differences(group: &Group) -> Vec<Finding> {
    let mut findings = group.findings.clone();
    findings.extend(unknown(group));
    if group.phase == Phase::Bridged {
        // Under traffic the stores are always a moment apart.
        return [findings, bridge::review(group)].concat();
    }
    if group.is_cut_over() {
        findings.extend(after_cutover(group));
        return findings;
    }
    for (id, partition) in group.readable() {
        let (zookeeper, kafka) = (partition.offset(Side::Zookeeper), partition.offset(Side::Kafka));
        // In the dual phase an offset that only Kafka has should have been copied.
        if zookeeper != kafka
            && (zookeeper.is_some() || group.phase == Phase::Dual && group.as_stored(kafka).is_some())
        {
            findings.push(Finding::at(Kind::Differs, id, partition.describe()));
        }
    }
    findings
}

pub(super) fn unknown(group: &Group) -> Option<Finding> {
    let known = group.has_offsets(Side::Zookeeper)
        || group.has_offsets(Side::Kafka)
        || !(group.old_members.is_empty() && group.new_members.is_empty() && group.findings.is_empty());
    (group.named && !known).then(|| Finding::new(Kind::NoSuchGroup, "none in ZooKeeper or in Kafka"))
}

pub(super) fn after_cutover(group: &Group) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (id, partition) in group.readable() {
        let Some(znode) = partition.zookeeper else { continue };
        let commit = partition.kafka.as_ref().map(|value| &value.commit);
        let kind = match partition.baseline {
            Some(baseline) if baseline.zookeeper != znode.offset => Kind::Straggler,
            None if znode.mzxid > group.phase_zxid => Kind::Straggler,
            // A topic that was left out of the cutover.
            None => continue,
            Some(_) => match commit {
                None if partition.log != Log::Missing => Kind::NotInKafka,
                Some(commit)
                    if commit.offset != znode.offset && commit.stamp().is_some_and(|m| m < znode.mzxid) =>
                {
                    Kind::LateCommit
                }
                _ => continue,
            },
        };
        findings.push(Finding::at(kind, id, partition.describe()));
    }
    let member = |id| Finding::new(Kind::OldConsumers, format!("member {id} is there after the cutover"));
    findings.extend(group.old_members.iter().map(member));
    findings
}

/// What may surprise the first new consumer.
pub(super) fn hints(group: &Group) -> Vec<Finding> {
    let mut findings = Vec::new();
    let (mut one_short, mut elsewhere) = (0, 0);
    for (id, partition) in group.readable() {
        let Log::Range(log) = &partition.log else { continue };
        match (partition.offset(Side::Zookeeper), partition.offset(Side::Kafka)) {
            _ if log.start() == log.end() => {}
            (Some(offset), _) if offset.next() == *log.end() => one_short += 1,
            (Some(_), _) => elsewhere += 1,
            (None, None) if group.has_znodes => {
                findings.push(Finding::at(Kind::NoOffset, id, format!("its log ends at {}", log.end())));
            }
            (None, _) => {}
        }
    }
    if one_short > 0 && elsewhere == 0 && !group.last_read {
        findings.push(Finding::new(Kind::MaybeLastRead, format!("{one_short} of {one_short} partitions")));
    }
    findings
}
