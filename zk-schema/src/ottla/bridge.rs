//! `/ottla/bridges`, and the names under which a coordinator takes part in an old group.

use ottla_wire::ids::LeaderEpoch;
use serde::Deserialize;
use serde_json::json;

use super::{decode_versioned, root};
use crate::payload::to_json;
use crate::rebalance::Strategy;
use crate::{InvalidName, PayloadError, Unknown, ZnodePath};

const VERSION: u32 = 1;

/// Starts the id of every stand-in, and so the value of every claim. Both are persistent znodes.
pub const STAND_IN_PREFIX: &str = "ottla-bridge-";

/// Its children are the groups that are bridged.
pub fn all() -> ZnodePath {
    root().join("bridges")
}

/// Holds a [`Bridge`]. Its version fences the coordinator's writes, so deleting it stops them.
pub fn path(group: &str) -> Result<ZnodePath, InvalidName> {
    all().child(group)
}

/// Whether a child of `ids`, or the value of an owner znode, is the bridge's and not an old consumer's.
pub fn is_stand_in(id: &str) -> bool {
    id.starts_with(STAND_IN_PREFIX)
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Bridge {
    pub strategy: Strategy,
    /// The leader epoch of the coordinator that last took the bridge up. `None` until one has.
    pub coordinator_epoch: Option<LeaderEpoch>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl Bridge {
    pub fn decode(data: &[u8]) -> Result<Self, PayloadError> {
        let mut bridge: Self = decode_versioned("bridge", VERSION, data)?;
        bridge.unknown.shift_remove("version");
        Ok(bridge)
    }

    pub fn encode(&self) -> Vec<u8> {
        let known = json!({"version": VERSION, "strategy": self.strategy, "coordinator_epoch": self.coordinator_epoch});
        to_json(known, &self.unknown)
    }
}
