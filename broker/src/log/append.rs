//! Appending to a log: a producer's records as the leader, and a leader's batches as a follower.

use std::time::Duration;

use ottla_wire::ids::{LeaderEpoch, Offset, Timestamp};
use ottla_wire::records::{BatchHeader, Codec, Prepared, ProduceRules, Producer, TimestampType, batches};
use ottla_wire::since;

use super::{ActiveProducer, Duplicate, Log, LogError, Offsets, Opening};
use crate::config::Compression;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Appended {
    /// `None` for a duplicate whose place is forgotten.
    pub first: Option<Offset>,
    /// The records are committed once the high watermark reaches this.
    pub next: Offset,
    pub append_time: Option<Timestamp>,
    /// Nothing was written, and the offsets are those of the first time.
    pub duplicate: bool,
}

impl Log {
    /// What to [`prepare`](ottla_wire::records::prepare) records by.
    pub fn produce_rules(&self) -> ProduceRules {
        let state = self.state.lock();
        let settings = &state.settings;
        let millis =
            |limit: Option<Duration>| limit.and_then(|d| d.as_millis().try_into().ok()).unwrap_or(i64::MAX);
        ProduceRules {
            format: state.format(),
            zstd: state.version.protocol >= since::ZSTD,
            codec: match settings.compression {
                Compression::Producer => None,
                Compression::Uncompressed => Some(Codec::None),
                Compression::Gzip => Some(Codec::Gzip),
                Compression::Snappy => Some(Codec::Snappy),
                Compression::Lz4 => Some(Codec::Lz4),
                Compression::Zstd => Some(Codec::Zstd),
            },
            max_batch_bytes: settings.max_message_bytes,
            compacted: settings.compact,
            timestamp_type: if settings.log_append_time {
                TimestampType::LogAppendTime
            } else {
                TimestampType::CreateTime
            },
            timestamp_before_max_ms: millis(settings.timestamp_before_max),
            timestamp_after_max_ms: millis(settings.timestamp_after_max),
        }
    }

    /// Appends as the leader. See [`Self::flush_is_due`] before acknowledging.
    pub fn append(&self, records: Prepared, epoch: LeaderEpoch) -> Result<Appended, LogError> {
        let (now, size, append_time) = (Timestamp::now(), records.size(), records.append_time());
        let marker = records.marker();
        self.with_state(|state| {
            if size > state.settings.segment_bytes as usize && marker.is_none() {
                return Err(LogError::LargerThanSegment { size, limit: state.settings.segment_bytes });
            }
            if let Some(duplicate) =
                records.headers().next().map_or(Ok(None), |h| state.producers.check(&h, marker))?
            {
                let (first, next, append_time) = match duplicate {
                    Duplicate::Of(it) => (Some(it.first), it.last.next(), append_time.and(it.max_timestamp)),
                    Duplicate::Below(next) => (None, next, None),
                };
                return Ok(Appended { first, next, append_time, duplicate: true });
            }
            let first = state.end;
            let stamped = records.stamp(first, epoch)?;
            if let Some(last) = stamped.headers().last() {
                state.make_room(size, first, &last, now)?;
            }
            state.active().write(stamped.pieces())?;
            stamped.headers().for_each(|header| state.track(&header, marker, now));
            self.schedule_flush(state);
            Ok(Appended { first: Some(first), next: state.end, append_time, duplicate: false })
        })
    }

    /// See [`super::Producers::offer`].
    pub fn offer(&self, producer: Producer) -> Opening {
        self.state.lock().producers.offer(producer, Timestamp::now())
    }

    pub fn has_ended_since(&self, opening: Opening) -> bool {
        self.state.lock().producers.has_ended_since(opening)
    }

    pub fn active_producers(&self) -> Vec<ActiveProducer> {
        self.state.lock().producers.active()
    }

    /// Whether [`Self::append_replicated`] may have to restart the log, and so wait for the disk.
    pub fn may_restart_on_append(&self) -> bool {
        let state = self.state.lock();
        state.start == state.end && state.end > Offset(0)
    }

    /// Appends a leader's batches as they are, but for one that is cut short at the end. Returns the log's end.
    pub fn append_replicated(&self, bytes: &[u8]) -> Result<Offset, LogError> {
        let mut checked = Vec::new();
        let mut first = None;
        for batch in batches(bytes) {
            let batch = batch?;
            batch.verify()?;
            match checked.last().map(|(header, _): &(BatchHeader, _)| header.next_offset()) {
                None => first = Some(batch.first_offset()?),
                Some(end) if batch.header.base_offset < end => {
                    return Err(LogError::Overlap { found: batch.header.base_offset, end });
                }
                Some(_) => {}
            }
            checked.push((batch.header, batch.marker()?));
        }
        let Offsets { start, end, .. } = self.offsets();
        let Some(first) = first else { return Ok(end) };
        // A leader whose log starts in the middle of a batch sends all of that batch.
        if start == end && (Offset(0)..end).contains(&first) && checked[0].0.last_offset >= end {
            self.restart_at(first)?;
        }
        let now = Timestamp::now();
        self.with_state(|state| {
            if first < state.end {
                return Err(LogError::Overlap { found: first, end: state.end });
            }
            let (mut bytes, mut rest) = (bytes, &checked[..]);
            while let Some((head, _)) = rest.first() {
                // A wrapper does not say where it starts, only that it is not below the end.
                let base = if head.is_wrapper() { state.end.max(first) } else { head.base_offset };
                state.make_room(head.size, base, head, now)?;
                let (mut count, mut size) = (1, head.size);
                while let Some((next, _)) = rest.get(count)
                    && state.fits(size + next.size, next.last_offset)
                    && size + next.size <= state.settings.segment_bytes as usize
                {
                    (count, size) = (count + 1, size + next.size);
                }
                state.active().write([&bytes[..size], &[]])?;
                rest[..count].iter().for_each(|(header, marker)| state.track(header, *marker, now));
                (bytes, rest) = (&bytes[size..], &rest[count..]);
            }
            self.schedule_flush(state);
            Ok(state.end)
        })
    }
}
