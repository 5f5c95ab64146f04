//! TxnOffsetCommit, v0 to v4.
//!
//! The offsets count once the transaction commits. From v3 a member may name itself, so that one which has lost its
//! partitions is refused.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{TxnOffsetCommitRequest, TxnOffsetCommitResponse};
use ottla_wire::ids::OFFSETS_TOPIC;

use super::{Outcome, caller, merge};
use crate::api::Call;
use crate::api::access::Operation;
use crate::api::call::code;
use crate::api::services::GroupServices;
use crate::api::transaction::producer;
use crate::group::machine::{NewOffset, Request};
use crate::transaction::machine::TRANSACTION_ABORTABLE;

pub const VERSIONS: RangeInclusive<i16> = 0..=4;

pub async fn handle(
    call: &Call<'_, GroupServices>,
    request: TxnOffsetCommitRequest,
) -> TxnOffsetCommitResponse {
    let (mut offsets, mut checks) = (Vec::new(), Vec::new());
    let in_group = (call.on_transaction(Operation::Write, &request.transactional_id))
        .and_then(|()| call.on_group(Operation::Read, &request.group_id));
    for topic in &request.topics {
        let allowed = in_group.and_then(|()| call.on_topic(Operation::Read, &topic.name));
        for it in &topic.partitions {
            let (offset, metadata) =
                ((it.committed_offset, it.committed_leader_epoch), &it.committed_metadata);
            let checked =
                allowed.and_then(|()| call.new_offset(&topic.name, it.partition_index, offset, metadata));
            checks.push(checked.map(|new| offsets.push(new)));
        }
    }
    let count = offsets.len();
    let stored = if count == 0 { Ok(()) } else { commit(call, &request, offsets).await };
    let mut outcomes = merge(checks, vec![stored; count]).map(|outcome| {
        outcome.map_err(|error| match error {
            // Clients before 2.3 give up on it.
            CoordinatorLoadInProgress | NetworkException if call.version < 2 => CoordinatorNotAvailable,
            NetworkException => CoordinatorLoadInProgress,
            TRANSACTION_ABORTABLE if call.version < 4 => InvalidTxnState,
            other => other,
        })
    });
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(partition, outcome)| {
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(code(&outcome))
        });
        TxnOffsetCommitResponseTopic::default().with_partitions(partitions.collect()).with_name(topic.name)
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

async fn commit(
    call: &Call<'_, GroupServices>,
    request: &TxnOffsetCommitRequest,
    offsets: Vec<NewOffset>,
) -> Outcome {
    let GroupServices { groups, replicas, verifier, .. } = call.services;
    let producer = producer(request.producer_id, request.producer_epoch);
    if producer.id.0 < 0 || producer.epoch < 0 {
        return Err(InvalidProducerIdMapping);
    }
    let number = groups.partition_of(&request.group_id).await.ok_or(NotCoordinator)?;
    let partition = replicas.get(OFFSETS_TOPIC, number).map_err(|_| NotCoordinator)?;
    let guard = verifier.verify(&request.transactional_id, producer, &[(partition, -1)]).await.pop();
    let guard = guard.unwrap_or(Err(UnknownServerError)).map_err(|error| match error {
        NotLeaderOrFollower | KafkaStorageError => NotCoordinator,
        // It comes from the transaction's coordinator, and clients do not expect it of the group's.
        ConcurrentTransactions => CoordinatorLoadInProgress,
        other => other,
    })?;
    let caller = caller(&request.member_id, &request.group_instance_id, request.generation_id);
    let commit = Request::CommitInTransaction { caller, producer, offsets };
    groups.ask_under(guard, &request.group_id, commit).await.map(drop)
}
