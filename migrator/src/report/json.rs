//! The report for programs. Fields may be added; none is removed or changes its meaning.

use std::io::{self, Write};

use ottla_wire::ids::{Timestamp, TopicPartition};
use serde_json::{Value, json};

use super::{Exit, Outcome, Report, lag, time, writing};
use crate::reconcile::{Finding, Group, Log, Partition, Side};

pub(super) const VERSION: u32 = 1;

/// Group by group, since a value for all of them would take a kilobyte a partition.
pub(super) fn write(report: &Report, now: Timestamp, out: &mut impl Write) -> io::Result<()> {
    let Report { command, dry_run, .. } = report;
    let undo_file = json!(report.undo_file.as_ref().map(|path| path.to_string_lossy()));
    write!(
        out,
        r#"{{"version":{VERSION},"command":"{command}","dry_run":{dry_run},"undo_file":{undo_file},"groups":["#
    )?;
    for (index, outcome) in report.outcomes.iter().enumerate() {
        let partitions = match &outcome.digest {
            Some(digest) => serde_json::from_slice(&zstd::decode_all(&digest.partitions[..])?)?,
            None => partitions(outcome, now),
        };
        write!(out, "{}", if index > 0 { "," } else { "" })?;
        serde_json::to_writer(&mut *out, &group(outcome, partitions, &report.connection))?;
    }
    match &report.survey {
        Some(survey) => writeln!(out, r#"],"survey":{}}}"#, super::survey::json(report, survey)),
        None => writeln!(out, "]}}"),
    }
}

pub(super) fn partitions(outcome: &Outcome, now: Timestamp) -> Value {
    let Some(group) = &outcome.group else { return Value::Null };
    group.partitions.iter().map(|(id, found)| partition(outcome, group, id, found, now)).collect()
}

fn group(outcome: &Outcome, partitions: Value, connection: &[String]) -> Value {
    let (group, advice, counts) = (outcome.group.as_ref(), outcome.advice.as_ref(), outcome.counts());
    json!({
        "group": outcome.name,
        "kafka_group": group.map(|group| &group.kafka_name),
        "ok": outcome.exit() == Exit::Done,
        "changed": outcome.changed(),
        "phase": counts.shown_phase,
        "new_phase": outcome.plan.phase,
        "old_members": group.map(|group| &group.old_members),
        "new_members": group.map(|group| &group.new_members),
        "mirror_running": group.map(|group| group.dual_commit_running),
        "holder_running": group.and_then(|group| group.holder_running),
        "next_step": outcome.next_step(),
        "next_command": super::steps::arguments(&[outcome], connection),
        "state": advice.map(|advice| advice.state.name()),
        "client": advice.and_then(|advice| advice.client.as_ref()),
        "road": advice.and_then(|advice| Some(advice.road?.name())),
        "reason": advice.map(|advice| &advice.reason),
        "last_commit": counts.last_commit.map(time),
        "zookeeper_path": outcome.zookeeper_path,
        "findings": outcome.plan.findings.iter().map(finding).collect::<Vec<_>>(),
        "partitions": partitions,
    })
}

fn partition(
    outcome: &Outcome,
    group: &Group,
    id: &TopicPartition,
    partition: &Partition,
    now: Timestamp,
) -> Value {
    let log = if let Log::Range(log) = &partition.log { Some(log) } else { None };
    let sides = [("zookeeper", Side::Zookeeper), ("kafka", Side::Kafka)].into_iter();
    let written: serde_json::Map<_, _> =
        sides.filter_map(|(name, side)| Some((name.into(), json!(outcome.written(id, side)?)))).collect();
    json!({
        "topic": id.topic,
        "partition": id.partition,
        "zookeeper": partition.offset(Side::Zookeeper),
        "kafka": partition.offset(Side::Kafka),
        "written": written,
        "log_start": log.map(|log| log.start()),
        "log_end": log.map(|log| log.end()),
        "lag": lag(group, partition),
        "owner": partition.owner,
        "owner_side": partition.owner.as_ref().map(|_| if partition.is_claimed() { "new" } else { "old" }),
        "writing": writing(group, [partition].into_iter(), now),
        "zookeeper_time": partition.zookeeper.map(|znode| time(znode.written)),
        "kafka_time": partition.kafka.as_ref().and_then(|value| value.committed).map(time),
        "expires": partition.kafka.as_ref().and_then(|value| value.expires).map(time),
    })
}

pub(super) fn finding(finding: &Finding) -> Value {
    json!({
        "kind": finding.kind.name(),
        "severity": finding.kind.severity(),
        "topic": finding.partition.as_ref().map(|id| &id.topic),
        "partition": finding.partition.as_ref().map(|id| id.partition),
        "detail": finding.detail,
        "meaning": finding.kind.meaning(),
    })
}
