//! One broker process and its disk.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use ottla_broker::cluster::{ControllerRequest, RequestFence};
use ottla_broker::controller::machine::{self, Event};
use ottla_broker::group::machine::Event as GroupEvent;
use ottla_wire::ids::{BrokerEpoch, BrokerId, ControllerEpoch};

use crate::controller::{Envelope, Term};
use crate::coordinator::Coordinator;
use crate::log::{Log, Payload};
use crate::network::{Host, Message, Pending, Token};
use crate::replica::Partition;
use crate::world::{DATA, OFFSETS, PARTITIONS, Setup, Surroundings};
use crate::zookeeper::{Operation, Reply, Request, Session};
use crate::{clients, transactions};

pub struct Node {
    pub id: BrokerId,
    pub is_up: bool,
    pub paused_until: u64,
    pub partitions: [Partition; PARTITIONS],
    pub term: Option<Term>,
    pub coordinator: Option<Coordinator>,
    transactions: transactions::Shell,
    /// On the disk, so it outlasts the process.
    may_have_lost_tail: bool,
    session: Option<Session>,
    /// Of the latest registration, even once its session is over.
    epoch: Option<BrokerEpoch>,
    claiming: Pending,
    fence: RequestFence,
    newest_order: Option<(ControllerEpoch, Option<BrokerEpoch>, u64)>,
    live_brokers: BTreeSet<BrokerId>,
}

impl Node {
    pub fn new(id: BrokerId, mut logs: [Log; PARTITIONS], may_have_lost_tail: bool, setup: &Setup) -> Self {
        Self {
            id,
            is_up: true,
            paused_until: 0,
            partitions: std::array::from_fn(|number| {
                Partition::new(id, number, std::mem::take(&mut logs[number]), setup)
            }),
            term: None,
            coordinator: None,
            transactions: transactions::Shell::new(Host::Broker(id)),
            may_have_lost_tail,
            session: None,
            epoch: None,
            claiming: Pending::default(),
            fence: RequestFence::default(),
            newest_order: None,
            live_brokers: BTreeSet::new(),
        }
    }

    /// Forgets all but the disk. With `loss`, the unsynced part of that may go too.
    pub fn crash(&mut self, mut loss: Option<&mut fastrand::Rng>, setup: &Setup) {
        let may_have_lost_tail = self.may_have_lost_tail || loss.is_some();
        let mut logs = self.partitions.each_mut().map(|partition| std::mem::take(&mut partition.log));
        logs.iter_mut().for_each(|log| log.crash(loss.as_deref_mut()));
        *self = Self { is_up: false, ..Self::new(self.id, logs, may_have_lost_tail, setup) };
    }

    pub fn receive(&mut self, from: Host, message: Message, around: &mut Surroundings) {
        let me = Host::Broker(self.id);
        match (message, from) {
            (Message::Tick, _) => self.tick(around),
            (Message::Stored(token, reply), _) => self.stored(token, reply, around),
            (Message::ControllerRequest(envelope), _) => {
                let token = envelope.token;
                if let Some(events) = self.obey(envelope, around) {
                    around.net.send(me, from, Message::Obeyed(token, events));
                }
            }
            (Message::Obeyed(token, events), _) => {
                self.term.iter_mut().for_each(|term| term.obeyed(token, events.clone(), around))
            }
            (Message::Ask(ask), Host::Broker(follower)) => {
                let answer = self.partitions[ask.partition].serve(
                    follower,
                    self.live_brokers.contains(&follower),
                    &ask,
                    around,
                );
                around.net.send(me, from, Message::Answer(ask.partition, ask.token, answer));
            }
            (Message::Answer(number, token, answer), _) => {
                self.partitions[number].answered(token, answer, around)
            }
            (Message::Request(token, request), _) => {
                if let Err(error) = self.serve(token, request, around) {
                    around.net.send(me, from, Message::Response(token, Err(error)));
                }
            }
            (Message::Transaction(token, call), _) => {
                self.transactions.receive((from, token), call, &mut self.partitions, around)
            }
            (other, _) => panic!("a broker got {other:?}"),
        }
        self.follow_leadership(around);
        if around.setup.has_transactions {
            self.transactions.catch_up(&mut self.partitions, around);
        }
    }

    fn tick(&mut self, around: &mut Surroundings) {
        if around.net.connects(Host::Broker(self.id), Host::Zookeeper) {
            self.keep_session(around);
        }
        self.term.iter_mut().for_each(|term| term.tick(around));
        self.partitions.iter_mut().for_each(|partition| partition.tick(self.session, around));
    }

    fn keep_session(&mut self, around: &mut Surroundings) {
        let (zookeeper, now) = (&mut *around.zookeeper, around.net.now);
        if !self.session.is_some_and(|session| zookeeper.heartbeat(self.id, session, now)) {
            if std::mem::take(&mut self.may_have_lost_tail) {
                zookeeper.mark(self.id);
            }
            (self.term, self.claiming, self.session) =
                (None, Pending::default(), zookeeper.register(self.id, now));
            self.epoch = self.session.or(self.epoch);
        }
        let Some(session) = self.session else { return };
        if zookeeper.controller != Some(session) && around.net.random.u8(..4) == 0 {
            // The watch on `/controller` fires, but not at once.
            self.term = None;
        }
        let vacant = zookeeper.controller.is_none_or(|holder| holder == session);
        if vacant && self.term.is_none() && !self.claiming.is_waiting(around.net) {
            let request =
                Request { token: self.claiming.begin(around.net), session, operation: Operation::Claim };
            around.net.send(Host::Broker(self.id), Host::Zookeeper, Message::Zookeeper(request));
        }
    }

    fn stored(&mut self, token: Token, reply: Reply, around: &mut Surroundings) {
        match reply {
            Reply::StateRead(number, found) => {
                self.partitions[number].state_read(token, found, self.session, around)
            }
            Reply::StateWritten(number) => self.partitions[number].state_written(token, around),
            Reply::Claimed(epoch, snapshot) => {
                if let Some(session) = self.session.filter(|_| self.claiming.is_answered_by(token)) {
                    self.term = Some(Term::begin(self.id, session, epoch, snapshot, around));
                }
            }
            reply => drop(self.term.take_if(|term| !term.stored(token, reply, around))),
        }
    }

    /// `None` if there is to be no answer.
    fn obey(
        &mut self,
        Envelope { stamp, number, message, .. }: Envelope,
        around: &mut Surroundings,
    ) -> Option<Vec<Event>> {
        if self.fence.admit(&stamp, self.epoch?).is_err() {
            return Some(Vec::new());
        }
        let place = Some((stamp.controller_epoch, stamp.broker_epoch, number));
        self.newest_order = Some(place).filter(|place| *place >= self.newest_order)?;
        let mut events = Vec::new();
        match message {
            machine::Message::Request(ControllerRequest::UpdateMetadata { brokers, .. }) => {
                self.live_brokers = brokers.iter().map(|broker| broker.id).collect();
            }
            machine::Message::Request(ControllerRequest::LeaderAndIsr { partitions, .. }) => {
                partitions
                    .iter()
                    .for_each(|info| self.partitions[info.id.partition as usize].assign(info, around));
            }
            machine::Message::Request(ControllerRequest::StopReplica(stops)) => {
                for stop in stops {
                    let number = stop.id.partition as usize;
                    if self.partitions[number].stop(&stop, around).is_ok() && stop.delete {
                        self.partitions[number] =
                            Partition::new(self.id, number, Log::default(), around.setup);
                        events.push(Event::ReplicaDeleted(self.id, stop.id));
                    }
                }
            }
            machine::Message::AskLogEnds(asked) => {
                let mut end = |number: i32| self.partitions[number as usize].log_end(around);
                events.extend(
                    asked
                        .into_iter()
                        .map(|(id, epoch)| Event::LogEnd(self.id, id.clone(), epoch, end(id.partition))),
                );
            }
        }
        Some(events)
    }

    fn serve(
        &mut self,
        token: Token,
        request: clients::Request,
        around: &mut Surroundings,
    ) -> Result<(), ResponseError> {
        match request {
            clients::Request::Produce(payload) => {
                let all = matches!(payload, Payload::Numbered(_));
                self.partitions[DATA].append(payload, all, all.then_some(token), around).map(drop)
            }
            clients::Request::Commit(number) => {
                let coordinator = self.coordinator.as_mut().ok_or(ResponseError::NotCoordinator)?;
                coordinator.commit(token, number, &mut self.partitions[OFFSETS], around);
                Ok(())
            }
        }
    }

    fn follow_leadership(&mut self, around: &mut Surroundings) {
        let partition = &mut self.partitions[OFFSETS];
        if let Some(mut deposed) =
            self.coordinator.take_if(|coordinator| Some(coordinator.epoch) != partition.leads())
        {
            deposed.handle(GroupEvent::Resigned, partition, around);
        }
        if let Some(epoch) = partition.leads() {
            let me = Host::Broker(self.id);
            self.coordinator
                .get_or_insert_with(|| Coordinator::load(me, epoch, partition, around))
                .catch_up(partition, around);
        }
    }
}
