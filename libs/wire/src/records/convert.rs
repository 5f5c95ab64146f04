//! Turning stored batches into what an old consumer can read.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use bytes::Bytes;

use super::build::{seal_messages, write_batch};
use super::{Batch, BatchBuilder, BatchHeader, Codec, Fate, RecordError, Records, batches, recent};
use crate::ids::Offset;
use crate::version::Format;

/// From this Fetch version on, a batch is sent whole or not at all.
const FIRST_FETCH_WITHOUT_CUTS: i16 = 3;
/// Every client has gzip, while the other codecs are optional in many.
const INSTEAD_OF_ZSTD: Codec = Codec::Gzip;

const LARGE_FEED: usize = 128 << 10;
/// Converting so many plain bytes takes about as long as a change of threads.
pub const LIGHT_BYTES: usize = 64 << 10;

/// What converting these batches weighs against [`LIGHT_BYTES`].
pub fn conversion_weight(stored: &[u8]) -> usize {
    let weight = |batch: Batch<'_>| match batch.header.codec {
        Codec::None => batch.header.size,
        // A few kilobytes of it can hold a hundred megabytes.
        Codec::Zstd => LIGHT_BYTES + 1,
        _ => 8 * batch.header.size,
    };
    batches(stored).map_while(Result::ok).map(weight).sum()
}

/// The newest things that some batches hold, or that a reader understands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Contents {
    pub format: Format,
    pub zstd: bool,
}

impl Contents {
    pub const OLDEST: Self = Self { format: Format::V0, zstd: false };
    pub const ANY: Self = Self { format: Format::V2, zstd: true };

    pub fn of(header: &BatchHeader) -> Self {
        Self { format: header.format, zstd: header.codec == Codec::Zstd }
    }

    pub fn understood_by(fetch_version: i16) -> Self {
        let format = match fetch_version {
            ..=1 => Format::V0,
            2..=3 => Format::V1,
            _ => Format::V2,
        };
        Self { format, zstd: fetch_version >= 10 }
    }

    #[must_use]
    pub fn and(self, other: Self) -> Self {
        Self { format: self.format.max(other.format), zstd: self.zstd || other.zstd }
    }

    /// Whether a consumer at this Fetch version can take these bytes as they are.
    pub fn suits(self, fetch_version: i16) -> bool {
        let understood = Self::understood_by(fetch_version);
        self.and(understood) == understood
    }
}

/// One partition's records for an old fetch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Converted {
    pub bytes: Bytes,
    /// With no bytes, the log holds nothing for this consumer below this offset.
    pub next_offset: Offset,
}

/// Feed it stored batches from [`Self::wants`] on, until it wants no more or the log has no more.
///
/// It holds what has not been taken of the answer, one opened batch, and nothing else. A clone that is
/// fed the same bytes gives the same.
#[derive(Clone, Debug)]
pub struct DownConverter {
    fetch_version: i16,
    /// For what has not been taken.
    limit: usize,
    has_taken: bool,
    at_least_one: bool,
    next: Offset,
    full: bool,
    /// Stands for the partition, if work is shared with its other consumers.
    partition: Option<u64>,
    out: Vec<u8>,
}

impl DownConverter {
    /// `at_least_one` lets the first message pass `limit`, as Fetch v3 and later do once a response.
    pub fn new(fetch_version: i16, from: Offset, limit: usize, at_least_one: bool) -> Self {
        Self {
            fetch_version,
            limit,
            has_taken: false,
            at_least_one,
            next: from,
            full: limit == 0 && !at_least_one,
            partition: None,
            out: Vec::new(),
        }
    }

    /// Takes the compressed batches that were lately converted for other consumers of this partition.
    #[must_use]
    pub fn sharing(self, partition: impl Hash) -> Self {
        Self { partition: Some(BuildHasherDefault::<DefaultHasher>::new().hash_one(partition)), ..self }
    }

    /// The offset to read on from. Control batches and emptied ones convert to nothing, so to stop
    /// early with nothing in hand would leave the consumer asking for the same offset for ever.
    pub fn wants(&self) -> Option<Offset> {
        (!self.full).then_some(self.next)
    }

    /// How many more bytes the answer may take.
    pub fn room(&self) -> usize {
        self.limit.saturating_sub(self.out.len())
    }

    /// A batch that is cut short at the end of `stored` is left for the next call.
    pub fn feed(&mut self, stored: &[u8]) -> Result<(), RecordError> {
        if self.out.capacity() == 0 && stored.len() >= LARGE_FEED {
            // Growing step by step would copy it all several times.
            self.out.reserve(stored.len() * 3 / 2);
        }
        for batch in batches(stored) {
            if self.full {
                break;
            }
            let (length, next) = (self.out.len(), self.next);
            if let Err(error) = batch.and_then(|batch| self.add(&batch)) {
                // What came before the damage is good. The next fetch will start at it, and fail.
                self.out.truncate(length);
                (self.next, self.full) = (next, true);
                return if self.is_first(length) { Err(error) } else { Ok(()) };
            }
        }
        Ok(())
    }

    /// The answer since the last call.
    pub fn take(&mut self) -> Bytes {
        self.limit = self.room();
        self.has_taken |= !self.out.is_empty();
        // Budgets count an answer's length, so it must hold no more than that.
        std::mem::take(&mut self.out).into_boxed_slice().into()
    }

    /// Whether what is written at `start` opens the answer.
    fn is_first(&self, start: usize) -> bool {
        start == 0 && !self.has_taken
    }

    pub fn finish(mut self) -> Converted {
        Converted { bytes: self.take(), next_offset: self.next }
    }

    fn add(&mut self, batch: &Batch<'_>) -> Result<(), RecordError> {
        let header = &batch.header;
        if header.last_offset < self.next {
            return Ok(());
        }
        let format = Contents::understood_by(self.fetch_version).format;
        let start = self.out.len();
        if Contents::of(header).suits(self.fetch_version) {
            self.out.extend_from_slice(batch.bytes());
            self.keep_or_drop(start, header, header.last_offset);
            return Ok(());
        }
        if let Some(whole) = self.shared(batch, format) {
            self.out.extend_from_slice(&whole);
            self.keep_or_drop(start, header, header.last_offset);
            return Ok(());
        }
        // New checksums must not vouch for damaged bytes.
        batch.verify()?;
        if format == Format::V2 {
            write_batch(
                &BatchHeader { codec: INSTEAD_OF_ZSTD, ..*header },
                &batch.records()?.payload,
                Fate::Sent,
                &mut self.out,
            )?;
            self.keep_or_drop(start, header, header.last_offset);
        } else if !header.control {
            let codec = if header.codec == Codec::Zstd { INSTEAD_OF_ZSTD } else { header.codec };
            let builder = BatchBuilder::new(format, codec)
                .with_timestamp_type(header.timestamp_type)
                .with_fate(Fate::Sent);
            match codec {
                Codec::None => self.add_messages(header, &batch.records()?, &builder)?,
                _ => self.add_wrapper(header, &batch.records()?, builder)?,
            }
        }
        if !self.full {
            self.next = header.next_offset();
        }
        Ok(())
    }

    /// The batch's new form, unless just a part of it is wanted or fits. A plain batch is converted as fast as
    /// it is looked up.
    fn shared(&self, batch: &Batch<'_>, format: Format) -> Option<Bytes> {
        let BatchHeader { format: stored, codec, base_offset, .. } = batch.header;
        let is_worth_it = stored == Format::V2 && codec != Codec::None && base_offset >= self.next;
        let convert = || {
            let mut alone = Self::new(self.fetch_version, base_offset, usize::MAX, true);
            alone.add(batch).ok().map(|()| Bytes::copy_from_slice(&alone.out))
        };
        let whole =
            recent::converted(self.partition.filter(|_| is_worth_it)?, format, batch.bytes(), convert)?;
        (!whole.is_empty() && (whole.len() <= self.limit || !self.is_first(self.out.len()))).then_some(whole)
    }

    fn add_messages(
        &mut self,
        header: &BatchHeader,
        records: &Records<'_>,
        builder: &BatchBuilder,
    ) -> Result<(), RecordError> {
        let (first, mut filling) = (self.out.len(), None);
        for record in records.iter() {
            let record = record?;
            if record.offset >= self.next && filling.is_none() {
                let start = self.out.len();
                builder.write_alone(&record, &mut self.out);
                if self.out.len() < self.limit {
                    self.next = record.offset.next();
                } else {
                    filling = Some((start, record.offset));
                }
            }
        }
        seal_messages(&mut self.out[first..]);
        if let Some((start, offset)) = filling {
            self.keep_or_drop(start, header, offset);
        }
        Ok(())
    }

    /// Old formats take more room, so a first batch that no longer fits goes out in part.
    fn add_wrapper(
        &mut self,
        header: &BatchHeader,
        records: &Records<'_>,
        mut builder: BatchBuilder,
    ) -> Result<(), RecordError> {
        let (start, from) = (self.out.len(), self.next);
        let mut most = usize::MAX;
        builder.reserve(records.payload.len() * 5 / 4);
        loop {
            let (mut count, mut last) = (0, from);
            for record in records.iter() {
                let record = record?;
                if record.offset >= from && count < most {
                    builder.push(&record);
                    (count, last) = (count + 1, record.offset);
                }
            }
            if count == 0 {
                return Ok(());
            }
            builder.finish_into(&mut self.out)?;
            if self.out.len() <= self.limit || !self.is_first(start) || count == 1 {
                self.keep_or_drop(start, header, last);
                self.full |= most != usize::MAX;
                return Ok(());
            }
            let fitting = count as u128 * self.limit as u128 / self.out.len() as u128;
            most = (fitting as usize * 7 / 8).max(1);
            self.out.clear();
        }
    }

    /// Decides on the message that was just written at `start`, and holds offsets up to `last`.
    fn keep_or_drop(&mut self, start: usize, stored: &BatchHeader, last: Offset) {
        self.full = self.out.len() >= self.limit;
        let cuts = self.fetch_version < FIRST_FETCH_WITHOUT_CUTS;
        // A consumer whose fetch size is enough for the stored batch has done its part.
        let excused = self.is_first(start) && (self.at_least_one || (cuts && stored.size <= self.limit));
        if self.out.len() <= self.limit || excused {
            self.next = last.next();
        } else if self.is_first(start) && cuts {
            // A message that is cut off is how these consumers learn to ask for more.
            self.out.truncate(self.limit);
        } else {
            self.out.truncate(start);
        }
    }
}
