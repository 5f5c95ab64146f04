//! Stand-ins, claims and offsets: the next step towards what the shares ask for.
//!
//! A partition comes over in steps: claim it, bring both stores to the larger offset, confirm the claim.
//! It goes back once no member reads it and ZooKeeper has its last offset. No release waits for a claim.

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_wire::ids::{Offset, TopicPartition};
use ottla_zk_schema::ottla::bridge::{STAND_IN_PREFIX, is_stand_in};
use ottla_zk_schema::rebalance::Threads;

use super::{Bridge, Change, GATHER, Group, LETTING_GO, OffsetZnode, Owner, Plan, Seen, StandIn, readers};

/// The JVM consumer tries for 8 s, and then waits for the next change under `ids`.
const FIRST_PROMPT: Duration = Duration::from_secs(10);
const LONGEST_BETWEEN_PROMPTS: Duration = Duration::from_secs(300);
/// An old consumer that finds no offset jumps to the end. Only a partition added later can have none.
const NEW_PARTITIONS_START: Offset = Offset(0);

/// For how long some partition has lacked its rightful owner.
#[derive(Debug, Default)]
pub(super) struct Stranding {
    since: Option<Duration>,
    /// Counted from `since`.
    next_prompt: Duration,
}

impl Stranding {
    /// The old consumers are rebalancing anyway, so the wait for the first prompt starts again.
    pub fn forgive(&mut self) {
        self.since.take_if(|_| self.next_prompt == FIRST_PROMPT);
    }
}

/// A stand-in that reads nothing. Adding or removing it makes every old consumer rebalance.
fn prompt_name() -> String {
    format!("{STAND_IN_PREFIX}prompt")
}

/// One partition's facts.
struct Case<'a> {
    id: &'a TopicPartition,
    znode: OffsetZnode,
    in_topic: Option<Offset>,
    /// The stand-in whose member may be reading it, or else the one whose share it is.
    wanted_by: Option<&'a String>,
}

/// What to do about one partition.
enum Step {
    Change(Change),
    Commit(Offset),
}

impl Case<'_> {
    fn set_znode(&self, offset: Offset) -> Option<Step> {
        let change = Change::SetOffset(self.id.clone(), offset, self.znode.version);
        (self.znode.offset != Some(offset)).then_some(Step::Change(change))
    }

    /// One owner at a time wrote the two stores, so the larger offset is the later one.
    fn level_up(&self) -> Option<Step> {
        let larger = self.znode.offset.max(self.in_topic).unwrap_or(NEW_PARTITIONS_START);
        if self.in_topic == Some(larger) { self.set_znode(larger) } else { Some(Step::Commit(larger)) }
    }

    fn step(&self, owner: Option<&Owner>, exists: bool, may_claim: bool) -> Option<Step> {
        let id = || self.id.clone();
        let (stand_in, version) = match owner {
            None if self.znode.damaged || !exists => return None,
            None if may_claim && self.wanted_by.is_some() => {
                return Some(Step::Change(Change::Claim(id(), self.wanted_by?.clone())));
            }
            None if self.znode.offset.is_none() => return self.level_up(),
            None | Some(Owner::Old) => {
                return self
                    .znode
                    .offset
                    .filter(|_| exists && self.znode.offset > self.in_topic)
                    .map(Step::Commit);
            }
            Some(Owner::Claim { stand_in, version }) => (stand_in, *version),
        };
        let level = match self.in_topic {
            _ if !exists => None,
            // While the claim stands the topic is right, even if a member has moved back.
            Some(offset) if version.0 > 0 => self.set_znode(offset),
            _ if self.znode.damaged => return None,
            _ => self.level_up(),
        };
        let change = match self.wanted_by {
            None if version.0 > 0 => Some(Change::Release(id(), version)),
            Some(wanted) if wanted == stand_in && version.0 > 0 => None,
            wanted => Some(Change::Confirm(id(), wanted.unwrap_or(stand_in).clone(), version)),
        };
        level.or(change.map(Step::Change))
    }
}

impl Bridge {
    /// `now` is the host's uptime.
    pub fn plan(&mut self, seen: Seen, group: &Group, now: Duration) -> Plan {
        let Group { members, is_at_rest, offsets } = *group;
        self.look(seen.clone());
        let stand_ins = self.stand_ins(members);
        let is_dealt = self.deal(&stand_ins);
        let registration = if is_dealt { registration(&seen, &stand_ins) } else { Vec::new() };
        let names: BTreeMap<&str, &String> =
            stand_ins.iter().map(|(name, stand_in)| (stand_in.member.as_str(), name)).collect();
        let readers = readers(members);

        let (mut plan, mut must_release) = (Plan::default(), false);
        for (id, znode) in &seen.offsets {
            let owner = seen.owners.get(id);
            let share = self.shares.get(id).filter(|name| is_stand_in(name));
            let claimant =
                if let Some(Owner::Claim { stand_in, .. }) = owner { Some(stand_in) } else { None };
            let reader = readers.get(id).and_then(|readers| readers.first());
            // A reader keeps a claim that stands, and so does a doubt. Only a share makes a new one.
            let keeper = claimant.filter(|_| reader.is_some() || !is_dealt);
            let wanted_by = keeper
                .map(|keeper| reader.and_then(|reader| names.get(reader).copied()).unwrap_or(keeper))
                .or(share);
            must_release |= claimant.is_some() && share.is_none();
            let in_topic = offsets.committed.get(id).copied();
            let exists = seen.counts.get(&id.topic).is_some_and(|count| id.partition < *count);
            let step = Case { id, znode: *znode, in_topic, wanted_by }.step(
                owner,
                exists,
                is_dealt && registration.is_empty(),
            );
            match step {
                // The topic's offset is about to change.
                Some(Step::Commit(_) | Step::Change(Change::Release(..) | Change::Confirm(..)))
                    if offsets.undecided.contains(id) =>
                {
                    plan.is_busy |= claimant.is_some();
                }
                Some(Step::Commit(offset)) => {
                    plan.is_busy |= claimant.is_some();
                    plan.commits.push((id.clone(), offset));
                }
                Some(Step::Change(change)) => {
                    // The steady copying of members' commits is no reason to hurry.
                    plan.is_busy |=
                        !matches!(change, Change::SetOffset(..)) || share.is_none() || !self.holds(id);
                    plan.changes.push(change);
                }
                None => {}
            }
        }
        // Old consumers read offsets before they claim, so they are told last, when all is ready for them.
        if !must_release {
            plan.is_busy |= !registration.is_empty();
            plan.changes.extend(registration);
        }
        for change in &plan.changes {
            if let (Change::Release(id, _), Some(seen)) = (change, &mut self.seen) {
                seen.owners.remove(id);
            }
        }
        self.look_for_stranded(&seen, &mut plan, now);
        plan.misfits = members.iter().filter(|(_, it)| !self.fits(it)).map(|(id, _)| id.clone()).collect();
        if is_at_rest && !members.is_empty() {
            plan.rebalance = self.review(members, &stand_ins, now);
        }
        plan.is_busy |=
            must_release && is_dealt || self.short_since.is_some() || !is_at_rest || plan.rebalance.is_some();
        let timers = [
            self.short_since.map(|since| since + GATHER),
            self.clinging_since.map(|since| since + LETTING_GO),
            self.stranding.since.map(|since| since + self.stranding.next_prompt),
        ];
        // One that is past has had its effect, or waits for the members.
        let delays = timers.into_iter().flatten().filter_map(|at| at.checked_sub(now));
        plan.review_in = delays.filter(|delay| !delay.is_zero()).min();
        plan
    }

    fn look_for_stranded(&mut self, seen: &Seen, plan: &mut Plan, now: Duration) {
        let is_stranded = |(id, name): &(&TopicPartition, &String)| {
            if is_stand_in(name) { !self.holds(id) } else { seen.owners.get(id) != Some(&Owner::Old) }
        };
        let stranded: Vec<TopicPartition> =
            self.shares.iter().filter(is_stranded).map(|(id, _)| id.clone()).collect();
        if stranded.is_empty() || self.stranding.since.is_none() {
            self.stranding =
                Stranding { since: (!stranded.is_empty()).then_some(now), next_prompt: FIRST_PROMPT };
        }
        let lasted = self.stranding.since.map_or(Duration::ZERO, |since| now.saturating_sub(since));
        if lasted >= FIRST_PROMPT {
            plan.stranded = stranded;
        }
        if lasted >= self.stranding.next_prompt {
            self.stranding.next_prompt = lasted + lasted.min(LONGEST_BETWEEN_PROMPTS);
            let name = prompt_name();
            let is_there = seen.members.contains_key(&name);
            plan.changes.push(if is_there {
                Change::RemoveStandIn(name)
            } else {
                Change::AddStandIn(name, Threads::new())
            });
            plan.prompted = true;
        }
    }
}

/// The changes that make `ids` hold these stand-ins and no others.
fn registration(seen: &Seen, stand_ins: &BTreeMap<String, StandIn>) -> Vec<Change> {
    let stale = seen
        .members
        .keys()
        .filter(|name| is_stand_in(name) && !stand_ins.contains_key(*name) && **name != prompt_name());
    let missing = stand_ins.iter().filter(|(name, _)| !seen.members.contains_key(*name));
    let added = missing.map(|(name, stand_in)| Change::AddStandIn(name.clone(), stand_in.threads.clone()));
    stale.cloned().map(Change::RemoveStandIn).chain(added).collect()
}
