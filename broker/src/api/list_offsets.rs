//! ListOffsets, v0 to v9.
//!
//! - v0 gives a descending list: the end, then the starts of segments older than the time.
//! - A consumer's "latest" is the high watermark. A new leader that has yet to reach its
//!   predecessor's says so, rather than give a smaller number.
//! - A replica's "latest" is the log's end, or a 0.8.2 follower would halt. With the id -2, followers
//!   answer too, and the epoch is that of the last record: the controller compares logs by these.
//! - The timestamps -3 (the largest timestamp), -4 and -5 (tiered storage) need v7, v8 and v9.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::ListOffsetsPartition;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use ottla_wire::ids::{LeaderEpoch, Offset, Timestamp};

use super::Call;
use super::services::RecordServices;
use crate::log::{Before, LogError};
use crate::replica::{ANY_REPLICA, EARLIEST, LATEST, Partition, Reader};

pub const VERSIONS: RangeInclusive<i16> = 0..=9;

const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;

#[derive(Clone, Copy)]
struct Asker {
    version: i16,
    reader: Reader,
    any_replica: bool,
}

type Answer = Result<ListOffsetsPartitionResponse, ResponseError>;

pub async fn handle(call: &Call<'_, RecordServices>, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let reader = match (request.replica_id.0, request.isolation_level) {
        (-1, 1) => Reader::ReadCommitted,
        (-1, _) => Reader::Consumer,
        _ => Reader::Replica,
    };
    let asker = Asker { version: call.version, reader, any_replica: request.replica_id.0 == ANY_REPLICA };
    let mut times_asked: HashMap<(&str, i32), usize> = HashMap::new();
    for topic in &request.topics {
        topic
            .partitions
            .iter()
            .for_each(|asked| *times_asked.entry((&topic.name, asked.partition_index)).or_default() += 1);
    }
    let mut topics = Vec::new();
    for topic in &request.topics {
        let mut answers = Vec::new();
        let allowed = call.may_ask_offsets(&topic.name);
        for asked in &topic.partitions {
            if asker.any_replica && allowed.is_ok() {
                // The controller asks right after LeaderAndIsr, and takes an error for a failed disk.
                let applied = call.services.replicas.applied(&topic.name, asked.partition_index);
                call.peer.hung_up.run_until_cancelled(applied).await;
            }
            let answer = match allowed
                .and_then(|()| call.services.replicas.get(&topic.name, asked.partition_index))
            {
                _ if call.version > 0 && times_asked[&(topic.name.as_str(), asked.partition_index)] > 1 => {
                    Err(ResponseError::InvalidRequest)
                }
                Ok(partition) => answer(partition, asked, asker).await,
                Err(error) => Err(error),
            };
            let answer = answer.unwrap_or_else(|error| {
                ListOffsetsPartitionResponse::default().with_error_code(error.code())
            });
            answers.push(answer.with_partition_index(asked.partition_index));
        }
        topics
            .push(ListOffsetsTopicResponse::default().with_name(topic.name.clone()).with_partitions(answers));
    }
    ListOffsetsResponse::default().with_topics(topics)
}

async fn answer(partition: Arc<Partition>, asked: &ListOffsetsPartition, asker: Asker) -> Answer {
    let (limit, caught_up) = if asker.any_replica {
        // The log may be in the middle of a truncation.
        let log = partition.log.clone();
        (aside(move || Ok(log.offsets().end)).await?, true)
    } else {
        let bounds = partition.bounds(LeaderEpoch::from_wire(asked.current_leader_epoch))?;
        (bounds.limit(asker.reader), bounds.caught_up || asker.reader == Reader::Replica)
    };
    let not_yet = if asker.version >= 5 {
        ResponseError::OffsetNotAvailable
    } else {
        ResponseError::LeaderNotAvailable
    };
    let found = |offset: Offset, timestamp: Option<Timestamp>, epoch: Option<LeaderEpoch>| {
        let answer = ListOffsetsPartitionResponse::default()
            .with_offset(offset.0)
            .with_timestamp(Timestamp::to_wire(timestamp));
        Ok(answer.with_leader_epoch(LeaderEpoch::to_wire(epoch.filter(|_| asker.version >= 4))))
    };
    let log = partition.log.clone();
    let since = match asked.timestamp {
        MAX_TIMESTAMP => 7,
        EARLIEST_LOCAL => 8,
        LATEST_TIERED => 9,
        ..LATEST_TIERED => i16::MAX,
        _ => 0,
    };
    match asked.timestamp {
        _ if asker.version < since => Err(ResponseError::UnsupportedVersion),
        LATEST if !caught_up => Err(not_yet),
        time if asker.version == 0 => {
            let most = usize::try_from(asked.max_num_offsets).unwrap_or(0);
            let before = match time {
                LATEST => Before::Latest,
                EARLIEST => Before::Earliest,
                time => Before::Time(Timestamp(time)),
            };
            let offsets = aside(move || log.offsets_before(before, most, limit)).await?;
            Ok(ListOffsetsPartitionResponse::default()
                .with_old_style_offsets(offsets.iter().map(|offset| offset.0).collect()))
        }
        LATEST if asker.any_replica => found(limit, None, log.last_record_epoch()),
        LATEST => found(limit, None, log.latest_epoch()),
        EARLIEST | EARLIEST_LOCAL => {
            let start = log.offsets().start;
            found(start, None, log.epoch_at(start))
        }
        LATEST_TIERED => Ok(ListOffsetsPartitionResponse::default()),
        time => {
            let search = move || {
                if time == MAX_TIMESTAMP { log.max_timestamp() } else { log.find_timestamp(Timestamp(time)) }
            };
            match aside(search).await?.filter(|hit| hit.offset < limit) {
                Some(hit) => found(hit.offset, Some(hit.timestamp), hit.epoch),
                None if caught_up => Ok(ListOffsetsPartitionResponse::default()),
                None => Err(not_yet),
            }
        }
    }
}

/// A search of the disk, off the runtime's threads.
async fn aside<T: Send + 'static>(
    search: impl FnOnce() -> Result<T, LogError> + Send + 'static,
) -> Result<T, ResponseError> {
    let found = tokio::task::spawn_blocking(search).await.map_err(|_| ResponseError::UnknownServerError)?;
    found.map_err(|error| error.code())
}
