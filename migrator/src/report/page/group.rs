//! One group: what needs attention, how it has gone, and each partition.

use std::collections::BTreeMap;

use maud::{Markup, html};
use ottla_wire::ids::Timestamp;
use ottla_zk_schema::ottla::bridge::STAND_IN_PREFIX;

use super::plot::plot;
use super::{badges, number};
use crate::reconcile::{Finding, Group, Log, Side};
use crate::report::board::{Watched, drift, lag_in};
use crate::report::survey::last_commit;
use crate::report::{printable, steps, word};

/// Of one kind of finding.
const DETAILS: usize = 10;

pub(super) fn body(watched: &Watched, now: Timestamp) -> Markup {
    let outcome = &watched.outcome;
    html! {
        h1 { span.name { (printable(&outcome.name)) } " " (badges(watched)) }
        @if let Some(group) = outcome.group.as_ref().filter(|group| group.kafka_name != group.name) {
            p { "In Kafka: " span.name { (printable(&group.kafka_name)) } }
        }
        @if let Some(advice) = &outcome.advice {
            dl {
                @if let Some(client) = &advice.client { dt { "Client" } dd { (client) } }
                @if let Some(age) = last_commit(outcome, now) { dt { "Last commit" } dd { (age) } }
                dt { "Road" } dd { (advice.road.map_or("none", |road| road.name())) ": " (printable(&advice.reason)) }
                dt { "Next step" } dd { b { (advice.step.text) } }
                @if let Some(arguments) = steps::arguments(&[outcome], &[]) {
                    dt { "Command" } dd { code { (steps::command_line(&arguments)) } " with your addresses or plan" }
                }
            }
        }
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
        table.partitions {
            thead { tr {
                th { "Topic" } th.n { "Partition" } th.n { "ZooKeeper" } th.n { "Kafka" } th.n { "Log end" }
                th.n { "Lag in ZooKeeper" } th.n { "Lag in Kafka" } th.n { "Drift" } th { "Owner" }
            } }
            tbody { @for (id, partition) in &group.partitions {
                tr {
                    td.name { (id.topic) } td.n data-title="Partition" { (id.partition) }
                    @for side in [Side::Zookeeper, Side::Kafka] {
                        td.n data-title=(side) {
                            @if side == Side::Zookeeper && partition.bad_znode { "?" }
                            @else { (number(partition.offset(side).map(|offset| offset.0))) }
                        }
                    }
                    td.n data-title="Log end" { (number(if let Log::Range(log) = &partition.log { Some(log.end().0) } else { None })) }
                    @for side in [Side::Zookeeper, Side::Kafka] { td.n data-title={ "Lag in " (side) } { (number(lag_in(partition, side))) } }
                    td.n data-title="Drift" { (number(drift(partition))) }
                    td.name.step {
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
