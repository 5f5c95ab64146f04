//! The records inside a batch.

use std::borrow::Cow;

use bytes::Buf;

use super::batch::{CODEC_BITS, LEAST_V0_BYTES, LEAST_V1_BYTES, MAGIC_AT, PREFIX_BYTES, verify};
use super::{Batch, BatchHeader, Codec, HEADER_BYTES, RecordError, TimestampType, batches, varint};
use crate::ids::{Offset, Timestamp};
use crate::version::Format;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Record<'a> {
    pub offset: Offset,
    pub timestamp: Option<Timestamp>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

/// A record's headers, left encoded. Names may repeat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headers<'a> {
    pub(super) count: i32,
    pub(super) bytes: &'a [u8],
}

impl<'a> Headers<'a> {
    /// Encodes `pairs` into `buffer`, which the result borrows.
    pub fn encode(pairs: &[(&str, Option<&[u8]>)], buffer: &'a mut Vec<u8>) -> Self {
        buffer.clear();
        for (name, value) in pairs {
            varint::write_bytes(buffer, Some(name.as_bytes()));
            varint::write_bytes(buffer, *value);
        }
        Self { count: pairs.len() as i32, bytes: buffer }
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + use<'a> {
        let mut rest = self.bytes;
        std::iter::from_fn(move || Self::read_pair(&mut rest))
    }

    fn read_pair(rest: &mut &'a [u8]) -> Option<(&'a [u8], Option<&'a [u8]>)> {
        Some((varint::read_bytes(rest)??, varint::read_bytes(rest)?))
    }

    #[inline(always)]
    fn read(mut rest: &'a [u8]) -> Option<Self> {
        let count = varint::read_int(&mut rest).filter(|count| *count >= 0)?;
        let bytes = rest;
        for _ in 0..count {
            Self::read_pair(&mut rest)?;
        }
        rest.is_empty().then_some(Self { count, bytes })
    }
}

/// An opened batch, which holds its decompressed bytes.
#[derive(Debug)]
pub struct Records<'a> {
    header: BatchHeader,
    pub(super) payload: Cow<'a, [u8]>,
    /// What turns a wrapper's inner offsets into absolute ones.
    shift: i64,
}

impl<'a> Records<'a> {
    pub(super) fn open(batch: &Batch<'a>) -> Result<Self, RecordError> {
        let header = batch.header;
        let packed = match header.format {
            Format::V2 => &batch.bytes()[HEADER_BYTES..],
            _ if header.is_wrapper() => {
                read_message(batch.bytes(), header.format)?.value.ok_or(RecordError::Empty)?
            }
            _ => batch.bytes(),
        };
        let payload = match header.codec {
            Codec::None => Cow::Borrowed(packed),
            _ if header.is_emptied() && packed.is_empty() => Cow::Borrowed(packed),
            codec => Cow::Owned(codec.decompress(packed, header.format)?),
        };
        let mut shift = 0;
        // Format v1 numbers inner messages relative to each other, and v0 absolutely.
        if header.is_wrapper() && header.format == Format::V1 {
            let last = batches(&payload).last().ok_or(RecordError::Empty)??;
            shift = header.last_offset.0.wrapping_sub(last.header.last_offset.0);
        }
        Ok(Self { header, payload, shift })
    }

    /// Ends after the first error.
    pub fn iter(&self) -> impl Iterator<Item = Result<Record<'_>, RecordError>> + Clone {
        Walk { records: self, rest: &self.payload, left: self.header.count }
    }

    #[inline(always)]
    fn read_v2<'r>(&self, rest: &mut &'r [u8]) -> Option<Record<'r>> {
        let mut fields = varint::read_bytes(rest)??.get(1..)?;
        let created = self.header.base_timestamp.wrapping_add(varint::read(&mut fields)?);
        let offset = self.header.base_offset.0.checked_add(varint::read_int(&mut fields)?.into())?;
        Some(Record {
            offset: Offset(offset),
            timestamp: self.timestamp(Timestamp::from_wire(created)),
            key: varint::read_bytes(&mut fields)?,
            value: varint::read_bytes(&mut fields)?,
            headers: Headers::read(fields)?,
        })
    }

    #[inline(always)]
    fn read_legacy<'r>(&self, rest: &mut &'r [u8]) -> Result<Record<'r>, RecordError> {
        let format = self.header.format;
        let Some(message) = take_plain_message(rest, format) else { return Err(why_no_plain_message(rest)) };
        if self.header.is_wrapper() {
            verify(message, format)?;
        }
        let record = read_message(message, format)?;
        let offset = Offset(record.offset.0.wrapping_add(self.shift));
        Ok(Record { offset, timestamp: self.timestamp(record.timestamp), ..record })
    }

    fn timestamp(&self, created: Option<Timestamp>) -> Option<Timestamp> {
        match self.header.timestamp_type {
            TimestampType::CreateTime => created,
            TimestampType::LogAppendTime => self.header.max_timestamp,
        }
    }
}

#[derive(Clone)]
struct Walk<'r> {
    records: &'r Records<'r>,
    rest: &'r [u8],
    /// In format v2, by the header's count.
    left: i32,
}

impl<'r> Iterator for Walk<'r> {
    type Item = Result<Record<'r>, RecordError>;

    /// Inside its caller's loop a record stays in registers.
    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let Self { records, rest, left } = self;
        let record = match records.header.format {
            Format::V2 if *left == 0 && rest.is_empty() => return None,
            Format::V2 if *left <= 0 || rest.is_empty() => Err(RecordError::Count),
            Format::V2 => {
                *left -= 1;
                records.read_v2(rest).ok_or(RecordError::Malformed)
            }
            _ if rest.is_empty() => return None,
            _ => records.read_legacy(rest),
        };
        if record.is_err() {
            (*rest, *left) = (&[], 0);
        }
        Some(record)
    }
}

/// The next message, if it is whole, of that format and not compressed. Parsing a [`BatchHeader`] for each would take
/// most of a walk's time.
#[inline(always)]
fn take_plain_message<'a>(rest: &mut &'a [u8], format: Format) -> Option<&'a [u8]> {
    let (magic, least) = if format == Format::V0 { (0, LEAST_V0_BYTES) } else { (1, LEAST_V1_BYTES) };
    let start: &[u8; MAGIC_AT + 2] = rest.first_chunk()?;
    let size = usize::try_from((&start[8..]).get_i32()).ok()? + PREFIX_BYTES;
    let is_plain = size >= least && start[MAGIC_AT] == magic && start[MAGIC_AT + 1] & CODEC_BITS == 0;
    if is_plain { rest.split_off(..size) } else { None }
}

#[cold]
fn why_no_plain_message(bytes: &[u8]) -> RecordError {
    batches(bytes).next().map_or(RecordError::CutShort, |next| next.err().unwrap_or(RecordError::Nested))
}

/// A whole v0 or v1 message as it stands, with no regard to compression.
#[inline(always)]
pub(super) fn read_message(message: &[u8], format: Format) -> Result<Record<'_>, RecordError> {
    let (start, mut rest) = message.split_at(MAGIC_AT + 2);
    let offset = Offset((&start[..]).get_i64());
    let timestamp = if format == Format::V0 { None } else { Timestamp::from_wire(rest.get_i64()) };
    let mut field = || match usize::try_from(rest.try_get_i32().ok()?) {
        Ok(length) => rest.split_off(..length).map(Some),
        Err(_) => Some(None),
    };
    let (key, value) = field().zip(field()).filter(|_| rest.is_empty()).ok_or(RecordError::Malformed)?;
    Ok(Record { offset, timestamp, key, value, headers: Headers::default() })
}
