//! What a producer's request does to its transactional id: fencing, and the steps from state to state.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError::{self, *};
use ottla_wire::ids::{ProducerId, ProducerIdAndEpoch, Timestamp, TopicPartition};
use ottla_wire::transactions_topic::{State, Transaction};

use super::messages::{Answer, Request, TRANSACTION_ABORTABLE};

/// The one after it is kept for fencing a producer that has this one.
const LAST_EPOCH: i16 = i16::MAX - 1;

pub enum Decision {
    Answer(Answer),
    /// The answer waits until this is replicated.
    Write(Transaction, Answer),
    /// The request is decided anew once this has been written and carried out.
    AbortFirst(Transaction),
    Wait,
}

pub struct Standing<'a> {
    /// As far as it is replicated.
    pub stored: Option<&'a Transaction>,
    pub is_writing: bool,
    /// Who asked for the last bump of its own epoch, and may not have heard the answer.
    pub bumped_from: Option<ProducerIdAndEpoch>,
    pub now: Timestamp,
}

/// The abort that ends a transaction against its producer's will. Its markers carry the new epoch to the partitions.
pub fn fenced(ongoing: &Transaction, now: Timestamp) -> Transaction {
    let producer = ProducerIdAndEpoch { epoch: ongoing.producer.epoch.saturating_add(1), ..ongoing.producer };
    Transaction { producer, state: State::PrepareAbort, updated_at: now, ..ongoing.clone() }
}

pub fn completed(ending: &Transaction, now: Timestamp) -> Transaction {
    let state =
        if ending.state == State::PrepareCommit { State::CompleteCommit } else { State::CompleteAbort };
    Transaction { state, partitions: BTreeSet::new(), updated_at: now, ..*ending }
}

impl Standing<'_> {
    pub fn decide(&self, request: &Request) -> Result<Decision, ResponseError> {
        match request {
            &Request::Init { timeout_ms, expected, unused } => self.init(timeout_ms, expected, unused),
            Request::Add(producer, partitions) => Ok(self.add(self.of(*producer)?, partitions)),
            Request::Verify(producer, partitions) => verify(self.of(*producer)?, partitions),
            &Request::End { producer, commit } => self.end(self.of(producer)?, commit),
            Request::Describe => {
                Ok(Decision::Answer(Answer::Description(self.stored.ok_or(TransactionalIdNotFound)?.clone())))
            }
            Request::List { .. } | Request::Marked { .. } => Err(InvalidRequest),
        }
    }

    fn of(&self, producer: ProducerIdAndEpoch) -> Result<&Transaction, ResponseError> {
        let stored =
            self.stored.filter(|it| it.producer.id == producer.id).ok_or(InvalidProducerIdMapping)?;
        if stored.producer == producer { Ok(stored) } else { Err(ProducerFenced) }
    }

    fn init(
        &self,
        timeout_ms: i32,
        expected: Option<ProducerIdAndEpoch>,
        unused: Option<ProducerId>,
    ) -> Result<Decision, ResponseError> {
        let bumped = match self.stored {
            _ if self.is_writing => return Ok(Decision::Wait),
            None => None,
            Some(stored) if expected.is_some_and(|expected| expected != stored.producer) => {
                let answer = Decision::Answer(Answer::Producer(stored.producer));
                return if expected == self.bumped_from { Ok(answer) } else { Err(ProducerFenced) };
            }
            Some(stored) if stored.state.is_ending() => return Ok(Decision::Wait),
            Some(stored) if stored.state == State::Ongoing => {
                return Ok(Decision::AbortFirst(fenced(stored, self.now)));
            }
            Some(&Transaction { producer: ProducerIdAndEpoch { id, epoch }, .. }) => {
                (epoch < LAST_EPOCH).then(|| ProducerIdAndEpoch { id, epoch: epoch + 1 })
            }
        };
        let Some(producer) = bumped.or(unused.map(|id| ProducerIdAndEpoch { id, epoch: 0 })) else {
            return Ok(Decision::Answer(Answer::NeedsProducerId));
        };
        let (state, partitions) = (State::Empty, BTreeSet::new());
        let fresh =
            Transaction { producer, timeout_ms, state, partitions, updated_at: self.now, started_at: None };
        Ok(Decision::Write(fresh, Answer::Producer(producer)))
    }

    fn add(&self, stored: &Transaction, added: &BTreeSet<TopicPartition>) -> Decision {
        let started_at = match stored.state {
            state if self.is_writing || state.is_ending() => return Decision::Wait,
            State::Ongoing if added.is_subset(&stored.partitions) => return Decision::Answer(Answer::Done),
            State::Ongoing => stored.started_at,
            _ => Some(self.now),
        };
        let partitions = &stored.partitions | added;
        let ongoing =
            Transaction { state: State::Ongoing, partitions, updated_at: self.now, started_at, ..*stored };
        Decision::Write(ongoing, Answer::Done)
    }

    fn end(&self, stored: &Transaction, commit: bool) -> Result<Decision, ResponseError> {
        let [ending, ended] = match commit {
            true => [State::PrepareCommit, State::CompleteCommit],
            false => [State::PrepareAbort, State::CompleteAbort],
        };
        match stored.state {
            _ if self.is_writing => Ok(Decision::Wait),
            State::Ongoing => Ok(Decision::Write(
                Transaction { state: ending, updated_at: self.now, ..stored.clone() },
                Answer::Done,
            )),
            state if state == ending || state == ended => Ok(Decision::Answer(Answer::Done)),
            _ => Err(InvalidTxnState),
        }
    }
}

/// It never waits, as a leader's other writes wait behind it.
fn verify(stored: &Transaction, partitions: &[TopicPartition]) -> Result<Decision, ResponseError> {
    if stored.state.is_ending() {
        return Err(ConcurrentTransactions);
    }
    let outcome =
        |partition| stored.partitions.contains(partition).then_some(()).ok_or(TRANSACTION_ABORTABLE);
    Ok(Decision::Answer(Answer::Each(partitions.iter().map(outcome).collect())))
}
