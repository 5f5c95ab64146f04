//! Checking a producer's bytes, outside any lock, into something that only needs its offsets.

use bytes::Bytes;

use super::batch::{MAGIC_AT, PREFIX_BYTES};
use super::record::read_message;
use super::{
    Batch, BatchBuilder, BatchHeader, Codec, HEADER_BYTES, Marker, Record, RecordError, TimestampType,
    batches,
};
use crate::ids::{LeaderEpoch, Offset, Timestamp};
use crate::version::Format;

const FIRST_PRODUCE_OF_V2: i16 = 3;
const FIRST_PRODUCE_WITH_ZSTD: i16 = 7;
/// Checking or converting this many plain bytes takes about a millisecond at worst.
const HEAVY_PLAIN_BYTES: usize = 1 << 20;
const HEAVY_COMPRESSED_BYTES: usize = 16 << 10;
/// More than any format spends on a record besides its key, value and headers.
const RECORD_OVERHEAD_BYTES: usize = 40;

/// What a log asks of the records that it is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProduceRules {
    pub format: Format,
    /// Whether every broker of the cluster can read zstd.
    pub zstd: bool,
    /// `compression.type`; `None` keeps the producer's.
    pub codec: Option<Codec>,
    pub max_batch_bytes: usize,
    pub compacted: bool,
    pub timestamp_type: TimestampType,
    /// How far a producer's timestamp may be before or after the broker's time.
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
}

impl Default for ProduceRules {
    /// Those of a topic with Kafka's default settings.
    fn default() -> Self {
        Self {
            format: Format::V2,
            zstd: true,
            codec: None,
            max_batch_bytes: (1 << 20) + PREFIX_BYTES,
            compacted: false,
            timestamp_type: TimestampType::CreateTime,
            timestamp_before_max_ms: i64::MAX,
            timestamp_after_max_ms: i64::MAX,
        }
    }
}

/// Whether [`prepare`] and the append after it belong off the runtime's threads. Reads one header.
pub fn is_heavy(records: &[u8], rules: &ProduceRules) -> bool {
    let Ok(Some(first)) = BatchHeader::parse(records) else { return false };
    let target = rules.codec.unwrap_or(first.codec);
    let compresses =
        target != Codec::None && (target != first.codec || first.format.min(rules.format) < Format::V2);
    match (first.codec, compresses) {
        (Codec::None, false) => records.len() > HEAVY_PLAIN_BYTES,
        (_, true) if target == Codec::Gzip => records.len() > HEAVY_COMPRESSED_BYTES / 16,
        _ => records.len() > HEAVY_COMPRESSED_BYTES,
    }
}

/// Checks one partition's records of a Produce request, and brings them into the log's format.
pub fn prepare(
    records: Bytes,
    produce_version: i16,
    rules: &ProduceRules,
    now: Timestamp,
) -> Result<Prepared, RecordError> {
    let first = check_batches(&records, produce_version, rules)?;
    let codec = rules.codec.unwrap_or(first.header.codec);
    if codec == Codec::Zstd && (!rules.zstd || rules.format < Format::V2) {
        return Err(RecordError::Zstd);
    }
    let append_time = (rules.timestamp_type == TimestampType::LogAppendTime).then_some(now);
    let append_time = append_time.filter(|_| rules.format > Format::V0);
    let check = RecordCheck::new(rules, now);
    if (first.header.format, rules.format) == (Format::V2, Format::V2)
        && first.header.codec == codec
        && let Some(head) = check_in_place(&first, &check, append_time)?
    {
        let count = first.header.count.into();
        return Ok(Prepared {
            body: Body::Kept { head, records: records.slice(HEADER_BYTES..) },
            count,
            append_time,
            marker: None,
        });
    }
    rebuild(&records, &first.header, codec, &check, append_time)
}

/// Like [`prepare`] for one batch that the broker has made, which may be a marker or a transaction's offsets.
pub fn prepare_own(batch: Bytes, rules: &ProduceRules, now: Timestamp) -> Result<Prepared, RecordError> {
    let first = batches(&batch).next().ok_or(RecordError::Empty)??;
    let BatchHeader { size, count, transactional, control, .. } = first.header;
    if !transactional {
        return prepare(batch, 0, rules, now);
    }
    if rules.format < Format::V2 {
        return Err(RecordError::IdempotenceNeedsV2(rules.format));
    }
    // No setting may keep a transaction from ending.
    if size > rules.max_batch_bytes && !control {
        return Err(RecordError::TooLarge { size, limit: rules.max_batch_bytes });
    }
    Ok(Prepared {
        marker: first.marker()?,
        body: Body::Rebuilt(batch.into()),
        count: count.into(),
        append_time: None,
    })
}

/// Checks all that headers and checksums tell, and returns the first batch.
fn check_batches<'a>(
    records: &'a [u8],
    version: i16,
    rules: &ProduceRules,
) -> Result<Batch<'a>, RecordError> {
    let mut walk = batches(records);
    let mut first: Option<Batch<'a>> = None;
    for batch in &mut walk {
        let batch = batch?;
        let header = &batch.header;
        let newest = first.map_or(header.format, |first| first.header.format.max(header.format));
        if (version >= FIRST_PRODUCE_OF_V2 && header.format < Format::V2)
            || (first.is_some() && newest == Format::V2)
        {
            return Err(RecordError::NotOneBatch);
        }
        if header.codec == Codec::Zstd && version < FIRST_PRODUCE_WITH_ZSTD {
            return Err(RecordError::Zstd);
        }
        if header.format == Format::V2 && header.base_offset != Offset(0) {
            return Err(RecordError::BaseOffset);
        }
        if header.size > rules.max_batch_bytes {
            return Err(RecordError::TooLarge { size: header.size, limit: rules.max_batch_bytes });
        }
        batch.verify()?;
        check_header(header, rules)?;
        first = first.or(Some(batch));
    }
    match first {
        // Kafka drops a cut-off tail and acknowledges the rest, which loses a record in silence.
        _ if !walk.rest().is_empty() => Err(RecordError::CutShort),
        first => first.ok_or(RecordError::Empty),
    }
}

fn check_header(header: &BatchHeader, rules: &ProduceRules) -> Result<(), RecordError> {
    let fault = match header.producer {
        _ if header.count <= 0 => RecordError::Empty,
        _ if header.last_offset.0 - header.base_offset.0 != i64::from(header.count) - 1 => RecordError::Count,
        _ if header.control => RecordError::Control,
        Some(producer) if producer.first_sequence < 0 => RecordError::NoSequence,
        Some(_) if rules.format < Format::V2 => RecordError::IdempotenceNeedsV2(rules.format),
        None if header.transactional => RecordError::NoProducer,
        _ if header.timestamp_type == TimestampType::LogAppendTime => RecordError::TimestampType,
        _ => return Ok(()),
    };
    Err(fault)
}

struct RecordCheck<'a> {
    rules: &'a ProduceRules,
    earliest: Timestamp,
    latest: Timestamp,
}

impl<'a> RecordCheck<'a> {
    fn new(rules: &'a ProduceRules, now: Timestamp) -> Self {
        let (earliest, latest) = match rules.timestamp_type {
            TimestampType::CreateTime => (
                now.0.saturating_sub(rules.timestamp_before_max_ms),
                now.0.saturating_add(rules.timestamp_after_max_ms),
            ),
            TimestampType::LogAppendTime => (i64::MIN, i64::MAX),
        };
        Self { rules, earliest: Timestamp(earliest), latest: Timestamp(latest) }
    }

    #[inline]
    fn check(&self, record: &Record<'_>, index: i32) -> Result<(), RecordError> {
        let Self { rules, earliest, latest } = *self;
        match record.timestamp {
            _ if rules.compacted && record.key.is_none() => Err(RecordError::NoKey { index }),
            Some(timestamp) if timestamp < earliest || timestamp > latest => {
                Err(RecordError::TimestampRange { index, timestamp, earliest, latest })
            }
            _ if rules.format < Format::V2 && !record.headers.is_empty() => {
                Err(RecordError::HeadersNeedV2(rules.format))
            }
            _ => Ok(()),
        }
    }
}

/// The header under which a v2 batch's records can be stored as they are; `None` if they need numbering.
fn check_in_place(
    batch: &Batch<'_>,
    check: &RecordCheck<'_>,
    append_time: Option<Timestamp>,
) -> Result<Option<[u8; HEADER_BYTES]>, RecordError> {
    let mut max_timestamp = None;
    for (record, index) in batch.records()?.iter().zip(0..) {
        let record = record?;
        check.check(&record, index)?;
        if record.offset.0 != i64::from(index) {
            return Ok(None);
        }
        max_timestamp = max_timestamp.max(record.timestamp);
    }
    // Some producers leave the largest timestamp unset, and none has a say in when tombstones go.
    let header = BatchHeader {
        max_timestamp: append_time.or(max_timestamp),
        timestamp_type: check.rules.timestamp_type,
        delete_horizon: None,
        ..batch.header
    };
    let (head, records) = batch.bytes().split_first_chunk().ok_or(RecordError::CutShort)?;
    if header == batch.header { Ok(Some(*head)) } else { header.encode_v2(records).map(Some) }
}

fn rebuild(
    records: &[u8],
    first: &BatchHeader,
    codec: Codec,
    check: &RecordCheck<'_>,
    append_time: Option<Timestamp>,
) -> Result<Prepared, RecordError> {
    let rules = check.rules;
    let mut builder = BatchBuilder::new(rules.format, codec)
        .with_producer(first.producer)
        .with_timestamp_type(rules.timestamp_type);
    if first.transactional {
        builder = builder.in_transaction(false);
    }
    let mut out = Vec::with_capacity(records.len() + HEADER_BYTES);
    builder.reserve(records.len().min(rules.max_batch_bytes));
    let (mut count, mut plain_bytes) = (0i32, 0);
    for batch in batches(records) {
        let batch = batch?;
        // Old producers' limit is on each message, so a set may need more than one batch.
        let size = HEADER_BYTES + builder.plain_size() + batch.header.size + RECORD_OVERHEAD_BYTES;
        if batch.header.is_wrapper() || size > rules.max_batch_bytes {
            builder.finish_into(&mut out)?;
        }
        let mut add = |record: Record<'_>, builder: &mut BatchBuilder| {
            check.check(&record, count)?;
            let timestamp = append_time.or(record.timestamp);
            builder.push(&Record { offset: Offset(count.into()), timestamp, ..record });
            count = count.checked_add(1).ok_or(RecordError::Offsets)?;
            Ok::<_, RecordError>(())
        };
        if batch.header.format < Format::V2 && !batch.header.is_wrapper() {
            add(read_message(batch.bytes(), batch.header.format)?, &mut builder)?;
            continue;
        }
        let opened = batch.records()?;
        // The bound is on the set, or many small wrappers could each take it in full.
        plain_bytes += opened.payload.len();
        if plain_bytes > super::MAX_DECOMPRESSED_BYTES {
            return Err(RecordError::DecompressedTooLarge);
        }
        builder.reserve(opened.payload.len());
        for record in opened.iter() {
            add(record?, &mut builder)?;
        }
    }
    builder.finish_into(&mut out)?;
    let largest = batches(&out).flatten().map(|batch| batch.header.size).max().ok_or(RecordError::Empty)?;
    if largest > rules.max_batch_bytes {
        return Err(RecordError::TooLarge { size: largest, limit: rules.max_batch_bytes });
    }
    Ok(Prepared { body: Body::Rebuilt(out), count: count.into(), append_time, marker: None })
}

#[derive(Clone, Debug)]
enum Body {
    /// One v2 batch, whose records are still the request's bytes.
    Kept {
        head: [u8; HEADER_BYTES],
        records: Bytes,
    },
    Rebuilt(Vec<u8>),
}

impl Body {
    fn pieces(&self) -> [&[u8]; 2] {
        match self {
            Self::Kept { head, records } => [head, records],
            Self::Rebuilt(bytes) => [bytes, &[]],
        }
    }

    fn headers(&self) -> impl Iterator<Item = BatchHeader> {
        let mut rest = self.pieces()[0];
        std::iter::from_fn(move || {
            let header = BatchHeader::parse(rest).ok()??;
            rest = rest.get(header.size..).unwrap_or_default();
            Some(header)
        })
    }
}

/// At least one record, checked and in the log's format, numbered from 0.
#[derive(Clone, Debug)]
pub struct Prepared {
    body: Body,
    count: i64,
    append_time: Option<Timestamp>,
    marker: Option<Marker>,
}

impl Prepared {
    pub fn marker(&self) -> Option<Marker> {
        self.marker
    }

    pub fn size(&self) -> usize {
        self.body.pieces().iter().map(|piece| piece.len()).sum()
    }

    /// The time that the records were given, on a topic with `LogAppendTime`.
    pub fn append_time(&self) -> Option<Timestamp> {
        self.append_time
    }

    /// An idempotent producer's records are always one batch.
    pub fn headers(&self) -> impl Iterator<Item = BatchHeader> {
        self.body.headers()
    }

    /// Gives the records their place. Only headers are touched, except in compressed format v0,
    /// which has its offsets inside the compressed bytes.
    pub fn stamp(mut self, base: Offset, epoch: LeaderEpoch) -> Result<Stamped, RecordError> {
        base.0.checked_add(self.count).ok_or(RecordError::Offsets)?;
        let mut rest: &mut [u8] = match &mut self.body {
            Body::Kept { head, .. } => head,
            Body::Rebuilt(bytes) => bytes,
        };
        while let Some(header) = BatchHeader::parse(rest)? {
            if header.format == Format::V0 && header.is_wrapper() {
                return renumber(rest, base).map(|bytes| Stamped(Body::Rebuilt(bytes)));
            }
            rest[..8].copy_from_slice(&(base.0 + header.base_offset.0).to_be_bytes());
            if header.format == Format::V2 {
                rest[PREFIX_BYTES..MAGIC_AT].copy_from_slice(&epoch.0.to_be_bytes());
            }
            rest = rest.get_mut(header.size..).unwrap_or_default();
        }
        Ok(Stamped(self.body))
    }
}

fn renumber(wrappers: &[u8], base: Offset) -> Result<Vec<u8>, RecordError> {
    let mut out = Vec::with_capacity(wrappers.len() + 64);
    for wrapper in batches(wrappers) {
        let wrapper = wrapper?;
        let mut builder = BatchBuilder::like(&wrapper.header);
        for record in wrapper.records()?.iter() {
            let record = record?;
            builder.push(&Record { offset: Offset(base.0 + record.offset.0), ..record });
        }
        builder.finish_into(&mut out)?;
    }
    Ok(out)
}

/// Batches as they go into a log.
#[derive(Clone, Debug)]
pub struct Stamped(Body);

impl Stamped {
    /// To be written one after the other.
    pub fn pieces(&self) -> [&[u8]; 2] {
        self.0.pieces()
    }

    pub fn headers(&self) -> impl Iterator<Item = BatchHeader> {
        self.0.headers()
    }
}
