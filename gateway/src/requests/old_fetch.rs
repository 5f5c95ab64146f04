//! Fetch v0 to v3, sent as v10, with the records converted.
//!
//! - Kafka lets only a request's first partition pass its limit, and below v3 clients never change the order. So a
//!   partition that got no whole batch is asked for again, alone.
//! - Markers convert to nothing, and the client would ask for the same offset for ever. So fetching goes on until
//!   a record or the end, and the place is remembered.
//! - An old client's limit is for one message, and a batch may be far larger. What is left of it is kept for the
//!   next fetch.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::{FetchRequest, FetchResponse, TopicName};
use ottla_server::Closed;
use ottla_wire::ids::Offset;
use ottla_wire::records::{self, Converted, DownConverter, RecordError};

use super::fetch;
use crate::link::{Call, Link, Reply};
use crate::memory::{self, Held, aside};
use crate::shared::Shared;

/// The first version with a limit on the whole answer, whose clients take turns with their partitions.
const FIRST_WITH_TURNS: i16 = 3;
/// How many more requests to Kafka one fetch may take. The next one goes on where it stopped.
const MAX_REQUESTS_ALONE: usize = 64;
/// A run of markers is read at least this much at a time.
const ALONE_BYTES: usize = 64 << 10;
/// What was read earlier is sent for no longer, so that a new ACL or a new topic of the name is soon heeded.
const PLACE_MEMORY: Duration = Duration::from_secs(10);

/// Where a fetch from `asked` really starts, and the batches from there that are in hand.
struct Place {
    asked: Offset,
    from: Offset,
    kept: Bytes,
    high_watermark: i64,
    read_at: Instant,
    _held: Held,
}

#[derive(Default)]
pub struct Places {
    by_partition: HashMap<(TopicName, i32), Place>,
    /// The index of the partition that goes first.
    turn: usize,
}

/// One partition of the client's request.
struct Slot {
    topic: TopicName,
    partition: i32,
    asked: Offset,
    limit: usize,
    /// The first offset that has not been converted.
    from: Offset,
    /// Whole batches from there on.
    stored: Bytes,
    /// When Kafka sent them, if not for this fetch.
    kept_since: Option<Instant>,
    /// `None` while Kafka has said nothing of it, as when it throttles.
    answer: Option<PartitionData>,
    records: Bytes,
    damage: Option<RecordError>,
}

impl Slot {
    fn is_stuck(&self) -> bool {
        let has_more = |answer: &PartitionData| answer.error_code == 0 && answer.high_watermark > self.from.0;
        self.records.is_empty()
            && self.stored.is_empty()
            && self.damage.is_none()
            && self.answer.as_ref().is_some_and(has_more)
    }
}

struct Reading {
    version: i16,
    slots: Vec<Slot>,
    /// The client's limit on the whole answer, and how much of it is used.
    max_bytes: usize,
    sent: usize,
    throttle_ms: i32,
}

pub async fn translate(
    link: &mut Link<'_>,
    call: &Call,
    places: &mut Places,
    shared: &Shared,
) -> Result<Reply, Closed> {
    let request: FetchRequest = call.decode()?;
    let mut reading = Reading::new(&request, call.version, places);
    let count = reading.slots.len();
    let first = if call.version < FIRST_WITH_TURNS { places.turn.min(count) } else { 0 };
    let order: Vec<usize> = (first..count).chain(0..first).collect();

    let (in_hand, wanted): (Vec<usize>, Vec<usize>) =
        order.iter().partition(|index| reading.slots[**index].answer.is_some());
    let template =
        FetchRequest::default().with_replica_id(request.replica_id).with_max_bytes(request.max_bytes);
    if in_hand.is_empty() {
        let waiting =
            template.clone().with_max_wait_ms(request.max_wait_ms).with_min_bytes(request.min_bytes);
        reading = reading.ask(link, call, waiting, wanted, 0).await?;
    } else {
        reading = reading.convert(in_hand).await?;
        if !wanted.is_empty() {
            reading = reading.ask(link, call, template.clone(), wanted, 0).await?;
        }
    }

    let mut requests_left = MAX_REQUESTS_ALONE;
    'partitions: for index in order {
        while reading.slots[index].is_stuck() {
            if requests_left == 0 || reading.is_enough() {
                places.turn = index;
                break 'partitions;
            }
            requests_left -= 1;
            let before = reading.slots[index].from;
            reading = reading.ask(link, call, template.clone(), vec![index], ALONE_BYTES).await?;
            if reading.slots[index].from == before {
                break;
            }
        }
    }
    shared.traffic.converted_reads.fetch_add(reading.sent as u64, Ordering::Relaxed);
    Ok(fetch::reply(call, reading.finish(places, shared), shared))
}

impl Reading {
    fn new(request: &FetchRequest, version: i16, places: &mut Places) -> Self {
        places.by_partition.retain(|_, place| place.read_at.elapsed() < PLACE_MEMORY);
        let all =
            request.topics.iter().flat_map(|topic| topic.partitions.iter().map(|it| (&topic.topic, it)));
        let slot = |(topic, it): (&TopicName, &FetchPartition)| {
            let asked = Offset(it.fetch_offset);
            let place = places
                .by_partition
                .remove(&(topic.clone(), it.partition))
                .filter(|place| place.asked == asked);
            let in_hand = place.as_ref().filter(|place| !place.kept.is_empty());
            Slot {
                topic: topic.clone(),
                partition: it.partition,
                asked,
                limit: it.partition_max_bytes.try_into().unwrap_or(0),
                from: place.as_ref().map_or(asked, |place| place.from),
                stored: in_hand.map(|place| place.kept.clone()).unwrap_or_default(),
                kept_since: in_hand.map(|place| place.read_at),
                answer: in_hand
                    .map(|place| PartitionData::default().with_high_watermark(place.high_watermark)),
                records: Bytes::new(),
                damage: None,
            }
        };
        let max_bytes = request.max_bytes.try_into().unwrap_or(0);
        Self { version, slots: all.map(slot).collect(), max_bytes, sent: 0, throttle_ms: 0 }
    }

    /// Whether the partitions that have nothing yet can wait for the next fetch.
    fn is_enough(&self) -> bool {
        let enough = if self.version < FIRST_WITH_TURNS { memory::fetch_bytes() } else { 1 };
        self.sent >= enough || self.throttle_ms > 0
    }

    /// Fetches these slots, each with a limit of at least `least_bytes`, and converts what comes.
    async fn ask(
        mut self,
        link: &mut Link<'_>,
        call: &Call,
        mut request: FetchRequest,
        indexes: Vec<usize>,
        least_bytes: usize,
    ) -> Result<Self, Closed> {
        for Slot { topic, partition, from, limit, .. } in indexes.iter().map(|index| &self.slots[*index]) {
            let asked = FetchPartition::default()
                .with_partition(*partition)
                .with_fetch_offset(from.0)
                .with_partition_max_bytes(least_bytes.max(*limit) as i32);
            match request.topics.last_mut().filter(|last| last.topic == *topic) {
                Some(last) => last.partitions.push(asked),
                None => request
                    .topics
                    .push(FetchTopic::default().with_topic(topic.clone()).with_partitions(vec![asked])),
            }
        }
        let (answer, _share) = fetch::ask(link, call, request).await?;
        self.throttle_ms = self.throttle_ms.max(answer.throttle_time_ms);
        let mut by_partition = HashMap::new();
        for FetchableTopicResponse { topic, partitions, .. } in answer.responses {
            by_partition.extend(partitions.into_iter().map(|it| ((topic.clone(), it.partition_index), it)));
        }
        // Of a partition that is named twice, Kafka answers the last.
        for index in indexes.iter().rev() {
            let slot = &mut self.slots[*index];
            if let Some(mut answer) = by_partition.remove(&(slot.topic.clone(), slot.partition)) {
                slot.stored = answer.records.take().filter(|_| answer.error_code == 0).unwrap_or_default();
                (slot.answer, slot.kept_since) = (Some(answer), None);
            }
        }
        self.convert(indexes).await
    }

    async fn convert(mut self, mut indexes: Vec<usize>) -> Result<Self, Closed> {
        indexes.retain(|index| !self.slots[*index].stored.is_empty());
        if indexes.is_empty() {
            return Ok(self);
        }
        let work = move || {
            indexes.into_iter().for_each(|index| self.convert_one(index));
            self
        };
        Ok(aside(work).await?)
    }

    fn convert_one(&mut self, index: usize) {
        let (slot, has_turns) = (&mut self.slots[index], self.version >= FIRST_WITH_TURNS);
        let limit =
            if has_turns { slot.limit.min(self.max_bytes.saturating_sub(self.sent)) } else { slot.limit };
        let mut converter = DownConverter::new(self.version, slot.from, limit, has_turns && self.sent == 0)
            .sharing((&slot.topic, slot.partition));
        slot.damage = converter.feed(&slot.stored).err();
        let Converted { bytes, next_offset } = converter.finish();
        self.sent += bytes.len();
        (slot.records, slot.from) = (bytes, next_offset);

        let (mut start, mut end) = (0, 0);
        for header in records::batches(&slot.stored).map_while(Result::ok).map(|batch| batch.header) {
            end += header.size;
            start = if header.last_offset < next_offset { end } else { start };
        }
        slot.stored = match slot.kept_since {
            _ if start == end || slot.damage.is_some() => Bytes::new(),
            Some(_) => slot.stored.slice(start..end),
            // A copy, or it would keep all of Kafka's answer in memory.
            None => Bytes::copy_from_slice(&slot.stored[start..end]),
        };
    }

    fn finish(self, places: &mut Places, shared: &Shared) -> FetchResponse {
        let mut response = FetchResponse::default().with_throttle_time_ms(self.throttle_ms);
        for Slot { topic, partition, asked, from, stored, kept_since, answer, records, damage, .. } in
            self.slots
        {
            let kept = if Held::is_scarce() { Bytes::new() } else { stored };
            let is_sound = damage.is_none() && answer.as_ref().is_none_or(|answer| answer.error_code == 0);
            // A client that gets nothing asks for the same again.
            let asked = if records.is_empty() { asked } else { from };
            if is_sound && (asked != from || !kept.is_empty()) {
                let high_watermark = answer.as_ref().map_or(-1, |answer| answer.high_watermark);
                let (read_at, _held) = (kept_since.unwrap_or_else(Instant::now), Held::new(kept.len()));
                let place = Place { asked, from, kept, high_watermark, read_at, _held };
                places.by_partition.insert((topic.clone(), partition), place);
            }
            let Some(answer) = answer else { continue };
            let mut answer = answer.with_partition_index(partition).with_records(Some(records));
            damage.inspect(|error| fetch::damaged(&mut answer, &topic, error, shared));
            match response.responses.last_mut().filter(|last| last.topic == topic) {
                Some(last) => last.partitions.push(answer),
                None => response
                    .responses
                    .push(FetchableTopicResponse::default().with_topic(topic).with_partitions(vec![answer])),
            }
        }
        response
    }
}
