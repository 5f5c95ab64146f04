//! A machine's writes on their way from a decision to the high watermark.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use kafka_protocol::ResponseError;
use ottla_wire::ids::Offset;

use super::machine::WriteId;

#[derive(Debug)]
pub struct Write<Entry, Waiter> {
    id: WriteId,
    pub key: String,
    pub entries: Vec<Entry>,
    /// Taken when it times out. The write itself stays, since the log holds it and may yet commit it.
    pub waiter: Option<Waiter>,
    deadline: Duration,
    /// The offset after its last record, once it is appended.
    end: Option<Offset>,
}

/// In the order of the log, which is also that of their ids and deadlines.
#[derive(Debug)]
pub struct Writes<Entry, Waiter> {
    queue: VecDeque<Write<Entry, Waiter>>,
    /// How many writes in the queue each key has, so that most keys need no search.
    counts: BTreeMap<String, usize>,
    last_id: WriteId,
    /// Writes up to this one have timed out.
    timed_out: WriteId,
    high_watermark: Offset,
}

impl<Entry, Waiter> Default for Writes<Entry, Waiter> {
    fn default() -> Self {
        let (queue, counts, last_id, timed_out, high_watermark) = Default::default();
        Self { queue, counts, last_id, timed_out, high_watermark }
    }
}

impl<Entry, Waiter> Writes<Entry, Waiter> {
    pub fn push(
        &mut self,
        key: &str,
        entries: Vec<Entry>,
        waiter: Option<Waiter>,
        deadline: Duration,
    ) -> WriteId {
        self.last_id.0 += 1;
        *self.counts.entry(key.into()).or_default() += 1;
        self.queue.push_back(Write {
            id: self.last_id,
            key: key.into(),
            entries,
            waiter,
            deadline,
            end: None,
        });
        self.last_id
    }

    /// Returns the write if it was refused, and so will never be in the log.
    pub fn appended(
        &mut self,
        id: WriteId,
        end: Result<Offset, ResponseError>,
    ) -> Option<(Write<Entry, Waiter>, ResponseError)> {
        let index = self.queue.binary_search_by_key(&id, |write| write.id).ok()?;
        match end {
            Ok(end) => {
                self.queue.get_mut(index)?.end = Some(end);
                None
            }
            Err(error) => Some((self.remove(index)?, error)),
        }
    }

    pub fn advance(&mut self, high_watermark: Offset) {
        self.high_watermark = self.high_watermark.max(high_watermark);
    }

    pub fn pop_replicated(&mut self) -> Option<Write<Entry, Waiter>> {
        if self.queue.front()?.end? <= self.high_watermark { self.remove(0) } else { None }
    }

    pub fn remove(&mut self, index: usize) -> Option<Write<Entry, Waiter>> {
        let write = self.queue.remove(index)?;
        match self.counts.get_mut(&write.key) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.counts.remove(&write.key)),
        }
        Some(write)
    }

    /// The key and the waiter of the next write whose time is up.
    pub fn pop_late(&mut self, now: Duration) -> Option<(String, Option<Waiter>)> {
        let index = self.first_in_time();
        let write = self.queue.get_mut(index).filter(|write| write.deadline <= now)?;
        self.timed_out = write.id;
        Some((write.key.clone(), write.waiter.take()))
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.queue.get(self.first_in_time()).map(|write| write.deadline)
    }

    fn first_in_time(&self) -> usize {
        self.queue.partition_point(|write| write.id <= self.timed_out)
    }

    pub fn involve(&self, key: &str) -> bool {
        self.counts.contains_key(key)
    }

    pub fn entries_of(&self, key: &str) -> impl Iterator<Item = &Entry> {
        let count = self.counts.get(key).copied().unwrap_or(0);
        self.queue.iter().filter(move |write| write.key == key).take(count).flat_map(|write| &write.entries)
    }
}
