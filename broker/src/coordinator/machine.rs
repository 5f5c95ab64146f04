//! What the runtime asks of a coordinator.

use std::num::NonZeroU32;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use ottla_wire::ids::{LeaderEpoch, Offset, Timestamp, Topic};
use ottla_wire::version::Format;

/// Timeouts go by `uptime`, so that setting the clock ends no session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    pub uptime: Duration,
    pub clock: Timestamp,
}

/// Pairs a reply with its request. The caller chooses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticket(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WriteId(pub u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event<Logged, Request, Notice> {
    /// The next part of the log, which is read to its end before `Loaded`.
    Replay(Vec<Logged>),
    /// [`Event::HighWatermark`] follows.
    Loaded,
    /// `key` chose the partition: a group's name, or a transactional id.
    Request {
        ticket: Ticket,
        key: String,
        request: Request,
    },
    /// News for every partition, which gets no reply.
    Notice(Notice),
    /// The offset after a write's last record, or why the log took none of it.
    Appended(WriteId, Result<Offset, ResponseError>),
    HighWatermark(Offset),
    /// [`Machine::deadline`] has come.
    Tick,
    /// This broker no longer leads the partition. The next time that it does needs a new machine.
    Resigned,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect<Answer, Entry, Report> {
    Reply(Ticket, Result<Answer, ResponseError>),
    /// Append all of these or none, after every earlier write, and report with [`Event::Appended`].
    Append(WriteId, Vec<Entry>),
    /// For [`Application::report`].
    Report(Report),
}

pub type EventOf<M> = Event<<M as Machine>::Logged, <M as Machine>::Request, <M as Machine>::Notice>;
pub type EffectOf<M> = Effect<<M as Machine>::Answer, <M as Machine>::Entry, <M as Machine>::Report>;
/// A part of the log, and the offset after it.
pub type Part<M> = (Vec<<M as Machine>::Logged>, Offset);

/// The decisions for one partition. The same events give the same effects, which are to be carried out in
/// their order. Every request gets exactly one reply.
pub trait Machine: Send + 'static {
    type Request: Send;
    type Answer: Send;
    type Notice: Clone + Send;
    /// What it writes, and what it is given of the log.
    type Entry: Send + Sync;
    type Logged: Send;
    type Report: Send;

    fn handle(&mut self, event: EventOf<Self>, now: Now) -> Vec<EffectOf<Self>>;

    /// The uptime at which to send [`Event::Tick`]. It may change with each event.
    fn deadline(&self) -> Option<Duration>;
}

#[derive(Debug, thiserror::Error)]
#[error("at offset {offset}: {cause}")]
pub struct Unreadable {
    pub offset: Offset,
    pub cause: Box<dyn std::error::Error + Send + Sync>,
}

/// What one kind of coordinator has besides its machine: a topic, the bytes of its records, and a shell.
pub trait Application: Send + Sync + 'static {
    type Machine: Machine;

    /// For messages, such as "groups".
    const SUBJECTS: &'static str;

    fn topic() -> Topic;

    fn partition_of(key: &str, partitions: NonZeroU32) -> i32;

    /// `epoch` is the partition's leader epoch.
    fn machine(&self, partition: i32, epoch: LeaderEpoch, now: Now) -> Self::Machine;

    /// The batches of one write.
    fn encode(
        &self,
        entries: &[<Self::Machine as Machine>::Entry],
        format: Format,
        now: Timestamp,
    ) -> Result<Vec<Bytes>, ResponseError>;

    /// Reads the whole batches in `bytes`, which hold a partition's log from `from` on, and gives the offset
    /// after them.
    fn decode(&self, partition: i32, bytes: &[u8], from: Offset) -> Result<Part<Self::Machine>, Unreadable>;

    /// It must not wait.
    fn report(&self, report: <Self::Machine as Machine>::Report);
}
