//! The bridge's decisions: how a group's new members share it with consumers that ZooKeeper coordinates.
//!
//! To the old consumers each member is one more of their kind: it has a *stand-in* under `ids`, and its
//! partitions have *claims* under `owners`. Members are given only partitions whose claim is confirmed.
//!
//! The shell shows the machine the group's znodes whenever they or the group change, and is told what to do.
//! All that matters is in those znodes and in the log, so a new coordinator simply carries on.

mod claims;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use ottla_wire::ids::{Topic, TopicPartition};
use ottla_wire::offsets_topic::consumer_protocol::{Assignment, PROTOCOL_TYPE, Subscription};
use ottla_zk_schema::ottla::bridge::{STAND_IN_PREFIX, is_stand_in};
use ottla_zk_schema::rebalance::{self, Strategy, Threads};

use super::context::Context;
use super::membership::{Arbiter, Group, Member, Phase};
use super::messages::{Join, NewOffset};
pub use super::znodes::{Change, OffsetZnode, Owner, Plan, Seen};

/// How long members wait for the rest of their share, before they are given the part that is ready.
const GATHER: Duration = Duration::from_secs(1);
/// A cooperative member joins again by itself once it has let go. One that does not is asked to.
const LETTING_GO: Duration = Duration::from_secs(5);
const MAX_NAME_CHARS: usize = 80;

type Partitions = BTreeSet<TopicPartition>;

#[derive(Debug, Default)]
pub struct Bridge {
    seen: Option<Seen>,
    /// Who the old consumers will work out is to own each partition, stand-ins included.
    shares: BTreeMap<TopicPartition, String>,
    /// What the members' own assignor gave out and was not allowed to. `None` if it was not heeded.
    withheld: Option<Partitions>,
    /// Since when the members have had less than they could, and more than they were given.
    short_since: Option<Duration>,
    clinging_since: Option<Duration>,
    stranding: claims::Stranding,
}

/// A member as the old consumers see it.
#[derive(Debug)]
struct StandIn {
    member: String,
    threads: Threads,
}

fn partitions(assignment: Assignment) -> impl Iterator<Item = TopicPartition> {
    let topics = assignment
        .partitions
        .into_iter()
        .filter_map(|(name, numbers)| Some((Topic::new(&name).ok()?, numbers)));
    topics.flat_map(|(topic, numbers)| numbers.into_iter().map(move |number| topic.partition(number)))
}

fn assigned(blob: &[u8]) -> Partitions {
    partitions(Assignment::decode(blob).unwrap_or_default()).collect()
}

fn encode(granted: &Partitions) -> Bytes {
    let mut assignment = Assignment::default();
    granted
        .iter()
        .for_each(|id| assignment.partitions.entry(id.topic.to_string()).or_default().push(id.partition));
    // Topic names always fit, and no bytes would mean no partitions.
    assignment.encode().unwrap_or_default()
}

fn topics(protocols: &[(String, Bytes)]) -> BTreeSet<String> {
    protocols.iter().flat_map(|(_, blob)| Subscription::decode(blob).unwrap_or_default().topics).collect()
}

/// What a member may still be reading. By joining it lets go of all that it does not say it keeps.
fn reading(group: &Group, member: &Member) -> Partitions {
    let mut reading: Partitions =
        member.protocols.iter().flat_map(|(_, blob)| partitions(Subscription::owned(blob))).collect();
    if !member.has_joined() && group.phase != (Phase::Syncing { assigned: false }) {
        reading.extend(assigned(&member.record.assignment));
    }
    reading
}

/// By member id.
fn readers(group: &Group) -> BTreeMap<TopicPartition, BTreeSet<&str>> {
    let mut readers: BTreeMap<_, BTreeSet<&str>> = BTreeMap::new();
    for (id, member) in &group.members {
        reading(group, member)
            .into_iter()
            .for_each(|partition| _ = readers.entry(partition).or_default().insert(id));
    }
    readers
}

/// Old consumers watch only the names under `ids`, so a change of topics must change the name.
fn stand_in_name(member: &Member, threads: &Threads) -> String {
    let key = member.record.instance_id.as_ref().unwrap_or(&member.record.id);
    let plain = |c: char| if c.is_ascii_alphanumeric() || ".-".contains(c) { c } else { '_' };
    let shown: String = key.chars().take(MAX_NAME_CHARS).map(plain).collect();
    let all = threads.keys().fold(key.clone(), |all, topic| format!("{all}/{topic}"));
    format!("{STAND_IN_PREFIX}{shown}-{:08x}", crc32c::crc32c(all.as_bytes()))
}

impl Bridge {
    fn old_members(&self) -> impl Iterator<Item = (&String, &Option<Threads>)> {
        self.seen.iter().flat_map(|seen| &seen.members).filter(|(id, _)| !is_stand_in(id))
    }

    /// Under round robin every consumer must have these topics, or all the old ones throw.
    fn required_topics(&self) -> Option<impl Iterator<Item = &Topic>> {
        self.seen.as_ref().filter(|seen| seen.strategy == Strategy::RoundRobin)?;
        self.old_members().find_map(|(_, threads)| Some(threads.as_ref()?.keys()))
    }

    fn existing(&self, names: BTreeSet<String>) -> Vec<Topic> {
        let find = |name: String| Some(self.seen.as_ref()?.counts.get_key_value(name.as_str())?.0.clone());
        names.into_iter().filter_map(find).collect()
    }

    fn stand_ins(&self, group: &Group) -> BTreeMap<String, StandIn> {
        let stand_in = |(id, member): (&String, &Member)| {
            // A member whose topics have come to differ must not bring the old consumers down.
            let topics = self
                .required_topics()
                .map_or_else(|| self.existing(topics(&member.protocols)), |all| all.cloned().collect());
            let threads: Threads = topics.into_iter().map(|topic| (topic, 1)).collect();
            (!threads.is_empty())
                .then(|| (stand_in_name(member, &threads), StandIn { member: id.clone(), threads }))
        };
        group.members.iter().filter_map(stand_in).collect()
    }

    /// Works the shares out anew, and says whether it could. While some registration cannot be read,
    /// as kafka-node's cannot for a moment, they stay as they were.
    fn deal(&mut self, stand_ins: &BTreeMap<String, StandIn>) -> bool {
        let old = self.old_members().map(|(id, threads)| Some((id.clone(), threads.clone()?)));
        let (Some(mut members), Some(seen)) = (old.collect::<Option<BTreeMap<_, _>>>(), &self.seen) else {
            return false;
        };
        // With no old consumer the shares say only which partitions to claim, and range covers them all.
        let strategy = if members.is_empty() { Strategy::Range } else { seen.strategy };
        members.extend(stand_ins.iter().map(|(name, stand_in)| (name.clone(), stand_in.threads.clone())));
        let Some(dealt) = rebalance::assign(strategy, &members, &seen.counts) else { return false };
        self.shares = dealt.into_iter().map(|(partition, slot)| (partition, slot.member)).collect();
        true
    }

    fn holds(&self, partition: &TopicPartition) -> bool {
        self.seen.as_ref().and_then(|seen| seen.owners.get(partition)).is_some_and(Owner::is_confirmed)
    }

    /// What each member may have while there are old consumers: its share, as far as that is free.
    fn grants(&self, group: &Group, stand_ins: &BTreeMap<String, StandIn>) -> BTreeMap<String, Partitions> {
        let readers = readers(group);
        let subscribed: BTreeMap<&String, _> =
            group.members.iter().map(|(id, member)| (id, topics(&member.protocols))).collect();
        let mut grants: BTreeMap<String, Partitions> =
            group.members.keys().map(|id| (id.clone(), Partitions::new())).collect();
        for (partition, name) in &self.shares {
            let Some(StandIn { member, .. }) = stand_ins.get(name) else { continue };
            let free =
                readers.get(partition).is_none_or(|readers| readers.iter().all(|reader| reader == member));
            if free && self.holds(partition) && subscribed[member].contains(partition.topic.as_str()) {
                grants.entry(member.clone()).or_default().insert(partition.clone());
            }
        }
        grants
    }

    pub(super) fn admit_member(&self, join: &Join) -> Result<(), ResponseError> {
        let differs = self
            .required_topics()
            .is_some_and(|required| !required.eq(&self.existing(topics(&join.protocols))));
        let refused = join.protocol_type != PROTOCOL_TYPE || differs && join.name.id.is_empty();
        if refused { Err(ResponseError::InconsistentGroupProtocol) } else { Ok(()) }
    }

    /// Old consumers commit without being members. What is ours is not theirs to commit.
    pub(super) fn admit_commit(&self, offsets: &[NewOffset]) -> Result<(), ResponseError> {
        if self.seen.is_none() {
            // An earlier coordinator may have left claims.
            Err(ResponseError::CoordinatorLoadInProgress)
        } else if offsets.iter().any(|new| self.holds(&new.partition)) {
            Err(ResponseError::UnknownMemberId)
        } else {
            Ok(())
        }
    }

    /// Starts a round if the members have what they may not, or could have more.
    fn review(&mut self, group: &mut Group, stand_ins: &BTreeMap<String, StandIn>, context: &mut Context) {
        if group.phase != Phase::Stable {
            return;
        }
        let handed: BTreeMap<String, Partitions> =
            group.members.iter().map(|(id, m)| (id.clone(), assigned(&m.record.assignment))).collect();
        let (too_much, too_little) = if self.old_members().next().is_some() {
            let grants = self.grants(group, stand_ins);
            (handed.iter().any(|(id, handed)| !handed.is_subset(&grants[id])), grants != handed)
        } else {
            let could_have_more =
                self.withheld.as_ref().is_none_or(|withheld| withheld.iter().any(|id| self.holds(id)));
            (handed.values().flatten().any(|id| !self.holds(id)), could_have_more)
        };
        let clinging = group.members.iter().any(|(id, member)| reading(group, member) != handed[id]);
        let is_complete =
            self.shares.iter().all(|(partition, name)| !is_stand_in(name) || self.holds(partition));
        let now = context.now.uptime;
        let lasted = |since: &mut Option<Duration>, holds: bool| {
            *since = holds.then(|| since.unwrap_or(now));
            since.map_or(Duration::ZERO, |since| now.saturating_sub(since))
        };
        let (short, clung) =
            (lasted(&mut self.short_since, too_little), lasted(&mut self.clinging_since, clinging));
        if too_much || clung >= LETTING_GO {
            group.rebalance("the bridge needs partitions back", context);
        } else if too_little && (is_complete || short >= GATHER) {
            group.rebalance("the bridge has more partitions for it", context);
        }
    }

    /// When the bridge is taken away, the members' own assignor must have the last word.
    pub(super) fn end(self, group: &mut Group, context: &mut Context) {
        if !group.members.is_empty() && self.withheld.is_none_or(|withheld| !withheld.is_empty()) {
            group.rebalance("its bridge has ended", context);
        }
    }
}

impl Arbiter for Bridge {
    /// Whether every partition of a member's assignment is known to have a confirmed claim.
    fn covers(&self, assignment: &[u8]) -> bool {
        assigned(assignment).iter().all(|id| self.holds(id))
    }

    fn assign(&mut self, group: &Group, mut proposed: BTreeMap<String, Bytes>) -> BTreeMap<String, Bytes> {
        let stand_ins = self.stand_ins(group);
        self.deal(&stand_ins);
        (self.short_since, self.clinging_since) = (None, None);
        if self.seen.is_none() || self.old_members().next().is_some() {
            self.withheld = None;
            return self
                .grants(group, &stand_ins)
                .into_iter()
                .map(|(id, granted)| (id, encode(&granted)))
                .collect();
        }
        let mut withheld = Partitions::new();
        for blob in proposed.values_mut() {
            let (granted, denied): (Partitions, Partitions) =
                assigned(blob).into_iter().partition(|id| self.holds(id));
            if !denied.is_empty() {
                *blob = encode(&granted);
                withheld.extend(denied);
            }
        }
        self.withheld = Some(withheld);
        proposed
    }
}
