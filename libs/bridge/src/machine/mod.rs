//! The bridge's decisions: how a group's new members share it with consumers that ZooKeeper coordinates.
//!
//! To the old consumers each member is one more of their kind: it has a *stand-in* under `ids`, and its
//! partitions have *claims* under `owners`. Members are given only partitions whose claim is confirmed.
//!
//! The shell shows the machine the group's znodes whenever they or the group change, and is told what to do.
//! All that matters is in those znodes and in the offsets topic, so a new host simply carries on.

mod claims;
mod members;
mod messages;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use ottla_wire::ids::{Topic, TopicPartition};
use ottla_zk_schema::ottla::bridge::{STAND_IN_PREFIX, is_stand_in};
use ottla_zk_schema::rebalance::{self, Strategy, Threads};

pub use members::{Member, Members, Partitions, assigned};
use members::{encode, readers};
pub use messages::{Change, Group, OffsetZnode, Offsets, Owner, Plan, Seen};

/// How long members wait for the rest of their share, before they are given the part that is ready.
const GATHER: Duration = Duration::from_secs(1);
/// A cooperative member joins again by itself once it has let go. One that does not is asked to.
const LETTING_GO: Duration = Duration::from_secs(5);
const MAX_NAME_CHARS: usize = 80;

#[derive(Debug, Default)]
pub struct Bridge {
    seen: Option<Seen>,
    /// Who the old consumers will work out is to own each partition, stand-ins included.
    shares: BTreeMap<TopicPartition, String>,
    /// The host leads the group, so no member proposes an assignment.
    lacks_assignor: bool,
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

/// Old consumers watch only the names under `ids`, so a change of topics must change the name.
fn stand_in_name(Member { key, .. }: &Member, threads: &Threads) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || ".-".contains(c) { c } else { '_' };
    let shown: String = key.chars().take(MAX_NAME_CHARS).map(plain).collect();
    let all = threads.keys().fold(key.clone(), |all, topic| format!("{all}/{topic}"));
    format!("{STAND_IN_PREFIX}{shown}-{:08x}", crc32c::crc32c(all.as_bytes()))
}

impl Bridge {
    pub fn without_assignor() -> Self {
        Self { lacks_assignor: true, ..Self::default() }
    }

    /// Takes a reading in for the next assignment, and plans nothing.
    pub fn look(&mut self, seen: Seen) {
        if self.seen.as_ref().is_none_or(|before| before.members != seen.members) {
            self.stranding.forgive();
        }
        self.seen = Some(seen);
    }

    pub fn has_looked(&self) -> bool {
        self.seen.is_some()
    }

    /// Whether the members' own assignor has its way, as far as the claims are confirmed.
    fn heeds_assignor(&self) -> bool {
        !self.lacks_assignor && self.has_looked() && self.old_members().next().is_none()
    }

    /// Whether the members have other partitions than their own assignor gave them.
    pub fn has_overruled(&self) -> bool {
        self.withheld.as_ref().is_none_or(|withheld| !withheld.is_empty())
    }

    fn old_members(&self) -> impl Iterator<Item = (&String, &Option<Threads>)> {
        self.seen.iter().flat_map(|seen| &seen.members).filter(|(id, _)| !is_stand_in(id))
    }

    /// Under round robin every consumer must have the same topics, or all the old ones throw.
    pub fn fits(&self, member: &Member) -> bool {
        let is_round_robin = self.seen.as_ref().is_some_and(|seen| seen.strategy == Strategy::RoundRobin);
        let required =
            self.old_members().find_map(|(_, threads)| threads.as_ref().filter(|_| is_round_robin));
        required.is_none_or(|required| required.keys().eq(self.existing(&member.topics)))
    }

    fn existing<'a>(&'a self, names: &'a BTreeSet<String>) -> impl Iterator<Item = &'a Topic> {
        names.iter().filter_map(|name| Some(self.seen.as_ref()?.counts.get_key_value(name.as_str())?.0))
    }

    /// A member that does not fit has none, and so no share.
    fn stand_ins(&self, members: &Members) -> BTreeMap<String, StandIn> {
        let stand_in = |(id, member): (&String, &Member)| {
            let threads: Threads = self.existing(&member.topics).map(|topic| (topic.clone(), 1)).collect();
            (!threads.is_empty() && self.fits(member))
                .then(|| (stand_in_name(member, &threads), StandIn { member: id.clone(), threads }))
        };
        members.iter().filter_map(stand_in).collect()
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

    /// Whether the partition is known to have a confirmed claim.
    pub fn holds(&self, partition: &TopicPartition) -> bool {
        self.seen.as_ref().and_then(|seen| seen.owners.get(partition)).is_some_and(Owner::is_confirmed)
    }

    /// What each member may have while there are old consumers: its share, as far as that is free.
    fn grants(
        &self,
        members: &Members,
        stand_ins: &BTreeMap<String, StandIn>,
    ) -> BTreeMap<String, Partitions> {
        let readers = readers(members);
        let mut grants: BTreeMap<String, Partitions> =
            members.keys().map(|id| (id.clone(), Partitions::new())).collect();
        for (partition, name) in &self.shares {
            let Some(StandIn { member, .. }) = stand_ins.get(name) else { continue };
            let free =
                readers.get(partition).is_none_or(|readers| readers.iter().all(|reader| reader == member));
            if free && self.holds(partition) {
                grants.entry(member.clone()).or_default().insert(partition.clone());
            }
        }
        grants
    }

    /// Why a round should start: the members have what they may not, or could have more.
    fn review(
        &mut self,
        members: &Members,
        stand_ins: &BTreeMap<String, StandIn>,
        now: Duration,
    ) -> Option<&'static str> {
        let (too_much, too_little) = if self.heeds_assignor() {
            let could_have_more =
                self.withheld.as_ref().is_none_or(|withheld| withheld.iter().any(|id| self.holds(id)));
            (members.values().flat_map(|member| &member.handed).any(|id| !self.holds(id)), could_have_more)
        } else {
            let grants = self.grants(members, stand_ins);
            let pairs = || members.values().map(|member| &member.handed).zip(grants.values());
            (pairs().any(|(has, may)| !has.is_subset(may)), pairs().any(|(has, may)| has != may))
        };
        let clinging = members.values().any(|member| member.reading != member.handed);
        let is_complete =
            self.shares.iter().all(|(partition, name)| !is_stand_in(name) || self.holds(partition));
        let lasted = |since: &mut Option<Duration>, holds: bool| {
            *since = holds.then(|| since.unwrap_or(now));
            since.map_or(Duration::ZERO, |since| now.saturating_sub(since))
        };
        let (short, clung) =
            (lasted(&mut self.short_since, too_little), lasted(&mut self.clinging_since, clinging));
        if too_much || clung >= LETTING_GO {
            Some("the bridge needs partitions back")
        } else {
            (too_little && (is_complete || short >= GATHER))
                .then_some("the bridge has more partitions for it")
        }
    }

    /// What members that have all joined are to be told, in place of what their leader `proposed`.
    pub fn assign(
        &mut self,
        members: &Members,
        mut proposed: BTreeMap<String, Bytes>,
    ) -> BTreeMap<String, Bytes> {
        let stand_ins = self.stand_ins(members);
        self.deal(&stand_ins);
        (self.short_since, self.clinging_since) = (None, None);
        if !self.heeds_assignor() {
            self.withheld = None;
            let grants = self.grants(members, &stand_ins);
            return grants.into_iter().map(|(id, granted)| (id, encode(&granted))).collect();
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
