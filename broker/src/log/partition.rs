//! One partition's log: its locks and marks, syncing, and going offline. `append`, `truncate`, `read` and
//! `lookup` have the rest.

use std::fs;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use ottla_wire::ids::{LeaderEpoch, Offset, TopicPartition};
use ottla_wire::version::{ClusterVersion, Format};
use parking_lot::{Mutex, RwLock};
use uuid::Uuid;

use super::checkpoint::{self, Mark, Marks, TOPIC_ID_FILE};
use super::compact::Progress;
use super::error::{Doing, LogError, Reach};
use super::files;
use super::log_dir::LogDir;
use super::scheduler::Chore;
use super::state::State;
use crate::config::TopicSettings;

/// `start <= last_stable <= high_watermark <= end`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offsets {
    pub start: Offset,
    pub last_stable: Offset,
    pub high_watermark: Offset,
    pub end: Offset,
}

/// Methods that can wait for the disk say so. The others hold the lock for a write to the page cache at most.
#[derive(Debug)]
pub struct Log {
    partition: TopicPartition,
    this: Weak<Self>,
    pub(super) folder: RwLock<Weak<LogDir>>,
    pub(super) marks: Arc<Marks>,
    /// Held, before `state`, by whatever syncs, removes or replaces files. Appends and reads never take it.
    pub(super) files: Mutex<()>,
    pub(super) state: Mutex<State>,
    /// Rises before bytes are truncated.
    pub(super) truncations: Arc<AtomicU64>,
    /// Rises when a copy to another log directory begins and when it ends, and so is odd meanwhile.
    pub(super) moves: AtomicU64,
    pub(super) compaction: Mutex<Progress>,
    /// The lowest offset that reads have found in the page cache, since one last found a page missing.
    pub(super) resident_from: AtomicI64,
    /// Whether a flush for `flush.ms` is on its way.
    flush_planned: AtomicBool,
    /// Why the log is out of service.
    fault: OnceLock<LogError>,
}

impl Log {
    pub(super) fn new(
        partition: TopicPartition,
        folder: &Arc<LogDir>,
        marks: Arc<Marks>,
        state: State,
    ) -> Arc<Self> {
        let log = Arc::new_cyclic(|this| Self {
            partition,
            this: this.clone(),
            folder: Arc::downgrade(folder).into(),
            marks,
            files: Mutex::new(()),
            state: Mutex::new(state),
            truncations: Arc::default(),
            moves: AtomicU64::new(0),
            compaction: Mutex::default(),
            resident_from: AtomicI64::new(i64::MAX),
            flush_planned: AtomicBool::new(false),
            fault: OnceLock::new(),
        });
        log.publish(&log.state.lock());
        log
    }

    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    pub(super) fn folder(&self) -> Option<Arc<LogDir>> {
        self.folder.read().upgrade()
    }

    /// Until this is first called, nothing is deleted or compacted.
    pub fn configure(&self, settings: Arc<TopicSettings>, version: ClusterVersion) {
        let mut state = self.state.lock();
        (state.settings, state.version) = (settings, version);
    }

    pub fn settings(&self) -> Arc<TopicSettings> {
        self.state.lock().settings.clone()
    }

    pub fn offsets(&self) -> Offsets {
        let state = self.state.lock();
        let State { start, high_watermark, end, .. } = *state;
        Offsets { start, last_stable: state.last_stable(), high_watermark, end }
    }

    pub fn size(&self) -> u64 {
        self.state.lock().segments.iter().map(|segment| segment.size).sum()
    }

    /// Keeps it within the log, and returns what it became.
    pub fn set_high_watermark(&self, offset: Offset) -> Offset {
        let mut state = self.state.lock();
        let offset = offset.min(state.end).max(state.start);
        state.high_watermark = offset;
        state.producers.advance_stable(offset);
        self.set_mark(Mark::HighWatermark, offset);
        offset
    }

    /// Whether `flush.messages` asks for a [`Self::flush`] before what was appended is acknowledged.
    pub fn flush_is_due(&self) -> bool {
        let state = self.state.lock();
        let unsynced = state.end.0.saturating_sub(self.marks.get(Mark::RecoveryPoint).0);
        state.settings.flush_messages.is_some_and(|limit| unsynced.max(0).cast_unsigned() >= limit)
    }

    /// Waits until all that was appended before the call is on the disk.
    pub fn flush(&self) -> Result<(), LogError> {
        let _files = self.files.lock();
        self.flush_planned.store(false, Ordering::Relaxed);
        self.check()?;
        self.sync().map_err(|error| self.failed(error))
    }

    /// The caller holds `files`.
    pub(super) fn sync(&self) -> Result<(), LogError> {
        let synced = self.marks.get(Mark::RecoveryPoint);
        let mut state = self.state.lock();
        let (end, others) = (state.end, state.unsynced.clone());
        let mut paths = Vec::new();
        if synced < end {
            state.active().write_indexes()?;
            paths.extend(state.segments[state.holding(synced)..].iter().flat_map(|segment| segment.paths()));
        }
        state.unsynced.clear();
        drop(state);
        let done = paths.iter().chain(&others).try_for_each(|path| files::sync(path));
        if let Err(error) = done.and_then(|()| self.write_epochs()) {
            self.state.lock().unsynced.extend(others);
            return Err(error);
        }
        self.set_mark(Mark::RecoveryPoint, end);
        Ok(())
    }

    pub(super) fn save_epochs(&self) -> Result<(), LogError> {
        let _files = self.files.lock();
        self.check()?;
        self.write_epochs().map_err(|error| self.failed(error))
    }

    /// The file may lag, as recovery reads the epochs after the recovery point from the records.
    /// The caller holds `files`.
    fn write_epochs(&self) -> Result<(), LogError> {
        let state = self.state.lock();
        if state.epochs != state.saved_epochs {
            let (dir, epochs) = (state.dir.clone(), state.epochs.clone());
            drop(state);
            checkpoint::write_epochs(&dir, &epochs)?;
            self.state.lock().saved_epochs = epochs;
        }
        Ok(())
    }

    /// Hides the records below `start`, which may not pass the high watermark. Returns the log's start.
    pub fn advance_start(&self, start: Offset) -> Result<Offset, LogError> {
        self.with_state(|state| {
            if start > state.high_watermark {
                return Err(state.out_of_range(start));
            }
            state.advance_start(start);
            self.publish(state);
            Ok(state.start)
        })
    }

    /// Notes that this broker leads from the log's end on. Formats before v2 keep no epochs.
    pub fn begin_epoch(&self, epoch: LeaderEpoch) {
        let state = &mut *self.state.lock();
        if state.format() == Format::V2 {
            state.epochs.assign(epoch, state.end);
        } else {
            state.epochs = super::EpochHistory::default();
        }
    }

    pub fn latest_epoch(&self) -> Option<LeaderEpoch> {
        self.state.lock().epochs.latest()
    }

    /// See [`EpochHistory::end_of`](super::EpochHistory::end_of).
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        let state = self.state.lock();
        state.epochs.end_of(epoch, state.end)
    }

    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.state.lock().epochs.at(offset)
    }

    /// Unlike [`Self::latest_epoch`], never an epoch that has no records yet.
    pub fn last_record_epoch(&self) -> Option<LeaderEpoch> {
        let state = self.state.lock();
        state.epochs.at(Offset(state.end.0 - 1))
    }

    pub fn topic_id(&self) -> Option<Uuid> {
        self.state.lock().topic_id
    }

    pub fn set_topic_id(&self, id: Uuid) -> Result<(), LogError> {
        let state = &mut *self.state.lock();
        self.check()?;
        if state.topic_id != Some(id) {
            let path = state.dir.join(TOPIC_ID_FILE);
            fs::write(&path, checkpoint::topic_id_text(id))
                .doing("write", &path)
                .map_err(|error| self.failed(error))?;
            state.unsynced.extend([path, state.dir.to_path_buf()]);
            state.topic_id = Some(id);
        }
        Ok(())
    }

    /// Syncs everything, with what lets the next start read next to nothing, and ends the log's service.
    pub(super) fn close(&self) -> Result<(), LogError> {
        let _files = self.files.lock();
        self.with_state(|state| {
            let (end, index_size) = (state.end, state.active().time_index_size());
            state.active().seal()?;
            if state.active().time_index_size() != index_size {
                let time_index = state.active().path(files::TIME_INDEX);
                state.unsynced.insert(time_index);
            }
            if end > state.start {
                state.write_snapshot(end)?;
            }
            self.retire(LogError::Closed);
            Ok(())
        })?;
        self.sync()
    }

    /// Ends the log's service at once. Whoever holds `files` may go on with what it has begun.
    pub(super) fn abandon(&self) {
        let mut state = self.state.lock();
        self.retire(LogError::Closed);
        state.segments.iter_mut().for_each(|segment| segment.close_file());
    }

    /// Fails if the log is offline, closed or deleted.
    pub fn check(&self) -> Result<(), LogError> {
        self.fault.get().map_or(Ok(()), |fault| Err(fault.clone()))
    }

    /// Like [`Self::check`], and also fails during a truncation.
    pub(super) fn check_state(&self, state: &State) -> Result<(), LogError> {
        self.check().and(if state.is_outdated { Err(LogError::Closed) } else { Ok(()) })
    }

    /// Returns whether the log was in service until now.
    pub(super) fn retire(&self, why: LogError) -> bool {
        self.fault.set(why).is_ok()
    }

    pub(super) fn with_state<T>(
        &self,
        act: impl FnOnce(&mut State) -> Result<T, LogError>,
    ) -> Result<T, LogError> {
        let mut state = self.state.lock();
        self.check_state(&state)?;
        act(&mut state).map_err(|error| self.failed(error))
    }

    /// Takes the log or its whole folder offline, if the error calls for that.
    pub(super) fn failed(&self, error: LogError) -> LogError {
        if error.reach() != Reach::Call {
            self.take_offline(&error);
        }
        error
    }

    pub(super) fn take_offline(&self, error: &LogError) {
        match self.folder() {
            Some(folder) if error.reach() == Reach::LogDir => folder.fail(error),
            Some(folder) if self.retire(error.clone()) => folder.report_offline(&self.partition, error),
            _ => {}
        }
    }

    pub(super) fn set_mark(&self, mark: Mark, offset: Offset) {
        if self.marks.set(mark, offset)
            && let Some(folder) = self.folder()
        {
            folder.touch(mark);
        }
    }

    pub(super) fn publish(&self, state: &State) {
        self.set_mark(Mark::HighWatermark, state.high_watermark);
        self.set_mark(Mark::Start, state.start);
    }

    pub(super) fn schedule_flush(&self, state: &mut State) {
        let timed =
            state.settings.flush_interval.filter(|_| !self.flush_planned.swap(true, Ordering::Relaxed));
        let rolled = std::mem::take(&mut state.rolled).then_some(Duration::ZERO);
        for delay in rolled.into_iter().chain(timed) {
            if let Some(folder) = self.folder() {
                folder.agenda.plan(delay, Chore::Flush(self.this.clone()));
            }
        }
    }
}
