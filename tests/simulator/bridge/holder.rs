//! One instance of `bridge --hold`: the real holder, with its two loops, before a coordinator that knows no bridge.

use std::time::Duration;

use kafka_protocol::ResponseError;
use ottla_bridge::holder::{Call, Heard, Holder, INSTANCE_ID};
use ottla_bridge::{Offsets, Plan, Seen};
use ottla_broker::group::machine::{
    Answer, Caller, Join, MemberName, NewOffset, Request, State, Sync, Ticket,
};
use ottla_wire::offsets_topic::consumer_protocol::PROTOCOL_TYPE;
use ottla_zk_schema::ottla::bridge::Seat;

use super::Bug;
use super::coordinator::Coordinator;
use super::shell::Shell;
use super::tree::Tree;

const HEARTBEAT_MS: u64 = 1000;

/// What the loop on the znodes waits for.
enum Planning {
    Offsets(Seat, Ticket),
    Commit(Plan, Ticket),
}

#[derive(Default)]
pub struct Instance {
    pub id: u32,
    /// It does nothing until then, and may lose its lock meanwhile.
    pub paused_until: u64,
    pub cut_off_until: u64,
    pub shell: Shell,
    pub evictions: u32,
    pub adoptions: u32,
    machine: Holder,
    last_write: Option<u64>,
    last_seen: Option<Seen>,
    planning: Option<Planning>,
    /// A call may be long on its way, and then long without its answer.
    call: Option<(Call, Option<Ticket>)>,
    last_call: u64,
}

fn caller(seat: &Seat) -> Caller {
    let name = MemberName { id: seat.member_id.clone(), instance_id: Some(INSTANCE_ID.into()) };
    Caller { name, generation: Some(seat.generation) }
}

fn request(call: Call) -> Request {
    match call {
        Call::Join { member_id, session, subscription } => Request::Join(Join {
            name: MemberName { id: member_id, instance_id: Some(INSTANCE_ID.into()) },
            session_timeout_ms: session.as_millis() as i32,
            rebalance_timeout_ms: session.as_millis() as i32,
            protocol_type: PROTOCOL_TYPE.into(),
            protocols: vec![("model".into(), subscription)],
            ..Join::default()
        }),
        Call::Sync { seat, assignments } => {
            Request::Sync(Sync { caller: caller(&seat), assignments, ..Sync::default() })
        }
        Call::Describe => Request::Describe,
        Call::Evict(members) => Request::Leave(
            members.into_iter().map(|it| MemberName { id: it.id, instance_id: it.instance_id }).collect(),
        ),
        Call::Heartbeat(seat) => Request::Heartbeat(caller(&seat)),
    }
}

fn heard(answer: Answer) -> Heard {
    match answer {
        Answer::Joined(it) => Heard::Joined {
            member_id: it.member_id,
            generation: it.generation,
            leader: it.leader,
            members: it.members,
        },
        Answer::Synced(synced) => Heard::Synced(synced.assignment),
        Answer::Description(it) => {
            Heard::Described { is_stable: it.state == State::Stable, members: it.members }
        }
        _ => Heard::Done,
    }
}

impl Instance {
    pub fn new(id: u32) -> Self {
        Self { id, ..Self::default() }
    }

    /// What starts in its place, with its counts.
    pub fn successor(&self, paused_until: u64) -> Self {
        let Self { id, evictions, adoptions, .. } = *self;
        Self {
            id,
            evictions,
            adoptions,
            paused_until: paused_until.max(self.paused_until),
            ..Self::default()
        }
    }

    pub fn leads(&self) -> bool {
        self.machine.stable_seat().is_some()
    }

    pub fn step(
        &mut self,
        coordinator: &mut Coordinator,
        tree: &mut Tree,
        now: u64,
        random: &mut fastrand::Rng,
    ) {
        if now < self.paused_until {
        } else if random.u8(..3) == 0 {
            self.lead(coordinator, now, random);
        } else if now < self.cut_off_until {
            // What it was about to write is lost with its connection.
            (self.shell, self.planning) = Default::default();
        } else if self.shell.fence.is_none() {
            self.take_up(tree);
        } else if let Some(seen) = self.shell.step(tree, now, random, coordinator.bug) {
            self.plan(seen, coordinator, now);
        }
    }

    fn take_up(&mut self, tree: &mut Tree) {
        let has_lock = *tree.lock.get_or_insert(self.id) == self.id;
        if !has_lock || self.last_write.is_some_and(|ours| ours != tree.fence) {
            return *self = self.successor(0);
        }
        self.shell.take_up(tree);
        self.last_write = self.shell.fence;
        self.machine.taken_up(self.machine.seat().cloned());
    }

    fn plan(&mut self, seen: Seen, coordinator: &mut Coordinator, now: u64) {
        let uptime = Duration::from_millis(now);
        self.last_seen = (coordinator.bug == Some(Bug::UnvouchedHolder)).then(|| seen.clone());
        let plan = match self.planning.take() {
            None if self.machine.must_take_up() => return self.shell = Shell::default(),
            None => match self.machine.stable_seat() {
                Some(seat) => {
                    let ticket =
                        coordinator.ask(Request::Fetch { partitions: None, require_stable: true }, now);
                    return self.planning = Some(Planning::Offsets(seat.clone(), ticket));
                }
                None => self.machine.plan(seen.clone(), None, uptime),
            },
            Some(Planning::Offsets(seat, ticket)) => {
                let Some(Ok(Answer::Offsets(fetched))) = coordinator.reply(ticket) else {
                    panic!("no offsets")
                };
                let committed =
                    fetched.into_iter().filter_map(|it| Some((it.partition, it.commit.ok()??.offset)));
                let offsets = Offsets { committed: committed.collect(), ..Offsets::default() };
                let plan = self.machine.plan(seen.clone(), Some((&seat, &offsets)), uptime);
                if !plan.commits.is_empty() {
                    let offsets = plan.commits.iter().cloned().map(|(partition, offset)| NewOffset {
                        partition,
                        offset,
                        leader_epoch: None,
                        metadata: String::new(),
                        committed_at: None,
                    });
                    let commit = Request::Commit {
                        caller: caller(&seat),
                        retention: None,
                        offsets: offsets.collect(),
                    };
                    return self.planning = Some(Planning::Commit(plan, coordinator.ask(commit, now)));
                }
                plan
            }
            Some(Planning::Commit(plan, ticket)) => match coordinator.reply(ticket) {
                None => return self.planning = Some(Planning::Commit(plan, ticket)),
                Some(_) => {
                    self.shell.is_stirred = true;
                    plan
                }
            },
        };
        self.shell.planned(seen, plan, now);
    }

    fn lead(&mut self, coordinator: &mut Coordinator, now: u64, random: &mut fastrand::Rng) {
        if let Some(stale) = self.last_seen.clone().filter(|_| self.machine.must_take_up()) {
            self.machine.taken_up(self.machine.seat().cloned());
            self.machine.plan(stale, None, Duration::from_millis(now));
        }
        match self.call.take() {
            None => {
                let is_due =
                    |call: &Call| !matches!(call, Call::Heartbeat(_)) || now >= self.last_call + HEARTBEAT_MS;
                self.call = self.machine.call().filter(is_due).map(|call| (call, None));
            }
            Some((Call::Sync { seat, assignments }, None))
                if coordinator.bug == Some(Bug::EarlyRelease) && !assignments.is_empty() && !self.leads() =>
            {
                self.machine.hear(Ok(Heard::Synced(Default::default())));
                (self.shell.is_stirred, self.call) = (true, Some((Call::Sync { seat, assignments }, None)));
            }
            Some((call, None)) if coordinator.bug == Some(Bug::EarlyRelease) && random.u8(..50) > 0 => {
                self.call = Some((call, None));
            }
            Some((call, None)) => self.call = Some((call.clone(), Some(coordinator.ask(request(call), now)))),
            Some((call, Some(ticket))) => {
                let Some(reply) = coordinator.reply(ticket) else {
                    return self.call = Some((call, Some(ticket)));
                };
                let reply = if random.u8(..30) == 0 { Err(ResponseError::NotCoordinator) } else { reply };
                self.machine.hear(reply.map(heard));
                self.evictions += u32::from(matches!(call, Call::Evict(_)));
                self.adoptions += u32::from(call == Call::Describe && self.leads());
                (self.last_call, self.shell.is_stirred) = (now, true);
            }
        }
    }
}
