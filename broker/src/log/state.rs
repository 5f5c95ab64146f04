//! What a log's lock guards: its segments, epochs and producers, and the changes to them.

use std::collections::{BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ottla_wire::ids::{Offset, Timestamp};
use ottla_wire::records::{BatchHeader, Marker};
use ottla_wire::version::{ClusterVersion, Format, Release};
use uuid::Uuid;

use super::error::{Doing, LogError};
use super::files::{self, SNAPSHOT};
use super::retention::before;
use super::segment::Segment;
use super::{EpochHistory, Producers, snapshot};
use crate::config::TopicSettings;

/// How many batches at the end of the log can be found with no system call.
const RECENT_BATCHES: usize = 1024;

#[derive(Clone, Debug)]
pub(super) struct State {
    pub dir: Arc<Path>,
    /// Never empty, and in order. The last one is written to.
    pub segments: Vec<Segment>,
    /// `start <= high_watermark <= end`, and the first segment's base is at most `start`.
    pub start: Offset,
    pub high_watermark: Offset,
    pub end: Offset,
    pub epochs: EpochHistory,
    pub producers: Producers,
    pub topic_id: Option<Uuid>,
    pub settings: Arc<TopicSettings>,
    pub version: ClusterVersion,
    /// The last offset and the position of each batch from `recent_from` on, all in the last segment.
    pub recent: VecDeque<(Offset, u64)>,
    pub recent_from: Offset,
    /// The last segment's first timestamp, and when it was begun or opened.
    pub first_timestamp: Option<Timestamp>,
    pub begun: Timestamp,
    /// The share of `segment.jitter.ms` by which the last segment rolls early.
    pub jitter: f64,
    pub snapshots: BTreeSet<Offset>,
    /// What `leader-epoch-checkpoint` holds.
    pub saved_epochs: EpochHistory,
    /// Files and folders besides segments that the next flush must sync.
    pub unsynced: BTreeSet<PathBuf>,
    /// Whether there is a finished segment that no flush has been asked for.
    pub rolled: bool,
    /// A truncation is changing the files, and works on a copy of this meanwhile.
    pub is_outdated: bool,
}

impl State {
    /// For an empty log. Nothing is deleted or compacted until the topic's own settings arrive.
    pub fn new(dir: Arc<Path>, segments: Vec<Segment>, version: ClusterVersion) -> Self {
        static UNTIL_CONFIGURED: std::sync::LazyLock<Arc<TopicSettings>> = std::sync::LazyLock::new(|| {
            Arc::new(TopicSettings { delete: false, ..TopicSettings::default() })
        });
        let start = segments.first().map_or(Offset(0), |first| first.base);
        Self {
            dir,
            segments,
            start,
            high_watermark: start,
            end: start,
            epochs: EpochHistory::default(),
            producers: Producers::default(),
            topic_id: None,
            settings: UNTIL_CONFIGURED.clone(),
            version,
            recent: VecDeque::new(),
            recent_from: start,
            first_timestamp: None,
            begun: Timestamp::now(),
            jitter: fastrand::f64(),
            snapshots: BTreeSet::new(),
            saved_epochs: EpochHistory::default(),
            unsynced: BTreeSet::new(),
            rolled: false,
            is_outdated: false,
        }
    }

    /// A topic may ask for an older format than the cluster's, but not a newer one.
    pub fn format(&self) -> Format {
        let messages: Release = self.version.messages.min(self.settings.message_format);
        ClusterVersion { messages, ..self.version }.format()
    }

    pub fn active(&mut self) -> &mut Segment {
        let last = self.segments.len() - 1;
        &mut self.segments[last]
    }

    /// The index of the segment that holds `offset`, or would.
    pub fn holding(&self, offset: Offset) -> usize {
        self.segments.partition_point(|segment| segment.base <= offset).saturating_sub(1)
    }

    pub fn end_of_segment(&self, index: usize) -> Offset {
        self.segments.get(index + 1).map_or(self.end, |next| next.base)
    }

    pub fn last_stable(&self) -> Offset {
        self.producers.last_stable(self.high_watermark).max(self.start)
    }

    pub fn out_of_range(&self, offset: Offset) -> LogError {
        LogError::OutOfRange { offset, start: self.start, end: self.end }
    }

    /// Whether the last segment can take `size` more bytes, with offsets up to `last`.
    pub fn fits(&mut self, size: usize, last: Offset) -> bool {
        let limit = u64::from(self.settings.segment_bytes);
        let active = self.active();
        active.relative(last).is_some() && (active.size == 0 || active.size + size as u64 <= limit)
    }

    /// Starts a new segment if the last one is too full or too old for these batches.
    pub fn make_room(
        &mut self,
        size: usize,
        first: Offset,
        last: &BatchHeader,
        now: Timestamp,
    ) -> Result<(), LogError> {
        let settings = &self.settings;
        let longest =
            settings.max_compaction_lag.filter(|_| settings.compact).unwrap_or(settings.segment_age);
        let longest = longest.min(settings.segment_age);
        let age = longest.saturating_sub(settings.segment_jitter.min(longest).mul_f64(self.jitter));
        let old = match self.first_timestamp.zip(last.max_timestamp) {
            Some((first, newest)) => first < before(newest, age),
            None => self.begun < before(now, age),
        };
        let index_limit = settings.segment_index_bytes as usize;
        // The time index keeps room for the entry that seals it.
        let spent = self.active().size > 0 && (old || self.active().index_size() + 24 > index_limit.max(24));
        if spent || !self.fits(size, last.last_offset) { self.roll(first, now) } else { Ok(()) }
    }

    pub fn roll(&mut self, base: Offset, now: Timestamp) -> Result<(), LogError> {
        if base <= self.active().base {
            return Ok(());
        }
        self.active().seal()?;
        self.write_snapshot(base)?;
        self.segments.push(Segment::create(&self.dir, base, "", self.format())?);
        self.unsynced.insert(self.dir.to_path_buf());
        (self.end, self.rolled) = (base, true);
        (self.first_timestamp, self.begun, self.jitter) = (None, now, fastrand::f64());
        self.forget_recent();
        Ok(())
    }

    pub fn forget_recent(&mut self) {
        (self.recent, self.recent_from) = (VecDeque::new(), self.end);
    }

    /// Takes in a batch that has just been written to the last segment.
    pub fn track(&mut self, header: &BatchHeader, marker: Option<Marker>, now: Timestamp) {
        let (position, interval) = (self.active().size, self.settings.index_interval_bytes);
        if position == 0 {
            self.first_timestamp = header.max_timestamp;
        }
        let release = self.version.protocol;
        self.active().track(header, interval, release);
        if self.recent.len() == RECENT_BATCHES
            && let Some((last, _)) = self.recent.pop_front()
        {
            self.recent_from = last.next();
        }
        self.recent.push_back((header.last_offset, position));
        self.end = header.next_offset();
        self.note_epoch(header);
        if let Some(aborted) = self.producers.apply(header, marker, now) {
            self.active().aborted.push(aborted);
        }
    }

    pub fn note_epoch(&mut self, header: &BatchHeader) {
        match header.leader_epoch {
            Some(epoch) => self.epochs.assign(epoch, header.base_offset),
            // A history that does not cover these records would have followers truncate committed ones.
            None if header.format < Format::V2 => self.epochs = EpochHistory::default(),
            None => {}
        }
    }

    /// Saves the producers as they are, which must be their state before `offset`.
    pub fn write_snapshot(&mut self, offset: Offset) -> Result<(), LogError> {
        let needless = self.format() < Format::V2 && self.producers.known.is_empty();
        if needless || self.snapshots.contains(&offset) {
            return Ok(());
        }
        let path = files::numbered(&self.dir, offset, SNAPSHOT, "");
        fs::write(&path, snapshot::encode(&self.producers)).doing("write", &path)?;
        self.snapshots.insert(offset);
        self.unsynced.extend([path, self.dir.to_path_buf()]);
        Ok(())
    }

    pub fn keep_snapshots(&mut self, keep: impl Fn(&Self, Offset) -> bool) -> Result<(), LogError> {
        for offset in self.snapshots.iter().copied().filter(|&at| !keep(self, at)).collect::<Vec<_>>() {
            files::remove(&files::numbered(&self.dir, offset, SNAPSHOT, ""))?;
            self.snapshots.remove(&offset);
        }
        Ok(())
    }

    /// Takes the segment, the position in it, and the first offset that goes.
    pub fn truncate(&mut self, (index, position, first): (usize, u64, Offset)) -> Result<(), LogError> {
        self.keep_snapshots(|_, at| at <= first)?;
        self.drop_segments_after(index)?;
        self.end = self.active().truncate(position, first)?;
        self.first_timestamp = self.active().scan(0)?.next()?.and_then(|header| header.max_timestamp);
        self.high_watermark = self.high_watermark.min(self.end);
        self.epochs.truncate_to(self.end);
        self.forget_recent();
        self.keep_snapshots(|state, at| at <= state.end)?;
        if self.producers.unchanged_from > self.end {
            self.replay(self.end, self.end)?;
        }
        Ok(())
    }

    /// Newest first, so that a crash leaves no hole.
    pub fn drop_segments_after(&mut self, index: usize) -> Result<(), LogError> {
        while self.segments.len() > index + 1 {
            self.active().delete()?;
            self.segments.pop();
        }
        Ok(())
    }

    /// Deletes everything, and goes on from `start`.
    pub fn restart_at(&mut self, start: Offset) -> Result<(), LogError> {
        self.keep_snapshots(|_, _| false)?;
        for segment in self.segments.iter_mut().rev() {
            segment.delete()?;
        }
        let segments = vec![Segment::create(&self.dir, start, "", self.format())?];
        *self = Self {
            topic_id: self.topic_id,
            settings: self.settings.clone(),
            saved_epochs: self.saved_epochs.clone(),
            unsynced: std::mem::take(&mut self.unsynced),
            ..Self::new(self.dir.clone(), segments, self.version)
        };
        Ok(())
    }

    pub fn advance_start(&mut self, start: Offset) {
        self.start = self.start.max(start);
        self.high_watermark = self.high_watermark.max(self.start);
        self.epochs.advance_start(self.start);
    }
}
