//! One pass over the partitions of a fetch: file ranges where possible, converted bytes where not.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use kafka_protocol::ResponseError;
use ottla_wire::ids::{BrokerId, LeaderEpoch, Offset};
use ottla_wire::records::{Contents, DownConverter, LIGHT_BYTES};

use super::convert::{Cache, Conversions};
use super::messages::{Answer, Asked, Records};
use crate::log::{LogError, Oversize};
use crate::replica::machine::FollowerFetch;
use crate::replica::{Alarm, Audience, Partition, Reader, Reading, Throttles};

/// Converted records in one response, unless a single partition's limit is higher.
const CONVERTED_PER_RESPONSE: usize = 8 << 20;

/// What a throttle or a quota has to do with a partition.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Limit {
    Free,
    /// Its bytes count, but commits wait for this follower, and so it is never held back.
    Counted,
    Held,
}

#[derive(Clone)]
pub(super) struct Wanted {
    pub limit: Limit,
    pub partition: Result<Arc<Partition>, ResponseError>,
    slot: usize,
    /// False for a follower that has yet to join the ISR, which takes a fetch.
    may_rest: bool,
    offset: Offset,
    epoch: Option<LeaderEpoch>,
    max_bytes: usize,
    diverging: Option<(LeaderEpoch, Offset)>,
}

impl Wanted {
    /// Tells the leader of a follower's progress. `follower` comes with whether it may join the ISR.
    pub fn new(
        asked: &Asked,
        partition: Result<Arc<Partition>, ResponseError>,
        follower: Option<(BrokerId, bool)>,
        throttles: Option<&Throttles>,
    ) -> Self {
        let &Asked { offset, epoch, max_bytes, slot, .. } = asked;
        let (mut diverging, mut may_rest) = (None, follower.is_none());
        let mut limit = if follower.is_some() { Limit::Free } else { Limit::Held };
        let partition = partition.and_then(|partition| {
            if let Some(last) = asked.last_fetched_epoch {
                diverging = partition.divergence(epoch, last, offset, follower.is_none())?;
            }
            if let Some((id, may_join)) = follower.filter(|_| diverging.is_none()) {
                let fetch = FollowerFetch { follower: id, epoch, start: asked.log_start, offset, may_join };
                let standing = partition.follower_fetched(fetch)?;
                may_rest = standing.is_in_sync;
                if throttles.is_some_and(|it| it.lists_leader(&partition)) {
                    limit = if standing.is_awaited { Limit::Counted } else { Limit::Held };
                }
            }
            Ok(partition)
        });
        Self { limit, partition, slot, may_rest, offset, epoch, max_bytes, diverging }
    }
}

#[derive(Clone)]
pub(super) struct Plan {
    pub wanted: Vec<Wanted>,
    pub reader: Reader,
    pub audience: Audience,
    pub version: i16,
    pub max_bytes: usize,
    /// Partitions that can be held back are read while some of this is left. Each gets its usual share, as a
    /// smaller one would more often end in part of a batch, which is sent twice.
    pub allowance: f64,
    pub cache: Cache,
}

#[derive(Default)]
pub(super) struct Found {
    pub partitions: Vec<Answer>,
    pub bytes: usize,
    /// The reader is not to wait: there is news for it, or more to read than was taken.
    pub is_final: bool,
    pub holds_any: bool,
    /// Of the allowance.
    spent: usize,
    /// What may still be converted without a turn. A consumer at a log's end so causes no change of threads.
    light_bytes: usize,
    /// Set by a pass that met work which its place does not allow. Its answers are then incomplete.
    needs_disk: bool,
    needs_conversion: bool,
}

/// Where a pass runs, which decides what it may do.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    /// On one of the runtime's threads, where nothing may wait.
    Runtime,
    Aside,
    /// Aside, with a turn at converting.
    Converting,
}

type Readings = Vec<Result<Reading, ResponseError>>;

impl Plan {
    /// The alarm rings once there may be more.
    pub async fn read(
        self: &Arc<Self>,
        alarm: &Arc<Alarm>,
        conversions: &Conversions,
        busy_nanos: &AtomicU64,
    ) -> Found {
        let look = |wanted: &Wanted| {
            let partition = wanted.partition.as_ref().map_err(|error| *error)?;
            partition.reading(&self.audience, wanted.epoch, wanted.offset, alarm, wanted.slot)
        };
        let readings: Readings = self.wanted.iter().map(look).collect();
        let mut found = self.pass(&readings, Place::Runtime);
        if found.needs_disk && !found.needs_conversion {
            found = self.pass_aside(readings.clone(), Place::Aside, busy_nanos).await;
        }
        if found.needs_conversion {
            let _turn = conversions.turn().await;
            found = self.pass_aside(readings, Place::Converting, busy_nanos).await;
        }
        found
    }

    async fn pass_aside(self: &Arc<Self>, readings: Readings, place: Place, busy_nanos: &AtomicU64) -> Found {
        let (plan, start) = (self.clone(), Instant::now());
        let found = tokio::task::spawn_blocking(move || plan.pass(&readings, place)).await;
        busy_nanos.fetch_add(start.elapsed().as_nanos() as u64, Ordering::Relaxed);
        found.unwrap_or_else(|_| {
            self.pass(&vec![Err(ResponseError::UnknownServerError); self.wanted.len()], Place::Runtime)
        })
    }

    fn pass(&self, readings: &Readings, place: Place) -> Found {
        let mut found = Found { light_bytes: LIGHT_BYTES, ..Found::default() };
        let mut room = self.max_bytes;
        if place == Place::Converting {
            let largest = self.wanted.iter().map(|wanted| wanted.max_bytes).max().unwrap_or(0);
            room = room.min(CONVERTED_PER_RESPONSE.max(largest));
        }
        for (wanted, reading) in self.wanted.iter().zip(readings) {
            let answer = wanted.partition.as_ref().map_err(|error| *error).and_then(|partition| {
                self.answer(
                    partition,
                    wanted,
                    (*reading)?,
                    room.saturating_sub(found.bytes),
                    place,
                    &mut found,
                )
            });
            let answer = answer.unwrap_or_else(|error| Answer::empty(Err(error)));
            found.is_final |=
                answer.bounds.is_err() || answer.diverging.is_some() || answer.preferred_replica.is_some();
            found.bytes += answer.records.size();
            found.holds_any |= answer.is_held;
            // Below v3 readers never change their order, so the last partitions would starve.
            if wanted.limit == Limit::Held && self.version >= 3 {
                found.spent += answer.records.size();
            }
            found.partitions.push(answer);
            if found.needs_disk || found.needs_conversion {
                break;
            }
        }
        found
    }

    /// `left` is what the response still has room for.
    fn answer(
        &self,
        partition: &Partition,
        wanted: &Wanted,
        Reading { bounds, preferred_replica, has_news }: Reading,
        left: usize,
        place: Place,
        found: &mut Found,
    ) -> Result<Answer, ResponseError> {
        let mut answer =
            Answer { preferred_replica, diverging: wanted.diverging, ..Answer::empty(Ok(bounds)) };
        if answer.preferred_replica.is_some() || answer.diverging.is_some() {
            return Ok(answer);
        }
        if !(bounds.start..=bounds.end).contains(&wanted.offset) {
            return Err(ResponseError::OffsetOutOfRange);
        }
        found.is_final |= has_news;
        answer.rests = wanted.may_rest && bounds.end == wanted.offset && bounds.last_stable == bounds.end;
        let (log, from, upto) = (&partition.log, wanted.offset, bounds.limit(self.reader));
        // Below v3 a part of a message reads as "larger than your limit", so a share is whole or nothing.
        if from >= upto || self.version < 3 && found.bytes > 0 && left < wanted.max_bytes {
            found.is_final |= from < upto;
            return Ok(answer);
        }
        if wanted.limit == Limit::Held && found.spent as f64 >= self.allowance {
            return Ok(Answer { is_held: true, ..answer });
        }
        let may_wait = place != Place::Runtime;
        if !may_wait && !log.read_is_cached(from) {
            found.needs_disk = true;
            return Ok(answer);
        }
        let (max_bytes, oversize) =
            (wanted.max_bytes.min(left), Oversize::for_fetch(self.version, found.bytes == 0));
        let code = |error: LogError| error.code();
        let Some(slice) = log.read(from, upto, max_bytes, oversize).map_err(code)? else { return Ok(answer) };
        found.is_final |= slice.is_in_finished_segment();

        let mut suits = self.reader == Reader::Replica || slice.contents().suits(self.version);
        let is_unknown = !suits && !slice.are_contents_known();
        let has_aborted = self.reader == Reader::ReadCommitted && log.has_aborted_from(from);
        if !may_wait && (is_unknown || has_aborted || suits && !slice.is_cached()) {
            found.needs_disk = true;
            return Ok(answer);
        }
        if is_unknown {
            suits = log.holds_only(&slice, Contents::understood_by(self.version)).map_err(code)?;
        }
        let mut end = upto;
        if suits {
            if !slice.is_cached() {
                // So that sending it does not block the runtime.
                slice.warm().map_err(code)?;
            }
            if has_aborted {
                end = log.end_of(&slice).map_err(code)?;
            }
            answer.records = Records::Stored(slice);
        } else if !partition.settings().down_conversion
            && Contents::understood_by(self.version).format < log.produce_rules().format
        {
            return Err(ResponseError::UnsupportedVersion);
        } else {
            let keep = |conversion, bytes| self.cache.piece(conversion, bytes);
            let converter = DownConverter::new(self.version, from, max_bytes, oversize == Oversize::Whole);
            let converted = if place == Place::Converting {
                Some(log.read_converted(converter, upto, keep).map_err(code)?)
            } else {
                log.convert_if_light(converter, slice, upto, &mut found.light_bytes, keep)
            };
            match converted {
                Some((pieces, next)) => (answer.records, end) = (Records::Converted(pieces), next),
                None => found.needs_conversion = true,
            }
        }
        if self.reader == Reader::ReadCommitted {
            answer.aborted = Some(if has_aborted { log.aborted_between(from, end) } else { Vec::new() });
        }
        Ok(answer)
    }
}
