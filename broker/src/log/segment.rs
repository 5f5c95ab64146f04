//! One `.log` file and its indexes.

use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ottla_wire::ids::{Offset, Timestamp};
use ottla_wire::records::{BatchHeader, Contents};
use ottla_wire::since;
use ottla_wire::version::{Format, Release};

use super::aborted::{self, Aborted};
use super::error::{Doing, LogError};
use super::files::{self, INDEX, LOG, SEGMENT_KINDS, TIME_INDEX, TXN_INDEX};
use super::index::{Entry, Floor, Index};
use super::scan::{Scan, SegmentFile};

/// Tells the contents of segments apart. While it stays the same, a segment's files only grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Edition(u64);

impl Edition {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

#[derive(Clone, Debug)]
pub(super) struct Segment {
    pub edition: Edition,
    pub base: Offset,
    pub size: u64,
    /// The largest timestamp, and the last offset of the first batch that has it.
    pub newest: Option<(Timestamp, Offset)>,
    /// In the order of their markers.
    pub aborted: Vec<Aborted>,
    dir: Arc<Path>,
    /// What follows each file's usual name while compaction makes the segment.
    stage: &'static str,
    /// Opened when needed, so that idle segments hold no descriptor.
    file: Option<Arc<SegmentFile>>,
    offsets: Index,
    times: Index,
    aborted_written: usize,
    /// Describes the bytes from `seen_from` on. Those before it have not been looked at.
    contents: Contents,
    seen_from: u64,
}

impl Segment {
    /// Knows nothing of the files yet.
    pub fn blank(dir: &Arc<Path>, base: Offset, stage: &'static str) -> Self {
        Self {
            edition: Edition::new(),
            base,
            size: 0,
            newest: None,
            aborted: Vec::new(),
            dir: dir.clone(),
            stage,
            file: None,
            offsets: Index::OF_OFFSETS,
            times: Index::OF_TIMES,
            aborted_written: 0,
            contents: Contents::OLDEST,
            seen_from: 0,
        }
    }

    pub fn create(
        dir: &Arc<Path>,
        base: Offset,
        stage: &'static str,
        format: Format,
    ) -> Result<Self, LogError> {
        let segment = Self::blank(dir, base, stage);
        // The log comes last: if this fails half way, a start sees no segment.
        segment.ensure_indexes(format)?;
        let path = segment.path(LOG);
        File::create_new(&path).doing("create", &path)?;
        Ok(segment)
    }

    /// Forgets all but the log file's bytes, so that its batches can be tracked afresh.
    pub fn reset(&mut self) -> Result<(), LogError> {
        *self = Self::blank(&self.dir, self.base, self.stage);
        // Until the indexes are whole again, a start must find them missing and not short.
        files::remove(&self.path(INDEX))?;
        files::remove(&self.path(TIME_INDEX))
    }

    /// Releases that write format v0 would leave a `.timeindex` behind when they delete the segment.
    pub fn ensure_indexes(&self, format: Format) -> Result<(), LogError> {
        if format.max(self.contents.format) > Format::V0 {
            files::open_or_create(&self.path(TIME_INDEX))?;
        }
        files::open_or_create(&self.path(INDEX)).map(drop)
    }

    /// Takes the files as they are. Returns false if the offset or time index must be rebuilt.
    pub fn load(&mut self) -> Result<bool, LogError> {
        self.size = self.metadata()?.len();
        self.seen_from = self.size;
        if !self.offsets.load(&self.path(INDEX))? || self.last_indexed_position() >= self.size.max(1) {
            return Ok(false);
        }
        if !self.times.load(&self.path(TIME_INDEX))? {
            // Format v0 has no timestamps, so a log from before 0.10 need not be read through.
            let last = self.scan(self.last_indexed_position())?.next();
            return Ok(!self.path(TIME_INDEX).exists()
                && last.is_ok_and(|h| h.is_none_or(|h| h.format == Format::V0)));
        }
        self.newest = self.newest_indexed();
        Ok(true)
    }

    /// Returns false if the `.txnindex` is damaged.
    pub fn load_aborted(&mut self) -> Result<bool, LogError> {
        let entries = aborted::decode(&files::read(&self.path(TXN_INDEX))?.unwrap_or_default(), self.base);
        let sound = entries.is_some();
        self.aborted = entries.unwrap_or_default();
        self.aborted_written = self.aborted.len();
        if !sound {
            files::remove(&self.path(TXN_INDEX))?;
        }
        Ok(sound)
    }

    /// Checks the batches after the last index entry, and returns the offset that follows them.
    pub fn read_tail(&mut self) -> Result<Offset, LogError> {
        self.newest = self.newest_indexed();
        let mut scan = self.scan(self.last_indexed_position())?;
        while let Some(header) = scan.next()? {
            scan.verify()?;
            self.note_timestamp(&header);
        }
        Ok(scan.next_offset)
    }

    pub fn path(&self, kind: &str) -> PathBuf {
        files::numbered(&self.dir, self.base, kind, self.stage)
    }

    pub fn paths(&self) -> [PathBuf; 4] {
        SEGMENT_KINDS.map(|kind| self.path(kind))
    }

    pub fn metadata(&self) -> Result<fs::Metadata, LogError> {
        let path = self.path(LOG);
        self.file
            .as_ref()
            .map_or_else(|| fs::metadata(&path), |open| open.file.metadata())
            .doing("read", &path)
    }

    pub fn modified(&self) -> Result<Timestamp, LogError> {
        let metadata = self.metadata()?;
        Ok(Timestamp(metadata.mtime().saturating_mul(1000).saturating_add(metadata.mtime_nsec() / 1_000_000)))
    }

    /// What retention goes by: the newest record's time, or the file's if records have none.
    pub fn age_mark(&self) -> Result<Timestamp, LogError> {
        self.newest.map_or_else(|| self.modified(), |(timestamp, _)| Ok(timestamp))
    }

    pub fn file(&mut self) -> Result<Arc<SegmentFile>, LogError> {
        if let Some(file) = &self.file {
            return Ok(file.clone());
        }
        let path = self.path(LOG);
        let file = File::options().read(true).write(true).open(&path).doing("open", &path)?;
        Ok(self.file.insert(Arc::new(SegmentFile { file, path })).clone())
    }

    pub fn close_file(&mut self) {
        self.file = None;
    }

    pub fn scan(&mut self, from: u64) -> Result<Scan, LogError> {
        Ok(Scan::new(self.file()?, from..self.size, self.base))
    }

    /// From which position on the contents are known, and what they are.
    pub fn seen(&self) -> (u64, Contents) {
        (self.seen_from, self.contents)
    }

    /// Indexes hold offsets as a signed 32-bit distance from the base.
    pub fn relative(&self, offset: Offset) -> Option<u32> {
        i32::try_from(offset.0.checked_sub(self.base.0)?).ok()?.try_into().ok()
    }

    pub fn index_size(&self) -> usize {
        self.offsets.size().max(self.times.size())
    }

    pub fn time_index_size(&self) -> usize {
        self.times.size()
    }

    /// The search for a position at or before the batch that holds `offset`.
    pub fn position_floor(&self, offset: Offset) -> Result<Floor, LogError> {
        self.offsets.floor(&self.path(INDEX), offset.0.saturating_sub(self.base.0))
    }

    /// The search for a relative offset before which every record is older than `timestamp`.
    pub fn offset_floor(&self, timestamp: Timestamp) -> Result<Floor, LogError> {
        self.times.floor(&self.path(TIME_INDEX), timestamp.0)
    }

    /// Writes at the end. The bytes count once each of their batches has been [tracked](Self::track).
    pub fn write(&mut self, pieces: [&[u8]; 2]) -> Result<(), LogError> {
        if self.offsets.has_page_pending() || self.aborted_written < self.aborted.len() {
            self.write_indexes()?;
        }
        let target = self.file()?;
        let written = write_all_at(&target.file, pieces, self.size);
        // Leave no part of a batch behind, if the disk allows; recovery sees to it otherwise.
        written.inspect_err(|_| _ = target.file.set_len(self.size)).doing("write", &target.path)
    }

    /// Takes in the batch that the file holds at `size`.
    pub fn track(&mut self, header: &BatchHeader, index_interval: u32, release: Release) {
        let indexed =
            if release >= since::INDEX_BY_LAST_OFFSET { header.last_offset } else { header.base_offset };
        self.note_timestamp(header);
        self.contents = self.contents.and(Contents::of(header));
        if self.size - self.last_indexed_position() > index_interval.into()
            && let (Some(key), Ok(value)) = (self.relative(indexed), self.size.try_into())
        {
            self.offsets.push(Entry { key: key.into(), value });
            self.index_newest();
        }
        self.size += header.size as u64;
    }

    /// Once writing stops, the time index must end with the largest timestamp.
    pub fn seal(&mut self) -> Result<(), LogError> {
        self.index_newest();
        self.write_indexes()
    }

    pub fn write_indexes(&mut self) -> Result<(), LogError> {
        // In this order, the time index is never behind the offset index.
        self.times.write_pending(&self.path(TIME_INDEX))?;
        self.offsets.write_pending(&self.path(INDEX))?;
        if self.aborted_written < self.aborted.len() {
            let (path, bytes) =
                (self.path(TXN_INDEX), aborted::encode(&self.aborted[self.aborted_written..]));
            let position = (self.aborted_written * aborted::ENTRY_BYTES) as u64;
            files::open_or_create(&path)?.write_all_at(&bytes, position).doing("write", &path)?;
            self.aborted_written = self.aborted.len();
        }
        Ok(())
    }

    pub fn forget_aborted_from(&mut self, offset: Offset) -> Result<(), LogError> {
        self.aborted.retain(|entry| entry.last < offset);
        if self.aborted_written > self.aborted.len() {
            // No sync is needed, as these entries are past the recovery point by now.
            let (path, size) = (self.path(TXN_INDEX), self.aborted.len() * aborted::ENTRY_BYTES);
            files::open_or_create(&path)?.set_len(size as u64).doing("truncate", &path)?;
            self.aborted_written = self.aborted.len();
        }
        Ok(())
    }

    /// Truncates the file at `position`, where the batch that starts with `offset` is. Returns the new end.
    pub fn truncate(&mut self, position: u64, offset: Offset) -> Result<Offset, LogError> {
        let relative = offset.0.saturating_sub(self.base.0);
        self.edition = Edition::new();
        self.offsets
            .truncate(&self.path(INDEX), |entry| u64::from(entry.value) < position && entry.key < relative)?;
        if self.times.last().is_some() {
            self.times.truncate(&self.path(TIME_INDEX), |entry| i64::from(entry.value) < relative)?;
        }
        self.forget_aborted_from(offset)?;
        let target = self.file()?;
        target.file.set_len(position).doing("truncate", &target.path)?;
        (self.size, self.seen_from) = (position, self.seen_from.min(position));
        self.read_tail()
    }

    pub fn rename(&mut self, stage: &'static str) -> Result<(), LogError> {
        let old = self.paths();
        self.note_place(&self.dir.clone(), stage);
        for (from, to) in old.iter().zip(self.paths()) {
            files::if_present(fs::rename(from, to)).doing("rename", from)?;
        }
        Ok(())
    }

    /// For when its files have been moved or renamed.
    pub fn note_place(&mut self, dir: &Arc<Path>, stage: &'static str) {
        (self.dir, self.stage, self.file, self.edition) = (dir.clone(), stage, None, Edition::new());
    }

    /// Freeing a large file is slow, and happens when the result is dropped: do that outside any lock.
    pub fn delete(&mut self) -> Result<Option<Arc<SegmentFile>>, LogError> {
        let held = self.file().ok();
        self.paths().iter().try_for_each(|path| files::remove(path))?;
        Ok(held)
    }

    fn last_indexed_position(&self) -> u64 {
        self.offsets.last().map_or(0, |entry| entry.value.into())
    }

    fn newest_indexed(&self) -> Option<(Timestamp, Offset)> {
        let entry = self.times.last()?;
        Some((Timestamp::from_wire(entry.key)?, Offset(self.base.0.saturating_add(entry.value.into()))))
    }

    fn note_timestamp(&mut self, header: &BatchHeader) {
        if header.max_timestamp > self.newest.map(|(timestamp, _)| timestamp) {
            self.newest = header.max_timestamp.map(|timestamp| (timestamp, header.last_offset));
        }
    }

    fn index_newest(&mut self) {
        if let Some((timestamp, offset)) = self.newest {
            let value = self.relative(offset).unwrap_or(i32::MAX.cast_unsigned());
            self.times.push(Entry { key: timestamp.0, value });
        }
    }
}

/// One system call for both pieces, unless it falls short.
fn write_all_at(file: &File, [head, rest]: [&[u8]; 2], position: u64) -> io::Result<()> {
    let pieces = [IoSlice::new(head), IoSlice::new(rest)];
    let done = rustix::io::retry_on_intr(|| rustix::io::pwritev(file, &pieces, position))?;
    let (of_head, of_rest) = (done.min(head.len()), done.saturating_sub(head.len()));
    file.write_all_at(&head[of_head..], position + of_head as u64)?;
    file.write_all_at(&rest[of_rest..], position + (head.len() + of_rest) as u64)
}
