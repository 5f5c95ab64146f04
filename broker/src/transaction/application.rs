//! Transactions on the coordinator runtime: their topic, their records, and what becomes of their reports.

use std::num::NonZeroU32;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use ottla_wire::ids::{self, LeaderEpoch, Offset, Timestamp, Topic};
use ottla_wire::records::{self, Batch, Codec, Record, RecordError};
use ottla_wire::transactions_topic::Entry;
use ottla_wire::version::Format;
use tokio::sync::mpsc;

use super::machine::{Attempt, Logged, Machine, Report};
use crate::config::TransactionSettings;
use crate::coordinator::{Application, Now, Unreadable};

pub(super) struct Transactions {
    pub settings: TransactionSettings,
    /// Holds at most one for each transactional id.
    pub attempts: mpsc::UnboundedSender<Attempt>,
}

/// Reads the whole batches in `bytes`, which hold the log from `from` on, and returns the offset after them.
fn decode(bytes: &[u8], from: Offset) -> Result<(Vec<Logged>, Offset), Unreadable> {
    let (mut logged, mut next) = (Vec::new(), from);
    for batch in records::batches(bytes) {
        let damaged = |error: RecordError| Unreadable { offset: next, cause: error.into() };
        let batch: Batch = batch.and_then(|batch| batch.verify().map(|()| batch)).map_err(damaged)?;
        for record in batch.records().map_err(damaged)?.iter() {
            let Record { key, value, offset, .. } = record.map_err(damaged)?;
            let entry = Entry::decode(key.unwrap_or_default(), value);
            let entry = entry.map_err(|error| Unreadable { offset, cause: error.into() })?;
            logged.extend(entry.map(|entry| (entry, offset)));
        }
        next = batch.header.next_offset();
    }
    Ok((logged, next))
}

impl Application for Transactions {
    type Machine = Machine;

    const SUBJECTS: &'static str = "transactions";

    fn topic() -> Topic {
        Topic::transactions()
    }

    fn partition_of(id: &str, partitions: NonZeroU32) -> i32 {
        // Kafka places a transactional id as it does a group.
        ids::offsets_partition(id, partitions)
    }

    fn machine(&self, partition: i32, epoch: LeaderEpoch, _: Now) -> Machine {
        Machine::new(self.settings.clone(), partition, epoch, fastrand::u64(..))
    }

    fn encode(&self, entries: &[Entry], format: Format, now: Timestamp) -> Result<Vec<Bytes>, ResponseError> {
        let batch = |entry: &Entry| {
            let (key, value) = entry.encode().map_err(|_| ResponseError::MessageTooLarge)?;
            let record = Record {
                key: Some(&key),
                value: value.as_deref(),
                timestamp: Some(now),
                ..Record::default()
            };
            records::build(format, Codec::None, [record]).map_err(|error| error.code())
        };
        entries.iter().map(batch).collect()
    }

    fn decode(&self, _: i32, bytes: &[u8], from: Offset) -> Result<(Vec<Logged>, Offset), Unreadable> {
        decode(bytes, from)
    }

    fn report(&self, report: Report) {
        match report {
            // The receiver is gone only while the broker stops.
            Report::WriteMarkers(attempt) => drop(self.attempts.send(attempt)),
            Report::TimedOut { id, timeout_ms } => {
                tracing::info!(
                    "aborting the transaction of {id:?}, which was open for over its {timeout_ms} ms"
                );
            }
            Report::Stuck { id, partition, error } => {
                tracing::warn!(
                    "the transaction of {id:?} cannot end until {partition} takes its marker: {error}"
                );
            }
            Report::Unmarkable { id, partition } => tracing::warn!(
                "{partition} has a later epoch of {id:?} than this coordinator, and refuses its marker; if this broker \
                 still coordinates that id, look for a hanging transaction there"
            ),
        }
    }
}
