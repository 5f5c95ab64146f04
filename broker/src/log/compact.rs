//! Compaction: rewriting a log's finished, committed segments with each key's newest record only.

use std::sync::atomic::Ordering;
use std::time::SystemTime;

use ottla_wire::ids::{Offset, Timestamp};
use ottla_wire::records::batches;

use super::checkpoint::Mark;
use super::cleaner::Cleaner;
use super::error::{Doing, LogError};
use super::files::{self, CLEANED, SWAP};
use super::retention::before;
use super::scan::Scan;
use super::segment::Segment;
use super::state::State;
use super::{Aborted, Log};

const WRITE_BYTES: usize = 256 << 10;

#[derive(Debug, Default)]
pub(super) struct Progress {
    /// When a pass is due for tombstones alone. After a start, the first pass with new records finds it.
    next_horizon: Option<Timestamp>,
    /// Why the last pass failed, and when.
    failure: Option<(LogError, Timestamp)>,
}

/// A segment as a pass found it.
struct Source {
    scan: Scan,
    base: Offset,
    end: Offset,
    size: u64,
    modified: (SystemTime, Timestamp),
    aborted: Vec<Aborted>,
}

struct Pass<'a> {
    log: &'a Log,
    truncations: u64,
    moves: u64,
    stopping: &'a dyn Fn() -> bool,
}

impl State {
    /// The end of the segments that may be compacted now.
    fn compactable_to(&self, now: Timestamp) -> Result<Offset, LogError> {
        let stable = self.holding(self.last_stable());
        let lag = self.settings.min_compaction_lag;
        for segment in self.segments[..stable].iter().filter(|segment| !lag.is_zero() && segment.size > 0) {
            if segment.age_mark()? > before(now, lag) {
                return Ok(segment.base);
            }
        }
        Ok(self.segments[stable].base)
    }
}

impl Log {
    /// Why compaction has given up on this log for now.
    pub fn compaction_failure(&self) -> Option<LogError> {
        self.compaction.lock().failure.as_ref().map(|(error, _)| error.clone())
    }

    /// Runs one pass if one is due, and returns whether it did. A failure stops only this log's
    /// compaction, and only for a while: the records before and after the damage are still served.
    pub(super) fn compact(&self, now: Timestamp, map_bytes: usize, stopping: &dyn Fn() -> bool) -> bool {
        let retry_before = before(now, std::time::Duration::from_secs(600));
        if self.compaction.lock().failure.as_ref().is_some_and(|&(_, at)| at > retry_before) {
            return false;
        }
        let [truncations, moves] =
            [&*self.truncations, &self.moves].map(|count| count.load(Ordering::SeqCst));
        // A move would have to copy each segment again.
        if !moves.is_multiple_of(2) {
            return false;
        }
        let pass = Pass { log: self, truncations, moves, stopping };
        let result = self
            .compaction_due(now)
            .and_then(|due| due.map(|range| pass.run(range, now, map_bytes)).transpose());
        match result {
            Ok(done) => done.is_some(),
            Err(LogError::Closed) => false,
            Err(_) if pass.check().is_err() => false,
            Err(error) => {
                tracing::error!("{} cannot be compacted, and will grow: {error}", self.partition());
                // A full disk may only lack the room for the copy.
                self.compaction.lock().failure = Some((error, now));
                false
            }
        }
    }

    /// The offsets that are new to compaction, if a pass is due.
    fn compaction_due(&self, now: Timestamp) -> Result<Option<std::ops::Range<Offset>>, LogError> {
        let tombstones_due = self.compaction.lock().next_horizon.is_some_and(|at| at <= now);
        let is_before = |timestamp: Option<Timestamp>, limit: Option<Timestamp>| {
            timestamp.zip(limit).is_some_and(|(at, limit)| at < limit)
        };
        let candidate = self.with_state(|state| {
            if !state.settings.compact {
                return Ok(None);
            }
            let overdue = state.settings.max_compaction_lag.map(|lag| before(now, lag));
            if state.active().size > 0 && is_before(state.first_timestamp.or(Some(state.begun)), overdue) {
                state.roll(state.end, now)?;
            }
            let to = state.compactable_to(now)?;
            let from = self.marks.get(Mark::Cleaned).max(state.start).min(to);
            let (first_new, count) = (state.holding(from), state.holding(to));
            let bytes = |from: usize| {
                state.segments[from..count].iter().map(|segment| segment.size).sum::<u64>() as f64
            };
            let worth_it = bytes(first_new) > bytes(0) * state.settings.min_cleanable_dirty_ratio.min(0.999);
            let is_due = tombstones_due || from < to && worth_it;
            let segment = &mut state.segments[first_new];
            let oldest = (overdue.is_some() && from < to)
                .then(|| Ok::<_, LogError>((segment.scan(0)?, segment.modified()?)));
            Ok(Some((from..to, is_due, overdue, oldest.transpose()?)).filter(|_| count > 0))
        })?;
        let Some((new, is_due, overdue, oldest)) = candidate else { return Ok(None) };
        let is_late = |(mut scan, modified): (Scan, Timestamp)| {
            is_before(
                scan.next().ok().flatten().and_then(|header| header.max_timestamp).or(Some(modified)),
                overdue,
            )
        };
        Ok((is_due || oldest.is_some_and(is_late)).then_some(new))
    }
}

impl Pass<'_> {
    fn check(&self) -> Result<(), LogError> {
        let disturbed = (self.stopping)()
            || self.log.truncations.load(Ordering::SeqCst) != self.truncations
            || self.log.moves.load(Ordering::SeqCst) != self.moves;
        if disturbed { Err(LogError::Closed) } else { self.log.check() }
    }

    fn run(&self, new: std::ops::Range<Offset>, now: Timestamp, map_bytes: usize) -> Result<(), LogError> {
        let log = self.log;
        // An old value may go only when no crash can take the one that replaces it.
        log.flush()?;
        log.folder().ok_or(LogError::Closed)?.checkpoint(&[Mark::RecoveryPoint])?;
        let (settings, size_before) = (log.settings(), log.size());
        let horizon = Timestamp(
            now.0.saturating_add(settings.delete_retention.as_millis().try_into().unwrap_or(i64::MAX)),
        );
        let aborted = log.aborted_between(Offset(0), new.end);
        let mut cleaner =
            Cleaner::new(new.start, map_bytes, aborted, &log.state.lock().producers, now, horizon);
        self.learn(&mut cleaner, new.end)?;

        let mut next = Offset(0);
        while next < cleaner.learnt_to
            && let Some(first) = self.source(next, cleaner.learnt_to)?
        {
            let (dir, format) = log.with_state(|state| Ok((state.dir.clone(), state.format())))?;
            let mut copy = Segment::blank(&dir, first.base, CLEANED);
            let result = Segment::create(&dir, first.base, CLEANED, format).and_then(|created| {
                copy = created;
                let end = self.fill(
                    &mut copy,
                    first,
                    &mut cleaner,
                    new.start,
                    before(now, settings.delete_retention),
                )?;
                self.swap_in(&mut copy, end).map(|()| end)
            });
            next =
                result.or_else(|error| Segment::blank(&dir, copy.base, CLEANED).delete().and(Err(error)))?;
        }

        let _files = log.files.lock();
        self.check()?;
        log.set_mark(Mark::Cleaned, log.marks.get(Mark::Cleaned).max(cleaner.learnt_to));
        *log.compaction.lock() =
            Progress { next_horizon: cleaner.next_horizon.filter(|&at| at > now), failure: None };
        let (partition, to) = (log.partition(), cleaner.learnt_to);
        tracing::info!(
            "{partition}: compacted up to offset {to}, from {size_before} bytes to {}",
            log.size()
        );
        Ok(())
    }

    /// The segment that holds `offset`, or the first one, if it starts below `limit`.
    fn source(&self, offset: Offset, limit: Offset) -> Result<Option<Source>, LogError> {
        self.check()?;
        self.log.with_state(|state| {
            let index = state.holding(offset);
            let end = state.end_of_segment(index);
            let segment = &mut state.segments[index];
            if segment.base >= limit {
                return Ok(None);
            }
            let modified = (
                segment.metadata()?.modified().doing("read", &segment.path(files::LOG))?,
                segment.modified()?,
            );
            let (base, size, aborted) = (segment.base, segment.size, segment.aborted.clone());
            Ok(Some(Source { scan: segment.scan(0)?, base, end, size, modified, aborted }))
        })
    }

    fn learn(&self, cleaner: &mut Cleaner, to: Offset) -> Result<(), LogError> {
        while cleaner.learnt_to < to
            && let Some(Source { mut scan, end, .. }) = self.source(cleaner.learnt_to, to)?
        {
            while let Some(header) = scan.next()? {
                self.check()?;
                if header.last_offset >= cleaner.learnt_to && !scan.open(|batch| cleaner.learn(&batch))? {
                    return Ok(());
                }
            }
            cleaner.learnt_to = end;
        }
        Ok(())
    }

    /// Filters `first` into `copy`, and as many segments after it as fit. Returns the end of the last.
    fn fill(
        &self,
        copy: &mut Segment,
        first: Source,
        cleaner: &mut Cleaner,
        compacted_to: Offset,
        overdue_before: Timestamp,
    ) -> Result<Offset, LogError> {
        let settings = self.log.settings();
        let release = self.log.with_state(|state| Ok(state.version.protocol))?;
        let mut source = first;
        let mut kept = Vec::new();
        loop {
            let overdue = source.end <= compacted_to && source.modified.1 <= overdue_before;
            let mut more = true;
            while more {
                self.check()?;
                let header = source.scan.next()?;
                more = header.is_some();
                if let Some(header) = header {
                    let before = kept.len();
                    source.scan.open(|batch| cleaner.filter(&batch, overdue, &mut kept))?;
                    let has_marker =
                        header.control && batches(&kept[before..]).flatten().any(|b| !b.header.is_emptied());
                    let entry = source.aborted.binary_search_by_key(&header.last_offset, |entry| entry.last);
                    copy.aborted.extend(entry.ok().filter(|_| has_marker).map(|index| source.aborted[index]));
                }
                if kept.len() >= WRITE_BYTES || !more {
                    copy.write([&kept, &[]])?;
                    batches(&kept)
                        .flatten()
                        .for_each(|batch| copy.track(&batch.header, settings.index_interval_bytes, release));
                    kept.clear();
                }
            }
            // Joined to newer records, old ones would outstay the retention time.
            let fits = |next: &Source| {
                let room = copy.size == 0
                    || (!settings.delete && copy.size + next.size <= settings.segment_bytes.into());
                next.base == source.end && room && copy.relative(next.end).is_some()
            };
            match self.source(source.end, cleaner.learnt_to)?.filter(fits) {
                Some(next) => source = next,
                None => break,
            }
        }
        copy.seal()?;
        let target = copy.file()?;
        target.file.set_modified(source.modified.0).doing("write", &target.path)?;
        copy.paths().iter().try_for_each(|path| files::sync(path))?;
        Ok(source.end)
    }

    /// Puts `copy` in the place of the segments from its base to `end`, in Kafka's crash-safe steps.
    fn swap_in(&self, copy: &mut Segment, end: Offset) -> Result<(), LogError> {
        let log = self.log;
        let _files = log.files.lock();
        self.check()?;
        let (dir, first, after) = log.with_state(|state| {
            let first = state.holding(copy.base);
            Ok((
                state.dir.clone(),
                (state.segments[first].base == copy.base).then_some(first),
                state.holding(end),
            ))
        })?;
        // Retention has been here in the meantime, so the pass must start again.
        let first = first.ok_or(LogError::Closed)?;
        files::check_descriptors(&dir)?;
        let mut steps = || {
            copy.rename(SWAP)?;
            files::sync(&dir)?;
            // Readers keep to the open file, whatever its name, so the rest needs no lock on the state.
            copy.file()?;
            let replaced: Vec<_> = log.state.lock().segments.splice(first..after, [copy.clone()]).collect();
            replaced.into_iter().try_for_each(|mut old| old.delete().map(drop))?;
            copy.rename("")?;
            log.state.lock().segments[first].note_place(&dir, "");
            files::sync(&dir)
        };
        // Only a start can finish a swap that stopped half way.
        steps().inspect_err(|error| log.take_offline(error))
    }
}
