//! Between the bytes of the offsets topic and what the machine reads and writes.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use ottla_wire::ids::{Offset, Timestamp};
use ottla_wire::offsets_topic::{Entry, EntryError};
use ottla_wire::records::{self, Batch, BatchBuilder, Codec, Producer, Record, RecordError};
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

/// The batches of one write, whose entries are all of one kind. There are none if this cluster version can store none of them.
pub fn encode(
    logged: &[Logged],
    version: ClusterVersion,
    format: Format,
    now: Timestamp,
) -> Result<Vec<Bytes>, RecordsError> {
    let producer = match logged.first() {
        Some(&Logged::TransactionEnd(producer, marker)) => {
            return Ok(vec![records::marker(producer, marker, now)?]);
        }
        Some(&Logged::InTransaction(producer, _)) => Some(producer.into()),
        _ => None,
    };
    let builder = || match producer {
        Some(_) => BatchBuilder::new(Format::V2, Codec::None).with_producer(producer).in_transaction(false),
        None => BatchBuilder::new(format, Codec::None),
    };
    let mut batches = Vec::new();
    let (mut batch, mut offset) = (builder(), Offset(0));
    for entry in logged.iter().filter_map(Logged::entry) {
        let Some((key, value)) = entry.encode(version)? else { continue };
        let record = Record { key: Some(&key), value: value.as_deref(), ..Record::default() };
        batch.push(&Record { offset, timestamp: Some(now), ..record });
        offset = offset.next();
        if batch.plain_size() >= BATCH_BYTES {
            batches.push(batch.finish()?);
            (batch, offset) = (builder(), Offset(0));
        }
    }
    if !batch.is_empty() {
        batches.push(batch.finish()?);
    }
    Ok(batches)
}

/// Reads the whole batches in `bytes`, which hold the log from `from` on, and returns the offset after them.
pub fn decode(bytes: &[u8], from: Offset) -> Result<(Vec<Logged>, Offset), Unreadable> {
    decode_judging(bytes, from, Err)
}

/// Like [`decode`], but `judge` may let it go on past a record or a batch that was written unreadable. A wrong
/// checksum is the disk's doing and is never judged, as other replicas will have the right bytes.
pub fn decode_judging(
    bytes: &[u8],
    from: Offset,
    judge: impl Fn(Unreadable) -> Result<(), Unreadable>,
) -> Result<(Vec<Logged>, Offset), Unreadable> {
    let (mut logged, mut next) = (Vec::new(), from);
    for batch in records::batches(bytes) {
        let batch = batch.and_then(|batch| batch.verify().map(|()| batch));
        let batch = batch.map_err(|error| Unreadable { offset: next, cause: error.into() })?;
        let mut unreadable = Vec::new();
        if let Err(error) = decode_batch(&batch, &mut logged, &mut unreadable) {
            unreadable.push(Unreadable { offset: batch.header.base_offset, cause: error.into() });
        }
        unreadable.into_iter().try_for_each(&judge)?;
        next = batch.header.next_offset();
    }
    Ok((logged, next))
}

fn decode_batch(
    batch: &Batch,
    logged: &mut Vec<Logged>,
    unreadable: &mut Vec<Unreadable>,
) -> Result<(), RecordError> {
    let producer = batch.header.producer.filter(|_| batch.header.transactional).map(Producer::id_and_epoch);
    if batch.header.control {
        let end = producer.zip(batch.marker()?);
        logged.extend(end.map(|(producer, marker)| Logged::TransactionEnd(producer, marker)));
        return Ok(());
    }
    for record in batch.records()?.iter() {
        let record = record?;
        let key = record.key.unwrap_or_default();
        let Ok(subject) = Entry::decode(key, None) else {
            // Its checksum holds, so it was written that way, and by no coordinator.
            tracing::warn!(
                "passing over record {} of the offsets topic, which names no group",
                record.offset
            );
            continue;
        };
        let entry = Entry::decode(key, record.value).unwrap_or_else(|error| {
            let what = match &subject {
                Some(Entry::Offset { group, partition, .. }) => {
                    format!("the offset of group {group:?} in {partition}")
                }
                Some(Entry::Group { group, .. }) => format!("the members of group {group:?}"),
                None => "an offset in no topic".into(),
            };
            unreadable.push(Unreadable { offset: record.offset, cause: format!("{what}: {error}").into() });
            None
        });
        logged.extend(entry.map(|entry| match producer {
            Some(producer) => Logged::InTransaction(producer, entry),
            None => Logged::Entry(entry),
        }));
    }
    Ok(())
}
