//! Writing batches, in any format and codec.

use bytes::{BufMut, Bytes};
use libdeflater::crc32;

use super::batch::{APPEND_TIME_BIT, MAGIC_AT, PREFIX_BYTES};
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
    #[inline]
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

    /// Appends one uncompressed v0 or v1 message straight to `out`, as it is a batch by itself. It still
    /// needs [`seal_messages`].
    #[inline]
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
        if self.header.format < Format::V2 {
            seal_messages(&mut self.payload);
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
        let start = out.len();
        start_message(out, header, header.codec, header.last_offset, header.max_timestamp, 0);
        out.put_i32(-1);
        out.put_i32(0);
        let value = out.len();
        header.codec.compress(payload, header.format, fate, out)?;
        for end in [start + PREFIX_BYTES, value] {
            let length = (out.len() - end) as u32;
            out[end - 4..end].copy_from_slice(&length.to_be_bytes());
        }
        seal_messages(&mut out[start..]);
    } else {
        out.put_slice(payload);
    }
    Ok(())
}

#[inline]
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

#[inline(always)]
fn write_message(out: &mut Vec<u8>, header: &BatchHeader, offset: Offset, record: &Record<'_>) {
    let size = |field: Option<&[u8]>| 4 + field.map_or(0, <[u8]>::len);
    start_message(out, header, Codec::None, offset, record.timestamp, size(record.key) + size(record.value));
    write_field(out, record.key);
    write_field(out, record.value);
}

#[inline(always)]
fn write_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    out.extend_from_slice(&field.map_or(-1, |bytes| bytes.len() as i32).to_be_bytes());
    if let Some(bytes) = field {
        out.extend_from_slice(bytes);
    }
}

/// Writes a v0 or v1 message up to its key, with no checksum. `rest` is the size of what is to follow.
#[inline(always)]
fn start_message(
    out: &mut Vec<u8>,
    header: &BatchHeader,
    codec: Codec,
    offset: Offset,
    timestamp: Option<Timestamp>,
    rest: usize,
) {
    let length = (rest + if header.format == Format::V0 { 6 } else { 14 }) as u32;
    out.extend_from_slice(&(i128::from(offset.0) << 64 | i128::from(length) << 32).to_be_bytes());
    if header.format == Format::V0 {
        out.extend_from_slice(&[0, codec as u8]);
    } else {
        let append_time = header.timestamp_type == TimestampType::LogAppendTime;
        out.extend_from_slice(&[1, codec as u8 | if append_time { APPEND_TIME_BIT } else { 0 }]);
        out.extend_from_slice(&Timestamp::to_wire(timestamp).to_be_bytes());
    }
}

/// Fills in the checksums of v0 or v1 messages. Right after each is written, the processor would wait for its stores.
pub(super) fn seal_messages(mut messages: &mut [u8]) {
    while let Some(&[.., a, b, c, d]) = messages.first_chunk::<PREFIX_BYTES>()
        && let Some(message) =
            messages.split_off_mut(..PREFIX_BYTES + u32::from_be_bytes([a, b, c, d]) as usize)
    {
        let crc = crc32(&message[MAGIC_AT..]);
        message[PREFIX_BYTES..MAGIC_AT].copy_from_slice(&crc.to_be_bytes());
    }
}
