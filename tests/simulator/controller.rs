//! The controller's shell in the simulator. Each write travels alone, so a fault can fall between any two.

use std::collections::{BTreeMap, VecDeque};

use ottla_broker::cluster::Stamp;
use ottla_broker::controller::machine::{self, Controller, Event, Policy, Write};
use ottla_wire::ids::{BrokerEpoch, BrokerId, ControllerEpoch};

use crate::network::{Host, Message, Pending, Token};
use crate::world::{Bug, Surroundings, topic};
use crate::zookeeper::{Operation, Reply, Request, Session, Snapshot};

#[derive(Clone, Debug)]
pub struct Envelope {
    pub token: Token,
    pub stamp: Stamp,
    /// Its place on its channel. A connection that was given up delivers nothing after its successor.
    pub number: u64,
    pub message: machine::Message,
}

#[derive(Default)]
struct Channel {
    queue: VecDeque<machine::Message>,
    delivered: u64,
    pending: Pending,
}

pub struct Term {
    me: BrokerId,
    session: Session,
    epoch: ControllerEpoch,
    machine: Controller,
    /// The rest of the round's writes. The first is on its way.
    writes: VecDeque<Write>,
    pending: Pending,
    /// Answers that came in the middle of a round.
    inbox: Vec<(BrokerEpoch, Event)>,
    channels: BTreeMap<(BrokerId, BrokerEpoch), Channel>,
    notices_read: usize,
    changes_seen: u64,
}

impl Term {
    pub fn begin(
        me: BrokerId,
        session: Session,
        epoch: ControllerEpoch,
        snapshot: Snapshot,
        around: &mut Surroundings,
    ) -> Self {
        let (writes, pending, inbox, channels) = Default::default();
        let machine = Controller::new(epoch);
        let mut term = Self {
            me,
            session,
            epoch,
            machine,
            writes,
            pending,
            inbox,
            channels,
            notices_read: 0,
            changes_seen: 0,
        };
        term.take_in(snapshot);
        term.machine.observe(Event::Policy(
            topic(),
            Policy { unclean_election: false, min_insync: around.setup.min_insync },
        ));
        term.go_on(around);
        term
    }

    /// The machine, if it is between rounds and so can take a command.
    pub fn idle_machine(&mut self) -> Option<&mut Controller> {
        self.writes.is_empty().then_some(&mut self.machine)
    }

    pub fn tick(&mut self, around: &mut Surroundings) {
        if !self.pending.is_waiting(around.net) {
            let watch_fired = around.zookeeper.changes != self.changes_seen;
            match self.writes.front().cloned() {
                Some(unanswered) => self.ask(Operation::ReadBack(unanswered), around),
                None if watch_fired => self.ask(Operation::Poll(self.notices_read), around),
                None => self.go_on(around),
            }
        }
        self.deliver(around);
    }

    /// Whether the term goes on.
    pub fn stored(&mut self, token: Token, reply: Reply, around: &mut Surroundings) -> bool {
        if !self.pending.is_answered_by(token) {
            return true;
        }
        match reply {
            Reply::Polled(snapshot) => self.take_in(snapshot),
            Reply::Outcome(event) => {
                self.writes.pop_front();
                event.into_iter().for_each(|event| self.machine.observe(event));
            }
            _ => return false,
        }
        self.go_on(around);
        true
    }

    pub fn obeyed(&mut self, token: Token, events: Vec<Event>, around: &mut Surroundings) {
        for ((_, epoch), channel) in &mut self.channels {
            if channel.pending.is_answered_by(token) {
                channel.queue.pop_front();
                channel.delivered += 1;
                self.inbox.extend(events.iter().map(|event| (*epoch, event.clone())));
            }
        }
        self.deliver(around);
    }

    fn take_in(&mut self, snapshot: Snapshot) {
        (self.notices_read, self.changes_seen) = (snapshot.notices, snapshot.changes);
        snapshot.events.into_iter().for_each(|event| self.machine.observe(event));
    }

    fn go_on(&mut self, around: &mut Surroundings) {
        if self.writes.is_empty() {
            self.writes = self.machine.writes().into();
        }
        if let Some(write) = self.writes.front().cloned() {
            let fence = Some(self.epoch).filter(|_| around.setup.bug != Some(Bug::UnfencedController));
            return self.ask(Operation::Write(write, fence), around);
        }
        let live: BTreeMap<BrokerId, BrokerEpoch> =
            self.machine.brokers().map(|broker| (broker.info.id, broker.epoch)).collect();
        self.channels.retain(|(id, epoch), _| live.get(id) == Some(epoch));
        for (id, message) in self.machine.messages() {
            self.channels.entry((id, live[&id])).or_default().queue.push_back(message);
        }
        self.deliver(around);
        for (_, event) in self.inbox.drain(..).filter(|(from, _)| live.values().any(|epoch| epoch == from)) {
            self.machine.observe(event);
        }
    }

    fn ask(&mut self, operation: Operation, around: &mut Surroundings) {
        let request = Request { token: self.pending.begin(around.net), session: self.session, operation };
        around.net.send(Host::Broker(self.me), Host::Zookeeper, Message::Zookeeper(request));
    }

    fn deliver(&mut self, around: &mut Surroundings) {
        for ((id, epoch), channel) in &mut self.channels {
            let Some(message) =
                channel.queue.front().filter(|_| !channel.pending.is_waiting(around.net)).cloned()
            else {
                continue;
            };
            let stamp =
                Stamp { controller: self.me, controller_epoch: self.epoch, broker_epoch: Some(*epoch) };
            let envelope = Envelope {
                token: channel.pending.begin(around.net),
                stamp,
                number: channel.delivered,
                message,
            };
            around.net.send(Host::Broker(self.me), Host::Broker(*id), Message::ControllerRequest(envelope));
        }
    }
}
