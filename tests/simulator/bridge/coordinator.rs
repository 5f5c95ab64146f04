//! The coordinator: a log that replicates late, and failovers. It runs the bridge, unless a holder does.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use kafka_protocol::ResponseError;
use ottla_bridge::Change;
use ottla_broker::config::GroupSettings;
use ottla_broker::group::machine::{
    Answer, Effect, Event, Logged, Machine, Notice, Now, Reply, Report, Request, Ticket,
};
use ottla_wire::ids::Timestamp;
use ottla_wire::version::ClusterVersion;

use super::shell::Shell;
use super::tree::Tree;
use super::{Bug, Host};
use crate::coordinator::SETTINGS;
use crate::log::offset;

/// A holder must step down to this.
pub const LONGEST_SESSION_MS: u64 = 60_000;

pub struct Coordinator {
    pub cut_off_until: u64,
    /// How often a stored assignment was held back, as its claims could not be vouched for.
    pub assignments_withheld: u32,
    pub bug: Option<Bug>,
    /// What deposed hosts are still writing, with their fences.
    pub stale_writes: VecDeque<(Change, u64)>,
    host: Host,
    machine: Machine,
    log: Vec<Logged>,
    replicated: usize,
    replies: BTreeMap<Ticket, Reply>,
    tickets: u64,
    shell: Shell,
}

fn machine(first_id: u128) -> Machine {
    let max_session_timeout = Duration::from_millis(LONGEST_SESSION_MS);
    Machine::new(GroupSettings { max_session_timeout, ..SETTINGS.clone() }, ClusterVersion::CURRENT, first_id)
}

impl Coordinator {
    pub fn new(host: Host, bug: Option<Bug>) -> Self {
        let (log, replies, stale_writes, shell) = Default::default();
        let mut this = Self {
            cut_off_until: 0,
            assignments_withheld: 0,
            bug,
            stale_writes,
            host,
            machine: machine(0),
            log,
            replicated: 0,
            replies,
            tickets: 0,
            shell,
        };
        this.fail_over(0);
        this
    }

    pub fn fail_over(&mut self, now: u64) {
        self.handle(Event::Resigned, now);
        self.stale_writes.extend(self.shell.abandon());
        self.log.truncate(self.replicated);
        self.machine = machine(u128::from(self.tickets) << 64);
        let bridged = (self.host == Host::Coordinator).then(|| "g".into()).into_iter().collect();
        for event in [Event::Notice(Notice::Bridged(bridged)), Event::Replay(self.log.clone()), Event::Loaded]
        {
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
                    self.log.extend(entries);
                    self.handle(Event::Appended(id, Ok(offset(self.log.len()))), now);
                }
                Effect::Report(Report::Entered { reason, .. }) => {
                    self.assignments_withheld += u32::from(reason.contains("may have given partitions back"));
                }
                Effect::Report(_) => self.shell.is_stirred = self.bug != Some(Bug::LostReport),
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
        if now < self.cut_off_until || self.host == Host::Holder {
            // What it was about to write is lost with its connection.
            self.shell = Shell::default();
        } else if self.shell.fence.is_none() {
            self.shell.take_up(tree);
        } else if let Some(seen) = self.shell.step(tree, now, random, self.bug) {
            let ticket = self.ask(Request::Bridge(Box::new(seen.clone())), now);
            let Some(Ok(Answer::Bridge(plan))) = self.reply(ticket) else {
                panic!("the bridge answers at once")
            };
            self.shell.planned(seen, plan, now);
        }
    }
}
