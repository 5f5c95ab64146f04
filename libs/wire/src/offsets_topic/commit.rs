//! The value of an offset record.

use bytes::Bytes;

use crate::fields::{EntryError, Reader, Writer};
use crate::ids::{LeaderEpoch, Offset, Timestamp};
use crate::since;
use crate::version::ClusterVersion;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Commit {
    /// As the client sent it: brokers store negative numbers too.
    pub offset: Offset,
    pub leader_epoch: Option<LeaderEpoch>,
    pub metadata: String,
    pub committed_at: Timestamp,
    /// Set when the client chose a retention, or by a broker before 2.1. Otherwise the broker's rules apply.
    pub expires_at: Option<Timestamp>,
}

impl Commit {
    /// Whether brokers of this version take a commit with no expiry for one that has expired.
    pub fn needs_expiry(cluster: ClusterVersion) -> bool {
        cluster.protocol < since::EXPIRY_BY_GROUP
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, EntryError> {
        let mut value = Reader::new("offset value", bytes);
        let version = value.value_version(4)?;
        Ok(Self {
            offset: Offset(value.i64()?),
            leader_epoch: if version >= 3 { LeaderEpoch::from_wire(value.i32()?) } else { None },
            metadata: value.nullable_text()?.unwrap_or_default(),
            committed_at: Timestamp(value.i64()?),
            expires_at: if version == 1 { Timestamp::from_wire(value.i64()?) } else { None },
        })
    }

    pub(super) fn encode(&self, cluster: ClusterVersion) -> Result<Bytes, EntryError> {
        let version = match cluster.protocol {
            protocol if protocol < since::GROUP_RECORDS => 0,
            _ if Self::needs_expiry(cluster) || self.expires_at.is_some() => 1,
            _ => 3,
        };
        let mut value = Writer::new(version);
        value.i64(self.offset.0);
        if version == 3 {
            value.i32(LeaderEpoch::to_wire(self.leader_epoch));
        }
        value.text(&self.metadata)?.i64(self.committed_at.0);
        if version == 1 {
            value.i64(Timestamp::to_wire(self.expires_at));
        }
        Ok(value.finish())
    }
}
