//! One group: what needs attention, how it has gone, and each partition.

use std::collections::BTreeMap;

use maud::{Markup, html};
use ottla_zk_schema::ottla::bridge::STAND_IN_PREFIX;

use super::plot::plot;
use super::{badge, number};
use crate::reconcile::{Finding, Group, Log, Side};
use crate::report::board::{Watched, drift, lag_in};
use crate::report::{printable, word};

/// Of one kind of finding.
const DETAILS: usize = 10;

pub(super) fn body(watched: &Watched) -> Markup {
    let outcome = &watched.outcome;
    html! {
        h1 { span.name { (printable(&outcome.name)) } " " (badge(watched)) }
        @if let Some(group) = outcome.group.as_ref().filter(|group| group.kafka_name != group.name) {
            p { "In Kafka: " span.name { (printable(&group.kafka_name)) } }
        }
        @if let Some(step) = &outcome.next_step { p { "Next step: " b { (step) } } }
        (findings(&outcome.plan.findings))
        (plot(&watched.points))
        @if let Some(group) = &outcome.group {
            (partitions(group))
            div.members {
                (members("Old consumers", &group.old_members))
                (members("New consumers", &group.new_members))
            }
        }
    }
}

fn findings(findings: &[Finding]) -> Markup {
    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    findings.iter().for_each(|finding| by_kind.entry(finding.kind).or_default().push(finding));
    html! {
        @for (kind, all) in by_kind {
            section.finding {
                span class=(word(&kind.severity())) { (kind.name()) } " " (kind.meaning())
                ul {
                    @for finding in all.iter().take(DETAILS) {
                        li { @if let Some(id) = &finding.partition { (id) ": " } (printable(&finding.detail)) }
                    }
                    @if all.len() > DETAILS { li { "and " (all.len() - DETAILS) " more" } }
                }
            }
        }
    }
}

fn partitions(group: &Group) -> Markup {
    html! {
        table {
            thead { tr {
                th { "Topic" } th.n { "Partition" } th.n { "ZooKeeper" } th.n { "Kafka" } th.n { "Log end" }
                th.n { "Lag in ZooKeeper" } th.n { "Lag in Kafka" } th.n { "Drift" } th { "Owner" }
            } }
            tbody { @for (id, partition) in &group.partitions {
                tr {
                    td { (id.topic) } td.n { (id.partition) }
                    @for side in [Side::Zookeeper, Side::Kafka] {
                        td.n {
                            @if side == Side::Zookeeper && partition.bad_znode { "?" }
                            @else { (number(partition.offset(side).map(|offset| offset.0))) }
                        }
                    }
                    td.n { (number(if let Log::Range(log) = &partition.log { Some(log.end().0) } else { None })) }
                    @for side in [Side::Zookeeper, Side::Kafka] { td.n { (number(lag_in(partition, side))) } }
                    td.n { (number(drift(partition))) }
                    td.name {
                        @if let Some(owner) = partition.owner.as_ref().filter(|_| !partition.is_claimed()) {
                            span.badge.zookeeper { "old" } " " (printable(owner)) " "
                        }
                        @let claimant = partition.owner.as_ref().and_then(|it| it.strip_prefix(STAND_IN_PREFIX));
                        @if let Some(owner) = partition.new_owner.as_deref().or(claimant) {
                            span.badge.kafka { "new" } " " (printable(owner))
                        }
                    }
                }
            } }
        }
    }
}

fn members(title: &str, names: &[String]) -> Markup {
    html! {
        section {
            h2 { (title) }
            @if names.is_empty() { p { "None." } } @else { ul { @for name in names { li.name { (printable(name)) } } } }
        }
    }
}
