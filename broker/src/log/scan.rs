//! Walking the batches of a segment's file.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use ottla_wire::ids::Offset;
use ottla_wire::records::{Batch, BatchHeader, HEADER_BYTES, RecordError, batches};

use super::error::{Damage, Doing, LogError};

/// Reads start at about the distance between index entries, and grow while the walk goes on.
const FIRST_READ_BYTES: usize = 8 << 10;
const LARGEST_READ_BYTES: usize = 256 << 10;

/// An open `.log` file. It stays readable after the segment is deleted or compacted.
#[derive(Debug)]
pub(super) struct SegmentFile {
    pub file: File,
    pub path: PathBuf,
}

impl SegmentFile {
    pub fn damaged(&self, position: u64, damage: impl Into<Damage>) -> LogError {
        LogError::Damaged { path: self.path.clone(), position, damage: damage.into() }
    }
}

pub(super) struct Scan {
    pub source: Arc<SegmentFile>,
    /// Where the batch that [`Self::next`] last returned, or failed on, starts.
    pub position: u64,
    /// The offset after the last batch that was returned.
    pub next_offset: Offset,
    next_position: u64,
    end: u64,
    buffer: Vec<u8>,
    buffered_from: u64,
    read_bytes: usize,
}

impl Scan {
    /// No offset in the range may be below `least`.
    pub fn new(source: Arc<SegmentFile>, range: std::ops::Range<u64>, least: Offset) -> Self {
        Self {
            source,
            position: range.start,
            next_offset: least,
            next_position: range.start,
            end: range.end,
            buffer: Vec::new(),
            buffered_from: 0,
            read_bytes: FIRST_READ_BYTES,
        }
    }

    /// Steps to the next batch, reading only its header.
    pub fn next(&mut self) -> Result<Option<BatchHeader>, LogError> {
        self.position = self.next_position;
        let Some(left) = self.end.checked_sub(self.position).filter(|left| *left > 0) else {
            return Ok(None);
        };
        let parsed = BatchHeader::parse(self.bytes(left.min(HEADER_BYTES as u64) as usize)?);
        let whole = parsed.and_then(|h| h.filter(|h| h.size as u64 <= left).ok_or(RecordError::CutShort));
        let header = whole.map_err(|error| self.damaged(error))?;
        if header.base_offset < self.next_offset {
            return Err(self.damaged(Damage::Order { found: header.base_offset, least: self.next_offset }));
        }
        self.next_position += header.size as u64;
        self.next_offset = header.next_offset();
        Ok(Some(header))
    }

    /// Reads the batch that [`Self::next`] stepped to, checks its checksum, and hands it to `open`.
    pub fn open<T>(&mut self, open: impl FnOnce(Batch<'_>) -> Result<T, RecordError>) -> Result<T, LogError> {
        let bytes = self.bytes((self.next_position - self.position) as usize)?;
        let batch = batches(bytes).next().unwrap_or(Err(RecordError::CutShort));
        batch.and_then(|batch| batch.verify().and_then(|()| open(batch))).map_err(|error| self.damaged(error))
    }

    pub fn verify(&mut self) -> Result<(), LogError> {
        self.open(|_| Ok(()))
    }

    fn damaged(&self, damage: impl Into<Damage>) -> LogError {
        self.source.damaged(self.position, damage)
    }

    fn bytes(&mut self, length: usize) -> Result<&[u8], LogError> {
        let buffered_to = self.buffered_from + self.buffer.len() as u64;
        if self.position + length as u64 > buffered_to {
            // After a jump over a large batch, reading ahead would only fetch bytes to skip.
            let jumped = self.position > buffered_to + FIRST_READ_BYTES as u64;
            let ahead = if jumped { FIRST_READ_BYTES } else { self.read_bytes };
            self.read_bytes = (ahead * 2).min(LARGEST_READ_BYTES);
            self.buffer.resize((length.max(ahead) as u64).min(self.end - self.position) as usize, 0);
            self.buffered_from = self.position;
            self.source
                .file
                .read_exact_at(&mut self.buffer, self.position)
                .doing("read", &self.source.path)?;
        }
        Ok(&self.buffer[(self.position - self.buffered_from) as usize..][..length])
    }
}
