//! One pass over the partitions of a fetch: file ranges where possible, converted bytes where not.

use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::{AbortedTransaction, PartitionData};
use ottla_wire::ids::{LeaderEpoch, Offset};
use ottla_wire::records::Contents;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::api::Piece;
use crate::log::Oversize;
use crate::replica::{Alarm, Bounds, Partition, Reader};

/// Converted records in one response, unless a single partition's limit is higher.
const CONVERTED_PER_RESPONSE: usize = 8 << 20;
/// Converted records in memory at once, over all connections.
const CONVERTED_IN_ALL: usize = 64 << 20;

/// Old consumers wait their turn here, so that any number of them cannot exhaust the memory.
pub struct ConversionBudget(Arc<Semaphore>);

impl Default for ConversionBudget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(CONVERTED_IN_ALL)))
    }
}

#[derive(Clone)]
pub(super) struct Wanted {
    pub partition: Result<Arc<Partition>, ResponseError>,
    pub number: i32,
    pub slot: usize,
    /// False for a follower that has yet to join the ISR, which takes a fetch.
    pub may_rest: bool,
    pub offset: Offset,
    pub epoch: Option<LeaderEpoch>,
    pub max_bytes: usize,
    /// The last epoch that the reader shares with us and its end, if the reader has gone past that.
    pub diverging: Option<(LeaderEpoch, Offset)>,
}

#[derive(Clone)]
pub(super) struct Plan {
    pub wanted: Vec<Wanted>,
    pub reader: Reader,
    pub version: i16,
    pub max_bytes: usize,
}

pub(super) struct Answer {
    pub data: PartitionData,
    pub records: Piece,
    /// Nothing will change here without the alarm ringing.
    pub rests: bool,
}

#[derive(Default)]
pub(super) struct Found {
    pub partitions: Vec<Answer>,
    pub bytes: usize,
    /// Waiting would add nothing: there is an error to report, or more to read than was taken.
    pub is_final: bool,
    pub memory: Option<OwnedSemaphorePermit>,
    /// Set by a pass that met records to convert and had no memory for it.
    needs_conversion: bool,
}

impl Plan {
    /// The alarm rings once there may be more.
    pub async fn read(self: &Arc<Self>, alarm: &Arc<Alarm>, budget: &ConversionBudget) -> Found {
        let look = |wanted: &Wanted| {
            wanted
                .partition
                .as_ref()
                .map_err(|error| *error)?
                .bounds(wanted.epoch, Some((self.reader, alarm, wanted.slot)))
        };
        let bounds: Vec<Result<Bounds, ResponseError>> = self.wanted.iter().map(look).collect();
        let is_cold =
            |(wanted, bounds): (&Wanted, &Result<Bounds, ResponseError>)| match (&wanted.partition, bounds) {
                (Ok(partition), Ok(bounds)) => {
                    wanted.offset < bounds.limit(self.reader) && !partition.log.read_is_cached(wanted.offset)
                }
                _ => false,
            };
        let is_on_disk =
            |answer: &Answer| matches!(&answer.records, Piece::File(slice) if !slice.is_cached());
        let at_once =
            (!self.wanted.iter().zip(&bounds).any(is_cold)).then(|| self.pass(&bounds, None, false));
        let found = match at_once.filter(|found| !found.partitions.iter().any(is_on_disk)) {
            Some(found) => found,
            None => self.pass_aside(bounds.clone(), None).await,
        };
        if !found.needs_conversion {
            return found;
        }
        let (largest, sum) = self
            .wanted
            .iter()
            .fold((0, 0), |(largest, sum), w| (w.max_bytes.max(largest), sum + w.max_bytes));
        let room =
            sum.min(CONVERTED_PER_RESPONSE.max(largest)).min(self.max_bytes).clamp(1, CONVERTED_IN_ALL);
        let mut memory = budget.0.clone().acquire_many_owned(room as u32).await.ok();
        let mut found = self.pass_aside(bounds, Some(room)).await;
        found.memory = memory.as_mut().and_then(|memory| memory.split(found.bytes.min(room)));
        found
    }

    /// A pass off the runtime's threads.
    async fn pass_aside(
        self: &Arc<Self>,
        bounds: Vec<Result<Bounds, ResponseError>>,
        room: Option<usize>,
    ) -> Found {
        let plan = self.clone();
        let found = tokio::task::spawn_blocking(move || plan.pass(&bounds, room, true)).await;
        found.unwrap_or_else(|_| {
            self.pass(&vec![Err(ResponseError::UnknownServerError); self.wanted.len()], None, false)
        })
    }

    /// `room` is the memory that converted records may take.
    fn pass(&self, bounds: &[Result<Bounds, ResponseError>], room: Option<usize>, warm: bool) -> Found {
        let mut found = Found::default();
        for (wanted, bounds) in self.wanted.iter().zip(bounds) {
            let mut data =
                PartitionData::default().with_partition_index(wanted.number).with_aborted_transactions(None);
            let read = wanted.partition.as_ref().map_err(|error| *error).and_then(|partition| {
                self.read_one(partition, wanted, &(*bounds)?, &mut data, &mut found, room)
            });
            let piece = match read.and_then(|piece| if warm { warmed(piece) } else { Ok(piece) }) {
                Ok(piece) => piece,
                Err(error) => {
                    // Old clients do not know this error, and do know to look for another leader.
                    let unknown = error == ResponseError::KafkaStorageError && self.version < 6;
                    let error = if unknown { ResponseError::NotLeaderOrFollower } else { error };
                    data =
                        PartitionData::default().with_partition_index(wanted.number).with_high_watermark(-1);
                    data.error_code = error.code();
                    found.is_final = true;
                    None
                }
            };
            let records = piece.unwrap_or(Piece::Bytes(Bytes::new()));
            found.bytes += records.size();
            let has_all = bounds.is_ok_and(|it| it.end == wanted.offset && it.last_stable == it.end);
            found.partitions.push(Answer { rests: has_all && wanted.may_rest, data, records });
        }
        found
    }

    fn read_one(
        &self,
        partition: &Partition,
        wanted: &Wanted,
        bounds: &Bounds,
        data: &mut PartitionData,
        found: &mut Found,
        room: Option<usize>,
    ) -> Result<Option<Piece>, ResponseError> {
        data.high_watermark = bounds.high_watermark.0;
        data.last_stable_offset = bounds.last_stable.0;
        data.log_start_offset = bounds.start.0;
        if let Some((epoch, end)) = wanted.diverging {
            (data.diverging_epoch.epoch, data.diverging_epoch.end_offset) = (epoch.0, end.0);
            found.is_final = true;
            return Ok(None);
        }
        if !(bounds.start..=bounds.end).contains(&wanted.offset) {
            return Err(ResponseError::OffsetOutOfRange);
        }
        let (log, from, upto) = (&partition.log, wanted.offset, bounds.limit(self.reader));
        let left = room.unwrap_or(self.max_bytes).saturating_sub(found.bytes);
        // Below v3 a part of a message reads as "larger than your limit", so a share is whole or nothing.
        if from >= upto || self.version < 3 && found.bytes > 0 && left < wanted.max_bytes {
            found.is_final |= from < upto;
            return Ok(None);
        }
        let (max_bytes, oversize) =
            (wanted.max_bytes.min(left), Oversize::for_fetch(self.version, found.bytes == 0));

        let Some(slice) = log.read(from, upto, max_bytes, oversize).map_err(|error| error.code())? else {
            return Ok(None);
        };
        found.is_final |= slice.is_in_finished_segment();
        if self.reader == Reader::ReadCommitted {
            let aborted = log.aborted_between(from, upto).into_iter().map(|aborted| {
                AbortedTransaction::default()
                    .with_producer_id(aborted.producer.0.into())
                    .with_first_offset(aborted.first.0)
            });
            data.aborted_transactions = Some(aborted.collect());
        }
        if self.reader == Reader::Replica || slice.contents().suits(self.version) {
            return Ok(Some(Piece::File(slice)));
        }
        // Of a segment from before this start, all that is known is what it may hold.
        let is_older = || Contents::understood_by(self.version).format < log.produce_rules().format;
        if !partition.settings().down_conversion && is_older() {
            return Err(ResponseError::UnsupportedVersion);
        }
        if room.is_none() {
            found.needs_conversion = true;
            return Ok(None);
        }
        let converted = log
            .read_converted(self.version, from, upto, max_bytes, oversize)
            .map_err(|error| error.code())?;
        Ok(Some(Piece::Bytes(converted.bytes)))
    }
}

/// Brings a file range into the page cache, so that sending it does not block the runtime.
fn warmed(piece: Option<Piece>) -> Result<Option<Piece>, ResponseError> {
    if let Some(Piece::File(slice)) = &piece
        && !slice.is_cached()
    {
        slice.warm().map_err(|_| ResponseError::KafkaStorageError)?;
    }
    Ok(piece)
}
