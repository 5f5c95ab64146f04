//! Writes on their way from a decision to the high watermark.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use kafka_protocol::ResponseError;
use ottla_wire::ids::Offset;
use ottla_wire::offsets_topic::Entry;

use super::{Answer, Ticket};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct WriteId(pub u64);

/// Who waits for a write.
#[derive(Debug)]
pub enum Waiter {
    Client(Ticket, Answer),
    /// The members of this generation, for their assignments.
    Generation(i32),
    /// A static member that took its own place in a stable group.
    Replacement {
        member_id: String,
        leader_before: String,
        can_skip_assignment: bool,
    },
}

#[derive(Debug)]
pub struct Write {
    id: WriteId,
    pub group: String,
    pub entries: Vec<Entry>,
    /// Taken when it times out. The write itself stays, since the log holds it and may yet commit it.
    pub waiter: Option<Waiter>,
    deadline: Duration,
    /// The offset after its last record, once it is appended.
    end: Option<Offset>,
}

/// In the order of the log, which is also that of their ids and deadlines.
#[derive(Debug, Default)]
pub struct Writes {
    queue: VecDeque<Write>,
    /// How many writes in the queue each group has, so that most groups need no search.
    counts: BTreeMap<String, usize>,
    last_id: WriteId,
    /// Writes up to this one have timed out.
    timed_out: WriteId,
    high_watermark: Offset,
}

impl Writes {
    pub fn push(
        &mut self,
        group: &str,
        entries: Vec<Entry>,
        waiter: Option<Waiter>,
        deadline: Duration,
    ) -> WriteId {
        self.last_id.0 += 1;
        *self.counts.entry(group.into()).or_default() += 1;
        self.queue.push_back(Write {
            id: self.last_id,
            group: group.into(),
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
    ) -> Option<(Write, ResponseError)> {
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

    pub fn pop_replicated(&mut self) -> Option<Write> {
        if self.queue.front()?.end? <= self.high_watermark { self.remove(0) } else { None }
    }

    pub fn remove(&mut self, index: usize) -> Option<Write> {
        let write = self.queue.remove(index)?;
        match self.counts.get_mut(&write.group) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.counts.remove(&write.group)),
        }
        Some(write)
    }

    /// The group and the waiter of the next write whose time is up.
    pub fn pop_late(&mut self, now: Duration) -> Option<(String, Option<Waiter>)> {
        let index = self.first_in_time();
        let write = self.queue.get_mut(index).filter(|write| write.deadline <= now)?;
        self.timed_out = write.id;
        Some((write.group.clone(), write.waiter.take()))
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.queue.get(self.first_in_time()).map(|write| write.deadline)
    }

    fn first_in_time(&self) -> usize {
        self.queue.partition_point(|write| write.id <= self.timed_out)
    }

    pub fn involve(&self, group: &str) -> bool {
        self.counts.contains_key(group)
    }

    pub fn entries_of(&self, group: &str) -> impl Iterator<Item = &Entry> {
        let count = self.counts.get(group).copied().unwrap_or(0);
        self.queue
            .iter()
            .filter(move |write| write.group == group)
            .take(count)
            .flat_map(|write| &write.entries)
    }
}

/// Tells a failed write in the terms that make a group's client do the right thing.
pub fn for_client(error: ResponseError) -> ResponseError {
    use ResponseError::*;
    match error {
        UnknownTopicOrPartition | NotEnoughReplicas | NotEnoughReplicasAfterAppend => CoordinatorNotAvailable,
        NotLeaderOrFollower | KafkaStorageError | FencedLeaderEpoch => NotCoordinator,
        MessageTooLarge | RecordListTooLarge => InvalidCommitOffsetSize,
        other => other,
    }
}

/// The same for JoinGroup and SyncGroup, whose clients know fewer errors.
pub fn for_member(error: ResponseError) -> ResponseError {
    match for_client(error) {
        ResponseError::RequestTimedOut => ResponseError::RebalanceInProgress,
        ResponseError::InvalidCommitOffsetSize => ResponseError::UnknownServerError,
        other => other,
    }
}
