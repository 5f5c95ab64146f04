//! The report for people: partitions where there are few groups, then a line a group, then the findings.

use std::collections::BTreeMap;

use comfy_table::{CellAlignment, Table, presets};
use ottla_wire::ids::{Timestamp, TopicPartition};
use ottla_zk_schema::ottla::bridge::STAND_IN_PREFIX;

use super::{Exit, Outcome, Report, lag, printable, steps, time, total_lag, writing};
use crate::reconcile::{Finding, Group, Kind, Log, Partition, Phase, Plan, Severity, Side};

/// With more groups than this, partitions are left to the JSON.
pub(super) const DETAILED_GROUPS: usize = 10;
/// Findings of one kind that are shown for a group, where partitions are shown.
const DETAILS: usize = 20;
/// Groups that are shown for one kind of warning. Every group with an error is shown.
const WARNED_GROUPS: usize = 10;
const NUMBERS: [&str; 10] =
    ["PARTITION", "ZOOKEEPER", "KAFKA", "START", "END", "LAG", "PARTITIONS", "DIFFER", "OLD", "NEW"];

pub(super) fn render(report: &Report, now: Timestamp) -> String {
    let (detailed, status) = (report.outcomes.len() <= DETAILED_GROUPS, report.command == "status");
    let mut sections = Vec::new();
    for outcome in report.outcomes.iter().filter(|_| detailed && report.command != "export") {
        let Some(group) = outcome.group.as_ref().filter(|group| !group.partitions.is_empty()) else {
            continue;
        };
        if status || report.command == "verify" || outcome.plan.changes_offsets() {
            sections.push(format!("Group {}\n{}", name(outcome), partitions(outcome, group, status, now)));
        }
    }
    sections.push(match status {
        _ if report.outcomes.is_empty() => "There are no consumer groups in either store.".into(),
        true => overview(report, now),
        false => results(report),
    });
    sections.extend(findings(report, detailed));
    sections.extend(steps::section(report));
    let troubled = report.outcomes.iter().filter(|outcome| outcome.exit() != Exit::Done).count();
    let mut closing = vec![format!("{}, {troubled} with errors.", count(report.outcomes.len(), "group"))];
    if status && !detailed {
        closing.push("For a group's partitions use --group, or --output json.".into());
    }
    closing.extend(report.dry_run.then(|| "This was a dry run: nothing was written.".into()));
    let undo = if report.command == "bridge" { "run rollback. The old values are in" } else { "import" };
    closing.extend(report.undo_file.iter().map(|file| format!("To undo it, {undo} {}", file.display())));
    sections.push(closing.join(" "));
    sections.join("\n\n") + "\n"
}

pub(super) fn name(outcome: &Outcome) -> String {
    match outcome.group.as_ref().filter(|group| group.kafka_name != group.name) {
        Some(group) => printable(&format!("{} (in Kafka: {})", group.name, group.kafka_name)),
        None => printable(&outcome.name),
    }
}

pub(super) fn count(number: usize, thing: &str) -> String {
    format!("{number} {thing}{}", if number == 1 { "" } else { "s" })
}

pub(super) fn cell(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

pub(super) fn table(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for (column, title) in table.column_iter_mut().zip(header) {
        column.set_padding((0, 2));
        if NUMBERS.contains(title) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

fn partitions(outcome: &Outcome, group: &Group, status: bool, now: Timestamp) -> String {
    let mut header = vec!["TOPIC", "PARTITION", "ZOOKEEPER", "KAFKA", "START", "END"];
    header.extend(["LAG", "WRITING", "EXPIRES", "OWNER"].into_iter().filter(|_| status));
    let row = |(id, partition): (&TopicPartition, &Partition)| {
        let offset = |side| match (partition.offset(side), outcome.written(id, side)) {
            (_, None) if side == Side::Zookeeper && partition.bad_znode => "?".into(),
            (found, None) => cell(found),
            (found, Some(written)) if found == written => format!("{} (renewed)", cell(found)),
            (found, Some(written)) => format!("{} -> {}", cell(found), cell(written)),
        };
        let log = if let Log::Range(log) = &partition.log { Some(log) } else { None };
        let expires = partition.kafka.as_ref().map(|value| match (value.expires, value.committed) {
            (Some(expires), _) => time(expires),
            (None, Some(_)) => "broker's rule".into(),
            (None, None) => "unknown".into(),
        });
        let mut row = vec![
            id.topic.to_string(),
            id.partition.to_string(),
            offset(Side::Zookeeper),
            offset(Side::Kafka),
        ];
        row.extend([cell(log.map(|log| log.start())), cell(log.map(|log| log.end()))]);
        if status {
            row.extend([
                cell(lag(group, partition)),
                cell(writing(group, [partition].into_iter(), now)),
                cell(expires),
            ]);
            let side = match partition.is_claimed() {
                _ if group.phase != Phase::Bridged => "",
                true => "new: ",
                false => "old: ",
            };
            let name = partition.owner.as_deref().map(|owner| owner.trim_start_matches(STAND_IN_PREFIX));
            row.push(cell(name.map(|name| format!("{side}{}", printable(name)))));
        }
        row
    };
    table(&header, group.partitions.iter().map(row))
}

/// The partitions that have an offset in either store, or get one from the plan.
pub(super) fn with_offsets(group: &Group, plan: &Plan) -> usize {
    let is_written = |id| plan.zookeeper.contains_key(id) || plan.kafka.contains_key(id);
    group
        .partitions
        .iter()
        .filter(|(id, partition)| {
            partition.zookeeper.is_some() || partition.kafka.is_some() || is_written(id)
        })
        .count()
}

fn overview(report: &Report, now: Timestamp) -> String {
    let row = |outcome: &Outcome| {
        let group = outcome.group.as_ref();
        let differs = |partition: &&Partition| {
            partition.zookeeper.is_some()
                && partition.offset(Side::Zookeeper) != partition.offset(Side::Kafka)
        };
        vec![
            name(outcome),
            cell(group.map(Group::shown_phase)),
            cell(outcome.counts().with_offsets),
            cell(
                group
                    .filter(|group| !group.is_cut_over())
                    .map(|group| group.partitions.values().filter(differs).count()),
            ),
            cell(group.and_then(total_lag)),
            cell(group.map(|group| group.old_members.len())),
            cell(group.map(|group| group.new_members.len())),
            cell(group.and_then(|group| writing(group, group.partitions.values(), now))),
            cell(outcome.next_step()),
        ]
    };
    let header = ["GROUP", "PHASE", "PARTITIONS", "DIFFER", "LAG", "OLD", "NEW", "WRITING", "NEXT STEP"];
    table(&header, report.outcomes.iter().map(row))
}

fn results(report: &Report) -> String {
    let row = |outcome: &Outcome| {
        let (group, plan, counts) = (outcome.group.as_ref(), &outcome.plan, outcome.counts());
        let deeds = [
            (counts.to_zookeeper, "offset", "to ZooKeeper"),
            (counts.to_kafka, "offset", "to Kafka"),
            (outcome.znodes_deleted, "znode", "archived and deleted"),
            (outcome.znodes_restored, "znode", "restored"),
        ];
        let mut result: Vec<String> = deeds
            .iter()
            .filter(|deed| deed.0 > 0)
            .map(|(n, thing, how)| format!("{} {how}", count(*n, thing)))
            .collect();
        match plan.findings.iter().filter(|finding| finding.is_error()).map(|finding| finding.kind).min() {
            Some(kind) => result.push(format!("error: {}", kind.name())),
            None if plan.findings.iter().any(|finding| finding.kind == Kind::LeftAlone) => {
                result.push("left alone".into())
            }
            None if result.is_empty() => result.push("ok".into()),
            None => {}
        }
        let phase = group.zip(counts.shown_phase).map(|(group, shown)| {
            plan.phase.map_or(shown.to_string(), |new| format!("{} -> {new}", group.phase))
        });
        vec![name(outcome), cell(phase), cell(counts.with_offsets), result.join(", ")]
    };
    table(&["GROUP", "PHASE", "PARTITIONS", "RESULT"], report.outcomes.iter().map(row))
}

/// By kind, so that its meaning is given once however many groups have it.
fn findings(report: &Report, detailed: bool) -> Vec<String> {
    let mut kinds = BTreeMap::<Kind, BTreeMap<&String, Vec<&Finding>>>::new();
    for outcome in &report.outcomes {
        for finding in &outcome.plan.findings {
            kinds.entry(finding.kind).or_default().entry(&outcome.name).or_default().push(finding);
        }
    }
    let section = |(kind, groups): (Kind, BTreeMap<&String, Vec<&Finding>>)| {
        let (label, shown_groups) = match kind.severity() {
            Severity::Error => ("error", usize::MAX),
            Severity::Warning => ("warning", WARNED_GROUPS),
        };
        let mut lines = vec![format!("{label} {}: {}", kind.name(), kind.meaning())];
        for (group, findings) in groups.iter().take(shown_groups) {
            let shown = if detailed { DETAILS } else { 1 };
            lines
                .extend(findings.iter().take(shown).map(|finding| format!("  {}", describe(group, finding))));
            if let (Some(more @ 1..), Some(last)) = (findings.len().checked_sub(shown), lines.last_mut()) {
                *last += &format!(" (and {more} more)");
            }
        }
        let more = groups.len().saturating_sub(shown_groups);
        lines.extend((more > 0).then(|| format!("  and {}", count(more, "more group"))));
        lines.join("\n")
    };
    kinds.into_iter().map(section).collect()
}

pub(super) fn describe(group: &str, finding: &Finding) -> String {
    let partition = finding.partition.as_ref().map(|id| format!(" {id}")).unwrap_or_default();
    printable(&format!("{group}{partition}: {}", finding.detail))
}
