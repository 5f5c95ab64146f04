//! The coordinator as the host of a bridge: it shows the bridge the group, and has the last word on assignments.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use ottla_bridge::{Bridge, Member, Members, Offsets, Plan, Seen, assigned};
use ottla_wire::ids::Offset;
use ottla_wire::offsets_topic::consumer_protocol::PROTOCOL_TYPE;

use super::committed::Committed;
use super::context::Context;
use super::membership::{self, Arbiter, Group, Phase};
use super::messages::{Join, NewOffset};
use super::offsets;

fn members(group: &Group) -> Members {
    let shown = |(id, member): (&String, &membership::Member)| {
        let key = member.record.instance_id.as_ref().unwrap_or(id);
        let mut shown = Member::joining(key, member.protocols.iter().map(|(_, blob)| blob));
        if !member.has_joined() && group.phase != (Phase::Syncing { assigned: false }) {
            shown.hand(assigned(&member.record.assignment));
        }
        (id.clone(), shown)
    };
    group.members.iter().map(shown).collect()
}

pub fn admit_member(bridge: &Bridge, join: &Join) -> Result<(), ResponseError> {
    let member = Member::joining("", join.protocols.iter().map(|(_, blob)| blob));
    let refused = join.protocol_type != PROTOCOL_TYPE || !bridge.fits(&member) && join.name.id.is_empty();
    if refused { Err(ResponseError::InconsistentGroupProtocol) } else { Ok(()) }
}

/// Old consumers commit without being members. What is ours is not theirs to commit.
pub fn admit_commit(bridge: &Bridge, offsets: &[NewOffset]) -> Result<(), ResponseError> {
    if !bridge.has_looked() {
        // An earlier coordinator may have left claims.
        Err(ResponseError::CoordinatorLoadInProgress)
    } else if offsets.iter().any(|new| bridge.holds(&new.partition)) {
        Err(ResponseError::UnknownMemberId)
    } else {
        Ok(())
    }
}

/// Carries out the plan's commits and its rebalance. The rest is the shell's.
pub fn plan(
    bridge: &mut Bridge,
    seen: Seen,
    group: &mut Group,
    committed: &Committed,
    context: &mut Context,
) -> Plan {
    let stored = committed.offsets(context.group);
    let offsets = &Offsets {
        committed: stored
            .filter_map(|(id, it)| Some((id.clone(), Offset::from_wire(it.offset.0)?)))
            .collect(),
        undecided: offsets::in_flight(committed, context),
    };
    let is_at_rest = matches!(group.phase, Phase::Stable | Phase::Empty);
    let shown = ottla_bridge::Group { members: &members(group), is_at_rest, offsets };
    let mut plan = bridge.plan(seen, &shown, context.now.uptime);
    let commits = std::mem::take(&mut plan.commits).into_iter().map(|(partition, offset)| NewOffset {
        partition,
        offset,
        leader_epoch: None,
        metadata: String::new(),
        committed_at: None,
    });
    if commits.len() > 0 {
        context.write(offsets::entries(commits.collect(), None, context), None);
    }
    plan.rebalance.take().inspect(|reason| group.rebalance(reason, context));
    plan
}

/// When the bridge is taken away, the members' own assignor must have the last word.
pub fn end(bridge: &Bridge, group: &mut Group, context: &mut Context) {
    if !group.members.is_empty() && bridge.has_overruled() {
        group.rebalance("its bridge has ended", context);
    }
}

impl Arbiter for Bridge {
    fn covers(&self, assignment: &[u8]) -> bool {
        assigned(assignment).iter().all(|id| self.holds(id))
    }

    fn assign(&mut self, group: &Group, proposed: BTreeMap<String, Bytes>) -> BTreeMap<String, Bytes> {
        self.assign(&members(group), proposed)
    }
}
