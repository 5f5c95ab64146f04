//! Fetch, v0 to v17.
//!
//! - v0 and v1 read format v0, v2 and v3 format v1, and zstd needs v10. Anything else is converted,
//!   except for followers.
//! - Below v3 there is no limit on the response as a whole, and a first batch that is too large for
//!   its partition's limit is cut. From v3 it is sent whole, once in a response.
//! - From v7 a reader may keep a session, in which only changes are sent.
//! - From v12 a follower may name its last epoch, and is told if its log has diverged.
//! - From v13 topics go by id, and from v15 a follower's id has a field of its own.

mod read;
mod session;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::FetchableTopicResponse;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use ottla_wire::envelope;
use ottla_wire::ids::{BrokerId, LeaderEpoch, Offset};
pub use read::ConversionBudget;
use read::{Answer, Found, Plan, Wanted};
use session::Asked;
pub use session::{Session as FetchSession, SessionBudget};
use tokio::time::Instant;

use super::access::Operation;
use super::call::deadline;
use super::{Call, Hangup, Piece, Reply};
use crate::replica::Reader;

pub const VERSIONS: RangeInclusive<i16> = 0..=17;

const FIRST_BY_TOPIC_ID: i16 = 13;

pub async fn handle(call: &Call<'_>, request: FetchRequest) -> Result<Reply, Hangup> {
    let services = call.services;
    let current = call.peer.fetch_session.lock().take();
    let by_id = call.version >= FIRST_BY_TOPIC_ID;
    let mut session = match FetchSession::of(&request, current, by_id, &services.fetch_sessions) {
        Ok(session) => session,
        Err(error) => return call.reply(&FetchResponse::default().with_error_code(error.code())),
    };
    let follower = BrokerId::from_wire(request.replica_id.0.max(request.replica_state.replica_id.0));
    let follower = follower.map(|id| (id, services.metadata.view().brokers.contains_key(&id)));
    let mut plan = Arc::new(Plan {
        wanted: Vec::new(),
        reader: match (follower, request.isolation_level) {
            (Some(_), _) => Reader::Replica,
            (None, 1) => Reader::ReadCommitted,
            (None, _) => Reader::Consumer,
        },
        version: call.version,
        max_bytes: usize::try_from(request.max_bytes)
            .unwrap_or(0)
            .min(services.config.network.max_fetch_bytes),
    });
    let (deadline, min_bytes) =
        (deadline(request.max_wait_ms), usize::try_from(request.min_bytes).unwrap_or(0));
    // A follower is seen to keep up only where it is seen to fetch.
    let longest_rest = services.config.replication.max_lag / 4;
    let (alarm, mut asked) = match &session {
        Some(session) => (session.alarm.clone(), Vec::new()),
        None => (Arc::default(), Asked::all_in(request.topics).collect()),
    };
    let found = loop {
        match &mut session {
            Some(session) => asked.extend(session.take_awake(longest_rest)),
            None => drop(alarm.take_rung()),
        }
        let wanted = &mut Arc::make_mut(&mut plan).wanted;
        wanted.extend(asked[wanted.len()..].iter().map(|asked| want(call, asked, follower)));
        let found = plan.read(&alarm, &services.conversions).await;
        if found.is_final || found.bytes >= min_bytes.min(plan.max_bytes) || Instant::now() >= deadline {
            break found;
        }
        drop(found);
        // Either way, the next reading is the answer or leads to another wait.
        let _ = tokio::time::timeout_at(deadline, alarm.rings()).await;
    };
    count(call, &plan, &found);
    let reply = reply(call, asked, found, session.as_mut());
    *call.peer.fetch_session.lock() = session;
    Ok(reply)
}

fn count(call: &Call, plan: &Plan, found: &Found) {
    for (wanted, answer) in
        plan.wanted.iter().zip(&found.partitions).filter(|_| plan.reader != Reader::Replica)
    {
        let (Ok(partition), size @ 1..) = (&wanted.partition, answer.records.size() as u64) else { continue };
        partition.fetched_bytes.fetch_add(size, Ordering::Relaxed);
        if matches!(answer.records, Piece::Bytes(_)) {
            call.services.traffic.converted_reads.fetch_add(size, Ordering::Relaxed);
        }
    }
}

fn reply(call: &Call, asked: Vec<Asked>, found: Found, mut session: Option<&mut FetchSession>) -> Reply {
    let mut response = FetchResponse::default().with_session_id(session.as_ref().map_or(0, |it| it.id));
    let mut all_records = Vec::new();
    for (Asked { topic: (name, id), slot, .. }, Answer { data, records, rests }) in
        asked.into_iter().zip(found.partitions)
    {
        if session.as_mut().is_some_and(|session| !session.answered(slot, &data, records.size() > 0, rests)) {
            continue;
        }
        all_records.push(records);
        match response.responses.last_mut().filter(|last| last.topic == name && last.topic_id == id) {
            Some(topic) => topic.partitions.push(data),
            None => {
                let topic = FetchableTopicResponse::default().with_topic(name).with_topic_id(id);
                response.responses.push(topic.with_partitions(vec![data]));
            }
        }
    }
    let sizes: Vec<usize> = all_records.iter().map(Piece::size).collect();
    let mut records = all_records.into_iter();
    let framing = envelope::encode_fetch_response(&response, &sizes, call.version, call.correlation_id);
    let pieces = framing.into_iter().flat_map(|bytes| [Some(Piece::Bytes(bytes)), records.next()]).flatten();
    Reply { pieces: pieces.collect(), memory: found.memory }
}

/// `follower` comes with whether it may join the ISR.
fn want(call: &Call, asked: &Asked, follower: Option<(BrokerId, bool)>) -> Wanted {
    let Asked { topic: (name, topic_id), partition: asked, slot } = asked;
    let (offset, epoch) = (Offset(asked.fetch_offset), LeaderEpoch::from_wire(asked.current_leader_epoch));
    let (mut diverging, mut may_rest) = (None, follower.is_none());
    let mut find = || {
        let found;
        let name = if call.version < FIRST_BY_TOPIC_ID {
            name.as_str()
        } else {
            found = call.services.metadata.view().names.get(topic_id).cloned();
            found.as_ref().ok_or(ResponseError::UnknownTopicId)?.as_str()
        };
        match follower {
            Some(_) => call.as_broker().map_err(|_| ResponseError::TopicAuthorizationFailed)?,
            None => call.on_topic(Operation::Read, name)?,
        }
        let partition = call.services.replicas.get(name, asked.partition)?;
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
            may_rest = partition.follower_fetched(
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
        slot: *slot,
        may_rest,
        offset,
        epoch,
        max_bytes: usize::try_from(asked.partition_max_bytes).unwrap_or(0),
        diverging,
    }
}
