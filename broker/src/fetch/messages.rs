//! What a fetch asks and what it is answered, free of the request's layouts.

use std::sync::atomic::AtomicU64;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use ottla_server::Piece;
use ottla_wire::ids::{BrokerId, LeaderEpoch, Offset};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::log::{Aborted, Slice};
use crate::quota::Meter;
use crate::replica::{Bounds, Reader};

/// What holds for all the partitions of a fetch.
pub struct Fetch<'a> {
    pub reader: Reader,
    pub follower: Option<BrokerId>,
    /// For a consumer that may read from followers.
    pub from_any_replica: bool,
    /// The consumer's `client.rack`, which may be empty, and the listener that it came in on.
    pub rack: &'a str,
    pub listener: &'a str,
    /// Of the request. It says which record formats the reader knows.
    pub version: i16,
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub deadline: Instant,
    /// Ends the wait before the deadline.
    pub abandoned: &'a CancellationToken,
    /// A consumer's. It bounds the answer, and is for the caller to charge.
    pub quota: Option<&'a Meter>,
    /// Takes the time that is spent beside the runtime's threads.
    pub busy_nanos: &'a AtomicU64,
}

pub struct SessionRequest {
    pub id: i32,
    pub epoch: i32,
    pub by_topic_id: bool,
    pub forgotten: Vec<(TopicKey, i32)>,
}

/// A topic as the reader named it: by its name or by its id, with the other left empty.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct TopicKey {
    pub name: StrBytes,
    pub id: Uuid,
}

#[derive(Clone)]
pub struct Asked {
    pub topic: TopicKey,
    pub partition: i32,
    pub offset: Offset,
    /// The leader epoch that the reader believes to be current.
    pub epoch: Option<LeaderEpoch>,
    pub last_fetched_epoch: Option<LeaderEpoch>,
    /// Of a follower's own log.
    pub log_start: Option<Offset>,
    pub max_bytes: usize,
    /// Its place in the session, if there is one.
    pub slot: usize,
}

pub struct Answer {
    pub bounds: Result<Bounds, ResponseError>,
    pub records: Records,
    /// For a `read_committed` consumer that gets records.
    pub aborted: Option<Vec<Aborted>>,
    /// The last epoch that the reader shares with us and its end, if the reader has gone past that.
    pub diverging: Option<(LeaderEpoch, Offset)>,
    /// The follower that the consumer is to read from instead.
    pub preferred_replica: Option<BrokerId>,
    /// Nothing will change here without the alarm ringing.
    pub(super) rests: bool,
    /// There were records, and a throttle or a quota kept them back.
    pub(super) is_held: bool,
}

impl Answer {
    pub(super) fn empty(bounds: Result<Bounds, ResponseError>) -> Self {
        Self {
            bounds,
            records: Records::None,
            aborted: None,
            diverging: None,
            preferred_replica: None,
            rests: false,
            is_held: false,
        }
    }
}

pub enum Records {
    None,
    Stored(Slice),
    Converted(Vec<Piece>),
}

impl Records {
    pub fn size(&self) -> usize {
        match self {
            Self::None => 0,
            Self::Stored(slice) => slice.size(),
            Self::Converted(pieces) => pieces.iter().map(Piece::size).sum(),
        }
    }
}
