//! Deleting a log's oldest segments, by age, by size, and below its start.

use std::collections::BTreeSet;
use std::time::Duration;

use ottla_wire::ids::{Offset, Timestamp};

use super::files::{self, SNAPSHOT};
use super::segment::Segment;
use super::state::State;
use super::{Log, LogError};

pub(super) fn before(now: Timestamp, age: Duration) -> Timestamp {
    Timestamp(now.0.saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX)))
}

impl State {
    /// How many segments at the start have had their time. Only committed records ever go.
    pub(super) fn expired_segments(&self, now: Timestamp) -> Result<usize, LogError> {
        let settings = &self.settings;
        let oldest = settings.retention.filter(|_| settings.delete).map(|age| before(now, age));
        let most_bytes = settings.retention_bytes.filter(|_| settings.delete);
        let mut size: u64 = self.segments.iter().map(|segment| segment.size).sum();
        for (index, segment) in self.segments.iter().enumerate() {
            let (end, is_last) = (self.end_of_segment(index), index + 1 == self.segments.len());
            size -= segment.size;
            if end > self.high_watermark || (is_last && segment.size == 0) {
                return Ok(index);
            }
            let too_old = |oldest| Ok::<_, LogError>(segment.size == 0 || segment.age_mark()? < oldest);
            if !(end <= self.start
                || most_bytes.is_some_and(|most| size >= most)
                || oldest.map_or(Ok(false), too_old)?)
            {
                return Ok(index);
            }
        }
        Ok(self.segments.len())
    }
}

impl Log {
    /// Applies retention, and lets go of what an idle log need not hold.
    pub(super) fn trim(&self, now: Timestamp, producer_expiration: Duration) -> Result<(), LogError> {
        let _files = self.files.lock();
        let (expired, snapshots): (Vec<Segment>, Vec<_>) = self.with_state(|state| {
            let count = state.expired_segments(now)?;
            if count == state.segments.len() {
                state.roll(state.end, now)?;
                self.schedule_flush(state);
            }
            let expired = state.segments.drain(..count).collect();
            state.advance_start(state.segments[0].base);
            self.publish(state);
            let is_kept = |at: &Offset| {
                state.segments[state.holding(*at)].base == *at || state.snapshots.last() == Some(at)
            };
            let needless: BTreeSet<_>;
            (state.snapshots, needless) = state.snapshots.iter().copied().partition(is_kept);
            state.producers.expire(now, producer_expiration);
            state.forget_recent();
            state.segments.iter_mut().for_each(Segment::close_file);
            Ok((
                expired,
                needless.into_iter().map(|at| files::numbered(&state.dir, at, SNAPSHOT, "")).collect(),
            ))
        })?;
        snapshots.iter().try_for_each(|path| files::remove(path)).map_err(|error| self.failed(error))?;
        if !expired.is_empty() {
            let (count, start) = (expired.len(), self.offsets().start);
            tracing::info!(
                "{}: deleting {count} segment(s); the log starts at offset {start}",
                self.partition()
            );
        }
        // Oldest first, so that a crash leaves no hole.
        expired
            .into_iter()
            .try_for_each(|mut segment| segment.delete().map(drop))
            .map_err(|error| self.failed(error))
    }
}
