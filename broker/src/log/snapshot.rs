//! Kafka's `.snapshot` file: the producers' state before the offset in its name.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};
use ottla_wire::ids::{Offset, ProducerId, Timestamp};

use super::producers::{Known, Original, Producers};

const VERSION: i16 = 1;
const CHECKED_FROM: usize = 6;
const ENTRY_BYTES: usize = 46;

/// Kafka writes one entry for each producer, so after a restart it takes a retry of any batch but the
/// last for a gap. We write one for each remembered batch, oldest first; Kafka keeps the last of them.
pub(super) fn encode(producers: &Producers) -> Vec<u8> {
    let mut out = vec![0; CHECKED_FROM + 4];
    for (id, known) in &producers.known {
        let none = known.batches.is_empty().then_some(None);
        for batch in known.batches.iter().map(Some).chain(none) {
            out.put_i64(id.0);
            out.put_i16(known.epoch);
            out.put_i32(batch.map_or(-1, |batch| batch.last_sequence));
            out.put_i64(batch.map_or(-1, |batch| batch.last.0));
            out.put_i32(batch.map_or(0, |batch| (batch.last.0 - batch.first.0) as i32));
            out.put_i64(batch.and_then(|batch| batch.max_timestamp).unwrap_or(known.last_seen).0);
            out.put_i32(known.coordinator_epoch);
            out.put_i64(Offset::to_wire(known.transaction_start));
        }
    }
    let count = (out.len() / ENTRY_BYTES) as u32;
    (&mut out[CHECKED_FROM..]).put_u32(count);
    let crc = crc32c::crc32c(&out[CHECKED_FROM..]);
    let mut head = &mut out[..];
    head.put_i16(VERSION);
    head.put_u32(crc);
    out
}

pub(super) fn decode(mut bytes: &[u8], at: Offset) -> Option<Producers> {
    let sound = bytes.try_get_i16().ok()? == VERSION
        && bytes.try_get_u32().ok()? == crc32c::crc32c(bytes)
        && (bytes.try_get_u32().ok()? as usize).checked_mul(ENTRY_BYTES)? == bytes.len();
    let mut all = BTreeMap::<ProducerId, Known>::new();
    for mut entry in sound.then_some(bytes)?.chunks_exact(ENTRY_BYTES) {
        let (id, epoch) = (ProducerId(entry.get_i64()), entry.get_i16());
        let (last_sequence, last, span) = (entry.get_i32(), entry.get_i64(), entry.get_i32());
        let (timestamp, coordinator_epoch) = (entry.get_i64(), entry.get_i32());
        let mut batches = all.remove(&id).map(|known| known.batches).unwrap_or_default();
        if last >= 0 && last_sequence >= 0 {
            let (first, max_timestamp) =
                (Offset(last.checked_sub(span.into())?), Timestamp::from_wire(timestamp));
            batches.push(Original { first, last: Offset(last), max_timestamp, last_sequence });
        }
        let transaction_start = Offset::from_wire(entry.get_i64());
        all.insert(
            id,
            Known {
                epoch,
                coordinator_epoch,
                batches,
                transaction_start,
                last_marker: None,
                last_seen: Timestamp(timestamp),
            },
        );
    }
    Some(Producers::restored(all, at))
}
