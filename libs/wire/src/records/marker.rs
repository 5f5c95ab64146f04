//! The control record that ends a transaction in one partition.

use bytes::{Buf, Bytes};

use super::{Batch, BatchBuilder, Codec, Record, RecordError};
use crate::ids::{ProducerIdAndEpoch, Timestamp};
use crate::version::Format;

/// How a transaction ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub committed: bool,
    pub coordinator_epoch: i32,
}

/// A batch with only that marker.
pub fn marker(producer: ProducerIdAndEpoch, marker: Marker, now: Timestamp) -> Result<Bytes, RecordError> {
    let key = [0, 0, 0, marker.committed.into()];
    let value = [&[0, 0][..], &marker.coordinator_epoch.to_be_bytes()].concat();
    let mut builder =
        BatchBuilder::new(Format::V2, Codec::None).with_producer(Some(producer.into())).in_transaction(true);
    builder.push(&Record { key: Some(&key), value: Some(&value), timestamp: Some(now), ..Record::default() });
    builder.finish()
}

impl Batch<'_> {
    /// The marker in a control batch; `None` in any other, or if compaction has removed it.
    pub fn marker(&self) -> Result<Option<Marker>, RecordError> {
        if !self.header.control {
            return Ok(None);
        }
        let records = self.records()?;
        let Some(record) = records.iter().next().transpose()? else { return Ok(None) };
        // Key and value both start with a version, and later versions may only add fields.
        let kind = record.key.and_then(|key| key.get(2..)?.try_get_i16().ok());
        let committed = match kind.ok_or(RecordError::Malformed)? {
            0 => false,
            1 => true,
            _ => return Ok(None),
        };
        let epoch = record.value.and_then(|value| value.get(2..)?.try_get_i32().ok());
        Ok(Some(Marker { committed, coordinator_epoch: epoch.ok_or(RecordError::Malformed)? }))
    }
}
