//! The decisions of the group coordinator for one partition of the offsets topic, while this broker leads it.
//!
//! [`committed`] is what the replicated log says; [`membership`] runs ahead of it, in memory.

mod bridge;
mod committed;
mod context;
mod join;
mod membership;
mod messages;
mod offsets;
#[cfg(test)]
mod tests;
mod writes;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError;
use ottla_bridge::Bridge;
use ottla_wire::ids::Topic;
use ottla_wire::offsets_topic::{GroupRecord, MAX_TEXT_BYTES};
use ottla_wire::version::ClusterVersion;

pub use crate::coordinator::{Now, Ticket};
pub use committed::Logged;
pub use messages::*;

use crate::config::GroupSettings;
use crate::coordinator::{self, Write};
use committed::Committed;
use context::Context;
use membership::{Group, Phase};
use writes::{Waiter, Writes};

#[derive(Debug)]
enum Status {
    Loading { deleted_topics: Vec<Topic> },
    Serving { next_sweep: Duration },
    Resigned,
}

#[derive(Debug)]
pub struct Machine {
    settings: GroupSettings,
    version: ClusterVersion,
    status: Status,
    committed: Committed,
    writes: Writes,
    /// While serving: the groups that are committed, and those with members, promised ids or writes.
    groups: BTreeMap<String, Slot>,
    /// Exactly the `wake` times of the slots.
    alarms: BTreeSet<(Duration, String)>,
    bridges: BTreeMap<String, Bridge>,
    last_id: u128,
    effects: Vec<Effect>,
}

/// What an event may change in a group. A change of members may move its deadlines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Touch {
    Nothing,
    Offsets,
    Members,
    /// By the bridge itself.
    Plan,
}

#[derive(Debug, Default)]
struct Slot {
    group: Group,
    /// No later than the group's next deadline.
    wake: Option<Duration>,
}

impl Machine {
    /// Member ids count up from `first_id`, which must be far from any that was used before.
    pub fn new(settings: GroupSettings, version: ClusterVersion, first_id: u128) -> Self {
        Self {
            settings,
            version,
            status: Status::Loading { deleted_topics: Vec::new() },
            committed: Committed::default(),
            writes: Writes::default(),
            groups: BTreeMap::new(),
            alarms: BTreeSet::new(),
            bridges: BTreeMap::new(),
            last_id: first_id,
            effects: Vec::new(),
        }
    }

    pub fn handle(&mut self, event: Event, now: Now) -> Vec<Effect> {
        match (event, &mut self.status) {
            (Event::Request { ticket, key: group, request }, _) => {
                if let Err(error) = self.request(ticket, &group, request, now) {
                    self.effects.push(Effect::Reply(ticket, Err(error)));
                }
            }
            (Event::Resigned, _) => self.resign(now),
            (Event::Notice(Notice::Bridged(names)), _) => self.set_bridged(names, now),
            (Event::Replay(part), Status::Loading { .. }) => {
                part.into_iter().for_each(|it| self.committed.apply(it))
            }
            (Event::Notice(Notice::TopicDeleted(topic)), Status::Loading { deleted_topics }) => {
                deleted_topics.push(topic)
            }
            (Event::Loaded, Status::Loading { deleted_topics }) => {
                let deleted_topics = std::mem::take(deleted_topics);
                self.start_serving(now);
                deleted_topics.iter().for_each(|topic| self.forget_topic(topic, now));
                self.effects
                    .extend(self.bridges.keys().cloned().map(Report::MembersChanged).map(Effect::Report));
            }
            (Event::Notice(Notice::TopicDeleted(topic)), Status::Serving { .. }) => {
                self.forget_topic(&topic, now)
            }
            (Event::Appended(id, end), Status::Serving { .. }) => {
                if let Some((Write { key: group, waiter, .. }, error)) = self.writes.appended(id, end) {
                    self.finish_write(&group, waiter, Err(error), now);
                }
                self.apply_replicated(now);
            }
            (Event::HighWatermark(offset), Status::Serving { .. }) => {
                self.writes.advance(offset);
                self.apply_replicated(now);
            }
            (Event::Tick, Status::Serving { .. }) => self.tick(now),
            _ => {}
        }
        std::mem::take(&mut self.effects)
    }

    /// The uptime at which to send [`Event::Tick`]. It may change with each event.
    pub fn deadline(&self) -> Option<Duration> {
        let Status::Serving { next_sweep } = self.status else { return None };
        let sweep = (!self.groups.is_empty()).then_some(next_sweep);
        [sweep, self.alarms.first().map(|(at, _)| *at), self.writes.deadline()].into_iter().flatten().min()
    }

    pub fn list(&self) -> Result<Vec<Listed>, ResponseError> {
        let listed = |(name, Slot { group, .. }): (&String, &Slot)| Listed {
            group: name.clone(),
            state: group.state(),
            protocol_type: group.protocol_type.clone(),
        };
        self.serving().map(|()| self.groups.iter().map(listed).collect())
    }

    fn serving(&self) -> Result<(), ResponseError> {
        match self.status {
            Status::Loading { .. } => Err(ResponseError::CoordinatorLoadInProgress),
            Status::Serving { .. } => Ok(()),
            Status::Resigned => Err(ResponseError::NotCoordinator),
        }
    }

    /// Replies or arranges for a reply, unless it returns an error.
    fn request(
        &mut self,
        ticket: Ticket,
        name: &str,
        request: Request,
        now: Now,
    ) -> Result<(), ResponseError> {
        if let Request::List = request {
            self.effects.push(Effect::Reply(ticket, Ok(Answer::Listed(self.list()?))));
            return Ok(());
        }
        self.check(name, &request)?;
        match (self.serving(), &request) {
            // Members are to sit still while their group loads, and old clients know no better answers.
            (Err(ResponseError::CoordinatorLoadInProgress), Request::Heartbeat(_)) => {
                self.effects.push(Effect::Reply(ticket, Ok(Answer::Done)));
                return Ok(());
            }
            (Err(ResponseError::CoordinatorLoadInProgress), Request::Sync(_)) => {
                return Err(ResponseError::RebalanceInProgress);
            }
            (status, _) => status?,
        }
        let known = self.groups.contains_key(name);
        let touch = match request {
            Request::Join(_) | Request::Sync(_) | Request::Leave(_) => Touch::Members,
            Request::Bridge(_) => Touch::Plan,
            _ => Touch::Nothing,
        };
        self.with_group(name, now, touch, |group, committed, bridge, context| {
            let answer = match request {
                Request::Join(join) => {
                    bridge.map_or(Ok(()), |bridge| bridge::admit_member(bridge, &join))?;
                    return check_join(&join, known, context)
                        .and_then(|()| group.join(ticket, join, context));
                }
                Request::Sync(sync) => return group.sync(ticket, sync, bridge, context),
                Request::Heartbeat(caller) => group.heartbeat(&caller, context).map(|()| Answer::Done)?,
                Request::Leave(names) => {
                    Answer::Each(names.iter().map(|name| group.leave(name, context)).collect())
                }
                Request::Commit { caller, .. } if !known && caller.generation.is_some() => {
                    return Err(ResponseError::IllegalGeneration);
                }
                Request::Commit { caller, retention, offsets } => {
                    match bridge.filter(|_| caller.generation.is_none()) {
                        Some(bridge) => bridge::admit_commit(bridge, &offsets)?,
                        None => offsets::admit(group, &caller, context)?,
                    }
                    offsets::commit(ticket, offsets, retention, Logged::Entry, context);
                    return Ok(());
                }
                Request::CommitInTransaction { caller, producer, offsets } => {
                    offsets::admit_producer(group, &caller)?;
                    offsets::commit(
                        ticket,
                        offsets,
                        None,
                        |entry| Logged::InTransaction(producer, entry),
                        context,
                    );
                    return Ok(());
                }
                Request::EndTransaction(producer, marker) => {
                    let waiter = Waiter::Client(ticket, Answer::Done);
                    context.log(vec![Logged::TransactionEnd(producer, marker)], Some(waiter));
                    return Ok(());
                }
                Request::Fetch { partitions, require_stable } => {
                    offsets::fetch(committed, context, partitions, require_stable)
                }
                Request::Bridge(seen) => {
                    let bridge = bridge.ok_or(ResponseError::GroupIdNotFound)?;
                    Answer::Bridge(bridge::plan(bridge, *seen, group, committed, context))
                }
                Request::List => return Err(ResponseError::InvalidRequest),
                Request::Describe => {
                    Answer::Description(if known { group.describe() } else { Description::default() })
                }
                Request::Delete | Request::DeleteOffsets(_) if !known => {
                    return Err(ResponseError::GroupIdNotFound);
                }
                Request::Delete => return offsets::delete_group(ticket, group, committed, context),
                Request::DeleteOffsets(partitions) => {
                    return offsets::delete_offsets(ticket, &partitions, group, committed, context);
                }
            };
            context.answer(ticket, answer);
            Ok(())
        })
    }

    fn check(&self, name: &str, request: &Request) -> Result<(), ResponseError> {
        // Old clients commit under the empty name, so its offsets can be reached but it has no members.
        let (needs_name, member) = match request {
            Request::Join(Join { name, .. })
            | Request::Sync(Sync { caller: Caller { name, .. }, .. })
            | Request::Heartbeat(Caller { name, .. }) => (true, Some(name)),
            Request::Commit { caller, .. } | Request::CommitInTransaction { caller, .. } => {
                (false, Some(&caller.name))
            }
            Request::Leave(_) | Request::DeleteOffsets(_) => (true, None),
            Request::Fetch { .. }
            | Request::Describe
            | Request::Delete
            | Request::List
            | Request::EndTransaction(..)
            | Request::Bridge(_) => (false, None),
        };
        if name.len() > MAX_TEXT_BYTES || (needs_name && name.is_empty()) {
            return Err(ResponseError::InvalidGroupId);
        }
        if member.is_some_and(|name| name.instance_id.is_some())
            && !GroupRecord::keeps_static_members(self.version)
        {
            return Err(ResponseError::UnsupportedVersion);
        }
        Ok(())
    }

    /// Lets `act` work on a group, which is made if it is missing and dropped if nothing is left of it.
    fn with_group<T>(
        &mut self,
        name: &str,
        now: Now,
        touch: Touch,
        act: impl FnOnce(&mut Group, &Committed, Option<&mut Bridge>, &mut Context) -> T,
    ) -> T {
        let Self { settings, version, committed, writes, groups, alarms, bridges, last_id, effects, .. } =
            self;
        let bridge = bridges.get_mut(name);
        let is_bridged = bridge.is_some();
        let mut context = Context { now, group: name, settings, version: *version, writes, effects, last_id };
        let was_known = groups.contains_key(name);
        let Slot { group, wake } = groups.entry(name.into()).or_default();
        let before = (group.phase, group.members.len());
        let result = act(group, committed, bridge, &mut context);
        if matches!(touch, Touch::Members | Touch::Plan) {
            let next = group.advance(&mut context);
            if let Some(before) = std::mem::replace(wake, next) {
                alarms.remove(&(before, name.into()));
            }
            alarms.extend(next.map(|next| (next, name.into())));
        }
        let report = match touch {
            _ if !is_bridged => None,
            _ if touch == Touch::Members || before != (group.phase, group.members.len()) => {
                Some(Report::MembersChanged(name.into()))
            }
            Touch::Offsets => Some(Report::OffsetsChanged(name.into())),
            _ => None,
        };
        effects.extend(report.map(Effect::Report));
        let is_being_written = || match name {
            // Markers are written under the empty name, and make no group of it.
            "" => writes.entries_of(name).any(|entry| !matches!(entry, Logged::TransactionEnd(..))),
            _ => writes.involve(name),
        };
        if group.phase == Phase::Empty
            && group.promised.is_empty()
            && !committed.holds(name)
            && !is_being_written()
        {
            let (generation, reason) = (group.generation, "nothing of it is stored".into());
            let dead = || Report::Entered { group: name.into(), state: State::Dead, generation, reason };
            effects.extend(was_known.then(dead).map(Effect::Report));
            groups.remove(name);
        }
        result
    }

    fn set_bridged(&mut self, names: BTreeSet<String>, now: Now) {
        let ended: Vec<_> = self.bridges.extract_if(.., |name, _| !names.contains(name)).collect();
        for (name, bridge) in ended {
            if self.serving().is_ok() {
                self.with_group(&name, now, Touch::Members, |group, _, _, context| {
                    bridge::end(&bridge, group, context)
                });
            }
        }
        names.into_iter().for_each(|name| _ = self.bridges.entry(name).or_default());
    }

    fn start_serving(&mut self, now: Now) {
        self.status = Status::Serving { next_sweep: now.uptime + self.settings.retention_check_interval };
        let stored: Vec<_> =
            self.committed.groups().map(|(name, record)| (name.to_owned(), record.cloned())).collect();
        for (name, record) in stored {
            self.with_group(&name, now, Touch::Members, |group, _, _, context| {
                record.map(|record| group.restore(&record, context))
            });
        }
    }

    fn apply_replicated(&mut self, now: Now) {
        while let Some(Write { key: group, entries, waiter, .. }) = self.writes.pop_replicated() {
            let decided = match entries.first() {
                Some(Logged::TransactionEnd(producer, _)) => {
                    self.committed.groups_in_transaction(producer.id)
                }
                _ => BTreeSet::new(),
            };
            entries.into_iter().for_each(|logged| self.committed.apply(logged));
            decided.iter().for_each(|name| self.finish_write(name, None, Ok(()), now));
            self.finish_write(&group, waiter, Ok(()), now);
        }
    }

    fn finish_write(
        &mut self,
        name: &str,
        waiter: Option<Waiter>,
        outcome: Result<(), ResponseError>,
        now: Now,
    ) {
        let touch =
            if matches!(waiter, None | Some(Waiter::Client(..))) { Touch::Offsets } else { Touch::Members };
        self.with_group(name, now, touch, |group, _, _, context| match (waiter, outcome) {
            (None, _) => {}
            (Some(Waiter::Client(ticket, answer)), Ok(())) => context.answer(ticket, answer),
            (Some(Waiter::Client(ticket, _)), Err(error)) => {
                context.refuse(ticket, writes::for_client(error))
            }
            (Some(Waiter::Generation(generation)), _) => {
                group.generation_stored(generation, outcome, context)
            }
            (Some(Waiter::Replacement { member_id, leader_before, can_skip_assignment }), _) => {
                group.replacement_stored(member_id, leader_before, can_skip_assignment, outcome, context);
            }
        });
    }

    fn tick(&mut self, now: Now) {
        while let Some((group, waiter)) = self.writes.pop_late(now.uptime) {
            self.finish_write(&group, waiter, Err(ResponseError::RequestTimedOut), now);
        }
        let due: Vec<String> =
            self.alarms.iter().take_while(|(at, _)| *at <= now.uptime).map(|(_, g)| g.clone()).collect();
        due.iter().for_each(|name| self.with_group(name, now, Touch::Members, |_, _, _, _| ()));
        if let Status::Serving { next_sweep } = &mut self.status
            && *next_sweep <= now.uptime
        {
            *next_sweep = now.uptime + self.settings.retention_check_interval;
            self.each_group(now, |group, committed, context| offsets::sweep(group, committed, context));
        }
    }

    fn forget_topic(&mut self, topic: &Topic, now: Now) {
        self.each_group(now, |_, committed, context| offsets::forget_topic(topic, committed, context));
    }

    fn resign(&mut self, now: Now) {
        self.each_group(now, |group, _, context| group.release_all(ResponseError::NotCoordinator, context));
        while let Some(write) = self.writes.remove(0) {
            if let Some(Waiter::Client(ticket, _)) = write.waiter {
                self.effects.push(Effect::Reply(ticket, Err(ResponseError::NotCoordinator)));
            }
        }
        self.status = Status::Resigned;
    }

    fn each_group(&mut self, now: Now, act: impl Fn(&mut Group, &Committed, &mut Context)) {
        for name in self.groups.keys().cloned().collect::<Vec<_>>() {
            self.with_group(&name, now, Touch::Nothing, |group, committed, _, context| {
                act(group, committed, context)
            });
        }
    }
}

impl coordinator::Machine for Machine {
    type Request = Request;
    type Answer = Answer;
    type Notice = Notice;
    type Entry = Logged;
    type Logged = Logged;
    type Report = Report;

    fn handle(&mut self, event: Event, now: Now) -> Vec<Effect> {
        self.handle(event, now)
    }

    fn deadline(&self) -> Option<Duration> {
        self.deadline()
    }
}

fn check_join(join: &Join, group_is_known: bool, context: &Context) -> Result<(), ResponseError> {
    let allowed = context.settings.min_session_timeout..=context.settings.max_session_timeout;
    if !u64::try_from(join.session_timeout_ms).is_ok_and(|ms| allowed.contains(&Duration::from_millis(ms))) {
        return Err(ResponseError::InvalidSessionTimeout);
    }
    if !group_is_known && !join.name.id.is_empty() {
        return Err(ResponseError::UnknownMemberId);
    }
    // One member whose names cannot be stored would keep the whole group from ever being stored.
    let protocols = join.protocols.iter().map(|(name, _)| name);
    let mut names = protocols.chain(&join.name.instance_id).chain([&join.protocol_type, &join.client_id]);
    if names.any(|name| name.len() > MAX_TEXT_BYTES) {
        return Err(ResponseError::InvalidRequest);
    }
    Ok(())
}
