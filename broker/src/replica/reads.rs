//! Who reads a replica, and how far each may see.

use ottla_wire::ids::{BrokerId, LeaderEpoch, Offset};

/// In ListOffsets, the timestamps that ask for the end of a log and for its start.
pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
/// The replica id with which a request may ask a follower too.
pub const ANY_REPLICA: i32 = -2;

/// Whose read it is, which decides how far it may see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    /// Up to the log's end.
    Replica,
    /// Up to the high watermark.
    Consumer,
    /// Up to the first open transaction.
    ReadCommitted,
}

/// Who a fetch is for, which decides the replicas that may serve it.
#[derive(Clone, Debug)]
pub enum Audience {
    Follower(BrokerId),
    /// A consumer that may read only from the leader.
    OfLeader,
    /// A consumer that may read from a follower too, with the brokers that it would rather read from.
    OfAnyReplica(Vec<BrokerId>),
}

/// What a fetch finds at a replica.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub bounds: Bounds,
    pub preferred_replica: Option<BrokerId>,
    /// A follower is to be answered now, as its own consumers wait for this high watermark.
    pub has_news: bool,
}

/// A replica's offsets at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub epoch: LeaderEpoch,
    pub start: Offset,
    pub last_stable: Offset,
    pub high_watermark: Offset,
    pub end: Offset,
    /// False while an earlier leader may have shown a higher watermark.
    pub caught_up: bool,
}

impl Bounds {
    pub fn limit(&self, reader: Reader) -> Offset {
        match reader {
            Reader::Replica => self.end,
            Reader::Consumer => self.high_watermark,
            Reader::ReadCommitted => self.last_stable,
        }
    }
}
