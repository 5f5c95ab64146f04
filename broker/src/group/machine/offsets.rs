//! Who may commit, and when offsets go away.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::ResponseError;
use ottla_wire::ids::{Timestamp, Topic, TopicPartition};
use ottla_wire::offsets_topic::consumer_protocol::PROTOCOL_TYPE;
use ottla_wire::offsets_topic::{Commit, Entry};

use super::committed::{Committed, Logged};
use super::context::Context;
use super::membership::{Group, Phase};
use super::messages::{Answer, Caller, Fetched, NewOffset};
use super::writes::Waiter;
use crate::coordinator::Ticket;

/// Each record repeats the group's name, so a small request could otherwise ask for a huge write.
const MAX_COMMIT_BYTES: usize = 32 << 20;
/// A record's numbers and lengths, roughly.
const RECORD_OVERHEAD_BYTES: usize = 64;

/// Whose commits a group takes. A bridge decides for itself about those who are no members.
pub fn admit(group: &mut Group, caller: &Caller, context: &Context) -> Result<(), ResponseError> {
    if caller.generation.is_none() && group.phase == Phase::Empty {
        return Ok(());
    }
    group.hear_from(caller, context)?;
    match group.phase {
        // The member knows the new generation but not yet which partitions are its own.
        Phase::Syncing { .. } => Err(ResponseError::RebalanceInProgress),
        _ => Ok(()),
    }
}

/// A producer need not name a member. It may also commit in the middle of a round, since the partitions' next owners
/// wait for its transaction.
pub fn admit_producer(group: &mut Group, caller: &Caller) -> Result<(), ResponseError> {
    if *caller == Caller::default() || caller.generation.is_none() && group.phase == Phase::Empty {
        return Ok(());
    }
    group.member(&caller.name)?;
    if caller.generation == Some(group.generation) { Ok(()) } else { Err(ResponseError::IllegalGeneration) }
}

pub fn commit(
    ticket: Ticket,
    offsets: Vec<NewOffset>,
    retention: Option<Duration>,
    as_logged: impl Fn(Entry) -> Logged,
    context: &mut Context,
) {
    let size = |new: &NewOffset| {
        context.group.len() + new.partition.topic.as_str().len() + new.metadata.len() + RECORD_OVERHEAD_BYTES
    };
    match offsets.iter().map(size).fold(0, usize::saturating_add) {
        0 => context.answer(ticket, Answer::Done),
        1..=MAX_COMMIT_BYTES => {
            let logged = entries(offsets, retention, context).into_iter().map(as_logged).collect();
            context.log(logged, Some(Waiter::Client(ticket, Answer::Done)));
        }
        _ => context.refuse(ticket, ResponseError::InvalidCommitOffsetSize),
    }
}

pub fn entries(offsets: Vec<NewOffset>, retention: Option<Duration>, context: &Context) -> Vec<Entry> {
    let retention =
        retention.or(Commit::needs_expiry(context.version).then_some(context.settings.offsets_retention));
    let entry = |new: NewOffset| {
        let committed_at = new.committed_at.unwrap_or(context.now.clock);
        let expires_at = retention.map(|retention| later(committed_at, retention));
        let NewOffset { partition, offset, leader_epoch, metadata, .. } = new;
        // The only value that has room for an expiry has none for an epoch.
        let leader_epoch = leader_epoch.filter(|_| expires_at.is_none());
        let commit = Some(Commit { offset, leader_epoch, metadata, committed_at, expires_at });
        Entry::Offset { group: context.group.into(), partition, commit }
    };
    offsets.into_iter().map(entry).collect()
}

pub fn fetch(
    committed: &Committed,
    context: &Context,
    wanted: Option<Vec<TopicPartition>>,
    require_stable: bool,
) -> Answer {
    let group = context.group;
    let wanted =
        wanted.unwrap_or_else(|| committed.offsets(group).map(|(partition, _)| partition.clone()).collect());
    let unreplicated = context.writes.entries_of(group).filter(|it| matches!(it, Logged::InTransaction(..)));
    let undecided =
        if require_stable { partitions_in(unreplicated, committed, group) } else { BTreeSet::new() };
    let fetched = |partition: TopicPartition| {
        let unstable = undecided.contains(&partition);
        let commit = if unstable {
            Err(ResponseError::UnstableOffsetCommit)
        } else {
            Ok(committed.offset(group, &partition).cloned())
        };
        Fetched { partition, commit }
    };
    Answer::Offsets(wanted.into_iter().map(fetched).collect())
}

pub fn delete_group(
    ticket: Ticket,
    group: &Group,
    committed: &Committed,
    context: &mut Context,
) -> Result<(), ResponseError> {
    if group.phase != Phase::Empty {
        return Err(ResponseError::NonEmptyGroup);
    }
    let mut entries = tombstones(committed, context, |_| true);
    entries.push(Entry::Group { group: context.group.into(), record: None });
    context.write_then_answer(entries, ticket, Answer::Done);
    Ok(())
}

pub fn delete_offsets(
    ticket: Ticket,
    partitions: &[TopicPartition],
    group: &Group,
    committed: &Committed,
    context: &mut Context,
) -> Result<(), ResponseError> {
    if group.phase != Phase::Empty && group.protocol_type != PROTOCOL_TYPE {
        return Err(ResponseError::NonEmptyGroup);
    }
    let subscribed = group.subscribed_topics();
    let unused =
        |p: &TopicPartition| subscribed.as_ref().is_some_and(|topics| !topics.contains(p.topic.as_str()));
    let outcome = |partition| unused(partition).then_some(()).ok_or(ResponseError::GroupSubscribedToTopic);
    let doomed: BTreeSet<_> = partitions.iter().filter(|partition| unused(partition)).collect();
    let entries = tombstones(committed, context, |partition| doomed.contains(partition));
    context.write_then_answer(entries, ticket, Answer::Each(partitions.iter().map(outcome).collect()));
    Ok(())
}

/// A topic made later under the same name must not inherit offsets.
pub fn forget_topic(topic: &Topic, committed: &Committed, context: &mut Context) {
    let entries = tombstones(committed, context, |partition| partition.topic == *topic);
    if !entries.is_empty() {
        context.write(entries, None);
    }
}

/// Deletes the offsets that have outlived their retention, and an empty group with the last of them.
pub fn sweep(group: &Group, committed: &Committed, context: &mut Context) {
    // While a group rebalances, no one knows what it is about to read.
    let subscribed = match group.phase {
        Phase::Empty | Phase::Stable => group.subscribed_topics(),
        Phase::Joining { .. } | Phase::Syncing { .. } => None,
    };
    let Some(subscribed) = subscribed else { return };
    let empty_since = group.since.filter(|_| group.phase == Phase::Empty);
    let in_flight = in_flight(committed, context);
    let has_expired = |partition: &TopicPartition, commit: &Commit| {
        let last_used = empty_since.map_or(commit.committed_at, |since| since.max(commit.committed_at));
        commit.expires_at.unwrap_or(later(last_used, context.settings.offsets_retention)) <= context.now.clock
            && !subscribed.contains(partition.topic.as_str())
            && !in_flight.contains(partition)
    };
    let (expired, kept): (Vec<_>, Vec<_>) =
        committed.offsets(context.group).partition(|(p, commit)| has_expired(p, commit));
    let mut entries: Vec<_> =
        expired.into_iter().map(|(partition, _)| tombstone(context.group, partition)).collect();
    if group.phase == Phase::Empty
        && kept.is_empty()
        && in_flight.is_empty()
        && committed.holds(context.group)
    {
        entries.push(Entry::Group { group: context.group.into(), record: None });
    }
    if !entries.is_empty() {
        context.write(entries, None);
    }
}

/// For the chosen partitions that have an offset, or will have one once earlier writes are committed.
fn tombstones(
    committed: &Committed,
    context: &Context,
    chosen: impl Fn(&TopicPartition) -> bool,
) -> Vec<Entry> {
    let mut partitions = in_flight(committed, context);
    partitions.extend(committed.offsets(context.group).map(|(partition, _)| partition.clone()));
    partitions
        .iter()
        .filter(|partition| chosen(partition))
        .map(|partition| tombstone(context.group, partition))
        .collect()
}

fn tombstone(group: &str, partition: &TopicPartition) -> Entry {
    Entry::Offset { group: group.into(), partition: partition.clone(), commit: None }
}

/// The group's partitions with a write that is not yet replicated, or not yet decided.
pub fn in_flight(committed: &Committed, context: &Context) -> BTreeSet<TopicPartition> {
    partitions_in(context.writes.entries_of(context.group), committed, context.group)
}

/// The group's partitions in these writes, and in transactions that have not ended.
fn partitions_in<'a>(
    writes: impl Iterator<Item = &'a Logged>,
    committed: &'a Committed,
    name: &str,
) -> BTreeSet<TopicPartition> {
    let partition = |entry: &Entry| match entry {
        Entry::Offset { group, partition, .. } if group == name => Some(partition.clone()),
        _ => None,
    };
    writes.filter_map(Logged::entry).chain(committed.undecided()).filter_map(partition).collect()
}

fn later(time: Timestamp, by: Duration) -> Timestamp {
    Timestamp(time.0.saturating_add(by.as_millis().try_into().unwrap_or(i64::MAX)))
}
