//! The coordinator's shell: a log that replicates late, failovers, and a reading of ZooKeeper in three steps.
//!
//! Like the real one it rests until a watch, a report or the plan's timer wakes it, and reads only after a watch.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use kafka_protocol::ResponseError;
use ottla_broker::group::machine::bridge::{Change, OffsetZnode, Owner, Seen};
use ottla_broker::group::machine::{
    Answer, Effect, Event, Logged, Machine, Notice, Now, Reply, Report, Request, Ticket,
};
use ottla_wire::ids::Timestamp;
use ottla_wire::version::ClusterVersion;

use super::Bug;
use super::tree::{Tree, counts};
use crate::coordinator::SETTINGS;
use crate::log::offset;
use crate::world::topic;

enum Shell {
    TakingUp,
    ReadingMembers,
    ReadingOwners(Seen),
    ReadingOffsets(Seen),
    Planning(Seen),
    Writing(VecDeque<Change>),
    /// With the time at which the plan is to be reviewed.
    Resting(Seen, Option<u64>),
}

pub struct Coordinator {
    pub cut_off_until: u64,
    /// How often a stored assignment was held back, as its claims could not be vouched for.
    pub assignments_withheld: u32,
    bug: Option<Bug>,
    is_stirred: bool,
    /// The znodes as they were when the last reading began.
    watched: Option<Tree>,
    machine: Machine,
    log: Vec<Logged>,
    replicated: usize,
    replies: BTreeMap<Ticket, Reply>,
    tickets: u64,
    shell: Shell,
    fence: u64,
    /// What deposed coordinators are still writing, with their fences.
    stale_writes: VecDeque<(Change, u64)>,
}

impl Coordinator {
    pub fn new(bug: Option<Bug>) -> Self {
        let (log, replies, stale_writes) = Default::default();
        let machine = Machine::new(SETTINGS.clone(), ClusterVersion::CURRENT, 0);
        let mut this = Self {
            cut_off_until: 0,
            assignments_withheld: 0,
            bug,
            is_stirred: false,
            watched: None,
            machine,
            log,
            replicated: 0,
            replies,
            tickets: 0,
            shell: Shell::TakingUp,
            fence: 0,
            stale_writes,
        };
        this.fail_over(0);
        this
    }

    pub fn fail_over(&mut self, now: u64) {
        self.handle(Event::Resigned, now);
        if let Shell::Writing(changes) = std::mem::replace(&mut self.shell, Shell::TakingUp) {
            self.stale_writes.extend(changes.into_iter().map(|change| (change, self.fence)));
        }
        self.log.truncate(self.replicated);
        self.machine =
            Machine::new(SETTINGS.clone(), ClusterVersion::CURRENT, u128::from(self.tickets) << 64);
        for event in [
            Event::Notice(Notice::Bridged(["g".into()].into())),
            Event::Replay(self.log.clone()),
            Event::Loaded,
        ] {
            self.handle(event, now);
        }
    }

    pub fn ask(&mut self, request: Request, now: u64) -> Ticket {
        self.tickets += 1;
        let ticket = Ticket(self.tickets);
        self.handle(Event::Request { ticket, key: "g".into(), request }, now);
        ticket
    }

    pub fn reply(&mut self, ticket: Ticket) -> Option<Result<Answer, ResponseError>> {
        self.replies.remove(&ticket)
    }

    fn handle(&mut self, event: Event, now: u64) {
        for effect in self
            .machine
            .handle(event, Now { uptime: Duration::from_millis(now), clock: Timestamp(now as i64) })
        {
            match effect {
                Effect::Reply(ticket, reply) => _ = self.replies.insert(ticket, reply),
                Effect::Append(id, entries) => {
                    self.log.extend(entries.into_iter().map(Logged::Entry));
                    self.handle(Event::Appended(id, Ok(offset(self.log.len()))), now);
                }
                Effect::Report(Report::Entered { reason, .. }) => {
                    self.assignments_withheld += u32::from(reason.contains("may have given partitions back"));
                }
                Effect::Report(_) => self.is_stirred = self.bug != Some(Bug::LostReport),
            }
        }
    }

    pub fn step(&mut self, tree: &mut Tree, now: u64, random: &mut fastrand::Rng) {
        if self.replicated < self.log.len() && random.bool() {
            self.replicated = self.log.len();
            self.handle(Event::HighWatermark(offset(self.replicated)), now);
        }
        if self.machine.deadline().is_some_and(|deadline| deadline <= Duration::from_millis(now)) {
            self.handle(Event::Tick, now);
        }
        if let Some((change, fence)) = self.stale_writes.pop_front_if(|_| random.u8(..10) == 0) {
            tree.apply(change, fence);
        }
        if now < self.cut_off_until {
            // What it was about to write is lost with its connection.
            self.shell = Shell::TakingUp;
            return;
        }
        self.shell = match std::mem::replace(&mut self.shell, Shell::ReadingMembers) {
            Shell::TakingUp => {
                tree.fence += 1;
                self.fence = tree.fence;
                Shell::ReadingMembers
            }
            Shell::ReadingMembers => {
                self.watched = Some(tree.clone());
                let members =
                    tree.ids.iter().map(|(id, threads)| (id.clone(), Some(threads.clone()))).collect();
                Shell::ReadingOwners(Seen {
                    strategy: tree.strategy,
                    counts: counts().into(),
                    members,
                    owners: BTreeMap::new(),
                    offsets: BTreeMap::new(),
                })
            }
            Shell::ReadingOwners(seen) => {
                let owners = tree.owners.iter().map(|(number, znode)| {
                    let claim = Owner::Claim { stand_in: znode.value.clone(), version: znode.version };
                    (topic().partition(*number), if znode.session.is_some() { Owner::Old } else { claim })
                });
                Shell::ReadingOffsets(Seen { owners: owners.collect(), ..seen })
            }
            Shell::ReadingOffsets(seen) => {
                let offsets = tree.offsets.iter().map(|(number, (offset, version))| {
                    (
                        topic().partition(*number),
                        OffsetZnode { version: Some(*version), offset: Some(*offset), damaged: false },
                    )
                });
                Shell::Planning(Seen { offsets: offsets.collect(), ..seen })
            }
            Shell::Planning(seen) => {
                self.is_stirred = false;
                let ticket = self.ask(Request::Bridge(Box::new(seen.clone())), now);
                let Some(Ok(Answer::Bridge(plan))) = self.reply(ticket) else {
                    panic!("the bridge answers at once")
                };
                if plan.changes.is_empty() {
                    Shell::Resting(seen, plan.review_in.map(|delay| now + delay.as_millis() as u64))
                } else {
                    Shell::Writing(plan.changes.into())
                }
            }
            // A watch may be late, and the machine is then shown what no longer holds.
            Shell::Resting(..) if self.watched.as_ref() != Some(tree) && random.u8(..3) == 0 => {
                Shell::ReadingMembers
            }
            Shell::Resting(seen, review) if self.is_stirred || review.is_some_and(|at| at <= now) => {
                Shell::Planning(seen)
            }
            resting @ Shell::Resting(..) => resting,
            Shell::Writing(mut changes) => match changes.pop_front() {
                Some(change) => {
                    if let (Change::Claim(id, _), Some(Bug::ForcedClaim)) = (&change, self.bug) {
                        tree.owners.remove(&id.partition);
                    }
                    tree.apply(change, self.fence);
                    Shell::Writing(changes)
                }
                None => Shell::ReadingMembers,
            },
        };
    }
}
