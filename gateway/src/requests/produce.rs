//! Produce v0 to v2, sent as v3.
//!
//! Kafka takes one batch for a partition, and its limit is on that batch, where an old producer's is on each
//! message. So a set may go in parts, one request after another, up to the first error. That is not atomic.
//! A part that Kafka finds too large is split further, as the topic's limit is not known here.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use futures::FutureExt;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse, TopicName};
use kafka_protocol::protocol::StrBytes;
use ottla_server::Closed;
use ottla_wire::ids::{LeaderEpoch, Offset, Timestamp};
use ottla_wire::records::{self, BatchHeader, ProduceRules, RecordError};
use ottla_wire::version::Format;
use ottla_wire::{envelope, guard};
use parking_lot::Mutex;

use super::{Outcome, errors};
use crate::link::{Call, Fault, Link, Reply};
use crate::memory::aside;
use crate::shared::Shared;

const SENT_AS: i16 = 3;
const FIRST_WITH_STORAGE_ERROR: i16 = 4;
/// More than a batch of one record is larger than the same old message.
const BATCH_OVERHEAD_BYTES: usize = 128;

/// What Kafka's answers have shown of a topic's `max.message.bytes`.
#[derive(Clone, Copy)]
struct Size {
    taken: usize,
    split_at: usize,
}

impl Default for Size {
    fn default() -> Self {
        Self { taken: 0, split_at: ProduceRules::default().max_batch_bytes }
    }
}

#[derive(Clone, Default)]
pub struct Sizes(Arc<Mutex<HashMap<TopicName, Size>>>);

struct Part {
    batch: Bytes,
    records: usize,
}

/// One partition's records.
struct Write {
    topic: TopicName,
    partition: i32,
    /// The messages that Kafka has not taken yet, if they are plain and so can be split.
    plain: Option<Bytes>,
    parts: VecDeque<Part>,
    /// Of the first part, or of the one that failed.
    answer: Option<PartitionProduceResponse>,
}

impl Write {
    fn convert(&mut self, messages: Bytes, version: i16, split_at: usize) {
        let (mut is_plain, mut largest) = (true, 0);
        for BatchHeader { format, codec, size, .. } in
            records::batches(&messages).flatten().map(|it| it.header)
        {
            is_plain &= format < Format::V2 && codec == records::Codec::None;
            largest = largest.max(size);
        }
        // Each compressed set is a batch by itself, and whether one message is too large is for Kafka to say.
        let limit = if is_plain { split_at.max(largest + BATCH_OVERHEAD_BYTES) } else { i32::MAX as usize };
        self.plain = is_plain.then(|| messages.clone());
        self.parts = split(messages, version, limit).unwrap_or_else(|error| {
            tracing::debug!("refusing a write to {:.249}: {error}", self.topic.as_str());
            self.answer = Some(
                PartitionProduceResponse::default().with_error_code(error.code().code()).with_base_offset(-1),
            );
            VecDeque::new()
        });
    }

    fn could_be_split(&self) -> bool {
        self.plain.is_some() && self.parts.front().is_some_and(|part| part.records > 1)
    }

    /// Takes Kafka's answer to the first part.
    fn answered(&mut self, answer: PartitionProduceResponse) {
        let Some(part) = self.parts.pop_front().filter(|_| answer.error_code == 0) else {
            self.parts.clear();
            return self.answer = Some(answer);
        };
        self.answer.get_or_insert(answer);
        self.plain = self.plain.take().filter(|_| !self.parts.is_empty()).map(|messages| {
            let taken = records::batches(&messages).flatten().take(part.records).map(|it| it.header.size);
            messages.slice(taken.sum::<usize>()..)
        });
    }
}

fn split(messages: Bytes, version: i16, max_batch_bytes: usize) -> Result<VecDeque<Part>, RecordError> {
    let rules = ProduceRules { max_batch_bytes, ..ProduceRules::default() };
    let stamped =
        records::prepare(messages, version, &rules, Timestamp::now())?.stamp(Offset(0), LeaderEpoch(-1))?;
    let mut rest = stamped.pieces().concat();
    let mut start = 0;
    for header in stamped.headers() {
        // Kafka wants each batch numbered from 0. The checksum does not cover that.
        rest[start..start + 8].fill(0);
        start += header.size;
    }
    let mut rest = Bytes::from(rest);
    let part = |header: BatchHeader| Part {
        batch: rest.split_to(header.size),
        records: (header.next_offset().0 - header.base_offset.0) as usize,
    };
    Ok(stamped.headers().map(part).collect())
}

pub async fn translate(
    link: &mut Link<'_>,
    call: &Call,
    sizes: &Sizes,
    shared: &Arc<Shared>,
) -> Result<Outcome, Closed> {
    let asked = envelope::decode_produce_request(call.body.clone(), call.version).map_err(Fault::Request)?;
    let (acks, timeout_ms) = (asked.acks, asked.timeout_ms);
    shared.traffic.converted_writes.fetch_add(call.body.len() as u64, Ordering::Relaxed);
    let mut writes = convert(asked, call.version, sizes).await?;
    let size_of = |write: &Write| sizes.0.lock().get(&write.topic).copied().unwrap_or_default();

    // Where no part can need another try, the client's next request need not wait for this one's answer.
    let (round, request) = next_round(&writes, acks, timeout_ms);
    let is_sure =
        |write: &Write| !write.could_be_split() || write.parts[0].batch.len() <= size_of(write).taken;
    if writes.iter().map(|write| write.parts.len()).sum::<usize>() == round.len()
        && writes.iter().all(is_sure)
    {
        if acks == 0 {
            link.tell(call, &request, SENT_AS).await?;
            return unanswered(&writes);
        }
        let answer = link.send(call, &request, SENT_AS).await?;
        // The records must not stay in memory while the answer is waited for.
        writes.iter_mut().for_each(|write| {
            write.plain = None;
            write.parts.iter_mut().for_each(|part| part.batch = Bytes::new());
        });
        let call = Call { body: Bytes::new(), client_id: StrBytes::default(), ..*call };
        let (sizes, shared) = (sizes.clone(), shared.clone());
        let later = async move {
            let answer: ProduceResponse =
                guard::decode(&mut answer.await?.0, SENT_AS).map_err(Fault::Answer)?;
            for (index, answer) in round.iter().zip(in_order(&writes, &round, &answer)?) {
                if answer.error_code == ResponseError::MessageTooLarge.code() {
                    sizes.0.lock().remove(&writes[*index].topic);
                }
                writes[*index].answered(answer);
            }
            reply(&call, writes, answer.throttle_time_ms, &shared)
        };
        return Ok(Outcome::Later(later.boxed()));
    }
    drop(request);

    let mut throttle_ms = 0;
    loop {
        // Only an answer can tell that a part was too large.
        let (round, request) = next_round(&writes, if acks == 0 { 1 } else { acks }, timeout_ms);
        if round.is_empty() {
            break;
        }
        let answer = link.call(call, &request, SENT_AS).await?;
        throttle_ms = answer.throttle_time_ms.max(throttle_ms);
        for (index, answer) in round.iter().zip(in_order(&writes, &round, &answer)?) {
            let write = &mut writes[*index];
            let (bytes, mut size) = (write.parts[0].batch.len(), size_of(write));
            let is_too_large =
                answer.error_code == ResponseError::MessageTooLarge.code() && write.could_be_split();
            if let Some(messages) = write.plain.clone().filter(|_| is_too_large) {
                size = Size { taken: size.taken.min(bytes / 2), split_at: bytes / 2 };
                write.convert(messages, call.version, size.split_at);
                // One large message keeps the limit up for the others, so these may be no smaller.
                if write.parts.front().is_some_and(|part| part.batch.len() >= bytes) {
                    write.answered(answer);
                }
            } else if answer.error_code == 0 {
                size.taken = size.taken.max(bytes);
                write.answered(answer);
            } else {
                write.answered(answer);
                continue;
            }
            sizes.0.lock().insert(write.topic.clone(), size);
        }
    }
    if acks == 0 { unanswered(&writes) } else { reply(call, writes, throttle_ms, shared).map(Outcome::Now) }
}

async fn convert(request: ProduceRequest, version: i16, sizes: &Sizes) -> Result<Vec<Write>, Closed> {
    let mut sets = Vec::new();
    for TopicProduceData { name, partition_data, .. } in request.topic_data {
        // A copy, or the name would keep the whole request in memory.
        let topic = TopicName(name.to_string().into());
        let split_at = sizes.0.lock().get(&topic).copied().unwrap_or_default().split_at;
        sets.extend(
            partition_data
                .into_iter()
                .map(|data| (topic.clone(), data.index, data.records.unwrap_or_default(), split_at)),
        );
    }
    let is_heavy =
        sets.len() > 64 || sets.iter().any(|(_, _, set, _)| records::is_heavy(set, &ProduceRules::default()));
    let work = move || {
        let write = |(topic, partition, messages, split_at)| {
            let mut write = Write { topic, partition, plain: None, parts: VecDeque::new(), answer: None };
            write.convert(messages, version, split_at);
            write
        };
        sets.into_iter().map(write).collect()
    };
    Ok(if is_heavy { aside(work).await? } else { work() })
}

/// The next part of each partition, with the indexes of their writes. A partition that is named twice takes turns.
fn next_round(writes: &[Write], acks: i16, timeout_ms: i32) -> (Vec<usize>, ProduceRequest) {
    let (mut round, mut seen) = (Vec::new(), HashSet::new());
    let mut request = ProduceRequest::default().with_acks(acks).with_timeout_ms(timeout_ms);
    for (index, Write { topic, partition, parts, .. }) in writes.iter().enumerate() {
        let Some(part) = parts.front().filter(|_| seen.insert((topic, partition))) else { continue };
        let data =
            PartitionProduceData::default().with_index(*partition).with_records(Some(part.batch.clone()));
        match request.topic_data.last_mut().filter(|last| last.name == *topic) {
            Some(last) => last.partition_data.push(data),
            None => request
                .topic_data
                .push(TopicProduceData::default().with_name(topic.clone()).with_partition_data(vec![data])),
        }
        round.push(index);
    }
    (round, request)
}

/// Kafka's answer for each write of the round. None is ever made up.
fn in_order(
    writes: &[Write],
    round: &[usize],
    answer: &ProduceResponse,
) -> Result<Vec<PartitionProduceResponse>, Fault> {
    let topics = answer.responses.iter();
    let all: HashMap<_, _> = topics
        .flat_map(|topic| topic.partition_responses.iter().map(move |it| ((&topic.name, it.index), it)))
        .collect();
    let found = round
        .iter()
        .map(|index| all.get(&(&writes[*index].topic, writes[*index].partition)).copied().cloned());
    found
        .collect::<Option<_>>()
        .ok_or_else(|| Fault::Damaged("it leaves out a partition that was written".into()))
}

fn unanswered(writes: &[Write]) -> Result<Outcome, Closed> {
    let error =
        writes.iter().find_map(|write| ResponseError::try_from_code(write.answer.as_ref()?.error_code));
    error.map_or(Ok(Outcome::Silence), |error| Err(Fault::UnacknowledgedWrite(error).into()))
}

fn reply(call: &Call, writes: Vec<Write>, throttle_ms: i32, shared: &Shared) -> Result<Reply, Closed> {
    let mut response = ProduceResponse::default().with_throttle_time_ms(throttle_ms);
    for Write { topic, partition, answer, .. } in writes {
        let Some(answer) = answer else { continue };
        let code = errors::for_records(
            answer.error_code,
            call.version,
            FIRST_WITH_STORAGE_ERROR,
            &topic,
            &shared.traffic,
        );
        let answer = answer.with_index(partition).with_error_code(code);
        match response.responses.last_mut().filter(|last| last.name == topic) {
            Some(last) => last.partition_responses.push(answer),
            None => response.responses.push(
                TopicProduceResponse::default().with_name(topic).with_partition_responses(vec![answer]),
            ),
        }
    }
    call.reply(&response)
}
