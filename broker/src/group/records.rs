//! Between the bytes of the offsets topic and what the machine reads and writes.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use ottla_wire::ids::{Offset, Timestamp};
use ottla_wire::offsets_topic::{Entry, EntryError};
use ottla_wire::records::{self, Batch, BatchBuilder, Codec, Record, RecordError};
use ottla_wire::version::{ClusterVersion, Format};

use super::machine::Logged;
use crate::coordinator::Unreadable;

/// Far below any usual `max.message.bytes`, so that no number of entries is too many for one write.
const BATCH_BYTES: usize = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum RecordsError {
    #[error(transparent)]
    Batch(#[from] RecordError),
    #[error(transparent)]
    Entry(#[from] EntryError),
}

impl RecordsError {
    pub fn code(&self) -> ResponseError {
        match self {
            Self::Batch(error) => error.code(),
            Self::Entry(_) => ResponseError::MessageTooLarge,
        }
    }
}

/// The batches of one write. There are none if this cluster version can store none of the entries.
pub fn encode(
    entries: &[Entry],
    version: ClusterVersion,
    format: Format,
    now: Timestamp,
) -> Result<Vec<Bytes>, RecordsError> {
    let mut batches = Vec::new();
    let (mut batch, mut offset) = (BatchBuilder::new(format, Codec::None), Offset(0));
    for entry in entries {
        let Some((key, value)) = entry.encode(version)? else { continue };
        let record = Record { key: Some(&key), value: value.as_deref(), ..Record::default() };
        batch.push(&Record { offset, timestamp: Some(now), ..record });
        offset = offset.next();
        if batch.plain_size() >= BATCH_BYTES {
            batches.push(batch.finish()?);
            (batch, offset) = (BatchBuilder::new(format, Codec::None), Offset(0));
        }
    }
    if !batch.is_empty() {
        batches.push(batch.finish()?);
    }
    Ok(batches)
}

/// Reads the whole batches in `bytes`, which hold the log from `from` on, and returns the offset after them.
pub fn decode(bytes: &[u8], from: Offset) -> Result<(Vec<Logged>, Offset), Unreadable> {
    let (mut logged, mut next) = (Vec::new(), from);
    for batch in records::batches(bytes) {
        let unreadable = |cause: RecordsError| Unreadable { offset: next, cause: cause.into() };
        let batch = batch.map_err(|error| unreadable(error.into()))?;
        decode_batch(&batch, &mut logged).map_err(unreadable)?;
        next = batch.header.next_offset();
    }
    Ok((logged, next))
}

fn decode_batch(batch: &Batch, logged: &mut Vec<Logged>) -> Result<(), RecordsError> {
    batch.verify()?;
    let producer = batch.header.producer.filter(|_| batch.header.transactional).map(|producer| producer.id);
    if batch.header.control {
        let end = producer.zip(batch.marker()?);
        logged.extend(
            end.map(|(producer, marker)| Logged::TransactionEnd { producer, committed: marker.committed }),
        );
        return Ok(());
    }
    for record in batch.records()?.iter() {
        let record = record?;
        let key = record.key.unwrap_or_default();
        if Entry::decode(key, None).is_err() {
            // Its checksum holds, so it was written that way, and by no coordinator.
            tracing::warn!(
                "passing over record {} of the offsets topic, which names no group",
                record.offset
            );
            continue;
        }
        let entry = Entry::decode(key, record.value)?;
        logged.extend(entry.map(|entry| match producer {
            Some(producer) => Logged::InTransaction(producer, entry),
            None => Logged::Entry(entry),
        }));
    }
    Ok(())
}
