//! A model of one group's znodes.

use std::collections::BTreeMap;

use ottla_bridge::Change;
use ottla_wire::ids::{Offset, ZnodeVersion};
use ottla_zk_schema::rebalance::{PartitionCounts, Strategy, Threads};

use super::PARTITIONS;
use crate::world::topic;

#[derive(Clone, Debug, PartialEq)]
pub struct OwnerZnode {
    pub value: String,
    /// The old consumer whose ephemeral it is.
    pub session: Option<String>,
    pub version: ZnodeVersion,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tree {
    pub strategy: Strategy,
    pub ids: BTreeMap<String, Threads>,
    /// Rises with each change to the children of `ids`.
    pub ids_version: u64,
    pub owners: BTreeMap<i32, OwnerZnode>,
    pub offsets: BTreeMap<i32, (Offset, ZnodeVersion)>,
    /// The version of the bridge's znode.
    pub fence: u64,
    /// The instance of the holder that has it.
    pub lock: Option<u32>,
}

pub fn counts() -> PartitionCounts {
    [(topic(), PARTITIONS)].into()
}

impl Tree {
    pub fn new(strategy: Strategy) -> Self {
        let offsets = (0..PARTITIONS).map(|partition| (partition, Default::default())).collect();
        Self {
            strategy,
            ids: BTreeMap::new(),
            ids_version: 0,
            owners: BTreeMap::new(),
            offsets,
            fence: 0,
            lock: None,
        }
    }

    pub fn register(&mut self, id: String, threads: Threads) {
        self.ids_version += u64::from(self.ids.insert(id, threads).is_none());
    }

    pub fn end_session(&mut self, id: &str) {
        self.owners.retain(|_, owner| owner.session.as_deref() != Some(id));
        self.ids_version += u64::from(self.ids.remove(id).is_some());
    }

    pub fn create_owner(&mut self, partition: i32, value: String, session: Option<String>) -> bool {
        let is_free = !self.owners.contains_key(&partition);
        self.owners.entry(partition).or_insert(OwnerZnode { value, session, version: ZnodeVersion(0) });
        is_free
    }

    pub fn set_offset(&mut self, partition: i32, offset: Offset) {
        self.offsets
            .entry(partition)
            .and_modify(|(old, version)| (*old, *version) = (offset, version.next()));
    }

    /// As on ZooKeeper 3.4, creates get past the fence.
    pub fn apply(&mut self, change: Change, fence: u64) {
        match change {
            Change::AddStandIn(id, threads) => self.register(id, threads),
            Change::Claim(id, stand_in) => _ = self.create_owner(id.partition, stand_in, None),
            _ if fence != self.fence => {}
            Change::RemoveStandIn(id) => self.end_session(&id),
            Change::Confirm(id, stand_in, version) => {
                if let Some(owner) =
                    self.owners.get_mut(&id.partition).filter(|owner| owner.version == version)
                {
                    (owner.value, owner.version) = (stand_in, version.next());
                }
            }
            Change::Release(id, version) => {
                self.owners.retain(|partition, owner| (*partition, owner.version) != (id.partition, version))
            }
            Change::SetOffset(id, offset, version) if version == Some(self.offsets[&id.partition].1) => {
                self.set_offset(id.partition, offset)
            }
            Change::SetOffset(..) => {}
        }
    }
}
