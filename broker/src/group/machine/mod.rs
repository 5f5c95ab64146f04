//! The decisions of the coordinator for one partition of the offsets topic, for one spell as its leader.
//!
//! An [`Event`] and the time go in, and [`Effect`]s come out, to be carried out in their order. The
//! same events give the same effects. Every request gets exactly one reply.
//!
//! The [`ledger`] is what the replicated log says; [`membership`] runs ahead of it, in memory.

pub mod bridge;
mod join;
mod ledger;
mod membership;
mod messages;
mod offsets;
#[cfg(test)]
mod tests;
mod turn;
mod writes;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError;
use ottla_wire::ids::{Offset, Timestamp, Topic};
use ottla_wire::offsets_topic::{Entry, GroupRecord, MAX_TEXT_BYTES};
use ottla_wire::version::ClusterVersion;

pub use ledger::Logged;
pub use messages::*;
pub use writes::WriteId;

use crate::config::GroupSettings;
use bridge::Bridge;
use ledger::Ledger;
use membership::{Group, Phase};
use turn::Turn;
use writes::{Waiter, Write, Writes};

/// Timeouts go by `uptime`, so that setting the clock ends no session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    pub uptime: Duration,
    pub clock: Timestamp,
}

/// Pairs a reply with its request. The caller chooses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    /// The next part of the log, which is read to its end before `Loaded`.
    Replay(Vec<Logged>),
    Loaded,
    Request {
        ticket: Ticket,
        group: String,
        request: Request,
    },
    /// The offset after a write's last record, or why the log took none of it.
    Appended(WriteId, Result<Offset, ResponseError>),
    HighWatermark(Offset),
    TopicDeleted(Topic),
    /// Every group of the cluster that is bridged. It must come before `Loaded`, and with each change.
    Bridged(BTreeSet<String>),
    /// [`Machine::deadline`] has come.
    Tick,
    /// This broker no longer leads the partition. The next spell needs a new machine.
    Resigned,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    Reply(Ticket, Reply),
    /// Append all of these or none, after every earlier write, and report with [`Event::Appended`].
    Append(WriteId, Vec<Entry>),
    /// For the operator's log.
    Entered {
        group: String,
        state: State,
        generation: i32,
        reason: String,
    },
}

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
    ledger: Ledger,
    writes: Writes,
    /// While serving: the groups in the ledger, and those with members, promised ids or writes.
    groups: BTreeMap<String, Slot>,
    /// Exactly the `wake` times of the slots.
    alarms: BTreeSet<(Duration, String)>,
    bridges: BTreeMap<String, Bridge>,
    last_id: u128,
    effects: Vec<Effect>,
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
            ledger: Ledger::default(),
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
            (Event::Request { ticket, group, request }, _) => {
                if let Err(error) = self.request(ticket, &group, request, now) {
                    self.effects.push(Effect::Reply(ticket, Err(error)));
                }
            }
            (Event::Resigned, _) => self.resign(now),
            (Event::Bridged(names), _) => self.set_bridged(names, now),
            (Event::Replay(part), Status::Loading { .. }) => {
                part.into_iter().for_each(|it| self.ledger.apply(it))
            }
            (Event::TopicDeleted(topic), Status::Loading { deleted_topics }) => deleted_topics.push(topic),
            (Event::Loaded, Status::Loading { deleted_topics }) => {
                let deleted_topics = std::mem::take(deleted_topics);
                self.start_serving(now);
                deleted_topics.iter().for_each(|topic| self.forget_topic(topic, now));
            }
            (Event::TopicDeleted(topic), Status::Serving { .. }) => self.forget_topic(&topic, now),
            (Event::Appended(id, end), Status::Serving { .. }) => {
                if let Some((Write { group, waiter, .. }, error)) = self.writes.appended(id, end) {
                    self.settle(&group, waiter, Err(error), now);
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
        let moves_deadlines =
            matches!(request, Request::Join(_) | Request::Sync(_) | Request::Leave(_) | Request::Bridge(_));
        self.turn(name, now, moves_deadlines, |group, ledger, turn| {
            let answer = match request {
                Request::Join(join) => {
                    turn.bridge.as_ref().map_or(Ok(()), |bridge| bridge.admit_member(&join))?;
                    return check_join(&join, known, turn).and_then(|()| group.join(ticket, join, turn));
                }
                Request::Sync(sync) => return group.sync(ticket, sync, turn),
                Request::Heartbeat(caller) => group.heartbeat(&caller, turn).map(|()| Answer::Done)?,
                Request::Leave(names) => {
                    Answer::Each(names.iter().map(|name| group.leave(name, turn)).collect())
                }
                Request::Commit { caller, .. } if !known && caller.generation.is_some() => {
                    return Err(ResponseError::IllegalGeneration);
                }
                Request::Commit { caller, retention, offsets } => {
                    return offsets::admit(group, &caller, &offsets, turn)
                        .map(|()| offsets::commit(ticket, offsets, retention, turn));
                }
                Request::Fetch { partitions, require_stable } => {
                    offsets::fetch(ledger, name, partitions, require_stable)
                }
                Request::Bridge(seen) => {
                    let bridge = turn.bridge.take().ok_or(ResponseError::GroupIdNotFound)?;
                    Answer::Bridge(bridge.plan(*seen, group, ledger, turn))
                }
                Request::Describe => {
                    Answer::Description(if known { group.describe() } else { Description::default() })
                }
                Request::Delete | Request::DeleteOffsets(_) if !known => {
                    return Err(ResponseError::GroupIdNotFound);
                }
                Request::Delete => return offsets::delete_group(ticket, group, ledger, turn),
                Request::DeleteOffsets(partitions) => {
                    return offsets::delete_offsets(ticket, &partitions, group, ledger, turn);
                }
            };
            turn.answer(ticket, answer);
            Ok(())
        })
    }

    fn check(&self, name: &str, request: &Request) -> Result<(), ResponseError> {
        // Old clients commit under the empty name, so its offsets can be reached but it has no members.
        let (needs_name, member) = match request {
            Request::Join(Join { name, .. })
            | Request::Sync(Sync { caller: Caller { name, .. }, .. })
            | Request::Heartbeat(Caller { name, .. }) => (true, Some(name)),
            Request::Commit { caller, .. } => (false, Some(&caller.name)),
            Request::Leave(_) | Request::DeleteOffsets(_) => (true, None),
            Request::Fetch { .. } | Request::Describe | Request::Delete | Request::Bridge(_) => (false, None),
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
    fn turn<T>(
        &mut self,
        name: &str,
        now: Now,
        moves_deadlines: bool,
        act: impl FnOnce(&mut Group, &Ledger, &mut Turn) -> T,
    ) -> T {
        let Self { settings, version, ledger, writes, groups, alarms, bridges, last_id, effects, .. } = self;
        let bridge = bridges.get_mut(name);
        let mut turn =
            Turn { now, group: name, settings, version: *version, writes, effects, last_id, bridge };
        let was_known = groups.contains_key(name);
        let Slot { group, wake } = groups.entry(name.into()).or_default();
        let result = act(group, ledger, &mut turn);
        if moves_deadlines {
            let next = group.advance(&mut turn);
            if let Some(before) = std::mem::replace(wake, next) {
                alarms.remove(&(before, name.into()));
            }
            alarms.extend(next.map(|next| (next, name.into())));
        }
        if group.phase == Phase::Empty
            && group.promised.is_empty()
            && !ledger.holds(name)
            && !writes.involve(name)
        {
            let (generation, reason) = (group.generation, "nothing of it is stored".into());
            effects.extend(was_known.then(|| Effect::Entered {
                group: name.into(),
                state: State::Dead,
                generation,
                reason,
            }));
            groups.remove(name);
        }
        result
    }

    fn set_bridged(&mut self, names: BTreeSet<String>, now: Now) {
        let ended: Vec<_> = self.bridges.extract_if(.., |name, _| !names.contains(name)).collect();
        for (name, bridge) in ended {
            if self.serving().is_ok() {
                self.turn(&name, now, true, |group, _, turn| bridge.end(group, turn));
            }
        }
        names.into_iter().for_each(|name| _ = self.bridges.entry(name).or_default());
    }

    fn start_serving(&mut self, now: Now) {
        self.status = Status::Serving { next_sweep: now.uptime + self.settings.retention_check_interval };
        let stored: Vec<_> =
            self.ledger.groups().map(|(name, record)| (name.to_owned(), record.cloned())).collect();
        for (name, record) in stored {
            self.turn(&name, now, true, |group, _, turn| record.map(|record| group.restore(&record, turn)));
        }
    }

    fn apply_replicated(&mut self, now: Now) {
        while let Some(Write { group, entries, waiter, .. }) = self.writes.pop_replicated() {
            entries.into_iter().for_each(|entry| self.ledger.apply(Logged::Entry(entry)));
            self.settle(&group, waiter, Ok(()), now);
        }
    }

    fn settle(&mut self, name: &str, waiter: Option<Waiter>, outcome: Result<(), ResponseError>, now: Now) {
        let moves_deadlines = !matches!(waiter, None | Some(Waiter::Client(..)));
        self.turn(name, now, moves_deadlines, |group, _, turn| match (waiter, outcome) {
            (None, _) => {}
            (Some(Waiter::Client(ticket, answer)), Ok(())) => turn.answer(ticket, answer),
            (Some(Waiter::Client(ticket, _)), Err(error)) => turn.refuse(ticket, writes::for_client(error)),
            (Some(Waiter::Generation(generation)), _) => group.generation_stored(generation, outcome, turn),
            (Some(Waiter::Replacement { member_id, leader_before, can_skip_assignment }), _) => {
                group.replacement_stored(member_id, leader_before, can_skip_assignment, outcome, turn);
            }
        });
    }

    fn tick(&mut self, now: Now) {
        while let Some((group, waiter)) = self.writes.pop_late(now.uptime) {
            self.settle(&group, waiter, Err(ResponseError::RequestTimedOut), now);
        }
        let due: Vec<String> =
            self.alarms.iter().take_while(|(at, _)| *at <= now.uptime).map(|(_, g)| g.clone()).collect();
        due.iter().for_each(|name| self.turn(name, now, true, |_, _, _| ()));
        if let Status::Serving { next_sweep } = &mut self.status
            && *next_sweep <= now.uptime
        {
            *next_sweep = now.uptime + self.settings.retention_check_interval;
            self.each_group(now, |group, ledger, turn| offsets::sweep(group, ledger, turn));
        }
    }

    fn forget_topic(&mut self, topic: &Topic, now: Now) {
        self.each_group(now, |_, ledger, turn| offsets::forget_topic(topic, ledger, turn));
    }

    fn resign(&mut self, now: Now) {
        self.each_group(now, |group, _, turn| group.release_all(ResponseError::NotCoordinator, turn));
        while let Some(write) = self.writes.remove(0) {
            if let Some(Waiter::Client(ticket, _)) = write.waiter {
                self.effects.push(Effect::Reply(ticket, Err(ResponseError::NotCoordinator)));
            }
        }
        self.status = Status::Resigned;
    }

    fn each_group(&mut self, now: Now, act: impl Fn(&mut Group, &Ledger, &mut Turn)) {
        for name in self.groups.keys().cloned().collect::<Vec<_>>() {
            self.turn(&name, now, false, &act);
        }
    }
}

fn check_join(join: &Join, group_is_known: bool, turn: &Turn) -> Result<(), ResponseError> {
    let allowed = turn.settings.min_session_timeout..=turn.settings.max_session_timeout;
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
