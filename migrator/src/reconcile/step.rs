//! The next thing to do for a group, as a command that will work.

use std::collections::BTreeSet;
use std::time::Duration;

use ottla_wire::ids::{Timestamp, Topic};

use super::merge::{Verdict, merge};
use super::{
    Advice, Bridging, Finding, Group, Kind, Log, Periods, Phase, Road, Side, State, age, plan_retire, roughly,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Step {
    /// It names whatever the operator must do before the command.
    pub text: String,
    /// A command and its own options. Empty if nothing is left to do, or no command can do it.
    pub command: Vec<String>,
}

/// No word of `command` holds a space.
fn step(text: impl ToString, command: &str) -> Step {
    Step { text: text.to_string(), command: command.split_whitespace().map(Into::into).collect() }
}

/// Of stores that conflict, the one that consumers use. Failing that the one behind, which repeats and skips nothing.
pub(super) fn preferred(group: &Group) -> Option<Side> {
    let conflict = |partition| match merge(partition) {
        Verdict::Conflict { zookeeper, kafka, .. } => Some((partition, zookeeper < kafka)),
        _ => None,
    };
    let (partition, zookeeper_is_behind) = group.readable().find_map(|(_, partition)| conflict(partition))?;
    let in_zookeeper = match [Side::Zookeeper, Side::Kafka].map(|side| partition.written_by_consumer(side)) {
        _ if !group.new_members.is_empty() => false,
        [Some(zookeeper), Some(kafka)] => zookeeper > kafka,
        _ => zookeeper_is_behind,
    };
    Some(if in_zookeeper { Side::Zookeeper } else { Side::Kafka })
}

pub(super) fn next_step(
    group: &Group,
    findings: &[Finding],
    advice: &Advice,
    bridging: &Bridging,
    periods: Periods,
    now: Timestamp,
) -> Step {
    let has = |kind| findings.iter().any(|finding| finding.kind == kind);
    let (old, new) = (!group.old_consumers().is_empty(), !group.new_members.is_empty());
    if has(Kind::TwoSources) {
        return step("give the right --storm-root, which survey finds, or delete the stale znode", "");
    } else if has(Kind::NoSuchGroup) {
        return step("check the name, the chroot and --topic", "");
    } else if has(Kind::BothLive) {
        return step("stop the old consumers or the new ones", "");
    } else if group.is_partial && !group.has_offsets(Side::Zookeeper) {
        return step("leave out --topic: its offsets are for other topics", "");
    } else if group.is_cut_over() {
        return after_cutover(group, findings);
    } else if advice.road == Some(Road::Discard) && advice.state != State::DeletedTopics {
        let text = if advice.state == State::Idle { "discard, or cutover to keep it" } else { "discard" };
        return step(text, &format!("discard {}", idle_option(periods.idle)));
    } else if group.partitions.values().any(|it| it.is_orphan()) && group.phase != Phase::Bridged {
        let whole = advice.road == Some(Road::Discard) && !new && !group.has_offsets(Side::Kafka);
        return discard_orphans(group, whole, periods, now);
    } else if has(Kind::BadZnode) {
        return step("mend or delete the znode that bad-znode names", "");
    } else if has(Kind::LogUnreadable) {
        return step("wait until the broker can serve the partition", "");
    } else if has(Kind::CannotBridge) {
        return step("stop the consumer that cannot-bridge names", "");
    } else if has(Kind::PastEnd) {
        let past = findings.iter().filter(|finding| finding.kind == Kind::PastEnd);
        let topics =
            topic_options(past.filter_map(|finding| Some(&finding.partition.as_ref()?.topic)).collect());
        let stop = if old || new { "stop the consumers, then " } else { "" };
        return step(
            format!("its topic was made anew: {stop}reset"),
            &format!("reset --to-earliest {topics}"),
        );
    }

    let mut choices = String::new();
    if has(Kind::TwoZnodes) {
        choices += " --offsets-znode offset";
    }
    if let Some(side) = advice.prefer.filter(|_| group.phase != Phase::Bridged) {
        choices += &format!(" --prefer {}", side.to_string().to_lowercase());
    }
    let quiet = match periods.quiet == Periods::default().quiet {
        true => String::new(),
        false => format!("--quiet-period {}", spelled(periods.quiet)),
    };
    let cutover =
        |first: &str| step(format!("{first}cutover{choices}"), &format!("cutover --wait {quiet}{choices}"));
    let start = |name: &str| step(format!("{name}{choices}"), &format!("{name}{choices}"));
    let bridge = match bridging {
        Bridging::Possible { is_held: true } | Bridging::NeedsStrategy { is_held: true } => "bridge --hold",
        _ => "bridge",
    };
    match (advice.road, group.phase) {
        (None, _) if !group.has_znodes => step("none: no offsets in ZooKeeper", ""),
        (_, Phase::Bridged) if old && group.bridge.is_none() => start("bridge"),
        (_, Phase::Bridged) if old && group.holder_running == Some(false) => start("bridge --hold"),
        (_, Phase::Bridged) if old => cutover("replace the old consumers one by one, then "),
        _ if has(Kind::NotInKafka) || has(Kind::CommitsRefused) => cutover("stop the new consumers, then "),
        (Some(Road::Bridge), Phase::Zookeeper | Phase::Dual)
            if matches!(bridging, Bridging::NeedsStrategy { .. }) =>
        {
            step(
                format!("check that partition.assignment.strategy is range, its default, then {bridge}"),
                &format!("{bridge} --strategy range{choices}"),
            )
        }
        (Some(Road::Bridge), Phase::Zookeeper | Phase::Dual) => start(bridge),
        (Some(Road::DualCommit), _) if !(group.dual_commit_running && group.phase == Phase::Dual) => {
            start("dual-commit")
        }
        (_, Phase::Zookeeper | Phase::Dual) if advice.state == State::Live => {
            cutover("stop the old consumers, then ")
        }
        _ => cutover(""),
    }
}

fn after_cutover(group: &Group, findings: &[Finding]) -> Step {
    let has = |kind| findings.iter().any(|finding| finding.kind == kind);
    let (old, new) = (!group.old_consumers().is_empty(), !group.new_members.is_empty());
    if old || has(Kind::Straggler) {
        step("stop the old consumers, then retire --force, which drops their progress", "retire --force")
    } else if has(Kind::NotInKafka) {
        let stop = if new { "stop the new consumers, then " } else { "" };
        step(format!("{stop}rollback, and cut over again"), "rollback --wait")
    } else if group.phase == Phase::Retired && !group.has_znodes {
        step("none: done", "")
    } else if plan_retire(group, false).has_errors() {
        step("retire --force, which archives offsets that Kafka never got", "retire --force")
    } else if new {
        step("retire, once no rollback will be needed", "retire")
    } else {
        step("start the new consumers, then retire", "retire")
    }
}

/// A topic may have been deleted only yesterday, and its offsets are no less useless for that.
fn discard_orphans(group: &Group, whole: bool, periods: Periods, now: Timestamp) -> Step {
    let orphans = || group.partitions.iter().filter(|(_, partition)| partition.is_orphan());
    let written = orphans().filter_map(|(_, partition)| Some(partition.zookeeper?.written));
    let idle = written.chain(group.last_bad_write).max().map_or(periods.idle, |time| age(time, now));
    let idle =
        if idle < periods.idle { format!("--idle-for {}", roughly(idle)) } else { idle_option(periods.idle) };
    let topics: BTreeSet<&Topic> = orphans().map(|(id, _)| &id.topic).collect();
    let are_deleted =
        group.partitions.iter().all(|(id, it)| !topics.contains(&id.topic) || it.log == Log::Missing);
    let text = match Vec::from_iter(&topics)[..] {
        _ if !are_deleted => "some of its partitions no longer exist: discard --orphans".into(),
        [topic] if whole => format!("topic {topic} was deleted: discard"),
        [topic] => format!("topic {topic} was deleted: discard --topic {topic}"),
        _ => format!(
            "{} of its topics were deleted: discard{}",
            topics.len(),
            if whole { "" } else { " those" }
        ),
    };
    let part = match whole {
        true => String::new(),
        false if are_deleted => topic_options(topics),
        false => "--orphans".into(),
    };
    step(text, &format!("discard {part} {idle}"))
}

fn spelled(time: Duration) -> String {
    humantime::format_duration(time).to_string().replace(' ', "")
}

fn idle_option(idle: Duration) -> String {
    if idle == Periods::default().idle { String::new() } else { format!("--idle-for {}", spelled(idle)) }
}

/// A topic's name may start with a dash.
fn topic_options(topics: BTreeSet<&Topic>) -> String {
    let joint = |topic: &Topic| if topic.as_str().starts_with('-') { '=' } else { ' ' };
    topics.iter().map(|topic| format!("--topic{}{topic} ", joint(topic))).collect()
}
