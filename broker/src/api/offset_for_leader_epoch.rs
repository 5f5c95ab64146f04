//! OffsetForLeaderEpoch, v0 to v4.
//!
//! The answer is the largest epoch that is not above the one asked for, and where it ends. v0 gives
//! only the offset. From v2 the asker names the epoch that it believes to be current.

use std::ops::RangeInclusive;

use kafka_protocol::messages::offset_for_leader_epoch_request::OffsetForLeaderPartition;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};
use ottla_wire::ids::{LeaderEpoch, Offset};

use super::Call;
use super::call::code;
use super::services::RecordServices;

pub const VERSIONS: RangeInclusive<i16> = 0..=4;

pub async fn handle(
    call: &Call<'_, RecordServices>,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let answers = topic.partitions.iter().map(|asked| answer(call, &topic.topic, asked)).collect();
        OffsetForLeaderTopicResult::default().with_partitions(answers).with_topic(topic.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

fn answer(call: &Call<'_, RecordServices>, topic: &str, asked: &OffsetForLeaderPartition) -> EpochEndOffset {
    let partition =
        call.may_ask_offsets(topic).and_then(|()| call.services.replicas.get(topic, asked.partition));
    let found = partition.and_then(|partition| {
        let current = partition.bounds(LeaderEpoch::from_wire(asked.current_leader_epoch))?.epoch;
        let end =
            LeaderEpoch::from_wire(asked.leader_epoch).and_then(|epoch| partition.log.end_of_epoch(epoch));
        // The answer is the leader's only if it led throughout.
        partition.bounds(Some(current)).map(|_| end)
    });
    let (epoch, end) = found.ok().flatten().unzip();
    EpochEndOffset::default()
        .with_partition(asked.partition)
        .with_error_code(code(&found))
        .with_leader_epoch(LeaderEpoch::to_wire(epoch))
        .with_end_offset(Offset::to_wire(end))
}
