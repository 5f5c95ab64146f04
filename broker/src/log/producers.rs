//! What a log knows of its idempotent and transactional producers. Pure.

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_wire::ids::{Offset, ProducerId, ProducerIdAndEpoch, Timestamp};
use ottla_wire::records::{BatchHeader, Marker, Producer};

use super::Aborted;
use super::retention::before;

/// Producers keep this many requests in flight on a connection. After a change of leader they have two
/// connections, and may send again a batch that is older.
const REMEMBERED_BATCHES: usize = 5;
/// Sequence numbers wrap, so one that is further behind than this could as well be ahead.
const FURTHEST_BEHIND: i32 = 1 << 30;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SequenceError {
    #[error("producer {id} sent epoch {found}, but has already used epoch {current}")]
    StaleEpoch { id: ProducerId, found: i16, current: i16 },
    #[error("producer {id} sent sequence number {found}, where {expected} comes next")]
    OutOfOrder { id: ProducerId, found: i32, expected: i32 },
    #[error("producer {0} has a transaction open")]
    InTransaction(ProducerId),
    #[error("a marker of producer {id} has coordinator epoch {found}, but an earlier one had {current}")]
    StaleCoordinator { id: ProducerId, found: i32, current: i32 },
}

/// Where a batch went when it was first appended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Original {
    pub first: Offset,
    pub last: Offset,
    pub max_timestamp: Option<Timestamp>,
    pub(super) last_sequence: i32,
}

/// A batch that is in the log already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duplicate {
    Of(Original),
    /// Its place is forgotten, but it lies below this offset.
    Below(Offset),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Known {
    pub epoch: i16,
    pub coordinator_epoch: i32,
    /// The first and the last few of a run of batches that has no gap in its sequence. All are of `epoch`.
    pub batches: Vec<Original>,
    pub transaction_start: Option<Offset>,
    /// `None` also if it was before the snapshot that this was read from.
    pub last_marker: Option<Offset>,
    pub last_seen: Timestamp,
}

/// Where a producer's transaction stood in a log. While that is the same, no marker has come in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Opening {
    pub is_open: bool,
    producer: ProducerId,
    last_marker: Option<Offset>,
}

#[derive(Clone, Copy, Debug)]
pub struct ActiveProducer {
    pub producer: ProducerIdAndEpoch,
    pub last_sequence: Option<i32>,
    pub last_seen: Timestamp,
    pub coordinator_epoch: i32,
    pub transaction_start: Option<Offset>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Producers {
    pub(super) known: BTreeMap<ProducerId, Known>,
    /// Transactions by first offset, until their marker (the value) is committed.
    unsettled: BTreeMap<Offset, Option<Offset>>,
    /// The first batch that each unknown producer has offered. If that is turned away, a later one must not overtake it.
    offered: BTreeMap<ProducerId, (Producer, Timestamp)>,
    /// No batch at or after this offset has left a trace here.
    pub(super) unchanged_from: Offset,
}

/// Sequence numbers wrap from the largest int to 0.
fn sequence_after(sequence: i32, steps: i64) -> i32 {
    (i64::from(sequence).wrapping_add(steps) & i64::from(i32::MAX)) as i32
}

/// `batches` are as in [`Known`].
fn find_duplicate(batches: &[Original], first_sequence: i32, span: i64) -> Option<Duplicate> {
    let same = |old: &&Original| {
        old.last_sequence == sequence_after(first_sequence, span) && old.last.0 - old.first.0 == span
    };
    if let Some(original) = batches.iter().rev().take(REMEMBERED_BATCHES).find(same) {
        return Some(Duplicate::Of(*original));
    }
    // A run may start anywhere, and what is before its start may never have been written.
    let (first, last) = batches.first().zip(batches.last())?;
    let behind = |sequence: i32| sequence_after(last.last_sequence, -i64::from(sequence));
    let start = sequence_after(first.last_sequence, first.first.0 - first.last.0);
    let within = span..=behind(start).min(FURTHEST_BEHIND).into();
    within.contains(&behind(first_sequence).into()).then(|| Duplicate::Below(last.last.next()))
}

impl Producers {
    pub(super) fn restored(known: BTreeMap<ProducerId, Known>, at: Offset) -> Self {
        let unsettled = known.values().filter_map(|known| Some((known.transaction_start?, None))).collect();
        let unchanged_from = if known.is_empty() { Offset(0) } else { at };
        Self { known, unsettled, offered: BTreeMap::new(), unchanged_from }
    }

    /// Judges a batch for the leader. `Some` if it is in the log already.
    pub fn check(
        &self,
        batch: &BatchHeader,
        marker: Option<Marker>,
    ) -> Result<Option<Duplicate>, SequenceError> {
        let Some(producer) = batch.producer else { return Ok(None) };
        let (id, found) = (producer.id, producer.first_sequence);
        // An unknown producer may start anywhere: its state may have expired.
        let Some(known) = self.known.get(&id) else {
            return match self.offered.get(&id) {
                Some((first, _)) if first.epoch == producer.epoch && first.first_sequence < found => {
                    Err(SequenceError::OutOfOrder { id, found, expected: first.first_sequence })
                }
                _ => Ok(None),
            };
        };
        if producer.epoch < known.epoch {
            return Err(SequenceError::StaleEpoch { id, found: producer.epoch, current: known.epoch });
        }
        if let Some(found) = marker.map(|it| it.coordinator_epoch).filter(|it| *it < known.coordinator_epoch)
        {
            return Err(SequenceError::StaleCoordinator { id, found, current: known.coordinator_epoch });
        }
        // The broker wrote it.
        if found < 0 {
            return Ok(None);
        }
        let batches = if producer.epoch == known.epoch { &known.batches[..] } else { &[] };
        let span = batch.last_offset.0 - batch.base_offset.0;
        if let Some(duplicate) = find_duplicate(batches, found, span) {
            return Ok(Some(duplicate));
        }
        let expected = batches.last().map_or(0, |last| sequence_after(last.last_sequence, 1));
        match known.transaction_start {
            _ if found != expected => Err(SequenceError::OutOfOrder { id, found, expected }),
            Some(_) if !batch.transactional => Err(SequenceError::InTransaction(id)),
            _ => Ok(None),
        }
    }

    /// Takes note of a transactional batch that is yet to be verified.
    pub fn offer(&mut self, producer: Producer, now: Timestamp) -> Opening {
        let known = self.known.get(&producer.id);
        if known.is_none() && producer.first_sequence >= 0 {
            let (first, _) = self.offered.entry(producer.id).or_insert((producer, now));
            if producer.epoch > first.epoch
                || producer.epoch == first.epoch && producer.first_sequence < first.first_sequence
            {
                *first = producer;
            }
        }
        Opening {
            is_open: known.is_some_and(|it| it.transaction_start.is_some() && it.epoch == producer.epoch),
            producer: producer.id,
            last_marker: known.and_then(|known| known.last_marker),
        }
    }

    pub fn has_ended_since(&self, opening: Opening) -> bool {
        self.known.get(&opening.producer).and_then(|known| known.last_marker) > opening.last_marker
    }

    pub fn active(&self) -> Vec<ActiveProducer> {
        let active = |(&id, known): (&ProducerId, &Known)| ActiveProducer {
            producer: ProducerIdAndEpoch { id, epoch: known.epoch },
            last_sequence: known.batches.last().map(|last| last.last_sequence),
            last_seen: known.last_seen,
            coordinator_epoch: known.coordinator_epoch,
            transaction_start: known.transaction_start,
        };
        self.known.iter().map(active).collect()
    }

    /// Takes note of a batch that is now in the log. Returns the transaction that it aborts, if any.
    pub fn apply(&mut self, batch: &BatchHeader, marker: Option<Marker>, now: Timestamp) -> Option<Aborted> {
        let producer = batch.producer?;
        self.unchanged_from = batch.next_offset();
        self.offered.remove(&producer.id);
        let known = self.known.entry(producer.id).or_insert(Known {
            epoch: producer.epoch,
            coordinator_epoch: -1,
            batches: Vec::new(),
            transaction_start: None,
            last_marker: None,
            last_seen: now,
        });
        known.last_seen = now;
        if known.epoch != producer.epoch {
            known.epoch = producer.epoch;
            known.batches.clear();
        }
        if batch.control {
            let marker = marker?;
            (known.coordinator_epoch, known.last_marker) =
                (marker.coordinator_epoch, Some(batch.last_offset));
            let first = known.transaction_start.take()?;
            self.unsettled.insert(first, Some(batch.last_offset));
            let still_open = self.unsettled.iter().find(|(_, marker)| marker.is_none());
            let stable = still_open.map_or(batch.next_offset(), |(&first, _)| first);
            let aborted = Aborted { producer: producer.id, first, last: batch.last_offset, stable };
            return (!marker.committed).then_some(aborted);
        }
        if batch.transactional && known.transaction_start.is_none() {
            known.transaction_start = Some(batch.base_offset);
            self.unsettled.insert(batch.base_offset, None);
        }
        if producer.first_sequence >= 0 {
            let expected = known.batches.last().map(|last| sequence_after(last.last_sequence, 1));
            if expected != Some(producer.first_sequence) {
                known.batches.clear();
            } else if known.batches.len() > REMEMBERED_BATCHES {
                known.batches.remove(1);
            }
            known.batches.push(Original {
                first: batch.base_offset,
                last: batch.last_offset,
                max_timestamp: batch.max_timestamp,
                last_sequence: sequence_after(
                    producer.first_sequence,
                    batch.last_offset.0 - batch.base_offset.0,
                ),
            });
        }
        None
    }

    /// Below this offset every transaction's outcome is committed.
    pub fn last_stable(&self, high_watermark: Offset) -> Offset {
        let undecided =
            self.unsettled.iter().find(|(_, marker)| marker.is_none_or(|at| at >= high_watermark));
        undecided.map_or(high_watermark, |(&first, _)| first.min(high_watermark))
    }

    /// Forgets transactions whose markers are committed.
    pub fn advance_stable(&mut self, high_watermark: Offset) {
        while self.unsettled.first_key_value().is_some_and(|(_, at)| at.is_some_and(|at| at < high_watermark))
        {
            self.unsettled.pop_first();
        }
    }

    pub fn expire(&mut self, now: Timestamp, after: Duration) {
        self.offered.retain(|_, (_, at)| *at > before(now, after));
        self.known
            .retain(|_, known| known.transaction_start.is_some() || known.last_seen > before(now, after));
    }
}

#[cfg(test)]
mod tests {
    use ottla_wire::records::{BatchBuilder, Codec, Record};
    use ottla_wire::version::Format;

    use super::*;

    fn batch(epoch: i16, first_sequence: i32, offset: i64) -> BatchHeader {
        let producer = Producer { id: ProducerId(1), epoch, first_sequence };
        let mut builder = BatchBuilder::new(Format::V2, Codec::None).with_producer(Some(producer));
        (offset..offset + 2).for_each(|at| builder.push(&Record { offset: Offset(at), ..Record::default() }));
        BatchHeader::parse(&builder.finish().unwrap()).unwrap().unwrap()
    }

    #[test]
    fn sequences_must_follow_on_and_wrap_and_the_last_five_batches_are_duplicates() {
        let mut producers = Producers::default();
        let sequences = [i32::MAX - 2, i32::MAX, 1, 3, 5, 7];
        for (sequence, offset) in sequences.into_iter().zip((0..).step_by(2)) {
            assert_eq!(producers.check(&batch(1, sequence, 0), None), Ok(None));
            producers.apply(&batch(1, sequence, offset), None, Timestamp(0));
        }
        let again = producers.check(&batch(1, i32::MAX, 0), None);
        assert!(matches!(again, Ok(Some(Duplicate::Of(Original { first: Offset(2), .. })))), "{again:?}");
        assert_eq!(producers.check(&batch(1, i32::MAX - 2, 0), None), Ok(Some(Duplicate::Below(Offset(12)))));
        for (epoch, found, expected) in [(1, i32::MAX - 3, 9), (1, 10, 9), (1, 8, 9), (2, 9, 0)] {
            let refusal = SequenceError::OutOfOrder { id: ProducerId(1), found, expected };
            assert_eq!(producers.check(&batch(epoch, found, 0), None), Err(refusal));
        }
        assert!(matches!(producers.check(&batch(0, 9, 0), None), Err(SequenceError::StaleEpoch { .. })));
        assert_eq!(producers.check(&batch(2, 0, 0), None), Ok(None));
    }

    #[test]
    fn an_old_batch_is_a_duplicate_only_if_the_log_is_known_to_have_it() {
        let verdicts = |producers: &Producers, sequences: [i32; 3]| {
            sequences.map(|sequence| {
                producers.check(&batch(0, sequence, 0), None).map(|found| found.is_some()).ok()
            })
        };
        let mut producers = Producers::default();
        (10..90).step_by(2).for_each(|n| _ = producers.apply(&batch(0, n, n.into()), None, Timestamp(0)));
        assert_eq!(verdicts(&producers, [8, 10, 40]), [None, Some(true), Some(true)]);

        // As when a leader had let the producer's state expire.
        (100..190).step_by(2).for_each(|n| _ = producers.apply(&batch(0, n, n.into()), None, Timestamp(0)));
        assert_eq!(verdicts(&producers, [40, 94, 100]), [None, None, Some(true)]);

        // All the way round, so that the run's first sequence number comes next again.
        let known = producers.known.get_mut(&ProducerId(1)).unwrap();
        known.batches.iter_mut().skip(1).for_each(|batch| batch.last_sequence -= 90);
        assert_eq!(verdicts(&producers, [60, 100, 102]), [Some(true), Some(false), None]);
    }

    #[test]
    fn a_transaction_is_unstable_until_its_marker_is_committed_and_keeps_its_producer_alive() {
        let mut producers = Producers::default();
        let mut data = batch(0, 0, 4);
        data.transactional = true;
        producers.apply(&data, None, Timestamp(0));
        producers.expire(Timestamp(99), Duration::ZERO);
        assert_eq!([3, 9].map(|at| producers.last_stable(Offset(at)).0), [3, 4]);

        let mut control = batch(0, -1, 9);
        (control.control, control.last_offset) = (true, Offset(9));
        let abort = Marker { committed: false, coordinator_epoch: 0 };
        let aborted = producers.apply(&control, Some(abort), Timestamp(0)).unwrap();
        assert_eq!((aborted.first.0, aborted.last.0, aborted.stable.0), (4, 9, 10));
        assert_eq!([9, 10].map(|at| producers.last_stable(Offset(at)).0), [4, 10]);
        producers.expire(Timestamp(99), Duration::ZERO);
        assert!(producers.known.is_empty());
    }

    #[test]
    fn a_marker_fences_older_coordinators_and_any_write_that_was_verified_before_it() {
        let (mut producers, mut control) = (Producers::default(), batch(1, -1, 0));
        control.control = true;
        let marker = |coordinator_epoch| Some(Marker { committed: true, coordinator_epoch });
        let opening = producers.offer(batch(1, 0, 0).producer.unwrap(), Timestamp(0));
        assert!(matches!(
            producers.check(&batch(1, 2, 0), None),
            Err(SequenceError::OutOfOrder { expected: 0, .. })
        ));
        assert!(!opening.is_open && !producers.has_ended_since(opening));

        producers.apply(&control, marker(5), Timestamp(0));
        assert!(producers.has_ended_since(opening));
        assert_eq!(producers.check(&control, marker(5)), Ok(None));
        assert!(matches!(producers.check(&control, marker(4)), Err(SequenceError::StaleCoordinator { .. })));
        assert!(matches!(
            producers.check(&batch(0, -1, 0), marker(5)),
            Err(SequenceError::StaleEpoch { .. })
        ));
    }
}
