//! Retention for logs that are not open. It writes no data, so it works where not even a checkpoint fits.

use std::collections::BTreeSet;
use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ottla_wire::ids::{Offset, Timestamp, Topic, TopicPartition};
use ottla_wire::version::ClusterVersion;
use tracing::warn;

use super::checkpoint::{self, Mark};
use super::error::Doing;
use super::files::{self, SNAPSHOT};
use super::log_dir::TRASH_SUFFIX;
use super::segment::Segment;
use super::state::State;
use super::{LogError, leftovers};
use crate::config::TopicSettings;

/// With less room than this, recovery may not fit, or the first writes would stop the broker before retention runs.
const LEAST_FREE_BYTES: u64 = 64 << 20;

/// A log directory with little or no room.
pub struct FullDisk {
    pub(super) dir: PathBuf,
    pub(super) names: Vec<String>,
}

impl FullDisk {
    /// `None` if there is room, or if the directory has some other fault.
    pub fn at(dir: &Path) -> Option<Self> {
        let disk = rustix::fs::statvfs(dir).ok()?;
        // Only a write shows a quota, or a want of inodes.
        let refuses_a_write = || {
            let written = tempfile::tempfile_in(dir).and_then(|mut file| file.write_all(&[0; 4096]));
            written
                .is_err_and(|error| matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
        };
        let is_full = disk.f_bavail.saturating_mul(disk.f_frsize) < LEAST_FREE_BYTES || refuses_a_write();
        Some(Self { dir: is_full.then(|| dir.into())?, names: files::names_in(dir).ok()? })
    }

    pub fn topics(&self) -> BTreeSet<Topic> {
        self.partitions().map(|partition| partition.topic).collect()
    }

    fn partitions(&self) -> impl Iterator<Item = TopicPartition> {
        self.names.iter().filter_map(|name| files::parse_partition(name))
    }

    /// Deletes what retention would, and what is left of deleted topics. A log with a fault is left to the start.
    pub fn free_expired(
        &self,
        settings_of: impl Fn(&Topic) -> Option<Arc<TopicSettings>>,
        version: ClusterVersion,
        now: Timestamp,
    ) {
        let marks = |mark: Mark| checkpoint::read_offsets(&self.dir.join(mark.file())).unwrap_or_default();
        let (committed, synced) = (marks(Mark::HighWatermark), marks(Mark::RecoveryPoint));
        let mut freed = 0;
        for trash in
            self.names.iter().filter(|name| name.ends_with(TRASH_SUFFIX)).map(|name| self.dir.join(name))
        {
            if let Err(error) = fs::remove_dir_all(&trash).doing("delete", &trash) {
                warn!("{error}");
            }
        }
        for partition in self.partitions() {
            let Some(settings) = settings_of(&partition.topic).filter(|it| it.delete) else { continue };
            let mut state = State::new(self.dir.join(partition.to_string()).into(), Vec::new(), version);
            state.settings = settings;
            state.high_watermark = committed.get(&partition).copied().unwrap_or(Offset(0));
            match free(state, synced.get(&partition).copied().unwrap_or(Offset(0)), now) {
                Ok(bytes) => freed += bytes,
                Err(error) => warn!("{partition}: retention must wait for the start: {error}"),
            }
        }
        let advice = if freed == 0 { "; to make room, shorten a retention and start again" } else { "" };
        warn!(
            "the disk of {} is full or nearly so, and retention has freed {freed} bytes{advice}",
            self.dir.display()
        );
    }
}

/// Gives the bytes that were deleted.
fn free(mut state: State, synced: Offset, now: Timestamp) -> Result<u64, LogError> {
    let listing = leftovers::tidy(&state.dir)?;
    let bases: Vec<Offset> = listing.segments.into_iter().collect();
    for (index, &base) in bases.iter().enumerate() {
        let mut segment = Segment::blank(&state.dir, base, "");
        let has_indexes = segment.load()? && bases.get(index + 1).is_some_and(|next| *next <= synced);
        if !has_indexes && read_through(&mut segment).map(|end| state.end = end).is_err() {
            // Recovery will say what is wrong. Until then nothing from here on is deleted.
            state.high_watermark = state.high_watermark.min(base);
            state.end = base.next();
        }
        segment.close_file();
        state.segments.push(segment);
    }
    let count = state.expired_segments(now)?;
    if count == 0 {
        return Ok(0);
    }
    let start = bases.get(count).copied().unwrap_or(state.end);
    for &snapshot in listing.snapshots.range(..start) {
        files::remove(&files::numbered(&state.dir, snapshot, SNAPSHOT, ""))?;
    }
    let (mut freed, format) = (0, state.format());
    // Oldest first, so that a crash leaves no hole.
    for (index, mut segment) in state.segments.drain(..count).enumerate() {
        if index + 1 == bases.len() {
            // Its name keeps the log's end.
            Segment::create(&state.dir, start, "", format)?;
            files::sync(&state.dir)?;
        }
        segment.delete()?;
        freed += segment.size;
    }
    Ok(freed)
}

/// Finds the newest time of a segment whose indexes may be behind, and gives its end.
fn read_through(segment: &mut Segment) -> Result<Offset, LogError> {
    let (mut scan, mut end) = (segment.scan(0)?, segment.base);
    while let Some(header) = scan.next()? {
        segment.newest = segment.newest.max(header.max_timestamp.map(|time| (time, header.last_offset)));
        end = header.next_offset();
    }
    Ok(end)
}
