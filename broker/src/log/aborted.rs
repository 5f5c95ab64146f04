//! Kafka's `.txnindex` file: the transactions that a segment's markers abort.

use bytes::{Buf, BufMut};
use ottla_wire::ids::{Offset, ProducerId};

pub(super) const ENTRY_BYTES: usize = 34;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aborted {
    pub producer: ProducerId,
    pub first: Offset,
    /// The marker's offset.
    pub last: Offset,
    /// Every transaction that starts below this had ended by then.
    pub(super) stable: Offset,
}

pub(super) fn encode(entries: &[Aborted]) -> Vec<u8> {
    let mut out = Vec::with_capacity(entries.len() * ENTRY_BYTES);
    for entry in entries {
        out.put_i16(0);
        [entry.producer.0, entry.first.0, entry.last.0, entry.stable.0].iter().for_each(|&n| out.put_i64(n));
    }
    out
}

/// `None` if the file is damaged.
pub(super) fn decode(bytes: &[u8], base: Offset) -> Option<Vec<Aborted>> {
    let decode_one = |mut entry: &[u8]| {
        (entry.len() == ENTRY_BYTES && entry.get_i16() == 0).then_some(())?;
        let producer = ProducerId(entry.get_i64());
        let [first, last, stable] = [(); 3].map(|()| Offset(entry.get_i64()));
        (first < last && base <= last).then_some(Aborted { producer, first, last, stable })
    };
    bytes.chunks(ENTRY_BYTES).map(decode_one).collect()
}
