//! OffsetCommit, v0 to v9.
//!
//! v0 writes znodes, on any broker, and keeps no metadata. Later versions write the offsets topic.
//! v1 may give each commit's time, v2 to v4 a retention, and v6 on a leader epoch.

use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use ottla_wire::ids::{Offset, Timestamp};

use super::{Outcome, caller, merge};
use crate::api::Call;
use crate::api::access::Operation;
use crate::api::call::code;
use crate::api::services::GroupServices;
use crate::group::machine::{NewOffset, Request};

pub const VERSIONS: RangeInclusive<i16> = 0..=9;

pub async fn handle(call: &Call<'_, GroupServices>, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let (mut offsets, mut checks) = (Vec::new(), Vec::new());
    let in_group = call.on_group(Operation::Read, &request.group_id);
    for topic in &request.topics {
        let allowed = in_group.and_then(|()| call.on_topic(Operation::Read, &topic.name));
        let checked = topic.partitions.iter().map(|it| allowed.and_then(|()| check(call, &topic.name, it)));
        checks.extend(checked.map(|checked| checked.map(|new| offsets.push(new))));
    }
    let stored = match call.version {
        _ if offsets.is_empty() => Vec::new(),
        0 => to_znodes(call, &request.group_id, &offsets).await,
        _ => to_topic(call, &request, offsets).await,
    };
    let mut outcomes = merge(checks, stored);
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(partition, outcome)| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code(&outcome))
        });
        OffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

fn check(
    call: &Call<'_, GroupServices>,
    topic: &str,
    asked: &OffsetCommitRequestPartition,
) -> Result<NewOffset, ResponseError> {
    let offset = (asked.committed_offset, asked.committed_leader_epoch);
    let new = call.new_offset(topic, asked.partition_index, offset, &asked.committed_metadata)?;
    Ok(NewOffset { committed_at: Timestamp::from_wire(asked.commit_timestamp), ..new })
}

async fn to_znodes(call: &Call<'_, GroupServices>, group: &str, offsets: &[NewOffset]) -> Vec<Outcome> {
    let latest = offsets.iter().map(|new| (new.partition.clone(), Offset::from_wire(new.offset.0))).collect();
    let outcomes = call.services.znode_offsets.commit(group, latest).await;
    let outcome = |new: &NewOffset| {
        let outcomes = outcomes.as_ref().map_err(|error| *error)?;
        outcomes.get(&new.partition).copied().unwrap_or(Err(ResponseError::UnknownServerError))
    };
    offsets.iter().map(outcome).collect()
}

async fn to_topic(
    call: &Call<'_, GroupServices>,
    request: &OffsetCommitRequest,
    offsets: Vec<NewOffset>,
) -> Vec<Outcome> {
    let count = offsets.len();
    let caller =
        caller(&request.member_id, &request.group_instance_id, request.generation_id_or_member_epoch);
    let retention = request.retention_time_ms.try_into().ok().map(Duration::from_millis);
    let reply = call.ask_group(&request.group_id, Request::Commit { caller, retention, offsets }).await;
    vec![reply.map(drop); count]
}
