//! Fetch, v0 to v17.
//!
//! - v0 and v1 read format v0, v2 and v3 format v1, and zstd needs v10. Anything else is converted,
//!   except for followers.
//! - Below v3 there is no limit on the response as a whole, and a first batch that is too large for
//!   its partition's limit is sent in part. From v3 it is sent whole, once in a response.
//! - From v7 a reader may keep a session, in which only changes are sent.
//! - From v11 a consumer may read from a follower, and may name its rack to be sent to one.
//! - From v12 a follower may name its last epoch, and is told if its log has diverged.
//! - From v13 topics go by id, and from v15 a follower's id has a field of its own.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::{AbortedTransaction, FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use ottla_server::{Piece, Reply};
use ottla_wire::envelope;
use ottla_wire::ids::{BrokerId, LeaderEpoch, Offset};

use super::access::Operation;
use super::call::{Call, Hangup, deadline};
use super::services::RecordServices;
use crate::fetch::{Answer, Asked, Fetch, Records, SessionRequest, TopicKey};
use crate::log::Aborted;
use crate::quota::Resource;
use crate::replica::{Partition, Reader};

pub const VERSIONS: RangeInclusive<i16> = 0..=17;

const FIRST_FROM_FOLLOWERS: i16 = 11;
const FIRST_BY_TOPIC_ID: i16 = 13;

pub async fn handle(call: &Call<'_, RecordServices>, request: FetchRequest) -> Result<Reply, Hangup> {
    let fetches = &call.services.fetches;
    let follower = BrokerId::from_wire(request.replica_id.0.max(request.replica_state.replica_id.0));
    let account = call
        .account
        .as_ref()
        .filter(|_| follower.is_none() || !call.allows_on_cluster(Operation::ClusterAction));
    let charge = |bytes| account.map_or(0, |_| call.charge(Some((Resource::Fetch, bytes))));
    let fetch = Fetch {
        reader: match (follower, request.isolation_level) {
            (Some(_), _) => Reader::Replica,
            (None, 1) => Reader::ReadCommitted,
            (None, _) => Reader::Consumer,
        },
        follower,
        from_any_replica: follower.is_none() && call.version >= FIRST_FROM_FOLLOWERS,
        rack: &request.rack_id,
        listener: &call.peer.listener,
        version: call.version,
        min_bytes: usize::try_from(request.min_bytes).unwrap_or(0),
        max_bytes: usize::try_from(request.max_bytes).unwrap_or(0),
        deadline: deadline(request.max_wait_ms),
        abandoned: &call.peer.hung_up,
        quota: account.and_then(|account| account.meter(Resource::Fetch)),
        busy_nanos: &call.peer.state.metering.busy_nanos,
    };
    let (mut asked, current) =
        (asked_in(&request), call.peer.state.fetch_session.lock().take().map(|it| *it));
    let mut session = match fetches.session(session_request(&request, call.version), &mut asked, current) {
        Ok(session) => session,
        Err(error) => {
            let refusal = FetchResponse::default().with_error_code(error.code());
            return Ok(call.reply(&refusal.with_throttle_time_ms(charge(0)))?.into());
        }
    };
    let find = |asked: &Asked| find(call, asked, follower.is_some());
    let answers = fetches.serve(&fetch, asked, session.as_mut(), find).await;
    let response = FetchResponse::default()
        .with_session_id(session.as_ref().map_or(0, |session| session.id()))
        .with_throttle_time_ms(charge(answers.iter().map(|(_, answer)| answer.records.size()).sum()));
    let reply = reply(call, response, answers);
    *call.peer.state.fetch_session.lock() = session.map(Box::new);
    Ok(reply)
}

fn asked_in(request: &FetchRequest) -> Vec<Asked> {
    let all = request.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|asked| Asked {
            topic: TopicKey { name: topic.topic.0.clone(), id: topic.topic_id },
            partition: asked.partition,
            offset: Offset(asked.fetch_offset),
            epoch: LeaderEpoch::from_wire(asked.current_leader_epoch),
            last_fetched_epoch: LeaderEpoch::from_wire(asked.last_fetched_epoch),
            log_start: Offset::from_wire(asked.log_start_offset),
            max_bytes: usize::try_from(asked.partition_max_bytes).unwrap_or(0),
            slot: 0,
        })
    });
    all.collect()
}

fn session_request(request: &FetchRequest, version: i16) -> SessionRequest {
    let forgotten = request.forgotten_topics_data.iter().flat_map(|topic| {
        let key = TopicKey { name: topic.topic.0.clone(), id: topic.topic_id };
        topic.partitions.iter().map(move |number| (key.clone(), *number))
    });
    SessionRequest {
        id: request.session_id,
        epoch: request.session_epoch,
        by_topic_id: version >= FIRST_BY_TOPIC_ID,
        forgotten: forgotten.collect(),
    }
}

fn find(
    call: &Call<'_, RecordServices>,
    asked: &Asked,
    is_follower: bool,
) -> Result<Arc<Partition>, ResponseError> {
    let found;
    let name = if call.version < FIRST_BY_TOPIC_ID {
        asked.topic.name.as_str()
    } else {
        found = call.services.metadata.view().names.get(&asked.topic.id).cloned();
        found.as_ref().ok_or(ResponseError::UnknownTopicId)?.as_str()
    };
    if is_follower {
        call.as_broker().map_err(|_| ResponseError::TopicAuthorizationFailed)?;
    } else {
        call.on_topic(Operation::Read, name)?;
    }
    call.services.replicas.get(name, asked.partition)
}

fn reply(
    call: &Call<'_, RecordServices>,
    mut response: FetchResponse,
    answers: Vec<(Asked, Answer)>,
) -> Reply {
    let mut all_records = Vec::with_capacity(answers.len());
    for (Asked { topic: TopicKey { name, id }, partition, .. }, answer) in answers {
        let data = partition_data(&answer, call.version).with_partition_index(partition);
        all_records.push(answer.records);
        match response.responses.last_mut().filter(|last| last.topic.0 == name && last.topic_id == id) {
            Some(topic) => topic.partitions.push(data),
            None => {
                let topic = FetchableTopicResponse::default().with_topic(name.into()).with_topic_id(id);
                response.responses.push(topic.with_partitions(vec![data]));
            }
        }
    }
    let sizes: Vec<usize> = all_records.iter().map(Records::size).collect();
    let framing = envelope::encode_fetch_response(&response, &sizes, call.version, call.correlation_id);
    let mut pieces = Vec::with_capacity(2 * framing.len());
    let mut records = all_records.into_iter().zip(sizes);
    for bytes in framing {
        pieces.push(Piece::Bytes(bytes));
        match records.next() {
            Some((Records::Stored(slice), _)) => pieces.push(Piece::File(Box::new(slice))),
            Some((Records::Converted(parts), size)) => {
                call.traffic.converted_reads.fetch_add(size as u64, Ordering::Relaxed);
                pieces.extend(parts);
            }
            Some((Records::None, _)) | None => {}
        }
    }
    Reply(pieces)
}

fn partition_data(answer: &Answer, version: i16) -> PartitionData {
    let mut data = PartitionData::default();
    let bounds = match answer.bounds {
        Ok(bounds) => bounds,
        Err(error) => {
            // Old clients do not know this error, and do know to look for another leader.
            let unknown = error == ResponseError::KafkaStorageError && version < 6;
            let error = if unknown { ResponseError::NotLeaderOrFollower } else { error };
            return data.with_high_watermark(-1).with_error_code(error.code());
        }
    };
    data.high_watermark = bounds.high_watermark.0;
    data.last_stable_offset = bounds.last_stable.0;
    data.log_start_offset = bounds.start.0;
    data.preferred_read_replica = BrokerId::to_wire(answer.preferred_replica).into();
    if let Some((epoch, end)) = answer.diverging {
        (data.diverging_epoch.epoch, data.diverging_epoch.end_offset) = (epoch.0, end.0);
    }
    data.aborted_transactions = answer.aborted.as_ref().map(|all| {
        let entry = |aborted: &Aborted| {
            AbortedTransaction::default()
                .with_producer_id(aborted.producer.0.into())
                .with_first_offset(aborted.first.0)
        };
        all.iter().map(entry).collect()
    });
    data
}
