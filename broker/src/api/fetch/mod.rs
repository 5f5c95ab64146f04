//! Fetch, v0 to v17.
//!
//! - v0 and v1 read format v0, v2 and v3 format v1, and zstd needs v10. Anything else is converted,
//!   except for followers.
//! - Below v3 there is no limit on the response as a whole, and a first batch that is too large for
//!   its partition's limit is cut. From v3 it is sent whole, once in a response.
//! - A fetch session (v7) is declined, which the protocol allows, so every request is a full one.
//! - From v12 a follower may name its last epoch, and is told if its log has diverged.
//! - From v13 topics go by id, and from v15 a follower's id has a field of its own.

mod read;

use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::FetchableTopicResponse;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use ottla_wire::envelope;
use ottla_wire::ids::{BrokerId, LeaderEpoch, Offset};
pub use read::ConversionBudget;
use read::{Plan, Wanted};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::call::deadline;
use super::{Call, Hangup, Piece, Reply};
use crate::replica::Reader;

pub const VERSIONS: RangeInclusive<i16> = 0..=17;

/// Session epochs with which a request is a full one.
const FULL: [i32; 2] = [-1, 0];

pub async fn handle(call: &Call<'_>, request: FetchRequest) -> Result<Reply, Hangup> {
    if !FULL.contains(&request.session_epoch) {
        return call
            .reply(&FetchResponse::default().with_error_code(ResponseError::FetchSessionIdNotFound.code()));
    }
    let follower = BrokerId::from_wire(request.replica_id.0.max(request.replica_state.replica_id.0));
    let may_join = follower.is_some_and(|id| call.services.metadata.view().brokers.contains_key(&id));
    let wanted = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(move |asked| want(call, topic, asked, follower.map(|id| (id, may_join))))
    });
    let plan = Arc::new(Plan {
        wanted: wanted.collect(),
        reader: match (follower, request.isolation_level) {
            (Some(_), _) => Reader::Replica,
            (None, 1) => Reader::ReadCommitted,
            (None, _) => Reader::Consumer,
        },
        version: call.version,
        max_bytes: usize::try_from(request.max_bytes)
            .unwrap_or(0)
            .min(call.services.config.network.max_fetch_bytes),
    });

    let (deadline, min_bytes) =
        (deadline(request.max_wait_ms), usize::try_from(request.min_bytes).unwrap_or(0));
    let woken = Arc::new(Notify::new());
    let found = loop {
        let found = plan.read(&woken, &call.services.conversions).await;
        if found.is_final || found.bytes >= min_bytes.min(plan.max_bytes) || Instant::now() >= deadline {
            break found;
        }
        drop(found);
        // Either way, the next reading is the answer or leads to another wait.
        let _ = tokio::time::timeout_at(deadline, woken.notified()).await;
    };

    let (partitions, records): (Vec<_>, Vec<Piece>) = found.partitions.into_iter().unzip();
    let mut partitions = partitions.into_iter();
    let topics = request.topics.into_iter().map(|topic| {
        let entry = FetchableTopicResponse::default().with_topic(topic.topic).with_topic_id(topic.topic_id);
        entry.with_partitions(partitions.by_ref().take(topic.partitions.len()).collect())
    });
    let response = FetchResponse::default().with_responses(topics.collect());
    let sizes: Vec<usize> = records.iter().map(Piece::size).collect();
    let mut records = records.into_iter();
    let framing = envelope::encode_fetch_response(&response, &sizes, call.version, call.correlation_id);
    let pieces = framing.into_iter().flat_map(|bytes| [Some(Piece::Bytes(bytes)), records.next()]).flatten();
    Ok(Reply { pieces: pieces.collect(), memory: found.memory })
}

fn want(
    call: &Call,
    topic: &FetchTopic,
    asked: &FetchPartition,
    follower: Option<(BrokerId, bool)>,
) -> Wanted {
    let (offset, epoch) = (Offset(asked.fetch_offset), LeaderEpoch::from_wire(asked.current_leader_epoch));
    let mut diverging = None;
    let mut find = || {
        let partition = if call.version < 13 {
            call.services.replicas.get(&topic.topic, asked.partition)?
        } else {
            let name = call.services.metadata.view().names.get(&topic.topic_id).cloned();
            call.services
                .replicas
                .get(name.ok_or(ResponseError::UnknownTopicId)?.as_str(), asked.partition)?
        };
        if let Some(last) = LeaderEpoch::from_wire(asked.last_fetched_epoch) {
            let start = partition.bounds(epoch, None)?.start;
            let (ours, end) = partition
                .log
                .end_of_epoch(last)
                .filter(|_| offset >= start)
                .ok_or(ResponseError::OffsetOutOfRange)?;
            diverging = (ours < last || end < offset).then_some((ours, end));
        }
        if let Some((id, may_join)) = follower.filter(|_| diverging.is_none()) {
            partition.follower_fetched(
                id,
                Offset::from_wire(asked.log_start_offset),
                offset,
                epoch,
                may_join,
            )?;
        }
        Ok(partition)
    };
    Wanted {
        partition: find(),
        number: asked.partition,
        offset,
        epoch,
        max_bytes: usize::try_from(asked.partition_max_bytes).unwrap_or(0),
        diverging,
    }
}
