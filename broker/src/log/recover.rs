//! Opening a log that is on the disk, after a clean stop or any other.

use std::path::Path;
use std::sync::Arc;

use ottla_wire::ids::Offset;
use ottla_wire::records::RecordError;
use ottla_wire::version::{ClusterVersion, Format, Release};
use tracing::{error, info, warn};

use super::checkpoint::{self, Mark, Marks};
use super::error::{Damage, Doing, LogError};
use super::files::{self, SNAPSHOT};
use super::scan::Scan;
use super::segment::Segment;
use super::state::State;
use super::{EpochHistory, Producers, leftovers, snapshot};

/// Kafka's default. A topic's own settings are not known yet.
const INDEX_INTERVAL_BYTES: u32 = 4096;

/// How the broker's last run ended, for one log.
#[derive(Clone, Copy, Debug)]
pub(super) struct LastRun {
    pub stopped_cleanly: bool,
    /// The machine may have gone down, and with it any unsynced bytes.
    pub lost_cache: bool,
    /// The log was offline, so all of it is checked.
    pub failed: bool,
    /// The checkpoint files name the log, so a mark of 0 means 0.
    pub has_marks: bool,
}

pub(super) struct Recovered {
    pub state: State,
    /// Whether records are gone that this replica may have acknowledged.
    pub lost_records: bool,
}

pub(super) fn open(
    dir: Arc<Path>,
    marks: &Marks,
    last_run: LastRun,
    version: ClusterVersion,
) -> Result<Recovered, LogError> {
    let listing = leftovers::tidy(&dir)?;
    let mut segments: Vec<_> = listing.segments.iter().map(|&base| Segment::blank(&dir, base, "")).collect();
    if segments.is_empty() {
        segments = vec![Segment::create(&dir, marks.get(Mark::Start).max(Offset(0)), "", version.format())?];
    }
    let mut state = State::new(dir, segments, version);
    state.topic_id = checkpoint::read_topic_id(&state.dir)?;
    state.snapshots = listing.snapshots;

    let (mut synced, mut lost_records) = load_segments(&mut state, marks, last_run)?;
    let promised = marks.get(Mark::RecoveryPoint).max(marks.get(Mark::HighWatermark));
    if state.end < promised {
        error!(
            "{} ends at offset {}, but had reached {promised}: records are missing",
            state.dir.display(),
            state.end
        );
        lost_records = true;
    }
    synced = synced.min(state.end).max(state.start);

    let mut trusted = synced;
    for segment in
        state.segments.iter_mut().filter(|segment| listing.transaction_indexes.contains(&segment.base))
    {
        if !segment.load_aborted()? {
            warn!("{} is damaged, and is rebuilt", segment.path(files::TXN_INDEX).display());
            trusted = trusted.min(segment.base);
        }
    }
    state.saved_epochs = match checkpoint::read_epochs(&state.dir) {
        Err(damaged @ LogError::Damaged { .. }) => {
            warn!("{damaged}; it is rebuilt from the records");
            EpochHistory::default()
        }
        other => other?,
    };
    state.epochs = state.saved_epochs.clone();
    state.epochs.truncate_to(synced);
    let epochs_from = if state.epochs.latest().is_some() { synced } else { state.start };
    state.keep_snapshots(|state, at| at <= state.end)?;
    state.high_watermark = marks.get(Mark::HighWatermark).min(state.end).max(state.start);
    state.replay(trusted, epochs_from)?;

    let start = marks.get(Mark::Start);
    if start > state.end {
        state.restart_at(start)?;
    }
    state.advance_start(start);
    state.first_timestamp = state.active().scan(0)?.next()?.and_then(|header| header.max_timestamp);
    state.forget_recent();
    state.segments.iter_mut().for_each(Segment::close_file);
    marks.set(Mark::RecoveryPoint, synced);
    marks.set(Mark::Cleaned, marks.get(Mark::Cleaned).min(state.end));
    Ok(Recovered { state, lost_records })
}

/// Finds the log's end. Returns up to where it is synced, and whether more was truncated than a torn write.
fn load_segments(state: &mut State, marks: &Marks, last_run: LastRun) -> Result<(Offset, bool), LogError> {
    let recovery_point = marks.get(Mark::RecoveryPoint);
    let mut sound = Vec::with_capacity(state.segments.len());
    for segment in &mut state.segments {
        sound.push(segment.load()? && !last_run.failed);
        segment.close_file();
    }
    let tail = match state.active().read_tail() {
        Ok(end) => Some(end).filter(|_| sound.last() == Some(&true)),
        Err(LogError::Damaged { .. }) => None,
        Err(other) => return Err(other),
    };
    // An idle log needs no recovery even after a crash.
    let complete = tail.filter(|&end| last_run.stopped_cleanly || end == recovery_point);
    let unsynced_from = if complete.is_some() { sound.len() } else { state.holding(recovery_point) };
    let synced = complete.unwrap_or(recovery_point);
    state.end = synced;

    let (format, release) = (state.format(), state.version.protocol);
    for index in (0..sound.len()).filter(|&index| !sound[index] || index >= unsynced_from) {
        let is_last = index + 1 == sound.len();
        let next_base = state.end_of_segment(index);
        let segment = &mut state.segments[index];
        let (end, stop) = reindex(segment, format, release)?;
        if index < unsynced_from {
            state.unsynced.extend(segment.paths());
        }
        if is_last || stop.is_some() {
            state.end = end;
        }
        let Some((mut scan, damage)) = stop else {
            // The disk may have got a later segment, but not the end of this one.
            let unsynced =
                last_run.lost_cache && last_run.has_marks && end >= synced.max(marks.get(Mark::Cleaned));
            if unsynced && !is_last && end < next_base {
                warn!(
                    "{} lacks offsets {end} to {next_base}, which were not synced; it now ends at {end}",
                    state.dir.display()
                );
                state.end = end;
                return state.drop_segments_after(index).map(|()| (synced, true));
            }
            continue;
        };
        let torn = matches!(
            &damage,
            LogError::Damaged { damage: Damage::Batch(RecordError::CutShort | RecordError::Length(0)), .. }
        );
        // Unless the machine went down, only the very last write can be incomplete, and none be wrong.
        let was_good = !torn && end < marks.get(Mark::HighWatermark);
        let is_inside = !is_last || scan.next().is_ok_and(|next| next.is_some());
        if end < synced || (!last_run.lost_cache && (was_good || is_inside)) {
            return Err(damage);
        }
        warn!("{damage}; that is after the last sync, so the log now ends at offset {end}");
        let target = segment.file()?;
        let size = segment.size;
        state.drop_segments_after(index)?;
        target.file.set_len(size).doing("truncate", &target.path)?;
        return Ok((synced, !torn || !is_last));
    }
    Ok((synced, false))
}

/// Checks every batch and makes the indexes anew. Returns the offset after the last good batch, and
/// what stopped the walk, if anything did.
fn reindex(
    segment: &mut Segment,
    format: Format,
    release: Release,
) -> Result<(Offset, Option<(Scan, LogError)>), LogError> {
    let mut scan = segment.scan(0)?;
    if segment.size > 0 {
        info!("checking {}", scan.source.path.display());
    }
    segment.reset()?;
    let mut end = segment.base;
    let stop = loop {
        match scan.next().and_then(|header| header.map(|header| scan.verify().map(|()| header)).transpose()) {
            Ok(Some(header)) => {
                segment.track(&header, INDEX_INTERVAL_BYTES, release);
                end = header.next_offset();
            }
            Ok(None) => break None,
            Err(damage @ LogError::Damaged { .. }) => break Some((scan, damage)),
            Err(other) => return Err(other),
        }
    };
    segment.seal()?;
    segment.ensure_indexes(format)?;
    segment.close_file();
    Ok((end, stop))
}

impl State {
    /// Rebuilds the producers from a snapshot and the batches after it; with them the aborted
    /// transactions from `aborted_from` on, and the epochs from `epochs_from` on.
    pub(super) fn replay(&mut self, aborted_from: Offset, epochs_from: Offset) -> Result<(), LogError> {
        let producers_from = self.restore_snapshot(aborted_from)?;
        let from = producers_from.min(epochs_from);
        for index in self.holding(aborted_from)..self.segments.len() {
            self.segments[index].forget_aborted_from(aborted_from)?;
        }
        if from >= self.end {
            return Ok(());
        }
        for index in self.first_worth_replaying(from)?..self.segments.len() {
            let Some((mut scan, first)) =
                super::read::Seek::start(&mut self.segments[index], from)?.finish()?
            else {
                continue;
            };
            let modified = self.segments[index].modified()?;
            let mut current = Some(first);
            while let Some(header) = current {
                if header.last_offset >= epochs_from {
                    self.note_epoch(&header);
                }
                if header.last_offset >= producers_from {
                    let marker = if header.control { scan.open(|batch| batch.marker())? } else { None };
                    let aborted = self.producers.apply(&header, marker, modified);
                    self.segments[index].aborted.extend(aborted.filter(|entry| entry.last >= aborted_from));
                    self.producers.advance_stable(self.high_watermark);
                }
                current = scan.next()?;
            }
            self.segments[index].write_indexes()?;
            self.segments[index].close_file();
        }
        Ok(())
    }

    /// Takes the newest sound snapshot at or below `limit`, and returns the offset to go on from.
    fn restore_snapshot(&mut self, limit: Offset) -> Result<Offset, LogError> {
        while let Some(&at) = self.snapshots.range(..=limit).next_back() {
            let path = files::numbered(&self.dir, at, SNAPSHOT, "");
            if let Some(producers) = files::read(&path)?.and_then(|bytes| snapshot::decode(&bytes, at)) {
                self.producers = producers;
                return Ok(at);
            }
            warn!("{} is damaged; the producers are read from the log instead", path.display());
            self.keep_snapshots(|_, other| other != at)?;
        }
        self.producers = Producers::default();
        Ok(self.segments[0].base)
    }

    /// Formats before v2 have no producers and no epochs, so an old log need not be read through.
    fn first_worth_replaying(&mut self, from: Offset) -> Result<usize, LogError> {
        let first = self.holding(from);
        for index in (first + 1..self.segments.len()).rev() {
            let format = self.segments[index].scan(0)?.next()?.map(|header| header.format);
            self.segments[index].close_file();
            if format.is_some_and(|format| format < Format::V2) {
                return Ok(index);
            }
        }
        Ok(first)
    }
}
