//! Reading a log by offset.

use std::fs::File;
use std::io::IoSliceMut;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use ottla_wire::ids::Offset;
use ottla_wire::records::{BatchHeader, Contents, RecordError};
use rustix::io::{ReadWriteFlags, preadv2};

use super::error::{Doing, LogError};
use super::index::Floor;
use super::scan::{Scan, SegmentFile};
use super::segment::Segment;
use super::state::State;
use super::{Aborted, Log};

/// Bytes this close to the end of a log that is being written are taken to be in the page cache.
const CACHED_BYTES: u64 = 32 << 20;
/// The kernel's usual read-ahead.
const WARMING_STEP_BYTES: usize = 128 << 10;

/// What to do when the first batch alone is larger than the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Oversize {
    Whole,
    /// How consumers before Fetch v3 learn that they must ask for more.
    Partial,
    Skip,
}

impl Oversize {
    /// `first` says that the response holds no records yet.
    pub fn for_fetch(version: i16, first: bool) -> Self {
        match version {
            ..3 => Self::Partial,
            _ if first => Self::Whole,
            _ => Self::Skip,
        }
    }
}

/// A range of one segment's file. It starts with a batch, and may end in the middle of one.
#[derive(Clone, Debug)]
pub struct Slice {
    source: Arc<SegmentFile>,
    position: u64,
    size: usize,
    segment_size: u64,
    /// `None` for bytes from before this start, which have not been looked at.
    contents: Option<Contents>,
    cached: bool,
    finished: bool,
    truncations: (Arc<AtomicU64>, u64),
}

impl ottla_server::FileRange for Slice {
    fn file(&self) -> &File {
        self.file()
    }

    fn position(&self) -> u64 {
        self.position
    }

    fn size(&self) -> usize {
        self.size
    }

    fn is_intact(&self) -> bool {
        self.is_intact()
    }
}

impl Slice {
    pub fn file(&self) -> &File {
        &self.source.file
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    /// Never 0.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The newest format and codec that it may hold.
    pub fn contents(&self) -> Contents {
        self.contents.unwrap_or(Contents::ANY)
    }

    /// If not, [`Log::holds_only`] can tell more than [`Self::contents`].
    pub fn are_contents_known(&self) -> bool {
        self.contents.is_some()
    }

    /// If not, [`Self::warm`] it off the runtime's threads before sending it.
    pub fn is_cached(&self) -> bool {
        self.cached
    }

    /// Whether it lies in a finished segment, so that waiting would not make it longer.
    pub fn is_in_finished_segment(&self) -> bool {
        self.finished
    }

    /// Ask after the bytes have been read or sent: if the log was truncated since, they may be wrong.
    pub fn is_intact(&self) -> bool {
        self.truncations.0.load(Ordering::SeqCst) == self.truncations.1
    }

    /// Waits until the bytes are in the page cache, without copying them.
    pub fn warm(&self) -> Result<(), LogError> {
        let last = self.size - 1;
        let touch = |at: usize| self.file().read_at(&mut [0], self.position + at as u64).map(drop);
        rustix::fs::fadvise(
            self.file(),
            self.position,
            (self.size as u64).try_into().ok(),
            rustix::fs::Advice::WillNeed,
        )
        .map_err(std::io::Error::from)
        .doing("read", &self.source.path)?;
        (0..last)
            .step_by(WARMING_STEP_BYTES)
            .chain([last])
            .try_for_each(touch)
            .doing("read", &self.source.path)
    }

    pub(super) fn damaged(&self, error: RecordError) -> LogError {
        self.source.damaged(self.position, error)
    }

    /// Fails if the log has been truncated since the slice was made.
    pub fn to_bytes(&self) -> Result<Bytes, LogError> {
        let mut bytes = vec![0; self.size];
        let read = self.file().read_exact_at(&mut bytes, self.position).doing("read", &self.source.path);
        if self.is_intact() { read.map(|()| bytes.into()) } else { Err(LogError::Closed) }
    }
}

/// The search for the first batch of a segment that holds an offset or a later one.
pub(super) struct Seek {
    source: Arc<SegmentFile>,
    floor: Floor,
    base: Offset,
    size: u64,
    target: Offset,
}

impl Seek {
    /// This half needs the lock, and reads nothing.
    pub fn start(segment: &mut Segment, target: Offset) -> Result<Self, LogError> {
        let floor = segment.position_floor(target)?;
        Ok(Self { source: segment.file()?, floor, base: segment.base, size: segment.size, target })
    }

    /// Gives the batch, and a scan that stands at it.
    pub fn finish(self) -> Result<Option<(Scan, BatchHeader)>, LogError> {
        let Self { source, floor, base, size, target } = self;
        let walk = |from: u64| {
            let mut scan = Scan::new(source.clone(), from..size, base);
            while let Some(header) = scan.next()? {
                if header.last_offset >= target {
                    return Ok(Some((scan, header)));
                }
            }
            Ok(None)
        };
        // An index has no checksum. One that points astray must neither skip records nor condemn the log.
        if let Ok(Some(entry)) = floor.finish()
            && u64::from(entry.value) < size
            && let Ok(found) = walk(entry.value.into())
        {
            let plausible = |(scan, header): &(Scan, BatchHeader)| {
                scan.position > entry.value.into() || header.base_offset <= target || header.is_wrapper()
            };
            if found.as_ref().is_none_or(plausible) {
                return Ok(found);
            }
        }
        walk(0)
    }
}

/// Where in one segment a read lies.
struct Place {
    position: u64,
    first_size: u64,
    /// The position of the first batch that the bound excludes.
    bound: u64,
}

impl State {
    fn recent_index(&self, offset: Offset) -> usize {
        self.recent.partition_point(|&(last, _)| last < offset)
    }

    fn is_cached(&self, from: Offset) -> bool {
        let size = self.segments.last().map_or(0, |active| active.size);
        let near = |&(_, position): &(Offset, u64)| size - position <= CACHED_BYTES;
        from >= self.recent_from && self.recent.get(self.recent_index(from)).is_none_or(near)
    }

    /// Here, where it costs nothing, the bound is also brought back to the end of a batch within `limit`.
    fn place_in_recent(&mut self, from: Offset, upto: Offset, limit: u64) -> Place {
        let size = self.active().size;
        let at = |index: usize| self.recent.get(index).map_or(size, |&(_, position)| position);
        let first = self.recent_index(from);
        let (position, mut bound) = (at(first), at(self.recent_index(upto)));
        if bound - position > limit {
            let beyond = self.recent.partition_point(|&(_, start)| start - position.min(start) <= limit);
            bound = at((beyond - 1).max(first + 1));
        }
        Place { position, first_size: at(first + 1) - position, bound }
    }
}

impl Log {
    /// Whether finding this offset should not wait for the disk: it is near the end, or a read before it has
    /// just found its pages in memory. The slice says whether its own are.
    pub fn read_is_cached(&self, from: Offset) -> bool {
        let state = self.state.lock();
        from < state.start || state.is_cached(from) || from.0 >= self.resident_from.load(Ordering::Relaxed)
    }

    /// Asks the kernel about the middle and the end of a range. Pages leave the cache oldest first.
    fn is_resident(&self, from: Offset, file: &File, position: u64, size: u64) -> bool {
        let probe = |at| preadv2(file, &mut [IoSliceMut::new(&mut [0])], at, ReadWriteFlags::NOWAIT) == Ok(1);
        let is_resident = probe(position + size / 2) && probe(position + size - 1);
        if is_resident {
            self.resident_from.fetch_min(from.0, Ordering::Relaxed);
        } else {
            self.resident_from.store(i64::MAX, Ordering::Relaxed);
        }
        is_resident
    }

    /// Up to `limit` bytes of batches, from the one that holds `from` or follows it, all below `upto`.
    /// `None` if there are none. May wait for the disk; see [`Self::read_is_cached`].
    pub fn read(
        &self,
        from: Offset,
        upto: Offset,
        limit: usize,
        oversize: Oversize,
    ) -> Result<Option<Slice>, LogError> {
        self.unless_truncated(|| {
            let limit = limit as u64;
            let mut from = from;
            loop {
                let mut state = self.state.lock();
                self.check_state(&state)?;
                if from < state.start || from > state.end {
                    return Err(state.out_of_range(from));
                }
                if from >= upto.min(state.end) {
                    return Ok(None);
                }
                let truncations = (self.truncations.clone(), self.truncations.load(Ordering::SeqCst));
                let (index, cached) = (state.holding(from), state.is_cached(from));
                let (segment_end, finished) = (state.end_of_segment(index), index + 1 < state.segments.len());
                let recent = (from >= state.recent_from).then(|| state.place_in_recent(from, upto, limit));
                let segment = &mut state.segments[index];
                let (source, segment_size) = (segment.file()?, segment.size);
                let (seen_from, seen) = segment.seen();
                let place = match recent {
                    Some(place) => {
                        drop(state);
                        Some(place)
                    }
                    None => {
                        let first = Seek::start(segment, from)?;
                        let bound = (upto < segment_end).then(|| Seek::start(segment, upto)).transpose()?;
                        drop(state);
                        let bound = bound
                            .map(Seek::finish)
                            .transpose()?
                            .flatten()
                            .map_or(segment_size, |(scan, _)| scan.position);
                        first.finish()?.map(|(scan, header)| Place {
                            position: scan.position,
                            first_size: header.size as u64,
                            bound,
                        })
                    }
                };
                let Some(Place { position, first_size, bound }) = place else {
                    // Compaction has removed the rest of this segment.
                    from = segment_end;
                    continue;
                };
                let allowed = match oversize {
                    Oversize::Whole => limit.max(first_size),
                    Oversize::Skip if first_size > limit => 0,
                    Oversize::Skip | Oversize::Partial => limit,
                };
                let size = allowed.min(bound.saturating_sub(position)) as usize;
                let cached =
                    cached || size > 0 && self.is_resident(from, &source.file, position, size as u64);
                let contents = (position >= seen_from).then_some(seen);
                return Ok((size > 0).then_some(Slice {
                    source,
                    position,
                    size,
                    segment_size,
                    contents,
                    cached,
                    finished,
                    truncations,
                }));
            }
        })
    }

    /// Whether a slice has nothing newer than this. Waits for the disk.
    pub fn holds_only(&self, slice: &Slice, understood: Contents) -> Result<bool, LogError> {
        let mut suits = true;
        self.walk(slice, |header| {
            suits = understood.and(Contents::of(header)) == understood;
            suits
        })?;
        Ok(suits)
    }

    /// The offset after the last batch that a slice has any of. Waits for the disk.
    pub fn end_of(&self, slice: &Slice) -> Result<Offset, LogError> {
        self.walk(slice, |_| true)
    }

    /// Visits a slice's headers while `visit` says so, and returns the offset after the last.
    fn walk(&self, slice: &Slice, mut visit: impl FnMut(&BatchHeader) -> bool) -> Result<Offset, LogError> {
        let mut scan = Scan::new(slice.source.clone(), slice.position..slice.segment_size, Offset(0));
        let mut left = slice.size;
        let mut walk = || {
            while left > 0
                && let Some(header) = scan.next()?
                && visit(&header)
            {
                left = left.saturating_sub(header.size);
            }
            Ok(scan.next_offset)
        };
        let walked = walk();
        if slice.is_intact() { walked.map_err(|error| self.failed(error)) } else { Err(LogError::Closed) }
    }

    /// Checks the batches that a read from `from` starts with, for when a reader has found them
    /// damaged. Reads are sent unchecked, so only this takes the log offline. Waits for the disk.
    pub fn verify(&self, from: Offset, limit: usize) -> Result<(), LogError> {
        self.unless_truncated(|| {
            let seek = self.with_state(|state| {
                let index = state.holding(from);
                Seek::start(&mut state.segments[index], from)
            })?;
            let Some((mut scan, _)) = seek.finish()? else { return Ok(()) };
            let end = scan.position.saturating_add(limit as u64);
            scan.verify()?;
            while scan.next()?.is_some() && scan.position < end {
                scan.verify()?;
            }
            Ok(())
        })
    }

    /// Whether any transaction that ends at `from` or later was aborted.
    pub fn has_aborted_from(&self, from: Offset) -> bool {
        let state = self.state.lock();
        let mut newest = state.segments[state.holding(from)..].iter().filter_map(|it| it.aborted.last());
        newest.any(|entry| entry.last >= from)
    }

    /// The aborted transactions that may have records in `from..upto`.
    pub fn aborted_between(&self, from: Offset, upto: Offset) -> Vec<Aborted> {
        let state = self.state.lock();
        let mut found = Vec::new();
        for segment in &state.segments[state.holding(from)..] {
            for entry in &segment.aborted[segment.aborted.partition_point(|entry| entry.last < from)..] {
                found.extend((entry.first < upto).then_some(*entry));
                if entry.stable >= upto {
                    return found;
                }
            }
        }
        found
    }

    /// Runs a read that leaves the lock, again if a truncation came in between: what it saw then is no damage.
    pub(super) fn unless_truncated<T>(&self, read: impl Fn() -> Result<T, LogError>) -> Result<T, LogError> {
        loop {
            let before = self.truncations.load(Ordering::SeqCst);
            let result = read();
            if self.truncations.load(Ordering::SeqCst) == before {
                return result.map_err(|error| self.failed(error));
            }
        }
    }
}
