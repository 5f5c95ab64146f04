//! Reading `__consumer_offsets` itself, for what no request tells: when offsets were committed and when they
//! expire, which groups an old broker has, and that a commit has just been made. It may hold aborted commits,
//! so the offsets themselves always come from the coordinator.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::num::NonZeroU32;
use std::time::Duration;

use futures::future::try_join_all;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use ottla_wire::ids::{Offset, Timestamp, Topic, TopicPartition, offsets_partition};
use ottla_wire::offsets_topic::Entry;
use ottla_wire::records::{self, RecordError};
use parking_lot::Mutex;

use super::{Broker, Kafka, KafkaError, Point};
use crate::reconcile::{Commit, KafkaValue};

const FETCH_BYTES: i32 = 1 << 20;
const MAX_FETCH_BYTES: i32 = 64 << 20;
const LONG_POLL_MS: i32 = 500;
/// A commit time this far ahead is how an offset was made to last on 0.8.2, and no clock's error.
const FUTURE_MS: i64 = 600_000;

/// The next offset to read, by partition of the offsets topic.
pub type Positions = Mutex<BTreeMap<i32, Offset>>;
type Sink<'a> = &'a (dyn Fn(Entry) + Sync);

/// The last record for each group and partition.
#[derive(Debug, Default)]
pub struct History {
    commits: HashMap<String, BTreeMap<TopicPartition, ottla_wire::offsets_topic::Commit>>,
    positions: Positions,
}

impl History {
    pub fn groups(&self) -> impl Iterator<Item = &String> {
        self.commits.iter().filter(|(_, commits)| !commits.is_empty()).map(|(group, _)| group)
    }

    pub fn partitions(&self, group: &str) -> impl Iterator<Item = &TopicPartition> {
        self.commits.get(group).into_iter().flat_map(BTreeMap::keys)
    }

    /// Adds the times to a commit, if it is the one that was read.
    pub fn date(&self, group: &str, id: &TopicPartition, commit: Commit) -> KafkaValue {
        let record = self.commits.get(group).and_then(|commits| commits.get(id));
        let (committed, expires) =
            match record.filter(|r| r.offset == commit.offset && r.metadata == commit.metadata) {
                Some(record) if record.committed_at.0 > Timestamp::now().0 + FUTURE_MS => {
                    (None, Some(record.committed_at))
                }
                Some(record) => (Some(record.committed_at), record.expires_at),
                None => (None, None),
            };
        KafkaValue { commit, committed, expires }
    }
}

impl Kafka {
    /// Reads what is new in the partitions that hold these groups, or with `None` in the whole topic. What was read is
    /// kept even if this is cancelled.
    pub async fn catch_up(
        &self,
        history: &mut History,
        groups: Option<&BTreeSet<String>>,
    ) -> Result<(), KafkaError> {
        let mut partitions = self.partitions(Some(&[Topic::offsets()].into())).await?;
        let count = u32::try_from(partitions.len()).ok().and_then(NonZeroU32::new);
        if let Some((groups, count)) = groups.zip(count) {
            let wanted: BTreeSet<i32> = groups.iter().map(|group| offsets_partition(group, count)).collect();
            partitions.retain(|id| wanted.contains(&id.partition));
        }
        let ends = self.points(&partitions, Point::End).await?;
        let (positions, all) = (&history.positions, Mutex::new(&mut history.commits));
        partitions.retain(|id| !positions.lock().contains_key(&id.partition));
        let starts = self.points(&partitions, Point::Start).await?;
        positions.lock().extend(starts);
        let note = |entry| {
            if let Entry::Offset { group, partition, commit } = entry {
                let mut all = all.lock();
                let commits = all.entry(group).or_default();
                match commit {
                    Some(commit) => commits.insert(partition, commit),
                    None => commits.remove(&partition),
                };
            }
        };
        let mut retry = self.retry();
        while let Err(error) = self.read(positions, Some(&ends), &note).await {
            retry.after(error).await?;
        }
        Ok(())
    }

    /// Starts at the end of each partition that has no position yet, and says whether there was one.
    pub async fn position_at_end(&self, positions: &Positions) -> Result<bool, KafkaError> {
        let mut partitions = self.partitions(Some(&[Topic::offsets()].into())).await?;
        if partitions.is_empty() {
            return Err(KafkaError::NoLeader(Topic::offsets().partition(0)));
        }
        partitions.retain(|id| !positions.lock().contains_key(&id.partition));
        let ends = self.points(&partitions, Point::End).await?;
        positions.lock().extend(ends);
        Ok(!partitions.is_empty())
    }

    /// Hands on each new record until something fails.
    pub async fn follow(&self, positions: &Positions, sink: Sink<'_>) -> Result<(), KafkaError> {
        self.read(positions, None, sink).await
    }

    async fn points(
        &self,
        partitions: &[TopicPartition],
        point: Point,
    ) -> Result<BTreeMap<i32, Offset>, KafkaError> {
        self.find(partitions, point)
            .await?
            .into_iter()
            .map(|(id, offset)| Ok((id.partition, offset?)))
            .collect()
    }

    async fn read(
        &self,
        positions: &Positions,
        ends: Option<&BTreeMap<i32, Offset>>,
        sink: Sink<'_>,
    ) -> Result<(), KafkaError> {
        let partitions: Vec<_> =
            positions.lock().keys().map(|number| Topic::offsets().partition(*number)).collect();
        self.learn(&partitions, true).await?;
        let mut leaders = BTreeMap::<String, BTreeSet<i32>>::new();
        for id in partitions {
            let leader =
                self.view.lock().leader(&id).unwrap_or_else(|| Err(KafkaError::NoLeader(id.clone())));
            leaders.entry(leader?).or_default().insert(id.partition);
        }
        let readers = leaders
            .into_iter()
            .map(|(address, numbers)| self.read_from(address, numbers, positions, ends, sink));
        try_join_all(readers.collect::<Vec<_>>()).await.map(drop)
    }

    async fn read_from(
        &self,
        address: String,
        mut numbers: BTreeSet<i32>,
        positions: &Positions,
        ends: Option<&BTreeMap<i32, Offset>>,
        sink: Sink<'_>,
    ) -> Result<(), KafkaError> {
        // A long poll would hold up every other request on a shared connection.
        let mut options = self.options.clone();
        options.timeout += Duration::from_millis(LONG_POLL_MS.unsigned_abs().into());
        let broker = Broker::open(&address, &options).await?;
        let version = broker.version::<FetchRequest>(0..=11)?;
        let mut limit = FETCH_BYTES;
        loop {
            let mut asked: BTreeMap<i32, Offset> = positions.lock().clone();
            asked.retain(|number, at| {
                numbers.contains(number) && ends.is_none_or(|ends| Some(&*at) < ends.get(number))
            });
            if asked.is_empty() {
                return Ok(());
            }
            let part = |(number, at): (&i32, &Offset)| {
                FetchPartition::default()
                    .with_partition(*number)
                    .with_fetch_offset(at.0)
                    .with_partition_max_bytes(limit)
            };
            let topic = FetchTopic::default().with_topic(Topic::offsets().to_wire());
            let request = FetchRequest::default()
                .with_max_wait_ms(LONG_POLL_MS)
                .with_min_bytes(1)
                .with_topics(vec![topic.with_partitions(asked.iter().map(part).collect())]);
            let answer = broker.fetch(&request, version).await?;
            KafkaError::check("Fetch", answer.error_code)?;
            let mut idle = true;
            for found in answer.responses.into_iter().flat_map(|topic| topic.partitions) {
                let Some(&from) = asked.get(&found.partition_index) else { continue };
                if found.error_code == ResponseError::OffsetOutOfRange.code() {
                    positions.lock().remove(&found.partition_index);
                }
                KafkaError::check("Fetch", found.error_code)?;
                let bytes = found.records.unwrap_or_default();
                let next = decode(&bytes, from, sink).map_err(|cause| KafkaError::Record {
                    partition: Topic::offsets().partition(found.partition_index),
                    cause,
                })?;
                positions.lock().insert(found.partition_index, next);
                idle &= bytes.is_empty();
                // An old broker cuts its answer at the limit, even inside the first batch.
                if next == from && !bytes.is_empty() {
                    if limit >= MAX_FETCH_BYTES {
                        let partition = Topic::offsets().partition(found.partition_index);
                        return Err(KafkaError::Incomplete { request: "Fetch", partition });
                    }
                    limit *= 2;
                }
            }
            // Compaction may have left nothing between a position and the end.
            if idle && ends.is_some() {
                numbers.clear();
            }
        }
    }
}

/// Gives the offset to go on from.
fn decode(bytes: &[u8], from: Offset, sink: Sink<'_>) -> Result<Offset, RecordError> {
    let mut next = from;
    for batch in records::batches(bytes) {
        let batch = batch?;
        batch.verify()?;
        next = next.max(batch.header.next_offset());
        if batch.header.control {
            continue;
        }
        for record in batch.records()?.iter() {
            let record = record?;
            // A record that we cannot read costs only a date or a prompt, never an offset.
            if let Some(Ok(Some(entry))) =
                record.key.filter(|_| record.offset >= from).map(|key| Entry::decode(key, record.value))
            {
                sink(entry);
            }
        }
    }
    Ok(next)
}
