//! One group's members and generations. [`super::join`] has the ways in.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use ottla_wire::ids::Timestamp;
use ottla_wire::offsets_topic::consumer_protocol::{self, Subscription};
use ottla_wire::offsets_topic::{Entry, GroupRecord, MemberRecord};

use super::context::Context;
use super::messages::{Answer, Caller, Description, Effect, Joined, MemberName, Report, State, Sync, Synced};
use super::writes::{self, Waiter};
use crate::coordinator::Ticket;

/// How often a round looks again when only absent static members are left.
const RECHECK_MS: i32 = 1000;

/// Has the last word on a group's assignments, as the bridge does.
pub trait Arbiter {
    /// Whether a stored assignment may still be handed out.
    fn covers(&self, assignment: &[u8]) -> bool;

    /// Gives what members are to be told, in place of what their leader `proposed`.
    fn assign(&mut self, group: &Group, proposed: BTreeMap<String, Bytes>) -> BTreeMap<String, Bytes>;
}

#[derive(Debug, Default)]
pub struct Group {
    pub phase: Phase,
    /// When the phase began, if that is known.
    pub since: Option<Timestamp>,
    pub generation: i32,
    /// Empty until the first member comes; it stays when the last one leaves.
    pub protocol_type: String,
    /// Of the current generation; empty with no members.
    pub protocol: String,
    /// May name a member that has left, until the next generation.
    pub leader: String,
    /// Empty exactly in `Phase::Empty`. They have at least one protocol in common.
    pub members: BTreeMap<String, Member>,
    /// Member ids by instance id, for exactly the members that have one.
    pub instances: BTreeMap<String, String>,
    /// Ids that were handed out and not yet used to join, and when each lapses.
    pub promised: BTreeMap<String, Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Empty,
    /// Waiting for members to join. A group's first members also wait until `gather_until` for more.
    Joining {
        deadline: Duration,
        gather_until: Option<Duration>,
    },
    /// Waiting for the leader's assignment and then, once `assigned`, for the log to hold it.
    Syncing {
        assigned: bool,
    },
    Stable,
}

#[derive(Debug)]
pub struct Member {
    /// Its subscription is the one for the group's protocol.
    pub record: MemberRecord,
    pub protocols: Vec<(String, Bytes)>,
    /// A member cannot send heartbeats while it waits, so it does not expire then.
    pub waiting: Option<Waiting>,
    pub session_ends: Duration,
    /// Heartbeats alone must not keep in a member that never asks for its assignment.
    pub sync_by: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiting {
    Join(Ticket),
    Sync(Ticket),
}

impl Member {
    pub fn new(record: MemberRecord, protocols: Vec<(String, Bytes)>, context: &Context) -> Self {
        let session_ends = context.after_ms(record.session_timeout_ms);
        Self { record, protocols, waiting: None, session_ends, sync_by: None }
    }

    pub fn has_joined(&self) -> bool {
        matches!(self.waiting, Some(Waiting::Join(_)))
    }

    pub fn subscription(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|(name, _)| name == protocol).map(|(_, subscription)| subscription)
    }

    fn deadline(&self) -> Option<Duration> {
        self.waiting.is_none().then(|| self.sync_by.map_or(self.session_ends, |by| by.min(self.session_ends)))
    }

    pub fn renew_session(&mut self, context: &Context) {
        self.session_ends = context.after_ms(self.record.session_timeout_ms);
    }

    /// Answers the request that it waits on, if any, and starts its session anew.
    pub fn release(&mut self, reply: Result<Answer, ResponseError>, context: &mut Context) {
        if let Some(Waiting::Join(ticket) | Waiting::Sync(ticket)) = self.waiting.take() {
            context.effects.push(Effect::Reply(ticket, reply));
            self.renew_session(context);
        }
    }

    /// A client has given up on a request when it sends the next.
    pub fn wait(&mut self, waiting: Waiting, context: &mut Context) {
        self.release(Err(ResponseError::RebalanceInProgress), context);
        self.waiting = Some(waiting);
    }
}

impl Group {
    /// Takes up a stored generation. Every member gets a whole session to find the new coordinator.
    pub fn restore(&mut self, record: &GroupRecord, context: &mut Context) {
        self.since = record.since;
        self.generation = record.generation;
        self.protocol_type.clone_from(&record.protocol_type);
        self.protocol = record.protocol.clone().unwrap_or_default();
        self.leader = record.leader.clone().unwrap_or_default();
        for member in &record.members {
            let protocols = vec![(self.protocol.clone(), member.subscription.clone())];
            self.insert(Member::new(member.clone(), protocols, context));
            self.phase = Phase::Stable;
        }
        if self.members.len() > context.settings.max_size {
            self.rebalance("it is larger than group.max.size", context);
        }
    }

    pub fn state(&self) -> State {
        match self.phase {
            Phase::Empty => State::Empty,
            Phase::Joining { .. } => State::PreparingRebalance,
            Phase::Syncing { .. } => State::CompletingRebalance,
            Phase::Stable => State::Stable,
        }
    }

    pub fn describe(&self) -> Description {
        let stable = self.phase == Phase::Stable;
        let mut members = self.member_records();
        if !stable {
            members
                .iter_mut()
                .for_each(|member| (member.subscription, member.assignment) = Default::default());
        }
        let protocol = if stable { self.protocol.clone() } else { String::new() };
        Description { state: self.state(), protocol_type: self.protocol_type.clone(), protocol, members }
    }

    /// `None` if that cannot be told, as for a group that is not one of consumers.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<String>> {
        let mut topics = BTreeSet::new();
        for (_, subscription) in self.members.values().flat_map(|member| &member.protocols) {
            topics.extend(self.topics_in(subscription)?);
        }
        Some(topics)
    }

    pub fn topics_in(&self, subscription: &[u8]) -> Option<BTreeSet<String>> {
        let subscription = Subscription::decode(subscription).ok()?;
        (self.protocol_type == consumer_protocol::PROTOCOL_TYPE)
            .then(|| subscription.topics.into_iter().collect())
    }

    pub fn member(&mut self, name: &MemberName) -> Result<&mut Member, ResponseError> {
        match name.instance_id.as_ref().map(|instance| self.instances.get(instance)) {
            Some(None) => Err(ResponseError::UnknownMemberId),
            Some(Some(holder)) if *holder != name.id => Err(ResponseError::FencedInstanceId),
            _ => self.members.get_mut(&name.id).ok_or(ResponseError::UnknownMemberId),
        }
    }

    /// Checks that the caller is a member of this generation, and takes its call as a sign of life.
    pub fn hear_from(&mut self, caller: &Caller, context: &Context) -> Result<&mut Member, ResponseError> {
        let current = caller.generation == Some(self.generation);
        let member = self.member(&caller.name)?;
        if !current {
            return Err(ResponseError::IllegalGeneration);
        }
        member.renew_session(context);
        Ok(member)
    }

    pub fn heartbeat(&mut self, caller: &Caller, context: &Context) -> Result<(), ResponseError> {
        self.hear_from(caller, context)?;
        match self.phase {
            Phase::Joining { .. } => Err(ResponseError::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    pub fn sync(
        &mut self,
        ticket: Ticket,
        sync: Sync,
        arbiter: Option<&mut impl Arbiter>,
        context: &mut Context,
    ) -> Result<(), ResponseError> {
        let agrees = sync.protocol_type.is_none_or(|name| name == self.protocol_type)
            && sync.protocol.is_none_or(|name| name == self.protocol);
        let phase = self.phase;
        let member = self.hear_from(&sync.caller, context)?;
        if !agrees {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if matches!(phase, Phase::Joining { .. }) {
            return Err(ResponseError::RebalanceInProgress);
        }
        let is_stale = arbiter.as_ref().is_some_and(|arbiter| !arbiter.covers(&member.record.assignment));
        member.sync_by = None;
        member.wait(Waiting::Sync(ticket), context);
        match phase {
            // An earlier coordinator may have given partitions back in a round that it never stored.
            Phase::Stable if is_stale => self.rebalance("the bridge may have given partitions back", context),
            Phase::Stable => self.hand_out_assignments(context),
            Phase::Syncing { assigned: false } if sync.caller.name.id == self.leader => {
                self.assign(sync.assignments.into_iter().collect(), arbiter, context);
            }
            _ => {}
        }
        Ok(())
    }

    /// The one place where a generation's assignment is decided. Members see it once it is replicated.
    fn assign(
        &mut self,
        assignments: BTreeMap<String, Bytes>,
        arbiter: Option<&mut impl Arbiter>,
        context: &mut Context,
    ) {
        let assignments = match arbiter {
            Some(arbiter) => arbiter.assign(self, assignments),
            None => assignments,
        };
        for (id, member) in &mut self.members {
            member.record.assignment = assignments.get(id).cloned().unwrap_or_default();
        }
        self.phase = Phase::Syncing { assigned: true };
        self.store(Some(Waiter::Generation(self.generation)), context);
    }

    pub fn generation_stored(
        &mut self,
        generation: i32,
        outcome: Result<(), ResponseError>,
        context: &mut Context,
    ) {
        if generation != self.generation || self.phase != (Phase::Syncing { assigned: true }) {
            return;
        }
        if let Err(error) = outcome {
            self.release_all(writes::for_member(error), context);
            return self.rebalance(&format!("its assignment could not be stored: {error}"), context);
        }
        self.enter(Phase::Stable, "its assignment is stored", context);
        self.hand_out_assignments(context);
    }

    fn hand_out_assignments(&mut self, context: &mut Context) {
        for member in
            self.members.values_mut().filter(|member| matches!(member.waiting, Some(Waiting::Sync(_))))
        {
            let synced = Synced {
                protocol_type: self.protocol_type.clone(),
                protocol: self.protocol.clone(),
                assignment: member.record.assignment.clone(),
            };
            member.release(Ok(Answer::Synced(synced)), context);
        }
    }

    pub fn leave(&mut self, name: &MemberName, context: &mut Context) -> Result<(), ResponseError> {
        if self.promised.remove(&name.id).is_none() {
            let by_instance = name.instance_id.as_ref().filter(|_| name.id.is_empty());
            let id = match by_instance.and_then(|instance| self.instances.get(instance)) {
                Some(id) => id.clone(),
                None => self.member(name)?.record.id.clone(),
            };
            self.evict(&id, "left", context);
        }
        Ok(())
    }

    pub fn insert(&mut self, member: Member) {
        if let Some(instance) = &member.record.instance_id {
            self.instances.insert(instance.clone(), member.record.id.clone());
        }
        self.members.insert(member.record.id.clone(), member);
    }

    pub fn remove(&mut self, id: &str) -> Option<Member> {
        let member = self.members.remove(id)?;
        if let Some(instance) = &member.record.instance_id {
            self.instances.remove(instance);
        }
        Some(member)
    }

    pub fn evict(&mut self, id: &str, why: &str, context: &mut Context) {
        if let Some(mut member) = self.remove(id) {
            member.release(Err(ResponseError::UnknownMemberId), context);
            self.rebalance(&format!("member {id} {why}"), context);
        }
    }

    pub fn release_all(&mut self, error: ResponseError, context: &mut Context) {
        self.members.values_mut().for_each(|member| member.release(Err(error), context));
    }

    /// Starts a round of joining, unless one is under way.
    pub fn rebalance(&mut self, reason: &str, context: &mut Context) {
        if matches!(self.phase, Phase::Joining { .. }) {
            return;
        }
        for member in self.members.values_mut() {
            member.sync_by = None;
            if !member.has_joined() {
                member.release(Err(ResponseError::RebalanceInProgress), context);
            }
        }
        let deadline = context.after_ms(self.rebalance_timeout_ms());
        let delay = context.settings.initial_rebalance_delay;
        let gather_until = (self.phase == Phase::Empty).then(|| deadline.min(context.now.uptime + delay));
        self.enter(Phase::Joining { deadline, gather_until }, reason, context);
    }

    /// Does what is due by now, and returns when to come again. Heartbeats only make that time later.
    pub fn advance(&mut self, context: &mut Context) -> Option<Duration> {
        let now = context.now.uptime;
        self.promised.retain(|_, lapses| *lapses > now);
        for id in self.ids_where(|member| member.deadline().is_some_and(|deadline| deadline <= now)) {
            self.evict(&id, "timed out", context);
        }
        if let Phase::Joining { deadline, gather_until } = self.phase {
            let all_in = self.promised.is_empty() && self.members.values().all(Member::has_joined);
            if self.members.is_empty() || gather_until.map_or(all_in, |until| until <= now) || deadline <= now
            {
                self.end_round(context);
            }
        }
        let round = match self.phase {
            Phase::Joining { deadline, gather_until } => gather_until.or(Some(deadline)),
            _ => None,
        };
        self.members
            .values()
            .filter_map(Member::deadline)
            .chain(self.promised.values().copied())
            .chain(round)
            .min()
    }

    fn end_round(&mut self, context: &mut Context) {
        // A static member keeps its place for as long as its session lasts.
        for id in self.ids_where(|member| !member.has_joined() && member.record.instance_id.is_none()) {
            self.remove(&id);
        }
        let joined = self.ids_where(Member::has_joined);
        let Some(first) = joined.first() else {
            if !self.members.is_empty() {
                self.phase = Phase::Joining { deadline: context.after_ms(RECHECK_MS), gather_until: None };
                return;
            }
            self.generation = self.generation.checked_add(1).unwrap_or(1);
            (self.protocol, self.leader) = Default::default();
            self.enter(Phase::Empty, "no member is left", context);
            return self.store(None, context);
        };
        if !joined.contains(&self.leader) {
            self.leader.clone_from(first);
        }
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol = self.elect_protocol();
        self.enter(Phase::Syncing { assigned: false }, &format!("{} joined", joined.len()), context);
        let sync_by = context.after_ms(self.rebalance_timeout_ms());
        for member in self.members.values_mut() {
            member.record.subscription = member.subscription(&self.protocol).cloned().unwrap_or_default();
            member.sync_by = Some(sync_by);
        }
        for id in joined {
            let answer = Answer::Joined(self.joined(&id));
            self.members.entry(id).and_modify(|member| member.release(Ok(answer), context));
        }
    }

    /// Each member votes for its first choice among the protocols that all have; the leader's order breaks ties.
    pub fn elect_protocol(&self) -> String {
        let ranking = self.members.get(&self.leader).or(self.members.values().next());
        let names = ranking.into_iter().flat_map(|member| &member.protocols).map(|(name, _)| name);
        let shared: Vec<&String> = names.filter(|name| self.all_have(name)).collect();
        let choice = |member: &Member| {
            member.protocols.iter().find_map(|(name, _)| shared.iter().position(|s| *s == name))
        };
        let votes: Vec<usize> = self.members.values().filter_map(choice).collect();
        let winner =
            votes.iter().max_by_key(|index| (votes.iter().filter(|vote| vote == index).count(), !**index));
        winner.and_then(|index| shared.get(*index)).map(|name| (*name).clone()).unwrap_or_default()
    }

    pub fn all_have(&self, protocol: &str) -> bool {
        self.members.values().all(|member| member.subscription(protocol).is_some())
    }

    pub fn joined(&self, member_id: &str) -> Joined {
        Joined {
            member_id: member_id.into(),
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            members: if member_id == self.leader { self.member_records() } else { Vec::new() },
            skip_assignment: false,
        }
    }

    pub fn store(&self, waiter: Option<Waiter>, context: &mut Context) {
        let if_members = |text: &String| (!self.members.is_empty()).then(|| text.clone());
        let record = GroupRecord {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: if_members(&self.protocol),
            leader: if_members(&self.leader),
            since: self.since,
            members: self.member_records(),
        };
        context.write(vec![Entry::Group { group: context.group.into(), record: Some(record) }], waiter);
    }

    fn enter(&mut self, phase: Phase, reason: &str, context: &mut Context) {
        (self.phase, self.since) = (phase, Some(context.now.clock));
        let (group, state, generation) = (context.group.into(), self.state(), self.generation);
        context.effects.push(Effect::Report(Report::Entered {
            group,
            state,
            generation,
            reason: reason.into(),
        }));
    }

    fn rebalance_timeout_ms(&self) -> i32 {
        self.members.values().map(|member| member.record.rebalance_timeout_ms).max().unwrap_or(0)
    }

    fn member_records(&self) -> Vec<MemberRecord> {
        self.members.values().map(|member| member.record.clone()).collect()
    }

    fn ids_where(&self, condition: impl Fn(&Member) -> bool) -> Vec<String> {
        self.members.iter().filter(|(_, member)| condition(member)).map(|(id, _)| id.clone()).collect()
    }
}
