//! Truncating a log's end, or all of it, so that no crash can leave a checkpoint vouching for what is gone.

use std::sync::atomic::Ordering;

use ottla_wire::ids::Offset;

use super::checkpoint::Mark;
use super::files;
use super::read::Seek;
use super::state::State;
use super::{Log, LogError};

impl Log {
    /// Drops every batch that holds `target` or a later offset, and returns the new end.
    /// Waits for the disk if there is anything to drop.
    pub fn truncate_to(&self, target: Offset) -> Result<Offset, LogError> {
        let end = self.with_state(|state| {
            if target >= state.end {
                state.epochs.truncate_to(state.end);
            }
            Ok(state.end)
        })?;
        if target >= end {
            return Ok(end);
        }
        let _files = self.files.lock();
        let (start, index, size, seek) = self.with_state(|state| {
            let index = state.holding(target);
            Ok((
                state.start,
                index,
                state.segments[index].size,
                Seek::start(&mut state.segments[index], target)?,
            ))
        })?;
        let place = seek.finish().and_then(|found| match found {
            Some((mut scan, _)) => Ok((index, scan.position, scan.open(|it| it.first_offset())?.min(target))),
            None => Ok((index, size, target)),
        });
        let place = place.map_err(|error| self.failed(error))?;
        if place.2 < start {
            return self.start_over(start.min(target).max(Offset(0)));
        }
        self.rewrite(place.2, |state| {
            state.truncate(place)?;
            // What is left may end in a gap that compaction made.
            if state.end < state.start { state.restart_at(state.start) } else { Ok(()) }
        })
    }

    /// Drops everything, and goes on from `start`. Waits for the disk.
    pub fn restart_at(&self, start: Offset) -> Result<(), LogError> {
        let _files = self.files.lock();
        self.start_over(start).map(drop)
    }

    fn start_over(&self, start: Offset) -> Result<Offset, LogError> {
        let first = self.with_state(|state| {
            if start < Offset(0) { Err(state.out_of_range(start)) } else { Ok(state.segments[0].base) }
        })?;
        self.lower_marks(&[Mark::Start], start)?;
        self.rewrite(first.min(start), |state| state.restart_at(start))
    }

    /// Changes what the log holds from `from` on. The caller holds `files`.
    fn rewrite(
        &self,
        from: Offset,
        change: impl FnOnce(&mut State) -> Result<(), LogError>,
    ) -> Result<Offset, LogError> {
        // No checkpoint may vouch for offsets that are about to hold other records.
        self.lower_marks(&[Mark::RecoveryPoint, Mark::HighWatermark, Mark::Cleaned], from)?;
        // The disk is waited for with no lock on the state, which only refuses to be read meanwhile.
        let mut draft = self.with_state(|state| {
            files::check_descriptors(&state.dir)?;
            self.truncations.fetch_add(1, Ordering::SeqCst);
            let draft = state.clone();
            state.is_outdated = true;
            Ok(draft)
        })?;
        // Half done, it leaves files and memory apart, so even a passing error is the end of the log.
        change(&mut draft).inspect_err(|error| self.take_offline(error))?;
        let (end, paths) = (draft.end, draft.active().paths());
        let mut state = self.state.lock();
        draft.unsynced.extend(paths.into_iter().chain([draft.dir.to_path_buf()]));
        draft.unsynced.append(&mut state.unsynced);
        (draft.settings, draft.version, draft.topic_id) =
            (state.settings.clone(), state.version, state.topic_id);
        let outdated = std::mem::replace(&mut *state, draft);
        self.publish(&state);
        // In this order, as closing a deleted file is slow.
        drop(state);
        drop(outdated);
        self.sync().map_err(|error| self.failed(error))?;
        Ok(end)
    }

    fn lower_marks(&self, marks: &[Mark], to: Offset) -> Result<(), LogError> {
        for &mark in marks.iter().filter(|&&mark| self.marks.get(mark) > to) {
            self.set_mark(mark, to);
            self.folder().ok_or(LogError::Closed)?.checkpoint(&[mark])?;
        }
        Ok(())
    }
}
