//! The batches that were converted last, so that many consumers at the end of a log cost one conversion.
//!
//! A batch is known by its very bytes, so no truncation or new topic can make an entry wrong.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, LazyLock, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;

use super::batch::V2_ATTRIBUTES_AT;
use crate::version::Format;

const MAX_BYTES: usize = 8 << 20;
/// What an entry takes besides its two forms.
const ENTRY_BYTES: usize = 256;

static RECENT: LazyLock<Mutex<Recent>> = LazyLock::new(Mutex::default);

/// A partition, the format wanted, and a batch's header up to its checksum.
type Key = (u64, Format, [u8; V2_ATTRIBUTES_AT]);

#[derive(Default)]
struct Recent {
    entries: HashMap<Key, Arc<Entry>>,
    /// Those that are done, oldest first, with their sizes.
    order: VecDeque<(Key, usize)>,
    bytes: usize,
}

struct Entry {
    stored: Box<[u8]>,
    converted: OnceLock<Option<Bytes>>,
}

/// Consumers wake together, so those that come while `convert` runs wait for its result.
pub(super) fn converted(
    partition: u64,
    format: Format,
    stored: &[u8],
    convert: impl FnOnce() -> Option<Bytes>,
) -> Option<Bytes> {
    let key = (partition, format, *stored.first_chunk().filter(|_| stored.len() <= MAX_BYTES / 4)?);
    let new = || Arc::new(Entry { stored: stored.into(), converted: OnceLock::new() });
    let entry = Some(RECENT.lock().entries.entry(key).or_insert_with(new).clone());
    let convert = || {
        let converted = convert();
        RECENT.lock().count(key, ENTRY_BYTES + stored.len() + converted.as_ref().map_or(0, Bytes::len));
        converted
    };
    entry.filter(|entry| *entry.stored == *stored)?.converted.get_or_init(convert).clone()
}

impl Recent {
    fn count(&mut self, key: Key, size: usize) {
        self.order.push_back((key, size));
        self.bytes += size;
        while self.bytes > MAX_BYTES
            && let Some((oldest, size)) = self.order.pop_front()
        {
            self.entries.remove(&oldest);
            self.bytes -= size;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_converted_once_until_it_makes_room_and_a_look_alike_gets_nothing() {
        let batch = |number: u8| vec![number; 1 << 20];
        let ask =
            |stored: &[u8], result: &'static str| converted(7, Format::V0, stored, || Some(result.into()));
        assert_eq!(ask(&batch(0), "first").unwrap(), "first");
        assert_eq!(ask(&[&batch(0)[1..], &[9]].concat(), "other"), None);
        assert_eq!(ask(&batch(0), "second").unwrap(), "first");
        (1..=8).for_each(|number| drop(ask(&batch(number), "")));
        assert_eq!(ask(&batch(0), "third").unwrap(), "third");
    }
}
