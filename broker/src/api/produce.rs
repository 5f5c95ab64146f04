//! Produce, v0 to v11.
//!
//! - Up to v2 the records are in format v0 or v1, and from v3 in v2. zstd needs v7.
//! - With `acks=0` there is no response, and a failure closes the connection.
//! - Below v4 a storage error is reported as "not the leader", which old clients know to retry.
//! - A retry whose first place is forgotten gets "duplicate sequence number", which clients take for success.
//! - A transaction's first write to a partition waits for a word from its coordinator.
//! - The request is served in two steps, so that the next can start while this one's replicas catch up.

use std::ops::RangeInclusive;
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};
use std::thread::available_parallelism;
use std::time::Instant;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceResponse;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::protocol::StrBytes;
use ottla_wire::ids::{Offset, Timestamp};
use ottla_wire::records::{self, BatchHeader, ProduceRules, RecordError};
use ottla_wire::{envelope, frame};
use tokio::sync::Semaphore;

use super::access::Operation;
use super::call::{Call, Hangup, deadline};
use super::produce_guards;
use super::services::RecordServices;
use crate::quota::Resource;
use crate::replica::{Acks, Commit, Guard, Partition, Refusal};

pub const VERSIONS: RangeInclusive<i16> = 0..=11;

type Outcome = Result<(PartitionProduceResponse, Commit), Failure>;

enum Failure {
    Records(RecordError),
    Refused(Refusal),
}

impl From<ResponseError> for Failure {
    fn from(code: ResponseError) -> Self {
        Self::Refused(code.into())
    }
}

/// Appends the records, and gives the wait for the response, if there is to be one.
pub async fn append(
    call: &Call<'_, RecordServices>,
    frame_bytes: usize,
) -> Result<Option<impl Future<Output = Result<Bytes, Hangup>> + use<>>, Hangup> {
    let request = envelope::decode_produce_request(call.body.clone(), call.version)?;
    let deadline = deadline(request.timeout_ms);
    let mut response = ProduceResponse::default();
    let mut commits = Vec::new();
    let guards = match produce_guards::are_needed(&request) {
        // Boxed, or every write would carry its state.
        true => Some(Box::pin(produce_guards::take(call, &request)).await),
        false => None,
    };
    for (t, topic) in request.topic_data.into_iter().enumerate() {
        let mut answers = Vec::with_capacity(topic.partition_data.len());
        for (p, data) in topic.partition_data.into_iter().enumerate() {
            let records = data.records.unwrap_or_default();
            let outcome = match guards
                .as_ref()
                .map(|all| all.as_ref().map(|all| all.get(&(t, p)).copied()))
                .transpose()
            {
                Ok(guard) => {
                    append_one(call, &topic.name, data.index, records, guard.flatten(), request.acks).await
                }
                Err(error) => Err((*error).into()),
            };
            let answer = match outcome {
                Ok((answer, commit)) => {
                    commits.push((response.responses.len(), answers.len(), commit));
                    answer
                }
                Err(failure) => refusal(failure, call.version),
            };
            answers.push(answer.with_index(data.index));
        }
        // A copy, or the name would keep the whole request in memory while the reply waits.
        let name = StrBytes::from_string(topic.name.to_string()).into();
        response
            .responses
            .push(TopicProduceResponse::default().with_name(name).with_partition_responses(answers));
    }
    response.throttle_time_ms = call.charge(Some((Resource::Produce, frame_bytes)));
    if request.acks == 0 {
        let mut answers = response.responses.iter().flat_map(|topic| &topic.partition_responses);
        let error = answers.find_map(|answer| ResponseError::try_from_code(answer.error_code));
        return error.map_or(Ok(None), |error| Err(Hangup::UnacknowledgedWrite(error)));
    }
    let (version, correlation_id) = (call.version, call.correlation_id);
    let reply = async move {
        for (topic, partition, commit) in commits {
            if let Err(error) = commit.wait(deadline).await {
                response.responses[topic].partition_responses[partition].error_code = error.code();
            }
        }
        Ok(frame::encode_response(&response, version, correlation_id)?)
    };
    Ok(Some(reply))
}

async fn append_one(
    call: &Call<'_, RecordServices>,
    topic: &str,
    number: i32,
    records: Bytes,
    guard: Option<Result<Guard, ResponseError>>,
    acks: i16,
) -> Outcome {
    call.on_topic(Operation::Write, topic)?;
    let partition = call.services.replicas.get(topic, number);
    let acks = match acks {
        _ if matches!(partition, Err(ResponseError::UnknownTopicOrPartition)) => Acks::Leader,
        -1 => Acks::All,
        0 | 1 => Acks::Leader,
        _ => return Err(ResponseError::InvalidRequiredAcks.into()),
    };
    let partition: Arc<Partition> = partition?;
    if partition.id.topic.is_internal() {
        return Err(ResponseError::InvalidTopicException.into());
    }
    let (rules, version, guard) = (partition.produce_rules()?, call.version, guard.transpose()?);
    if BatchHeader::parse(&records).is_ok_and(|first| first.is_some_and(|first| first.format != rules.format))
    {
        call.traffic.converted_writes.fetch_add(records.len() as u64, Ordering::Relaxed);
    }
    if !records::is_heavy(&records, &rules) {
        return write(&partition, records, &rules, version, guard, acks);
    }
    // Each may decompress a great deal, and more at once than there are cores would only cost memory.
    static TURNS: LazyLock<Semaphore> =
        LazyLock::new(|| Semaphore::new(available_parallelism().map_or(1, usize::from)));
    let _turn = TURNS.acquire().await;
    let start = Instant::now();
    let written =
        tokio::task::spawn_blocking(move || write(&partition, records, &rules, version, guard, acks)).await;
    call.peer.state.metering.busy_nanos.fetch_add(start.elapsed().as_nanos() as u64, Ordering::Relaxed);
    written.map_err(|_| ResponseError::UnknownServerError)?
}

fn write(
    partition: &Partition,
    records: Bytes,
    rules: &ProduceRules,
    version: i16,
    guard: Option<Guard>,
    acks: Acks,
) -> Outcome {
    let prepared = records::prepare(records, version, rules, Timestamp::now()).map_err(Failure::Records)?;
    let (appended, commit) = partition.append(prepared, None, guard, acks).map_err(Failure::Refused)?;
    let answer = PartitionProduceResponse::default()
        .with_error_code(appended.first.map_or(ResponseError::DuplicateSequenceNumber.code(), |_| 0))
        .with_base_offset(Offset::to_wire(appended.first))
        .with_log_append_time_ms(Timestamp::to_wire(appended.append_time))
        .with_log_start_offset(partition.log.offsets().start.0);
    Ok((answer, commit))
}

fn refusal(failure: Failure, version: i16) -> PartitionProduceResponse {
    let (code, message, record) = match failure {
        Failure::Records(error) => (error.code(), Some(error.to_string()), error.record_index()),
        Failure::Refused(refusal) => match refusal.code() {
            ResponseError::KafkaStorageError if version < 4 => {
                (ResponseError::NotLeaderOrFollower, None, None)
            }
            code => (code, None, None),
        },
    };
    let message = message.map(Into::into);
    let record_error = record.map(|index| {
        BatchIndexAndErrorMessage::default()
            .with_batch_index(index)
            .with_batch_index_error_message(message.clone())
    });
    PartitionProduceResponse::default()
        .with_error_code(code.code())
        .with_base_offset(-1)
        .with_record_errors(record_error.into_iter().collect())
        .with_error_message(message)
}
