//! A broker's shell for transactions: the real coordinator, and a leader's verification and markers.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::LazyLock;

use kafka_protocol::ResponseError::{self, *};
use ottla_broker::config::{Config, Origin, Source, TransactionSettings};
use ottla_broker::coordinator::Machine as _;
use ottla_broker::log::Opening;
use ottla_broker::transaction::machine::{
    Answer, Attempt, Effect, Event, Machine, Now, Outcome, Reply, Report, Request, Ticket,
};
use ottla_wire::ids::{LeaderEpoch, ProducerId, Timestamp, TopicPartition};
use ottla_wire::records::{Marker, Producer};

use super::{Call, ID};
use crate::log::{Payload, offset};
use crate::network::{Host, Message, Token};
use crate::replica::Partition;
use crate::world::{Bug, OFFSETS, PARTITIONS, Surroundings, partition};

const MARKER_PATIENCE_MS: u64 = 300;

static SETTINGS: LazyLock<TransactionSettings> = LazyLock::new(|| {
    let mut source = Source::default();
    source.set("zookeeper.connect", "model", Origin::Override);
    source.set("transaction.abort.timed.out.transaction.cleanup.interval.ms", "200", Origin::Override);
    Config::parse(&source).unwrap().transactions
});

type Partitions = [Partition; PARTITIONS];
type Asker = (Host, Token);

struct Coordinator {
    epoch: LeaderEpoch,
    machine: Machine,
    high_watermark: Option<usize>,
}

struct Sending {
    number: u64,
    since: u64,
    awaited: BTreeMap<Token, TopicPartition>,
    outcomes: Vec<(TopicPartition, Outcome)>,
}

struct Unverified {
    asker: Asker,
    write: (usize, Producer, usize),
    guard: (LeaderEpoch, Opening),
}

pub struct Shell {
    me: Host,
    coordinator: Option<Coordinator>,
    askers: BTreeMap<Ticket, (Asker, Request)>,
    sending: Option<Sending>,
    unverified: BTreeMap<Token, Unverified>,
    /// Writes that wait for the high watermark: the partition, the epoch and the offset.
    uncommitted: Vec<(Asker, usize, LeaderEpoch, usize)>,
}

fn now(around: &Surroundings) -> Now {
    Now { uptime: around.net.uptime(), clock: Timestamp(around.net.now as i64) }
}

impl Shell {
    pub fn new(me: Host) -> Self {
        let (coordinator, askers, sending, unverified, uncommitted) = Default::default();
        Self { me, coordinator, askers, sending, unverified, uncommitted }
    }

    fn reply(&self, (to, token): Asker, reply: Reply, around: &mut Surroundings) {
        around.net.send_or_delay(self.me, to, Message::Transaction(token, Call::Reply(reply)));
    }

    fn call(&self, to: usize, call: Call, around: &mut Surroundings) -> Token {
        let token = around.net.token();
        if let Some(leader) = around.leader(to) {
            around.net.send_or_delay(self.me, Host::Broker(leader), Message::Transaction(token, call));
        }
        token
    }

    pub fn receive(
        &mut self,
        asker @ (from, token): Asker,
        call: Call,
        partitions: &mut Partitions,
        around: &mut Surroundings,
    ) {
        let channel = match call {
            Call::Coordinator(Some(instance), _) => Some((from, instance, 0)),
            Call::Mark(to, _, marker) => Some((from, to, marker.coordinator_epoch)),
            _ => None,
        };
        if channel.is_some_and(|channel| around.history.transactions.is_overtaken(channel, token)) {
            return;
        }
        let started = match call {
            Call::Coordinator(_, request) => self.ask(asker, request, partitions, around),
            Call::Produce(to, producer, number) => {
                self.produce(asker, (to, producer, number), partitions, around)
            }
            Call::Mark(to, producer, marker) => {
                let is_blind = around.setup.bug == Some(Bug::UnfencedCoordinator);
                let marker = if is_blind { Marker { coordinator_epoch: 0, ..marker } } else { marker };
                self.append(asker, to, Payload::Marker(producer, marker), partitions, around)
            }
            Call::Reply(reply) => return self.answered(token, reply, partitions, around),
        };
        started.unwrap_or_else(|error| self.reply(asker, Err(error), around));
    }

    fn ask(
        &mut self,
        asker: Asker,
        mut request: Request,
        partitions: &mut Partitions,
        around: &mut Surroundings,
    ) -> Outcome {
        let machine = &mut self.coordinator.as_mut().ok_or(NotCoordinator)?.machine;
        if let (Some(Bug::UnfencedProducer), Request::Add(producer, _) | Request::End { producer, .. }) =
            (around.setup.bug, &mut request)
            && let [Effect::Reply(_, Ok(Answer::Description(stored)))] = &machine.handle(
                Event::Request { ticket: Ticket(0), key: ID.into(), request: Request::Describe },
                now(around),
            )[..]
        {
            *producer = stored.producer;
        }
        let ticket = Ticket(around.net.token());
        self.askers.insert(ticket, (asker, request.clone()));
        self.handle(Event::Request { ticket, key: ID.into(), request }, partitions, around);
        Ok(())
    }

    fn produce(
        &mut self,
        asker: Asker,
        write @ (to, producer, number): (usize, Producer, usize),
        partitions: &mut Partitions,
        around: &mut Surroundings,
    ) -> Outcome {
        let epoch = partitions[to].leads().ok_or(NotLeaderOrFollower)?;
        let opening = partitions[to].log.producers.offer(producer, Timestamp(0));
        if opening.is_open || around.setup.bug == Some(Bug::UnverifiedWrite) {
            return self.append(asker, to, Payload::InTransaction(producer, number), partitions, around);
        }
        let verify = Request::Verify(producer.id_and_epoch(), vec![partition(to)]);
        let token = self.call(OFFSETS, Call::Coordinator(None, verify), around);
        self.unverified.insert(token, Unverified { asker, write, guard: (epoch, opening) });
        Ok(())
    }

    fn append(
        &mut self,
        asker: Asker,
        to: usize,
        payload: Payload,
        partitions: &mut Partitions,
        around: &mut Surroundings,
    ) -> Outcome {
        let at = partitions[to].append(payload, true, None, around)?;
        self.uncommitted.push((asker, to, partitions[to].leads().unwrap(), at));
        Ok(())
    }

    fn answered(
        &mut self,
        token: Token,
        reply: Reply,
        partitions: &mut Partitions,
        around: &mut Surroundings,
    ) {
        if let Some(Unverified { asker, write: (to, producer, number), guard: (epoch, opening) }) =
            self.unverified.remove(&token)
        {
            let has_ended = partitions[to].log.producers.has_ended_since(opening);
            let appended = match reply {
                Ok(Answer::Each(outcomes)) if outcomes != [Ok(())] => outcomes[0],
                Ok(_) if partitions[to].leads() != Some(epoch) => Err(NotLeaderOrFollower),
                Ok(_) if has_ended && around.setup.bug != Some(Bug::UnguardedWrite) => Err(InvalidTxnState),
                Ok(_) => self.append(asker, to, Payload::InTransaction(producer, number), partitions, around),
                Err(error) => Err(error),
            };
            appended.unwrap_or_else(|error| self.reply(asker, Err(error), around));
        } else if let Some(sending) = &mut self.sending {
            sending.outcomes.extend(sending.awaited.remove(&token).map(|id| (id, reply.map(drop))));
        }
    }

    /// After every step of the broker.
    pub fn catch_up(&mut self, partitions: &mut Partitions, around: &mut Surroundings) {
        let leads = partitions[OFFSETS].leads();
        if self.coordinator.as_ref().is_some_and(|it| Some(it.epoch) != leads) {
            self.handle(Event::Resigned, partitions, around);
            (self.coordinator, self.sending) = (None, None);
        }
        if let (None, Some(epoch)) = (&self.coordinator, leads) {
            self.load(epoch, partitions, around);
        }
        let is_over =
            |it: &mut Sending| it.awaited.is_empty() || around.net.now > it.since + MARKER_PATIENCE_MS;
        if let Some(Sending { number, awaited, mut outcomes, .. }) = self.sending.take_if(is_over) {
            let unanswered =
                if around.setup.bug == Some(Bug::UnrepeatedMarker) { Ok(()) } else { Err(RequestTimedOut) };
            outcomes.extend(awaited.into_values().map(|id| (id, unanswered)));
            let request = Request::Marked { attempt: number, outcomes };
            self.handle(Event::Request { ticket: Ticket(0), key: ID.into(), request }, partitions, around);
        }
        if let Some(it) = &mut self.coordinator {
            let (high_watermark, is_due) = (
                partitions[OFFSETS].log.high_watermark,
                it.machine.deadline().is_some_and(|at| at <= around.net.uptime()),
            );
            if it.high_watermark.replace(high_watermark) != Some(high_watermark) {
                self.handle(Event::HighWatermark(offset(high_watermark)), partitions, around);
            }
            if is_due {
                self.handle(Event::Tick, partitions, around);
            }
        }
        for waiting @ (asker, to, epoch, at) in std::mem::take(&mut self.uncommitted) {
            if partitions[to].leads() != Some(epoch) {
                self.reply(asker, Err(NotLeaderOrFollower), around);
            } else if at < partitions[to].log.high_watermark {
                self.reply(asker, Ok(Answer::Done), around);
            } else {
                self.uncommitted.push(waiting);
            }
        }
    }

    fn load(&mut self, epoch: LeaderEpoch, partitions: &mut Partitions, around: &mut Surroundings) {
        let machine = Machine::new(SETTINGS.clone(), 0, epoch, around.net.token() << 20);
        self.coordinator = Some(Coordinator { epoch, machine, high_watermark: None });
        let is_hasty = around.setup.bug == Some(Bug::UnreplicatedOutcome);
        let logged = partitions[OFFSETS].log.records.iter().enumerate().filter_map(|(at, record)| {
            match &record.payload {
                Payload::State(entry) => Some(((**entry).clone(), offset(if is_hasty { 0 } else { at }))),
                _ => None,
            }
        });
        self.handle(Event::Replay(logged.collect()), partitions, around);
        self.handle(Event::Loaded, partitions, around);
    }

    fn handle(&mut self, event: Event, partitions: &mut Partitions, around: &mut Surroundings) {
        let Some(Coordinator { machine, .. }) = &mut self.coordinator else { return };
        for effect in machine.handle(event, now(around)) {
            match effect {
                Effect::Reply(ticket, reply) => match (self.askers.remove(&ticket), reply) {
                    (
                        Some((asker, Request::Init { timeout_ms, expected, .. })),
                        Ok(Answer::NeedsProducerId),
                    ) => {
                        let unused = Some(ProducerId(around.net.token() as i64 + 100));
                        self.ask(asker, Request::Init { timeout_ms, expected, unused }, partitions, around)
                            .unwrap();
                    }
                    (Some((asker, _)), reply) => self.reply(asker, reply, around),
                    (None, _) => {}
                },
                Effect::Append(id, mut entries) => {
                    let appended: Result<_, ResponseError> = partitions[OFFSETS].append(
                        Payload::State(Rc::new(entries.remove(0))),
                        true,
                        None,
                        around,
                    );
                    self.handle(Event::Appended(id, appended.map(|at| offset(at + 1))), partitions, around);
                }
                Effect::Report(Report::WriteMarkers(Attempt {
                    number,
                    producer,
                    marker,
                    partitions: ids,
                    ..
                })) => {
                    let send = |id: TopicPartition| {
                        let to = id.partition as usize;
                        (self.call(to, Call::Mark(to, producer, marker), around), id)
                    };
                    let awaited = ids.into_iter().map(send).collect();
                    self.sending =
                        Some(Sending { number, since: around.net.now, awaited, outcomes: Vec::new() });
                }
                Effect::Report(_) => {}
            }
        }
    }
}
