//! ListOffsets v0, sent as v1.
//!
//! v0 goes by when segments were written, and v1 by records' timestamps, which 0.8 producers do not set. A search
//! by time passes over such records, so its result counts only if the record before it has a timestamp. Otherwise
//! the answer is the start of the log: a mistake may repeat records, and must never skip one.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{BrokerId, FetchRequest, ListOffsetsRequest, ListOffsetsResponse, TopicName};
use ottla_server::Closed;
use ottla_wire::ids::Timestamp;
use ottla_wire::records::{self, Batch};

use super::fetch;
use crate::link::{Call, Fault, Link, Reply};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

type Partition<'a> = (&'a TopicName, i32);
/// The error is Kafka's code. -1 is for a time at which nothing was found.
type Found = Result<i64, i16>;

struct Search<'s, 'l> {
    link: &'s mut Link<'l>,
    call: &'s Call,
    replica_id: BrokerId,
}

pub async fn translate(link: &mut Link<'_>, call: &Call) -> Result<Reply, Closed> {
    let request: ListOffsetsRequest = call.decode()?;
    let mut search = Search { link, call, replica_id: request.replica_id };
    let those = |needs: fn(&ListOffsetsPartition) -> bool| {
        let topics = request.topics.iter();
        let all = topics.flat_map(|topic| topic.partitions.iter().map(move |it| (&topic.name, it)));
        all.filter(|(_, it)| needs(it)).map(|(topic, it)| (topic, it.partition_index)).collect()
    };
    // The ends come first, so that no record is behind one and yet too new for a search to find.
    let ends = search.offsets(those(|it| it.timestamp != EARLIEST), LATEST).await?;
    let starts =
        search.offsets(those(|it| it.timestamp != LATEST || it.max_num_offsets > 1), EARLIEST).await?;

    let mut response = ListOffsetsResponse::default();
    for topic in &request.topics {
        let mut answers = Vec::new();
        for asked in &topic.partitions {
            let partition = (&topic.name, asked.partition_index);
            let (start, end) = (starts.get(&partition).copied(), ends.get(&partition).copied());
            let first = match (asked.timestamp, start, end) {
                (EARLIEST, Some(start), _) => start,
                (time, Some(Ok(start)), Some(Ok(end))) if (0..Timestamp::now().0).contains(&time) => {
                    search.by_time(partition, time, start, end).await?
                }
                (LATEST.., Some(Err(code)), _) => Err(code),
                (LATEST.., _, Some(end)) => end,
                _ => Err(ResponseError::UnsupportedVersion.code()),
            };
            let answer = ListOffsetsPartitionResponse::default().with_partition_index(asked.partition_index);
            answers.push(match first {
                Err(code) => answer.with_error_code(code),
                Ok(first) => {
                    let all =
                        [first].into_iter().chain(start.and_then(Result::ok).filter(|start| *start < first));
                    answer.with_old_style_offsets(
                        all.take(asked.max_num_offsets.try_into().unwrap_or(0)).collect(),
                    )
                }
            });
        }
        response
            .topics
            .push(ListOffsetsTopicResponse::default().with_name(topic.name.clone()).with_partitions(answers));
    }
    call.reply(&response)
}

impl Search<'_, '_> {
    /// Has an entry for each of `partitions`.
    async fn offsets<'p>(
        &mut self,
        partitions: BTreeSet<Partition<'p>>,
        time: i64,
    ) -> Result<BTreeMap<Partition<'p>, Found>, Closed> {
        let mut request = ListOffsetsRequest::default().with_replica_id(self.replica_id);
        for (topic, index) in &partitions {
            let asked = ListOffsetsPartition::default().with_partition_index(*index).with_timestamp(time);
            match request.topics.last_mut().filter(|last| last.name == **topic) {
                Some(last) => last.partitions.push(asked),
                None => request.topics.push(
                    ListOffsetsTopic::default().with_name((*topic).clone()).with_partitions(vec![asked]),
                ),
            }
        }
        if partitions.is_empty() {
            return Ok(BTreeMap::new());
        }
        let answer = self.link.call(self.call, &request, 1).await?;
        let topics = answer.topics.iter();
        let all: BTreeMap<_, _> = topics
            .flat_map(|topic| topic.partitions.iter().map(move |it| ((&topic.name, it.partition_index), it)))
            .collect();
        let found = |partition: Partition<'p>| {
            let answer = all.get(&partition)?;
            Some((partition, if answer.error_code == 0 { Ok(answer.offset) } else { Err(answer.error_code) }))
        };
        let found: Option<_> = partitions.into_iter().map(found).collect();
        Ok(found
            .ok_or_else(|| Fault::Damaged("it leaves out a partition whose offset was asked for".into()))?)
    }

    async fn by_time(
        &mut self,
        partition: Partition<'_>,
        time: i64,
        start: i64,
        end: i64,
    ) -> Result<Found, Closed> {
        let found = match self.offsets([partition].into(), time).await?[&partition] {
            Ok(found) => {
                if found < 0 {
                    end
                } else {
                    found.min(end)
                }
            }
            failed => return Ok(failed),
        };
        let is_proved = found > start && self.has_timestamp(partition, found - 1).await?;
        Ok(Ok(if is_proved { found } else { start }))
    }

    /// False too if the record is gone, or the client may not read it.
    async fn has_timestamp(&mut self, (topic, index): Partition<'_>, offset: i64) -> Result<bool, Closed> {
        let asked = FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(1);
        let topic = FetchTopic::default().with_topic(topic.clone()).with_partitions(vec![asked]);
        let (answer, _share) =
            fetch::ask(self.link, self.call, FetchRequest::default().with_topics(vec![topic])).await?;
        let mut all =
            answer.responses.iter().flat_map(|topic| &topic.partitions).filter_map(|it| it.records.as_ref());
        let is_it =
            |Batch { header, .. }: Batch| header.base_offset.0 <= offset && header.max_timestamp.is_some();
        Ok(all.any(|stored| records::batches(stored).flatten().take(1).any(is_it)))
    }
}
