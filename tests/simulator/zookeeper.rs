//! A model of the znodes that the machines use: versions, sessions, ephemerals and the fence.

use std::collections::BTreeMap;

use ottla_broker::cluster::BrokerInfo;
use ottla_broker::controller::machine::{Event, Registered, Stored, Write};
use ottla_wire::ids::{BrokerEpoch, BrokerId, ControllerEpoch, ZnodeVersion};
use ottla_zk_schema::topics::{Assignment, PartitionState};

use crate::network::Token;
use crate::world::{PARTITIONS, partition, topic};

pub const SESSION_TIMEOUT_MS: u64 = 600;

/// A session's id is also the epoch of the registration that it holds.
pub type Session = BrokerEpoch;

#[derive(Clone, Debug)]
pub struct Request {
    pub token: Token,
    pub session: Session,
    pub operation: Operation,
}

#[derive(Clone, Debug)]
pub enum Operation {
    /// Take `/controller` if it is free or ours, raise the epoch, and read everything.
    Claim,
    /// Read the brokers, and the states named in notices from this one on.
    Poll(usize),
    /// The fence is `None` only for a planted bug.
    Write(Write, Option<ControllerEpoch>),
    ReadBack(Write),
    ReadState(usize),
    /// By a leader. The version is `None` only for a planted bug.
    WriteState(usize, PartitionState, Option<ZnodeVersion>),
}

#[derive(Clone, Debug)]
pub enum Reply {
    Claimed(ControllerEpoch, Snapshot),
    Polled(Snapshot),
    Outcome(Option<Event>),
    Refused,
    StateRead(usize, Option<Stored<PartitionState>>),
    StateWritten(usize),
}

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub events: Vec<Event>,
    pub notices: usize,
    pub changes: u64,
}

pub struct Zookeeper {
    /// With the time at which each was last heard.
    pub sessions: BTreeMap<BrokerId, (Session, u64)>,
    pub controller: Option<Session>,
    pub epoch: ControllerEpoch,
    pub assignment: Stored<Assignment>,
    pub states: [Option<Stored<PartitionState>>; PARTITIONS],
    pub marks: BTreeMap<BrokerId, ZnodeVersion>,
    /// Rises whenever one of the controller's watches would fire.
    pub changes: u64,
    pub unreadable_until: Option<u64>,
    notices: Vec<usize>,
}

impl Zookeeper {
    pub fn new(assignment: Assignment) -> Self {
        Self {
            sessions: BTreeMap::new(),
            controller: None,
            epoch: ControllerEpoch(0),
            assignment: Stored { value: assignment, version: ZnodeVersion(0) },
            states: Default::default(),
            marks: BTreeMap::new(),
            changes: 0,
            unreadable_until: None,
            notices: Vec::new(),
        }
    }

    pub fn mark(&mut self, broker: BrokerId) {
        self.marks.entry(broker).and_modify(|version| *version = version.next()).or_default();
    }

    /// Fails while the registration of an earlier session is still there.
    pub fn register(&mut self, broker: BrokerId, now: u64) -> Option<Session> {
        if self.sessions.contains_key(&broker) {
            return None;
        }
        self.changes += 1;
        let session = BrokerEpoch(self.changes as i64);
        self.sessions.insert(broker, (session, now));
        Some(session)
    }

    /// Whether the session still lives.
    pub fn heartbeat(&mut self, broker: BrokerId, session: Session, now: u64) -> bool {
        self.sessions
            .get_mut(&broker)
            .filter(|(live, _)| *live == session)
            .map(|(_, heard)| *heard = now)
            .is_some()
    }

    pub fn expire(&mut self, broker: BrokerId) {
        if let Some((session, _)) = self.sessions.remove(&broker) {
            self.controller.take_if(|holder| *holder == session);
            self.changes += 1;
        }
    }

    pub fn tick(&mut self, now: u64) {
        self.unreadable_until.take_if(|until| *until <= now);
        let silent = self.sessions.iter().filter(|(_, (_, heard))| now > heard + SESSION_TIMEOUT_MS);
        silent
            .map(|(broker, _)| *broker)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|broker| self.expire(broker));
    }

    /// A dead session gets no reply.
    pub fn serve(&mut self, Request { session, operation, .. }: Request) -> Option<Reply> {
        self.sessions.values().find(|(live, _)| *live == session)?;
        Some(match operation {
            Operation::Claim if *self.controller.get_or_insert(session) != session => Reply::Refused,
            Operation::Claim => {
                self.epoch = self.epoch.next();
                Reply::Claimed(
                    self.epoch,
                    self.snapshot([self.topic()].into_iter().chain((0..PARTITIONS).map(|p| self.state(p)))),
                )
            }
            Operation::Poll(from) => {
                Reply::Polled(self.snapshot(self.notices[from..].iter().map(|p| self.state(*p))))
            }
            Operation::Write(_, Some(fence)) if fence != self.epoch => Reply::Refused,
            Operation::Write(write, _) => Reply::Outcome(self.write(write)),
            Operation::ReadBack(Write::State(id, ..)) => {
                Reply::Outcome(Some(self.state(id.partition as usize)))
            }
            Operation::ReadBack(Write::Assignment(..)) => Reply::Outcome(Some(self.topic())),
            // As in the broker, any other lost reply ends the term.
            Operation::ReadBack(_) => Reply::Refused,
            Operation::ReadState(p) => {
                Reply::StateRead(p, self.states[p].clone().filter(|_| self.unreadable_until.is_none()))
            }
            Operation::WriteState(p, value, version) => {
                // A write that fails is followed by a read, like one whose reply is lost.
                let state =
                    self.states[p].as_mut().filter(|state| version.is_none_or(|it| it == state.version))?;
                *state = Stored { value, version: state.version.next() };
                self.notices.push(p);
                self.changes += 1;
                Reply::StateWritten(p)
            }
        })
    }

    fn write(&mut self, write: Write) -> Option<Event> {
        match write {
            Write::State(id, value, expected) => {
                let p = id.partition as usize;
                if self.states[p].as_ref().map(|state| state.version) != expected {
                    return Some(self.state(p));
                }
                let stored = Stored { value, version: expected.map_or(ZnodeVersion(0), ZnodeVersion::next) };
                self.states[p] = Some(stored.clone());
                Some(Event::StateWritten(id, stored))
            }
            Write::Assignment(_, Stored { value, version }) => {
                if version == self.assignment.version {
                    self.assignment = Stored { value, version: version.next() };
                }
                Some(self.topic())
            }
            Write::ClearMark(broker, version) => {
                self.marks.retain(|marked, at| (*marked, *at) != (broker, version));
                None
            }
            Write::RemoveTopic(_) => panic!("nobody asked for the topic to be deleted"),
        }
    }

    fn topic(&self) -> Event {
        Event::Topic(topic(), Some(self.assignment.clone()))
    }

    fn state(&self, p: usize) -> Event {
        Event::State(partition(p), self.states[p].clone())
    }

    fn snapshot(&self, rest: impl Iterator<Item = Event>) -> Snapshot {
        let registered = self.sessions.iter().map(|(id, (epoch, _))| Registered {
            info: BrokerInfo { id: *id, endpoints: Vec::new(), rack: None },
            epoch: *epoch,
            lost_tail: self.marks.get(id).copied(),
        });
        let events = [Event::Brokers(registered.collect())].into_iter().chain(rest).collect();
        Snapshot { events, notices: self.notices.len(), changes: self.changes }
    }
}
