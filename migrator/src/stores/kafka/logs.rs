//! Where partitions' logs start and end.

use std::collections::BTreeMap;

use futures::future::join_all;
use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use ottla_wire::ids::{Offset, Timestamp, Topic, TopicPartition};

use super::{Kafka, KafkaError};
use crate::reconcile::Log;

const REQUEST: &str = "ListOffsets";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Point {
    Start,
    End,
    Time(Timestamp),
}

/// A partition that the cluster does not have is left out.
type Found = BTreeMap<TopicPartition, Result<Offset, KafkaError>>;

/// Items by topic, as requests nest them.
pub(super) fn by_topic<'a, T>(
    items: impl IntoIterator<Item = (&'a TopicPartition, T)>,
) -> BTreeMap<&'a Topic, Vec<T>> {
    let mut topics = BTreeMap::<_, Vec<T>>::new();
    for (id, item) in items {
        topics.entry(&id.topic).or_default().push(item);
    }
    topics
}

impl Kafka {
    pub async fn logs(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<BTreeMap<TopicPartition, Log>, KafkaError> {
        let (starts, ends) =
            tokio::try_join!(self.find(partitions, Point::Start), self.find(partitions, Point::End))?;
        let log = |id| match starts.get(id).zip(ends.get(id)) {
            Some((Ok(start), Ok(end))) => Log::Range(*start.min(end)..=*end),
            Some((Err(error), _) | (_, Err(error))) => Log::Unreadable(error.to_string()),
            None => Log::Missing,
        };
        Ok(partitions.iter().map(|id| (id.clone(), log(id))).collect())
    }

    /// Whether [`Point::Time`] finds the very record, and not just the start of its segment.
    pub async fn finds_times_exactly(&self) -> Result<bool, KafkaError> {
        Ok(self.any_broker().await?.version::<ListOffsetsRequest>(1..=1).is_ok())
    }

    /// A time after the last record gives the greatest offset there is, and one before the first gives 0 or more.
    pub async fn find(&self, partitions: &[TopicPartition], point: Point) -> Result<Found, KafkaError> {
        let (mut found, mut wanted, mut retry) = (Found::new(), partitions.to_vec(), self.retry());
        loop {
            self.learn(&wanted, !found.is_empty()).await?;
            let mut leaders = BTreeMap::<String, Vec<TopicPartition>>::new();
            for id in &wanted {
                let leader = self.view.lock().leader(id);
                match leader {
                    Some(Ok(address)) => leaders.entry(address).or_default().push(id.clone()),
                    Some(Err(error)) => drop(found.insert(id.clone(), Err(error))),
                    None => drop(found.remove(id)),
                }
            }
            let asked: Vec<_> =
                leaders.iter().map(|(address, ids)| self.ask_leader(address, ids, point)).collect();
            for (ids, answer) in leaders.values().zip(join_all(asked).await) {
                let incomplete =
                    |id: &TopicPartition| KafkaError::Incomplete { request: REQUEST, partition: id.clone() };
                found.extend(ids.iter().map(|id| match &answer {
                    Ok(answer) => {
                        (id.clone(), answer.get(id).cloned().unwrap_or_else(|| Err(incomplete(id))))
                    }
                    Err(error) => (id.clone(), Err(error.clone())),
                }));
            }
            let failure =
                |id: &TopicPartition| found.get(id)?.as_ref().err().filter(|e| e.is_transient()).cloned();
            wanted.retain(|id| failure(id).is_some());
            let Some(error) = wanted.first().and_then(failure) else { return Ok(found) };
            if retry.after(error).await.is_err() {
                return Ok(found);
            }
        }
    }

    async fn ask_leader(
        &self,
        address: &str,
        partitions: &[TopicPartition],
        point: Point,
    ) -> Result<Found, KafkaError> {
        let broker = self.broker(address, 0).await?;
        let version = broker.version::<ListOffsetsRequest>(0..=5)?;
        let timestamp = match point {
            Point::Start => -2,
            Point::End => -1,
            Point::Time(time) => time.0,
        };
        let ask = |id: &TopicPartition| {
            ListOffsetsPartition::default().with_partition_index(id.partition).with_timestamp(timestamp)
        };
        let topics =
            by_topic(partitions.iter().map(|id| (id, ask(id)))).into_iter().map(|(topic, partitions)| {
                ListOffsetsTopic::default().with_name(topic.to_wire()).with_partitions(partitions)
            });
        let request =
            ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(topics.collect());
        let mut found = Found::new();
        for topic in broker.call(&request, version).await?.topics {
            let Ok(name) = Topic::new(&topic.name) else { continue };
            for answer in topic.partitions {
                let number = if version == 0 {
                    answer.old_style_offsets.first().copied()
                } else {
                    Some(answer.offset)
                };
                let offset = match (number.and_then(Offset::from_wire), point) {
                    (Some(offset), _) => Some(offset),
                    // v0 looks for a segment from before the time, and later versions for a record from after it.
                    (None, Point::Time(_)) => Some(Offset(if version == 0 { 0 } else { i64::MAX })),
                    (None, _) => None,
                };
                let result = KafkaError::check(REQUEST, answer.error_code).map(|()| offset).transpose();
                found.extend(result.map(|result| (name.partition(answer.partition_index), result)));
            }
        }
        Ok(found)
    }
}
