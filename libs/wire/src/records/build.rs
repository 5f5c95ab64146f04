//! Writing batches, in any format and codec.

use bytes::{BufMut, Bytes};

use super::batch::{APPEND_TIME_BIT, MAGIC_AT, PREFIX_BYTES, crc32};
use super::{BatchHeader, Codec, Fate, HEADER_BYTES, Producer, Record, RecordError, TimestampType, varint};
use crate::ids::{Offset, Timestamp};
use crate::version::Format;

/// One batch of `records`, numbered from 0 whatever their own offsets, as a producer sends it.
pub fn build<'a>(
    format: Format,
    codec: Codec,
    records: impl IntoIterator<Item = Record<'a>>,
) -> Result<Bytes, RecordError> {
    let mut builder = BatchBuilder::new(format, codec);
    for (record, offset) in records.into_iter().zip(0..) {
        builder.push(&Record { offset: Offset(offset), ..record });
    }
    builder.finish()
}

/// Builds one batch; in format v0 or v1 with no codec, one message for each record.
///
/// What the format cannot hold is left out: headers and the producer below v2, timestamps in v0.
#[derive(Debug)]
pub struct BatchBuilder {
    header: BatchHeader,
    /// Whether the header's offsets were given, and do not follow the records.
    fixed_span: bool,
    fate: Fate,
    payload: Vec<u8>,
}

impl BatchBuilder {
    pub fn new(format: Format, codec: Codec) -> Self {
        let header = BatchHeader { codec, count: 0, ..BatchHeader::blank(format) };
        Self { header, fixed_span: false, fate: Fate::Stored, payload: Vec::new() }
    }

    /// For some of another batch's records. Format v2 keeps that batch's offset range, epoch and
    /// producer even with no records, since sequence numbers are worked out from them.
    pub fn like(original: &BatchHeader) -> Self {
        let header = BatchHeader { count: 0, ..*original };
        Self { header, fixed_span: original.format == Format::V2, fate: Fate::Stored, payload: Vec::new() }
    }

    #[must_use]
    pub fn with_producer(mut self, producer: Option<Producer>) -> Self {
        self.header.producer = producer;
        self
    }

    /// Makes this part of the producer's transaction: its data, or with `control` its marker.
    #[must_use]
    pub fn in_transaction(mut self, control: bool) -> Self {
        (self.header.transactional, self.header.control) = (true, control);
        self
    }

    #[must_use]
    pub fn with_timestamp_type(mut self, timestamp_type: TimestampType) -> Self {
        self.header.timestamp_type = timestamp_type;
        self
    }

    #[must_use]
    pub fn with_delete_horizon(mut self, horizon: Option<Timestamp>) -> Self {
        self.header.delete_horizon = horizon;
        self
    }

    #[must_use]
    pub fn with_fate(mut self, fate: Fate) -> Self {
        self.fate = fate;
        self
    }

    /// Makes room for this many bytes of records, before compression.
    pub fn reserve(&mut self, bytes: usize) {
        self.payload.reserve(bytes);
    }

    pub fn is_empty(&self) -> bool {
        self.header.count == 0
    }

    /// The size of the records so far, before compression.
    pub fn plain_size(&self) -> usize {
        self.payload.len()
    }

    /// Offsets must rise from one record to the next.
    pub fn push(&mut self, record: &Record<'_>) {
        let header = &mut self.header;
        let timestamp = Timestamp::to_wire(record.timestamp);
        if header.count == 0 {
            header.base_timestamp = header.delete_horizon.map_or(timestamp, |horizon| horizon.0);
            header.max_timestamp = None;
        }
        if !self.fixed_span {
            if header.count == 0 {
                header.base_offset = record.offset;
            }
            header.last_offset = record.offset;
        }
        header.count = header.count.saturating_add(1);
        header.max_timestamp = header.max_timestamp.max(record.timestamp);

        let delta = record.offset.0.wrapping_sub(header.base_offset.0);
        if header.format == Format::V2 {
            return write_v2_record(
                &mut self.payload,
                record,
                delta,
                timestamp.wrapping_sub(header.base_timestamp),
            );
        }
        let relative = header.is_wrapper() && header.format == Format::V1;
        let offset = if relative { Offset(delta) } else { record.offset };
        write_message(&mut self.payload, header, offset, record);
    }

    /// Appends one uncompressed v0 or v1 message straight to `out`, as it is a batch by itself.
    pub(super) fn write_alone(&self, record: &Record<'_>, out: &mut Vec<u8>) {
        write_message(out, &self.header, record.offset, record);
    }

    pub fn finish(mut self) -> Result<Bytes, RecordError> {
        let mut out = Vec::with_capacity(HEADER_BYTES + self.payload.len());
        self.finish_into(&mut out)?;
        Ok(out.into())
    }

    /// Appends the batch to `out`, and leaves the builder empty for another like it.
    pub fn finish_into(&mut self, out: &mut Vec<u8>) -> Result<(), RecordError> {
        if self.is_empty() {
            if !self.fixed_span {
                return Ok(());
            }
            self.header =
                BatchHeader { codec: Codec::None, delete_horizon: None, base_timestamp: -1, ..self.header };
        }
        write_batch(&self.header, &self.payload, self.fate, out)?;
        self.payload.clear();
        self.header.count = 0;
        Ok(())
    }
}

/// Appends a batch around `payload`, which is its records, encoded but not compressed.
pub(super) fn write_batch(
    header: &BatchHeader,
    payload: &[u8],
    fate: Fate,
    out: &mut Vec<u8>,
) -> Result<(), RecordError> {
    if header.format == Format::V2 {
        let start = out.len();
        out.put_bytes(0, HEADER_BYTES);
        header.codec.compress(payload, header.format, fate, out)?;
        let (head, records) = out[start..].split_at_mut(HEADER_BYTES);
        head.copy_from_slice(&header.encode_v2(records)?);
    } else if header.is_wrapper() {
        let start = start_message(out, header, header.codec, header.last_offset, header.max_timestamp);
        out.put_i32(-1);
        out.put_i32(0);
        let value = out.len();
        header.codec.compress(payload, header.format, fate, out)?;
        let length = (out.len() - value) as u32;
        out[value - 4..value].copy_from_slice(&length.to_be_bytes());
        seal_message(&mut out[start..]);
    } else {
        out.put_slice(payload);
    }
    Ok(())
}

fn write_v2_record(out: &mut Vec<u8>, record: &Record<'_>, offset_delta: i64, timestamp_delta: i64) {
    let numbers = [timestamp_delta, offset_delta, record.headers.count.into()].map(varint::size);
    let fields = varint::size_of_bytes(record.key) + varint::size_of_bytes(record.value);
    varint::write(out, (1 + numbers.iter().sum::<usize>() + fields + record.headers.bytes.len()) as i64);
    out.push(0);
    varint::write(out, timestamp_delta);
    varint::write(out, offset_delta);
    varint::write_bytes(out, record.key);
    varint::write_bytes(out, record.value);
    varint::write(out, record.headers.count.into());
    out.put_slice(record.headers.bytes);
}

#[inline]
fn write_message(out: &mut Vec<u8>, header: &BatchHeader, offset: Offset, record: &Record<'_>) {
    let start = start_message(out, header, Codec::None, offset, record.timestamp);
    for field in [record.key, record.value] {
        out.extend_from_slice(&field.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
        out.extend_from_slice(field.unwrap_or_default());
    }
    seal_message(&mut out[start..]);
}

/// Writes a v0 or v1 message up to its key, and returns where it starts.
#[inline]
fn start_message(
    out: &mut Vec<u8>,
    header: &BatchHeader,
    codec: Codec,
    offset: Offset,
    timestamp: Option<Timestamp>,
) -> usize {
    let start = out.len();
    // The offset, and room for the length and the checksum.
    out.extend_from_slice(&(i128::from(offset.0) << 64).to_be_bytes());
    if header.format == Format::V0 {
        out.put_slice(&[0, codec as u8]);
    } else {
        let append_time = header.timestamp_type == TimestampType::LogAppendTime;
        out.put_slice(&[1, codec as u8 | if append_time { APPEND_TIME_BIT } else { 0 }]);
        out.put_i64(Timestamp::to_wire(timestamp));
    }
    start
}

/// Fills in a v0 or v1 message's length and checksum.
fn seal_message(message: &mut [u8]) {
    let length = (message.len() - PREFIX_BYTES) as u32;
    message[8..PREFIX_BYTES].copy_from_slice(&length.to_be_bytes());
    let crc = crc32(&message[MAGIC_AT..]);
    message[PREFIX_BYTES..MAGIC_AT].copy_from_slice(&crc.to_be_bytes());
}
