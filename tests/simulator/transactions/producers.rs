//! Instances of one transactional producer. They commit, abort, stall and give up, and old ones go on as zombies.

use kafka_protocol::ResponseError::*;
use ottla_broker::transaction::machine::{Answer, Reply, Request, TRANSACTION_ABORTABLE};
use ottla_wire::ids::ProducerIdAndEpoch;
use ottla_wire::records::Producer;

use super::Call;
use super::checks::Transaction;
use crate::faults::STORM_MS;
use crate::network::{Host, Message, Network, Pending, Token};
use crate::world::{OFFSETS, PARTITIONS, Surroundings, partition};

const TIMEOUT_MS: i32 = 3000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Init,
    Add,
    Write(usize),
    End {
        commit: bool,
    },
    /// After a write whose fate is unknown, sequence numbers must start again in a new epoch.
    GiveUp,
    Fenced,
}

struct Instance {
    step: Step,
    producer: Option<ProducerIdAndEpoch>,
    sequences: [i32; PARTITIONS],
    transaction: usize,
    pending: Pending,
    stalled_until: u64,
}

#[derive(Default)]
pub struct Producers {
    instances: Vec<Instance>,
    /// The latest that any was given.
    newest: Option<(i64, i16)>,
}

/// Once in so many times, until the faults end.
fn by_chance(times: u8, around: &mut Surroundings) -> bool {
    around.net.now < STORM_MS && around.net.random.u8(..times) == 0
}

impl Producers {
    pub fn tick(&mut self, around: &mut Surroundings) {
        if self.instances.iter().all(|it| it.step == Step::Fenced) || by_chance(60, around) {
            let (producer, sequences, transaction, pending, stalled_until) = Default::default();
            self.instances.push(Instance {
                step: Step::Init,
                producer,
                sequences,
                transaction,
                pending,
                stalled_until,
            });
        }
        for index in 0..self.instances.len() {
            let it = &mut self.instances[index];
            if it.pending.is_waiting(around.net) || around.net.now < it.stalled_until {
                continue;
            }
            if matches!(it.step, Step::Write(_)) && by_chance(4, around) {
                it.step = Step::GiveUp;
            }
            self.send(index, around);
        }
    }

    fn send(&mut self, index: usize, around: &mut Surroundings) {
        let it = &mut self.instances[index];
        let to_coordinator = |request| (OFFSETS, Call::Coordinator(Some(index), request));
        let (to, call) = match (it.step, it.producer) {
            (Step::Fenced, _) => return,
            (Step::Init, expected) | (_, expected @ None) => {
                to_coordinator(Request::Init { timeout_ms: TIMEOUT_MS, expected, unused: None })
            }
            (Step::Add, Some(producer)) => {
                to_coordinator(Request::Add(producer, (0..PARTITIONS).map(partition).collect()))
            }
            (Step::Write(to), Some(producer)) => {
                let producer = Producer { first_sequence: it.sequences[to], ..producer.into() };
                (to, Call::Produce(to, producer, it.transaction))
            }
            (Step::End { commit }, Some(producer)) => {
                around.history.transactions.all[it.transaction].asked_to_commit = commit;
                to_coordinator(Request::End { producer, commit })
            }
            (Step::GiveUp, Some(producer)) => to_coordinator(Request::End { producer, commit: false }),
        };
        if let Some(leader) = around.leader(to) {
            let token = it.pending.begin(around.net);
            // Each of these that is given up still raises the epoch, so impatient instances would fence each other for ever.
            it.stalled_until = if it.step == Step::Init { around.net.now + 1500 } else { 0 };
            let send = if matches!(call, Call::Produce(..)) { Network::send_or_delay } else { Network::send };
            send(around.net, Host::Client, Host::Broker(leader), Message::Transaction(token, call));
        }
    }

    pub fn receive(&mut self, token: Token, reply: Reply, around: &mut Surroundings) {
        let Some(index) = self.instances.iter_mut().position(|it| it.pending.is_answered_by(token)) else {
            return;
        };
        let (it, all) = (&mut self.instances[index], &mut around.history.transactions.all);
        it.stalled_until = 0;
        it.step = match (it.step, reply) {
            (_, Ok(Answer::Producer(given))) => {
                (it.producer, it.sequences) = (Some(given), [0; PARTITIONS]);
                self.newest = self.newest.max(Some((given.id.0, given.epoch)));
                Step::Add
            }
            (Step::Write(to), Ok(_)) => {
                it.sequences[to] += 1;
                if to + 1 < PARTITIONS {
                    Step::Write(to + 1)
                } else {
                    Step::End { commit: around.net.random.u8(..3) > 0 }
                }
            }
            (Step::End { commit }, Ok(_)) => {
                all[it.transaction].told_committed = commit;
                Step::Add
            }
            (Step::GiveUp, Ok(_)) => Step::Init,
            (_, Ok(_)) => Step::Write(0),
            (
                Step::Write(_),
                Err(TRANSACTION_ABORTABLE | InvalidTxnState | InvalidProducerEpoch | ProducerFenced),
            ) => Step::GiveUp,
            (_, Err(ProducerFenced | InvalidProducerIdMapping | InvalidTxnState)) => Step::Fenced,
            // It tries again at the next tick.
            (_, Err(_)) => return,
        };
        if it.step == Step::Add {
            let is_a_zombies = it.producer.map(|it| (it.id.0, it.epoch)) < self.newest;
            it.transaction = all.len();
            all.push(Transaction::default());
            all[it.transaction].is_a_zombies = is_a_zombies;
        }
        if by_chance(100, around) {
            it.stalled_until = around.net.now + around.net.random.u64(..4000);
        } else {
            self.send(index, around);
        }
    }
}
