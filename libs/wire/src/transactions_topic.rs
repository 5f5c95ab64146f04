//! The keys and values of `__transaction_state`.
//!
//! Keys have version 0. Values are written in version 0, as by every Kafka that uses ZooKeeper, and read in the
//! flexible version 1 too.

use std::collections::BTreeSet;

use bytes::Bytes;

use crate::fields::{EntryError, Reader, Writer};
use crate::ids::{ProducerId, ProducerIdAndEpoch, Timestamp, Topic, TopicPartition};

/// The variants are named and numbered as in Kafka, which never stores its other two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Empty = 0,
    Ongoing = 1,
    PrepareCommit = 2,
    PrepareAbort = 3,
    CompleteCommit = 4,
    CompleteAbort = 5,
}

impl State {
    pub const ALL: [Self; 6] = [
        Self::Empty,
        Self::Ongoing,
        Self::PrepareCommit,
        Self::PrepareAbort,
        Self::CompleteCommit,
        Self::CompleteAbort,
    ];

    /// The outcome is decided, and markers are being written.
    pub fn is_ending(self) -> bool {
        matches!(self, Self::PrepareCommit | Self::PrepareAbort)
    }

    pub fn is_open(self) -> bool {
        self == Self::Ongoing || self.is_ending()
    }
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}

/// A transactional id's producer, and its latest transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    pub producer: ProducerIdAndEpoch,
    pub timeout_ms: i32,
    pub state: State,
    pub partitions: BTreeSet<TopicPartition>,
    pub updated_at: Timestamp,
    pub started_at: Option<Timestamp>,
}

/// One record of the topic. `None` in place of a value is a tombstone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub id: String,
    pub transaction: Option<Transaction>,
}

impl Entry {
    /// `None` for a key of a later version, which Kafka passes over too.
    pub fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Option<Self>, EntryError> {
        let mut key = Reader::new("key", key);
        if key.i16()? != 0 {
            return Ok(None);
        }
        Ok(Some(Self { id: key.text()?, transaction: value.map(Transaction::decode).transpose()? }))
    }

    pub fn encode(&self) -> Result<(Bytes, Option<Bytes>), EntryError> {
        let mut key = Writer::new(0);
        key.text(&self.id)?;
        Ok((key.finish(), self.transaction.as_ref().map(Transaction::encode).transpose()?))
    }
}

impl Transaction {
    fn decode(bytes: &[u8]) -> Result<Self, EntryError> {
        const WHAT: &str = "transaction";
        let mut value = Reader::new(WHAT, bytes);
        value.value_version(1)?;
        let producer = ProducerIdAndEpoch { id: ProducerId(value.i64()?), epoch: value.i16()? };
        let timeout_ms = value.i32()?;
        let state = *State::ALL.get(usize::from(value.u8()?)).ok_or(EntryError::Damaged(WHAT))?;
        let topics = value.array(|value| {
            let topic = Topic::new(&value.text()?).map_err(|_| EntryError::Damaged(WHAT))?;
            let partitions = value.array(|value| Ok(topic.partition(value.i32()?)))?;
            value.skip_tags().map(|()| partitions)
        })?;
        let (updated_at, started_at) = (Timestamp(value.i64()?), Timestamp::from_wire(value.i64()?));
        let partitions = topics.into_iter().flatten().collect();
        Ok(Self { producer, timeout_ms, state, partitions, updated_at, started_at })
    }

    fn encode(&self) -> Result<Bytes, EntryError> {
        let mut value = Writer::new(0);
        value.i64(self.producer.id.0).i16(self.producer.epoch).i32(self.timeout_ms).u8(self.state as u8);
        let topics = TopicPartition::by_topic(&self.partitions);
        if self.state == State::Empty {
            value.i32(-1);
        } else {
            value.count(topics.len())?;
            for (topic, numbers) in topics {
                value.text(topic.as_str())?.count(numbers.len())?;
                numbers.into_iter().for_each(|number| _ = value.i32(number));
            }
        }
        value.i64(self.updated_at.0).i64(Timestamp::to_wire(self.started_at));
        Ok(value.finish())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_versions_are_read_and_no_part_of_a_value_is() {
        let transaction = Transaction {
            producer: ProducerIdAndEpoch { id: ProducerId(7), epoch: 2 },
            timeout_ms: 9,
            state: State::Ongoing,
            partitions: [Topic::new("t").unwrap().partition(3)].into(),
            updated_at: Timestamp(5),
            started_at: Some(Timestamp(4)),
        };
        let entry = Entry { id: "x".into(), transaction: Some(transaction) };
        let (key, Some(value)) = entry.encode().unwrap() else { panic!() };
        assert_eq!(&key[..], b"\0\0\0\x01x");
        let (head, times) = (&value[2..17], &value[value.len() - 16..]);
        let flexible = [b"\0\x01", head, b"\x02\x02t\x02\0\0\0\x03\0", times, b"\0"].concat();
        for value in [&value[..], &flexible] {
            assert_eq!(Entry::decode(&key, Some(value)), Ok(Some(entry.clone())));
        }
        assert!((0..value.len()).all(|cut| Entry::decode(&key, Some(&value[..cut])).is_err()));
        assert_eq!(Entry::decode(b"\0\x01", None), Ok(None));
    }
}
