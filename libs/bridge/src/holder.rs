//! The bridge's host on a broker that knows no bridge: one static member that leads the group. No I/O.
//!
//! Its shell has two loops. One makes each [`Call`] to the coordinator. The other takes the bridge up in ZooKeeper
//! and asks for plans. A join with no member id fences earlier holders at the coordinator, and taking the bridge up
//! fences them in ZooKeeper. A holder leads only on a reading that began after both, in that order.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use ottla_wire::offsets_topic::MemberRecord;
use ottla_wire::offsets_topic::consumer_protocol::{Assignment, Subscription};
use ottla_zk_schema::ottla::bridge::Seat;

use crate::{Bridge, Group, Member, Members, Offsets, Plan, Seen, assigned};

pub const INSTANCE_ID: &str = "ottla-bridge";
/// The holder offers them all, and ignores what they mean.
pub const ASSIGNORS: [&str; 6] =
    ["range", "roundrobin", "sticky", "cooperative-sticky", "RoundRobinAssigner", "rack-affinity"];
/// The first is the most that Kafka allows by default. A holder that is refused one tries the next.
pub const SESSIONS: [Duration; 6] = {
    let seconds = Duration::from_secs;
    [seconds(1800), seconds(900), seconds(300), seconds(60), seconds(30), seconds(10)]
};
/// The user data of the holder's own assignment. It shows that a holder made the assignment, and while it is there
/// Kafka 4 refuses members of the consumer protocol, which would take partitions with no word to the leader.
const MARK: &[u8] = b"ottla-bridge";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Call {
    /// `session` is the rebalance timeout too, or a round would end without an absent holder.
    Join {
        member_id: String,
        session: Duration,
        subscription: Bytes,
    },
    Sync {
        seat: Seat,
        assignments: Vec<(String, Bytes)>,
    },
    Describe,
    /// LeaveGroup for other members.
    Evict(Vec<MemberRecord>),
    Heartbeat(Seat),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Heard {
    /// Only the leader is told the members.
    Joined {
        member_id: String,
        generation: i32,
        leader: String,
        members: Vec<MemberRecord>,
    },
    Synced(Bytes),
    Described {
        is_stable: bool,
        members: Vec<MemberRecord>,
    },
    Done,
}

#[derive(Debug, Default)]
enum Stage {
    #[default]
    Joining,
    /// The members are known as they joined.
    Leading,
    /// It has taken an earlier holder's place, or is new to a group that has a leader.
    Arriving,
    /// An earlier holder's assignment stands, and the members must be read from the coordinator.
    Adopting,
    /// Another member leads.
    Outranked,
    Evicting(Vec<MemberRecord>),
    /// The coordinator has stored the assignment, so no failover can bring an older one back. Only now may a claim
    /// be released.
    Stable,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Fencing {
    #[default]
    Due,
    Done,
    /// The znodes have been read since.
    Read,
}

#[derive(Debug)]
pub struct Holder {
    bridge: Bridge,
    stage: Stage,
    fencing: Fencing,
    seat: Option<Seat>,
    /// As ZooKeeper has it, for the gateway and for `cutover`.
    recorded: Option<Seat>,
    members: Members,
    /// It subscribes to all that the group reads, or Kafka would let the old side's offsets expire.
    topics: BTreeSet<String>,
    wants_round: bool,
    /// An index into [`SESSIONS`].
    session: usize,
}

impl Default for Holder {
    fn default() -> Self {
        let (stage, fencing, seat, recorded, members, topics) = Default::default();
        let bridge = Bridge::without_assignor();
        Self { bridge, stage, fencing, seat, recorded, members, topics, wants_round: false, session: 0 }
    }
}

fn others(members: Vec<MemberRecord>) -> impl Iterator<Item = MemberRecord> {
    members.into_iter().filter(|member| member.instance_id.as_deref() != Some(INSTANCE_ID))
}

fn member(record: &MemberRecord) -> (String, Member) {
    let key = record.instance_id.as_ref().unwrap_or(&record.id);
    (record.id.clone(), Member::joining(key, [&record.subscription]))
}

fn own_assignment() -> Bytes {
    Assignment::default().encode_with(Some(MARK)).unwrap_or_default()
}

impl Holder {
    /// Its member id and generation, which the shell writes to the bridge's znode as it takes the bridge up.
    pub fn seat(&self) -> Option<&Seat> {
        self.seat.as_ref()
    }

    /// `Some` while it leads, and no round is known to be under way.
    pub fn stable_seat(&self) -> Option<&Seat> {
        self.seat.as_ref().filter(|_| matches!(self.stage, Stage::Stable))
    }

    pub fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    /// Whether members are about to join again by themselves, having let partitions go.
    pub fn expects_round(&self) -> bool {
        self.members.values().any(|member| member.reading != member.handed)
    }

    pub fn must_take_up(&self) -> bool {
        self.fencing == Fencing::Due || self.recorded != self.seat
    }

    /// The bridge has been taken up, with what [`Self::seat`] gave before that began.
    pub fn taken_up(&mut self, seat: Option<Seat>) {
        if self.fencing == Fencing::Due && seat == self.seat {
            self.fencing = Fencing::Done;
        }
        self.recorded = seat;
    }

    /// `offsets` are the topic's, with the [`Self::stable_seat`] from before they were read. The plan's commits are to
    /// be made in that seat.
    pub fn plan(&mut self, seen: Seen, offsets: Option<(&Seat, &Offsets)>, now: Duration) -> Plan {
        if self.fencing == Fencing::Done {
            self.fencing = Fencing::Read;
        }
        for id in seen.offsets.keys() {
            self.wants_round |=
                !self.topics.contains(id.topic.as_str()) && self.topics.insert(id.topic.to_string());
        }
        let Some((_, offsets)) = offsets.filter(|(seat, _)| self.stable_seat() == Some(seat)) else {
            self.bridge.look(seen);
            return Plan::default();
        };
        let plan = self.bridge.plan(seen, &Group { members: &self.members, is_at_rest: true, offsets }, now);
        self.wants_round |= plan.rebalance.is_some();
        plan
    }

    /// What to ask the coordinator next. `None` until the other loop has done its part. Each call is to be followed
    /// by [`Self::hear`], but for a heartbeat, which may be left out until it is due.
    pub fn call(&mut self) -> Option<Call> {
        if self.fencing != Fencing::Read {
            return None;
        }
        // A leader that joins again starts a round.
        if matches!(self.stage, Stage::Stable) && self.wants_round {
            self.stage = Stage::Joining;
        }
        Some(match (&self.stage, self.seat.clone()) {
            (Stage::Joining, seat) | (_, seat @ None) => {
                self.wants_round = false;
                let subscription = Subscription { topics: self.topics.iter().cloned().collect() };
                Call::Join {
                    member_id: seat.map(|seat| seat.member_id).unwrap_or_default(),
                    session: SESSIONS[self.session],
                    // With version 0 a cooperative librdkafka crashes if it leads.
                    subscription: subscription.encode_owning_nothing().unwrap_or_default(),
                }
            }
            (Stage::Leading, Some(seat)) => {
                let mut assignments = self.bridge.assign(&self.members, Default::default());
                for (id, member) in &mut self.members {
                    member.hand(assignments.get(id).map(|blob| assigned(blob)).unwrap_or_default());
                }
                assignments.insert(seat.member_id.clone(), own_assignment());
                Call::Sync { seat, assignments: assignments.into_iter().collect() }
            }
            (Stage::Arriving, Some(seat)) => Call::Sync { seat, assignments: Vec::new() },
            (Stage::Adopting | Stage::Outranked, _) => Call::Describe,
            (Stage::Evicting(members), _) => Call::Evict(members.clone()),
            (Stage::Stable, Some(seat)) => Call::Heartbeat(seat),
        })
    }

    /// A call that got no answer counts as `NotCoordinator`.
    pub fn hear(&mut self, answer: Result<Heard, ResponseError>) {
        self.stage = match (std::mem::take(&mut self.stage), answer) {
            (_, Ok(Heard::Joined { member_id, generation, leader, members })) => {
                let (is_new, leads) = (self.seat.is_none(), leader == member_id);
                let session_ms = SESSIONS[self.session].as_millis() as u64;
                self.seat = Some(Seat { member_id, generation, session_ms });
                self.fencing = if is_new { Fencing::Due } else { self.fencing };
                self.members = others(members).map(|record| member(&record)).collect();
                match (leads, is_new) {
                    (true, _) => Stage::Leading,
                    (false, true) => Stage::Arriving,
                    (false, false) => Stage::Outranked,
                }
            }
            (Stage::Leading, Ok(Heard::Synced(_))) => Stage::Stable,
            (Stage::Arriving, Ok(Heard::Synced(assignment))) if assignment == own_assignment() => {
                Stage::Adopting
            }
            (Stage::Adopting, Ok(Heard::Described { is_stable: true, members })) => {
                let adopt = |record: MemberRecord| {
                    let (id, mut member) = member(&record);
                    member.hand(assigned(&record.assignment));
                    (id, member)
                };
                self.members = others(members).map(adopt).collect();
                Stage::Stable
            }
            // Kafka passes the lead on at will, so it is sure to be ours only with nobody else there.
            (Stage::Outranked, Ok(Heard::Described { members, .. })) => {
                let members: Vec<_> = others(members).collect();
                if members.is_empty() { Stage::Joining } else { Stage::Evicting(members) }
            }
            (Stage::Stable, Ok(_)) => Stage::Stable,
            (_, Ok(_) | Err(RebalanceInProgress | IllegalGeneration)) => Stage::Joining,
            (_, Err(InvalidSessionTimeout)) => {
                self.session = (self.session + 1).min(SESSIONS.len() - 1);
                Stage::Joining
            }
            // The bridge may have ended, or be another holder's.
            (_, Err(UnknownMemberId | FencedInstanceId)) => {
                (self.seat, self.fencing, self.members) = Default::default();
                Stage::Joining
            }
            (Stage::Stable, Err(_)) => {
                // A new coordinator knows only the assignor that was chosen, and would refuse members with another.
                self.wants_round |= self.members.is_empty();
                Stage::Stable
            }
            (_, Err(_)) => Stage::Joining,
        };
    }
}
