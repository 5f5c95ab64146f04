//! The value of a group record: one generation, with its members and their assignments.

use bytes::Bytes;

use crate::fields::{EntryError, Reader, Writer};
use crate::ids::Timestamp;
use crate::since;
use crate::version::ClusterVersion;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupRecord {
    /// Empty for a group that never had members.
    pub protocol_type: String,
    pub generation: i32,
    pub protocol: Option<String>,
    pub leader: Option<String>,
    /// When the group came into this state. Not stored before 2.1.
    pub since: Option<Timestamp>,
    pub members: Vec<MemberRecord>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberRecord {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub rebalance_timeout_ms: i32,
    pub session_timeout_ms: i32,
    pub subscription: Bytes,
    pub assignment: Bytes,
}

impl GroupRecord {
    /// Whether records of this version can hold instance ids.
    pub fn keeps_static_members(cluster: ClusterVersion) -> bool {
        cluster.protocol >= since::STATIC_MEMBERS
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, EntryError> {
        let mut value = Reader::new("group value", bytes);
        let version = value.value_version(4)?;
        Ok(Self {
            protocol_type: value.text()?,
            generation: value.i32()?,
            protocol: value.nullable_text()?,
            leader: value.nullable_text()?,
            since: if version >= 2 { Timestamp::from_wire(value.i64()?) } else { None },
            members: value.array(|value| MemberRecord::decode(value, version))?,
        })
    }

    pub(super) fn encode(&self, cluster: ClusterVersion) -> Result<Bytes, EntryError> {
        let version = match cluster.protocol {
            _ if Self::keeps_static_members(cluster) => 3,
            protocol if protocol >= since::EXPIRY_BY_GROUP => 2,
            protocol => i16::from(protocol >= since::EMPTY_GROUPS),
        };
        let mut value = Writer::new(version);
        value.text(&self.protocol_type)?.i32(self.generation);
        value.nullable_text(self.protocol.as_deref())?.nullable_text(self.leader.as_deref())?;
        if version >= 2 {
            value.i64(Timestamp::to_wire(self.since));
        }
        value.count(self.members.len())?;
        self.members.iter().try_for_each(|member| member.encode(&mut value, version))?;
        Ok(value.finish())
    }
}

impl MemberRecord {
    fn decode(value: &mut Reader, version: i16) -> Result<Self, EntryError> {
        let id = value.text()?;
        let instance_id = if version >= 3 { value.nullable_text()? } else { None };
        let (client_id, client_host) = (value.text()?, value.text()?);
        // In version 0 one timeout serves for both.
        let rebalance_timeout_ms = value.i32()?;
        let session_timeout_ms = if version >= 1 { value.i32()? } else { rebalance_timeout_ms };
        let (subscription, assignment) = (value.bytes()?, value.bytes()?);
        value.skip_tags()?;
        Ok(Self {
            id,
            instance_id,
            client_id,
            client_host,
            rebalance_timeout_ms,
            session_timeout_ms,
            subscription,
            assignment,
        })
    }

    fn encode(&self, value: &mut Writer, version: i16) -> Result<(), EntryError> {
        value.text(&self.id)?;
        if version >= 3 {
            value.nullable_text(self.instance_id.as_deref())?;
        }
        value.text(&self.client_id)?.text(&self.client_host)?;
        if version >= 1 {
            value.i32(self.rebalance_timeout_ms);
        }
        value.i32(self.session_timeout_ms).bytes(&self.subscription)?.bytes(&self.assignment)?;
        Ok(())
    }
}
