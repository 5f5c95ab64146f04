//! A model of one replica's files, with the real epoch history and producer state. A batch is one record.

use std::rc::Rc;

use ottla_broker::controller::machine::LogEnd;
use ottla_broker::group::machine::Logged;
use ottla_broker::log::{Aborted, Duplicate, EpochHistory, Offsets, Producers};
use ottla_broker::replica::follower::{LogShape, Truncation};
use ottla_wire::ids::{LeaderEpoch, Offset, ProducerId, ProducerIdAndEpoch, Timestamp};
use ottla_wire::records::{self, BatchHeader, Codec, Marker, Producer};
use ottla_wire::transactions_topic::Entry;
use ottla_wire::version::Format;

#[derive(Clone, Debug, PartialEq)]
pub enum Payload {
    /// From the idempotent `acks=all` producer, with its sequence number.
    Numbered(i32),
    /// From an `acks=1` producer, and so promised nothing.
    Casual(u64),
    Group(Rc<Logged>),
    /// The transaction coordinator's own.
    State(Rc<Entry>),
    /// With the transaction's number.
    InTransaction(Producer, usize),
    Marker(ProducerIdAndEpoch, Marker),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub epoch: LeaderEpoch,
    pub payload: Payload,
}

#[derive(Default)]
pub struct Log {
    /// By offset. Those before `start` are gone for the machines, and stay for the checks.
    pub records: Vec<Record>,
    pub start: usize,
    pub high_watermark: usize,
    /// How far the records are known to equal the committed history.
    pub agreed: usize,
    epochs: EpochHistory,
    pub producers: Producers,
    aborted: Vec<Aborted>,
    synced: usize,
    checkpointed_watermark: usize,
}

pub fn offset(index: usize) -> Offset {
    Offset(index as i64)
}

/// `None` for a record that has no producer.
fn header(payload: &Payload, at: usize) -> Option<(BatchHeader, Option<Marker>)> {
    static BLANK: std::sync::LazyLock<BatchHeader> = std::sync::LazyLock::new(|| {
        let bytes = records::build(Format::V2, Codec::None, [records::Record::default()]).unwrap();
        records::batches(&bytes).next().unwrap().unwrap().header
    });
    let (producer, marker) = match *payload {
        Payload::Numbered(first_sequence) => (Producer { id: ProducerId(1), epoch: 0, first_sequence }, None),
        Payload::InTransaction(producer, _) => (producer, None),
        Payload::Marker(producer, marker) => (producer.into(), Some(marker)),
        _ => return None,
    };
    let mut header = *BLANK;
    (header.producer, header.control) = (Some(producer), marker.is_some());
    header.transactional = !matches!(payload, Payload::Numbered(_));
    (header.base_offset, header.last_offset) = (offset(at), offset(at));
    Some((header, marker))
}

impl Log {
    fn end(&self) -> Offset {
        offset(self.records.len())
    }

    pub fn last_stable(&self) -> usize {
        self.producers.last_stable(offset(self.high_watermark)).0 as usize
    }

    pub fn is_aborted(&self, producer: ProducerId, at: usize) -> bool {
        self.aborted.iter().any(|it| it.producer == producer && (it.first..it.last).contains(&offset(at)))
    }

    pub fn begin_epoch(&mut self, epoch: LeaderEpoch) {
        self.epochs.assign(epoch, self.end());
    }

    /// Gives the offset that must be committed before the record is acknowledged.
    pub fn append(&mut self, record: Record) -> Result<usize, ottla_broker::log::SequenceError> {
        if let Some((header, marker)) = header(&record.payload, 0)
            && let Some(duplicate) = self.producers.check(&header, marker)?
        {
            return Ok(match duplicate {
                Duplicate::Of(original) => original.last.0 as usize,
                Duplicate::Below(end) => end.0 as usize - 1,
            });
        }
        self.push(record);
        Ok(self.records.len() - 1)
    }

    pub fn push(&mut self, record: Record) {
        if let Some((header, marker)) = header(&record.payload, self.records.len()) {
            self.aborted.extend(self.producers.apply(&header, marker, Timestamp(0)));
        }
        self.begin_epoch(record.epoch);
        self.records.push(record);
    }

    /// `committed` stands in for the records that a restart skips.
    pub fn truncate(&mut self, truncation: Truncation, committed: &[Record]) {
        let kept = match truncation {
            Truncation::To(end) => self.records[..end.0 as usize].to_vec(),
            Truncation::Restart(start) => committed[..start.0 as usize].to_vec(),
        };
        let old = std::mem::take(self);
        kept.into_iter().for_each(|record| self.push(record));
        let end = self.records.len();
        (self.synced, self.high_watermark) = (old.synced.min(end), old.high_watermark.min(end));
        self.checkpointed_watermark = old.checkpointed_watermark.min(end);
        if let Truncation::Restart(_) = truncation {
            (self.epochs, self.start, self.synced, self.high_watermark) =
                (EpochHistory::default(), end, end, end);
        } else {
            self.expire(old.start);
        }
    }

    /// Retention, which never passes the high watermark.
    pub fn expire(&mut self, before: usize) {
        self.start = self.start.max(before.min(self.high_watermark));
        self.synced = self.synced.max(self.start);
        self.epochs.advance_start(offset(self.start));
    }

    pub fn sync(&mut self) {
        (self.synced, self.checkpointed_watermark) = (self.records.len(), self.high_watermark);
    }

    /// What is left after the process dies, or with `loss`, the machine.
    pub fn crash(&mut self, loss: Option<&mut fastrand::Rng>) {
        let kept = loss.map_or(self.records.len(), |random| random.usize(self.synced..=self.records.len()));
        self.truncate(Truncation::To(offset(kept)), &[]);
        self.high_watermark = self.checkpointed_watermark.max(self.start);
    }

    pub fn log_end(&self) -> LogEnd {
        LogEnd {
            last_epoch: self.records[self.start..].last().map(|record| record.epoch),
            offset: self.end(),
        }
    }
}

impl LogShape for Log {
    fn offsets(&self) -> Offsets {
        let high_watermark = offset(self.high_watermark);
        Offsets { start: offset(self.start), last_stable: high_watermark, high_watermark, end: self.end() }
    }

    fn latest_epoch(&self) -> Option<LeaderEpoch> {
        self.epochs.latest()
    }

    fn epoch_end(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        self.epochs.end_of(epoch, self.end())
    }
}
