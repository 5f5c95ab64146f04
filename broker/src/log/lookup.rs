//! Finding offsets by time. All of it waits for the disk.

use ottla_wire::ids::{LeaderEpoch, Offset, Timestamp};
use ottla_wire::records::Batch;

use super::read::Seek;
use super::{Log, LogError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub epoch: Option<LeaderEpoch>,
}

/// Where ListOffsets v0 starts its list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Before {
    Latest,
    Earliest,
    Time(Timestamp),
}

impl Log {
    /// The first record whose timestamp is `target` or later. It may lie above the high watermark.
    pub fn find_timestamp(&self, target: Timestamp) -> Result<Option<Found>, LogError> {
        self.unless_truncated(|| {
            let mut from = Offset(0);
            loop {
                let candidate = self.with_state(|state| {
                    from = from.max(state.start);
                    let has_it =
                        |&index: &usize| state.segments[index].newest.is_some_and(|(at, _)| at >= target);
                    let index =
                        (state.holding(from)..state.segments.len()).find(has_it).filter(|_| from < state.end);
                    index
                        .map(|index| {
                            Ok((state.segments[index].base, state.segments[index].offset_floor(target)?))
                        })
                        .transpose()
                })?;
                let Some((base, floor)) = candidate else { return Ok(None) };
                from = from.max(Offset(
                    base.0.saturating_add(floor.finish()?.map_or(0, |entry| entry.value.into())),
                ));
                let start = self.offsets().start;
                let mut found = None;
                from = self.walk_segment(from, |scan, header| {
                    if header.max_timestamp >= Some(target) {
                        found = scan.open(|batch| first_at(&batch, target, start))?;
                    }
                    Ok(found.is_none())
                })?;
                if found.is_some() {
                    return Ok(found);
                }
            }
        })
    }

    /// The first record with the largest timestamp.
    pub fn max_timestamp(&self) -> Result<Option<Found>, LogError> {
        let (start, straddling, mut largest) = self.with_state(|state| {
            let mut newest =
                state.segments[state.holding(state.start)..].iter().filter_map(|segment| segment.newest);
            let straddling = newest.clone().any(|(_, offset)| offset < state.start);
            let largest =
                newest.by_ref().filter(|&(_, offset)| offset >= state.start).map(|(at, _)| at).max();
            Ok((state.start, straddling, largest))
        })?;
        // The first segment's newest record has been deleted, so its runner-up is unknown.
        if straddling {
            largest = self.unless_truncated(|| {
                let mut largest = largest;
                self.walk_segment(start, |_, header| {
                    largest = largest.max(header.max_timestamp);
                    Ok(true)
                })?;
                Ok(largest)
            })?;
        }
        largest.map_or(Ok(None), |largest| self.find_timestamp(largest))
    }

    /// ListOffsets v0: `end`, then the starts of segments, newest first, from the last one that was
    /// written before the time. Consumers pass the high watermark as `end`.
    pub fn offsets_before(&self, before: Before, most: usize, end: Offset) -> Result<Vec<Offset>, LogError> {
        self.with_state(|state| {
            let mut offsets = Vec::new();
            for segment in &state.segments[state.holding(state.start)..] {
                if !matches!(before, Before::Time(time) if segment.modified()? > time) {
                    offsets.push(segment.base.max(state.start).min(end));
                }
            }
            match before {
                Before::Earliest => offsets.truncate(1),
                Before::Time(time) if time < Timestamp::now() => {}
                Before::Time(_) | Before::Latest => offsets.push(end),
            }
            offsets.dedup();
            Ok(offsets.into_iter().rev().take(most).collect())
        })
    }

    /// Visits the batches of one segment from `from` on while `visit` says so. Returns the segment's end.
    fn walk_segment(
        &self,
        from: Offset,
        mut visit: impl FnMut(&mut super::scan::Scan, &ottla_wire::records::BatchHeader) -> Result<bool, LogError>,
    ) -> Result<Offset, LogError> {
        let (seek, end) = self.with_state(|state| {
            let index = state.holding(from);
            Ok((Seek::start(&mut state.segments[index], from)?, state.end_of_segment(index)))
        })?;
        if let Some((mut scan, first)) = seek.finish()? {
            let mut current = Some(first);
            while let Some(header) = current
                && visit(&mut scan, &header)?
            {
                current = scan.next()?;
            }
        }
        Ok(end)
    }
}

fn first_at(
    batch: &Batch<'_>,
    target: Timestamp,
    start: Offset,
) -> Result<Option<Found>, ottla_wire::records::RecordError> {
    for record in batch.records()?.iter() {
        let record = record?;
        if let Some(timestamp) = record.timestamp.filter(|&at| at >= target && record.offset >= start) {
            return Ok(Some(Found { offset: record.offset, timestamp, epoch: batch.header.leader_epoch }));
        }
    }
    Ok(None)
}
