//! What clients were told, checked against what the logs hold in the end.

use std::collections::{BTreeMap, BTreeSet};

use ottla_tests::{Acked, Consumed, Record};
use ottla_wire::records::batches;

/// Producer `n` sends the numbers from `n * PER_PRODUCER` on, in order.
pub const PER_PRODUCER: u64 = 1_000_000_000;

/// The numbers in each partition, by offset.
pub struct Logs(pub Vec<Vec<u64>>);

#[derive(Debug, PartialEq, Eq)]
pub enum Breach {
    Lost(u64),
    Doubled(u64),
    Reordered(u64),
    /// A consumer was shown something that the log does not hold at that offset.
    DirtyRead(u64),
    Unread(u64),
}

pub fn numbers_in(stored: &[u8]) -> Vec<u64> {
    let mut numbers = Vec::new();
    for batch in batches(stored).map(Result::unwrap) {
        batch.verify().unwrap();
        for record in batch.records().unwrap().iter().map(Result::unwrap) {
            assert_eq!(record.offset.0, numbers.len() as i64, "the log has a hole");
            numbers.push(str::from_utf8(record.value.unwrap()).unwrap().parse().unwrap());
        }
    }
    numbers
}

impl Logs {
    fn holds(&self, record: &Record, offset: i64) -> bool {
        self.0[record.partition as usize].get(offset as usize) == Some(&record.number())
    }

    /// A record whose write failed may be missing, or arrive late; no other may.
    pub fn breaches(&self, acked: &[Acked], consumers: &[&[Consumed]]) -> Vec<Breach> {
        // A batch whose answer was lost may get no offset, once later ones have been acknowledged.
        let is_kept = |Acked { record, offset }: &&Acked| match offset {
            Some(offset) => self.holds(record, *offset),
            None => self.0[record.partition as usize].contains(&record.number()),
        };
        let lost = acked.iter().filter(|acked| !is_kept(acked));
        let mut breaches: Vec<_> = lost.map(|acked| Breach::Lost(acked.record.number())).collect();
        let acked: BTreeSet<u64> = acked.iter().map(|acked| acked.record.number()).collect();
        let mut all = BTreeSet::new();
        for log in &self.0 {
            let mut latest = BTreeMap::new();
            for &number in log {
                if !all.insert(number) {
                    breaches.push(Breach::Doubled(number));
                } else if acked.contains(&number)
                    && latest.insert(number / PER_PRODUCER, number) > Some(number)
                {
                    breaches.push(Breach::Reordered(number));
                }
            }
        }
        for consumed in consumers {
            let dirty = consumed.iter().filter(|read| !self.holds(&read.record, read.offset));
            breaches.extend(dirty.map(|read| Breach::DirtyRead(read.record.number())));
            let read: BTreeSet<u64> = consumed.iter().map(|read| read.record.number()).collect();
            breaches.extend(acked.difference(&read).map(|&number| Breach::Unread(number)));
        }
        breaches
    }
}

#[test]
fn the_check_notices_each_kind_of_breach() {
    let acked =
        [0, 1].map(|number| Acked { record: Record::numbered(number, 1), offset: Some(number as i64) });
    let read = |offset, number| Consumed { topic: "t".into(), offset, record: Record::numbered(number, 1) };
    let check = |log: &[u64], consumers: &[&[Consumed]]| Logs(vec![log.into()]).breaches(&acked, consumers);
    assert_eq!(check(&[0, 1, 7], &[&[read(0, 0), read(1, 1)]]), []);
    assert_eq!(check(&[0], &[]), [Breach::Lost(1)]);
    assert_eq!(check(&[0, 1, 1], &[]), [Breach::Doubled(1)]);
    assert!(check(&[1, 0], &[]).contains(&Breach::Reordered(0)));
    assert_eq!(check(&[0, 1], &[&[read(0, 0), read(1, 7)]]), [Breach::DirtyRead(7), Breach::Unread(1)]);
}
