//! Which records compaction keeps. Pure.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use ottla_wire::ids::{Offset, ProducerId, Timestamp};
use ottla_wire::records::{Batch, BatchBuilder, BatchHeader, Record, RecordError};
use ottla_wire::version::Format;

use super::{Aborted, Producers};

/// A key's digest and offset, and the slack of a hash table that doubles.
const BYTES_PER_KEY: usize = 64;

/// First [learns](Self::learn) each key's newest offset from the part of a log that is new, then
/// [filters](Self::filter) the log from its start, in order.
pub(super) struct Cleaner {
    /// By a 128-bit keyed digest, which no producer can make collide.
    newest: HashMap<[u64; 2], Offset>,
    digests: [RandomState; 2],
    most_keys: usize,
    /// Records from here on have not been learnt, and all stay.
    pub learnt_to: Offset,
    aborted: HashMap<ProducerId, Vec<Aborted>>,
    /// Live producers' epochs and last offsets, which a replica must be able to rebuild from the log. One that has
    /// only committed offsets has no batch of its own, and its last marker stands for it.
    producers: HashMap<ProducerId, (i16, Option<Offset>)>,
    /// Producers with batches kept since their last marker.
    with_data: HashSet<ProducerId>,
    now: Timestamp,
    /// Until when a tombstone or a spent marker stays, if this pass is the first to see it.
    new_horizon: Timestamp,
    /// When the next of those that were kept can go.
    pub next_horizon: Option<Timestamp>,
}

impl Cleaner {
    pub fn new(
        from: Offset,
        map_bytes: usize,
        aborted: Vec<Aborted>,
        producers: &Producers,
        now: Timestamp,
        new_horizon: Timestamp,
    ) -> Self {
        let mut by_producer = HashMap::<_, Vec<_>>::new();
        aborted.into_iter().for_each(|entry| by_producer.entry(entry.producer).or_default().push(entry));
        let live = producers.known.iter().map(|(&id, known)| {
            (id, (known.epoch, known.batches.last().map(|b| b.last).or(known.last_marker)))
        });
        Self {
            newest: HashMap::new(),
            digests: [RandomState::new(), RandomState::new()],
            most_keys: (map_bytes / BYTES_PER_KEY).max(1),
            learnt_to: from,
            aborted: by_producer,
            producers: live.collect(),
            with_data: HashSet::new(),
            now,
            new_horizon,
            next_horizon: None,
        }
    }

    /// Returns false once the map is full. The next pass goes on from there.
    pub fn learn(&mut self, batch: &Batch<'_>) -> Result<bool, RecordError> {
        if !batch.header.control && !self.is_aborted(&batch.header) {
            for record in batch.records()?.iter() {
                let record = record?;
                let Some(key) = record.key.filter(|_| record.offset >= self.learnt_to) else { continue };
                let digest = self.digest(key);
                if self.newest.len() >= self.most_keys && !self.newest.contains_key(&digest) {
                    self.learnt_to = record.offset;
                    return Ok(false);
                }
                self.newest.insert(digest, record.offset);
            }
        }
        self.learnt_to = self.learnt_to.max(batch.header.next_offset());
        Ok(true)
    }

    /// Appends what is left of `batch` to `out`. Formats before v2 have no place for a horizon, so
    /// their tombstones go when the caller says that they are `overdue`.
    pub fn filter(&mut self, batch: &Batch<'_>, overdue: bool, out: &mut Vec<u8>) -> Result<(), RecordError> {
        let header = &batch.header;
        let learnt = header.last_offset < self.learnt_to;
        let expired = learnt
            && if header.format == Format::V2 {
                header.delete_horizon.is_some_and(|at| at <= self.now)
            } else {
                overdue
            };
        let producer = header.producer.map(|producer| producer.id);
        let spent_marker = header.control && !producer.is_some_and(|id| self.with_data.remove(&id));
        let aborted = !header.control && self.is_aborted(header);

        let records = batch.records()?;
        let (mut stays, mut waiting) = (Vec::new(), false);
        for record in records.iter() {
            let record = record?;
            let passing = if header.control { spent_marker } else { record.value.is_none() };
            let goes = aborted || (passing && expired) || (!header.control && self.is_replaced(&record));
            let kept = !goes || record.offset >= self.learnt_to;
            waiting |= kept && passing && learnt;
            stays.push(kept);
        }
        let horizon = (waiting && header.format == Format::V2)
            .then(|| header.delete_horizon.unwrap_or(self.new_horizon));
        self.next_horizon = self.next_horizon.into_iter().chain(horizon).min();

        if !stays.contains(&true) && !self.must_leave_trace(header) {
            return Ok(());
        }
        if header.transactional && !header.control {
            self.with_data.extend(producer);
        }
        if !stays.contains(&false) && (horizon.is_none() || horizon == header.delete_horizon) {
            out.extend_from_slice(batch.bytes());
            return Ok(());
        }
        let mut builder = BatchBuilder::like(header).with_delete_horizon(horizon);
        records
            .iter()
            .flatten()
            .zip(stays)
            .filter(|&(_, kept)| kept)
            .for_each(|(record, _)| builder.push(&record));
        builder.finish_into(out)
    }

    /// An emptied batch stays to carry its producer's sequence, or to lead readers to the end of the
    /// compacted part.
    fn must_leave_trace(&self, header: &BatchHeader) -> bool {
        let is_producers_last =
            header.producer.is_some_and(|producer| match self.producers.get(&producer.id) {
                Some(&(_, Some(last))) => last == header.last_offset,
                Some(&(epoch, None)) => header.control && epoch == producer.epoch,
                None => false,
            });
        header.format == Format::V2 && (is_producers_last || header.next_offset() >= self.learnt_to)
    }

    /// A record with no key, from before the topic was compacted, goes as it does in Kafka.
    fn is_replaced(&self, record: &Record<'_>) -> bool {
        record.key.is_none_or(|key| {
            self.newest.get(&self.digest(key)).is_some_and(|&newest| newest > record.offset)
        })
    }

    fn is_aborted(&self, header: &BatchHeader) -> bool {
        let transactions =
            header.producer.filter(|_| header.transactional).and_then(|p| self.aborted.get(&p.id));
        transactions.is_some_and(|all| {
            let ending_later = all.get(all.partition_point(|entry| entry.last < header.last_offset));
            ending_later.is_some_and(|entry| entry.first <= header.last_offset)
        })
    }

    fn digest(&self, key: &[u8]) -> [u64; 2] {
        self.digests.each_ref().map(|state| state.hash_one(key))
    }
}
