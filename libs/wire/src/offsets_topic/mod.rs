//! The keys and values of `__consumer_offsets`, in every version.
//!
//! | What | Versions | Written from |
//! |---|---|---|
//! | Offset key | 0, 1 (the same layout) | 0.8.2, 0.9 |
//! | Offset value | 0, 1 (an expiry), 2 (none), 3 (a leader epoch), 4 (flexible) | 0.8.2, 0.9, never, 2.1, never |
//! | Group key | 2 | 0.9 |
//! | Group value | 0, 1 (rebalance timeouts), 2 (a time), 3 (instance ids), 4 (flexible) | 0.9, 0.10.1, 2.1, 2.3, never |

mod commit;
pub mod consumer_protocol;
mod group;
#[cfg(test)]
mod tests;

use bytes::Bytes;

pub use crate::fields::{EntryError, MAX_TEXT_BYTES};
pub use commit::Commit;
pub use group::{GroupRecord, MemberRecord};

use crate::fields::{Reader, Writer};
use crate::ids::{Topic, TopicPartition};
use crate::since;
use crate::version::ClusterVersion;

const GROUP_KEY: i16 = 2;

/// One record of the offsets topic. `None` in place of a value is a tombstone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    Offset { group: String, partition: TopicPartition, commit: Option<Commit> },
    Group { group: String, record: Option<GroupRecord> },
}

impl Entry {
    /// `None` for a record that says nothing about a classic group: the keys of Kafka 4's newer kinds
    /// of group, and offsets that old brokers stored for names that no topic can have.
    pub fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Option<Self>, EntryError> {
        let mut key = Reader::new("key", key);
        match key.i16()? {
            0 | 1 => {
                let (group, topic, partition) = (key.text()?, key.text()?, key.i32()?);
                let commit = value.map(Commit::decode).transpose()?;
                let topic = Topic::new(&topic).ok();
                Ok(topic.map(|topic| Self::Offset { group, partition: topic.partition(partition), commit }))
            }
            GROUP_KEY => Ok(Some(Self::Group {
                group: key.text()?,
                record: value.map(GroupRecord::decode).transpose()?,
            })),
            _ => Ok(None),
        }
    }

    /// The key and the value, or `None` for a group at 0.8, which would not load a log that held one.
    pub fn encode(&self, cluster: ClusterVersion) -> Result<Option<(Bytes, Option<Bytes>)>, EntryError> {
        let before_groups = cluster.protocol < since::GROUP_RECORDS;
        let (key, value) = match self {
            Self::Offset { group, partition, commit } => {
                let mut key = Writer::new(i16::from(!before_groups));
                key.text(group)?.text(partition.topic.as_str())?.i32(partition.partition);
                (key, commit.as_ref().map(|commit| commit.encode(cluster)))
            }
            Self::Group { .. } if before_groups => return Ok(None),
            Self::Group { group, record } => {
                let mut key = Writer::new(GROUP_KEY);
                key.text(group)?;
                // Before 0.10.1 a group with no members could not be stored.
                let storable = |record: &&GroupRecord| {
                    !record.members.is_empty() || cluster.protocol >= since::EMPTY_GROUPS
                };
                (key, record.as_ref().filter(storable).map(|record| record.encode(cluster)))
            }
        };
        Ok(Some((key.finish(), value.transpose()?)))
    }

    pub fn group(&self) -> &str {
        let (Self::Offset { group, .. } | Self::Group { group, .. }) = self;
        group
    }
}
