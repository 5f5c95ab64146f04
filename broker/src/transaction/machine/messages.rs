//! What is asked of a transaction coordinator and what it answers, free of protocol versions.

use std::collections::BTreeSet;
use std::convert::Infallible;

use kafka_protocol::ResponseError;
use ottla_wire::ids::{Offset, ProducerId, ProducerIdAndEpoch, Timestamp, TopicPartition};
use ottla_wire::records::Marker;
use ottla_wire::transactions_topic::{Entry, State, Transaction};

use crate::coordinator;

pub type Event = coordinator::Event<Logged, Request, Infallible>;
pub type Effect = coordinator::Effect<Answer, Entry, Report>;
pub type Reply = Result<Answer, ResponseError>;
pub type Outcome = Result<(), ResponseError>;

/// `kafka-protocol` has no name for it.
pub const TRANSACTION_ABORTABLE: ResponseError = ResponseError::Unknown(120);

/// A record of the log, and its offset.
pub type Logged = (Entry, Offset);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// Answered with [`Answer::Producer`], or with [`Answer::NeedsProducerId`] if it must be given an unused one.
    Init { timeout_ms: i32, expected: Option<ProducerIdAndEpoch>, unused: Option<ProducerId> },
    /// Answered with [`Answer::Done`].
    Add(ProducerIdAndEpoch, BTreeSet<TopicPartition>),
    /// Whether the partitions have been added. Answered with [`Answer::Each`].
    Verify(ProducerIdAndEpoch, Vec<TopicPartition>),
    /// Answered with [`Answer::Done`], once the outcome is replicated. The markers follow.
    End { producer: ProducerIdAndEpoch, commit: bool },
    /// Answered with [`Answer::Description`].
    Describe,
    /// Answered with [`Answer::Listed`], whatever the key.
    List { only_open: bool },
    /// From the shell, and no client: what came of an [`Attempt`]. A partition that is left out has failed.
    Marked { attempt: u64, outcomes: Vec<(TopicPartition, Outcome)> },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Done,
    Producer(ProducerIdAndEpoch),
    NeedsProducerId,
    Each(Vec<Outcome>),
    Description(Transaction),
    Listed(Vec<Listed>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub id: String,
    pub producer: ProducerId,
    pub state: State,
    pub started_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Report {
    /// To be answered with one [`Request::Marked`], after which nothing of it may still reach a partition: a late
    /// marker would end the producer's next transaction.
    WriteMarkers(Attempt),
    /// The rest are for the operator's log.
    TimedOut {
        id: String,
        timeout_ms: i32,
    },
    Stuck {
        id: String,
        partition: TopicPartition,
        error: ResponseError,
    },
    /// The partition has seen a later epoch of the producer than its coordinator gave out.
    Unmarkable {
        id: String,
        partition: TopicPartition,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attempt {
    /// The coordinator's own partition.
    pub source: i32,
    pub number: u64,
    pub id: String,
    pub producer: ProducerIdAndEpoch,
    pub marker: Marker,
    pub partitions: Vec<TopicPartition>,
}
