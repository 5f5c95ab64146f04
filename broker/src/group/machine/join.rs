//! The ways into a group: as a newcomer, as a member again, or in a static member's place.

use std::time::Duration;

use kafka_protocol::ResponseError;
use ottla_wire::offsets_topic::MemberRecord;

use super::context::Context;
use super::membership::{Group, Member, Phase, Waiting};
use super::messages::{Answer, Join};
use super::writes::{self, Waiter};
use crate::coordinator::Ticket;

/// Clients offer a handful; choosing among them takes time that grows with the square.
const MAX_PROTOCOLS: usize = 100;
/// Bounds what clients that never come back can make a group remember.
const MAX_PROMISED_IDS: usize = 10_000;

impl Group {
    pub fn join(&mut self, ticket: Ticket, join: Join, context: &mut Context) -> Result<(), ResponseError> {
        let holder =
            join.name.instance_id.as_ref().and_then(|instance| self.instances.get(instance)).cloned();
        let replaced = holder.filter(|_| join.name.id.is_empty());
        if !self.has_room_for(replaced.as_ref().unwrap_or(&join.name.id), context) {
            self.promised.remove(&join.name.id);
            self.evict(&join.name.id, "is beyond group.max.size", context);
            return Err(ResponseError::GroupMaxSizeReached);
        }
        if !self.can_speak_with(&join) {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if !join.name.id.is_empty() {
            if join.name.instance_id.is_none() && self.promised.remove(&join.name.id).is_some() {
                self.admit(ticket, join.name.id.clone(), join, context);
                return Ok(());
            }
            return self.rejoin(ticket, join, context);
        }
        let id = context.new_member_id(join.name.instance_id.as_ref().unwrap_or(&join.client_id));
        if let Some(old) = replaced.and_then(|id| self.remove(&id)) {
            self.replace(ticket, old, id, join, context);
        } else if join.name.instance_id.is_some() || !join.can_join_again {
            self.admit(ticket, id, join, context);
        } else if self.promised.len() < MAX_PROMISED_IDS {
            self.promised.insert(id.clone(), context.after_ms(join.session_timeout_ms));
            context.answer(ticket, Answer::JoinAgainAs(id));
        } else {
            return Err(ResponseError::CoordinatorLoadInProgress);
        }
        Ok(())
    }

    fn has_room_for(&self, id: &str, context: &Context) -> bool {
        // During a round only those who have joined count, so a group that is too large shrinks.
        let counts = |member: &&Member| member.has_joined() || !matches!(self.phase, Phase::Joining { .. });
        self.members.get(id).filter(counts).is_some()
            || self.members.values().filter(counts).count() < context.settings.max_size
    }

    fn can_speak_with(&self, join: &Join) -> bool {
        !join.protocol_type.is_empty()
            && (self.members.is_empty() || join.protocol_type == self.protocol_type)
            && join.protocols.len() <= MAX_PROTOCOLS
            && join.protocols.iter().any(|(name, _)| self.all_have(name))
    }

    fn admit(&mut self, ticket: Ticket, id: String, join: Join, context: &mut Context) {
        let reason = format!("member {id} joined");
        if self.members.is_empty() {
            self.protocol_type.clone_from(&join.protocol_type);
            self.leader.clone_from(&id);
        }
        self.insert(newcomer(ticket, id, join, context));
        if let Phase::Joining { deadline, gather_until: Some(until) } = &mut self.phase {
            *until = Duration::min(*deadline, context.now.uptime + context.settings.initial_rebalance_delay);
        }
        self.rebalance(&reason, context);
    }

    fn rejoin(&mut self, ticket: Ticket, join: Join, context: &mut Context) -> Result<(), ResponseError> {
        let (phase, leads) = (self.phase, join.name.id == self.leader);
        let member = self.member(&join.name)?;
        // A leader joins a stable group when it wants to assign anew, as for a new partition.
        let lost_its_answer = match phase {
            Phase::Syncing { .. } => member.protocols == join.protocols,
            Phase::Stable => member.protocols == join.protocols && !leads,
            Phase::Empty | Phase::Joining { .. } => false,
        };
        if lost_its_answer {
            member.renew_session(context);
            context.answer(ticket, Answer::Joined(self.joined(&join.name.id)));
            return Ok(());
        }
        member.protocols = join.protocols;
        member.record.session_timeout_ms = join.session_timeout_ms;
        member.record.rebalance_timeout_ms = join.rebalance_timeout_ms;
        member.wait(Waiting::Join(ticket), context);
        self.rebalance(&format!("member {} joined again", join.name.id), context);
        Ok(())
    }

    /// A restarted static member gets a new id, which fences whatever still uses the old one.
    fn replace(&mut self, ticket: Ticket, mut old: Member, id: String, join: Join, context: &mut Context) {
        old.release(Err(ResponseError::FencedInstanceId), context);
        let leader_before = self.leader.clone();
        if leader_before == old.record.id {
            self.leader.clone_from(&id);
        }
        let can_skip_assignment = join.can_skip_assignment;
        let mut member = newcomer(ticket, id.clone(), join, context);
        member.record.subscription = member.subscription(&self.protocol).cloned().unwrap_or_default();
        member.record.assignment = old.record.assignment;
        let same_topics =
            self.topics_in(&member.record.subscription) == self.topics_in(&old.record.subscription);
        self.insert(member);
        if self.phase == Phase::Stable && same_topics && self.elect_protocol() == self.protocol {
            self.store(
                Some(Waiter::Replacement { member_id: id, leader_before, can_skip_assignment }),
                context,
            );
        } else {
            self.rebalance(&format!("member {id} replaced {}", old.record.id), context);
        }
    }

    pub fn replacement_stored(
        &mut self,
        id: String,
        leader_before: String,
        can_skip_assignment: bool,
        outcome: Result<(), ResponseError>,
        context: &mut Context,
    ) {
        // If a round has begun meanwhile, its end answers the member.
        if self.phase != Phase::Stable {
            return;
        }
        let mut joined = self.joined(&id);
        if can_skip_assignment {
            joined.skip_assignment = joined.leader == id;
        } else {
            // An older client that knew it led would work out an assignment that no one gets.
            (joined.leader, joined.members) = (leader_before, Vec::new());
        }
        let reply = outcome.map(|()| Answer::Joined(joined)).map_err(writes::for_member);
        if let Some(member) = self.members.get_mut(&id).filter(|member| member.has_joined()) {
            member.release(reply, context);
        }
    }
}

fn newcomer(ticket: Ticket, id: String, join: Join, context: &Context) -> Member {
    let record = MemberRecord {
        id,
        instance_id: join.name.instance_id,
        client_id: join.client_id,
        client_host: join.client_host,
        rebalance_timeout_ms: join.rebalance_timeout_ms,
        session_timeout_ms: join.session_timeout_ms,
        ..MemberRecord::default()
    };
    Member { waiting: Some(Waiting::Join(ticket)), ..Member::new(record, join.protocols, context) }
}
