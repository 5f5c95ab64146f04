//! `/ottla/bridges`, and the names under which a bridge takes part in an old group.

use ottla_wire::ids::LeaderEpoch;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{decode_versioned, root};
use crate::payload::to_json;
use crate::rebalance::Strategy;
use crate::{InvalidName, PayloadError, Unknown, ZnodePath};

const VERSION: u32 = 1;
/// A held bridge has a version that 0.1.0 refuses, so that no coordinator of that release takes it up too.
const HELD_VERSION: u32 = 2;

/// Starts the id of every stand-in, and so the value of every claim. Both are persistent znodes.
pub const STAND_IN_PREFIX: &str = "ottla-bridge-";

/// Its children are the groups that are bridged.
pub fn all() -> ZnodePath {
    root().join("bridges")
}

/// Holds a [`Bridge`]. Its version fences the host's writes, so deleting it stops them.
pub fn path(group: &str) -> Result<ZnodePath, InvalidName> {
    all().child(group)
}

/// Empty and ephemeral: the lock of the `bridge --hold` that has the group.
pub fn lock(group: &str) -> Result<ZnodePath, InvalidName> {
    root().join("holders").child(group)
}

/// Whether a child of `ids`, or the value of an owner znode, is the bridge's and not an old consumer's.
pub fn is_stand_in(id: &str) -> bool {
    id.starts_with(STAND_IN_PREFIX)
}

/// A holder's place in its group. Others commit in it for the old consumers, as a broker takes commits only from members.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub member_id: String,
    pub generation: i32,
    /// How long the broker keeps it while no holder runs.
    pub session_ms: u64,
}

/// Who runs a bridge. It is chosen when the bridge is put up, and never changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Host {
    /// With the leader epoch of the one that last took the bridge up.
    Coordinator(Option<LeaderEpoch>),
    Holder(Option<Seat>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bridge {
    pub strategy: Strategy,
    pub host: Host,
    pub unknown: Unknown,
}

impl Bridge {
    pub fn is_held(&self) -> bool {
        matches!(self.host, Host::Holder(_))
    }

    pub fn is_taken_up(&self) -> bool {
        matches!(self.host, Host::Coordinator(Some(_)) | Host::Holder(Some(_)))
    }

    pub fn seat(&self) -> Option<&Seat> {
        if let Host::Holder(seat) = &self.host { seat.as_ref() } else { None }
    }

    pub fn decode(data: &[u8]) -> Result<Self, PayloadError> {
        #[derive(Deserialize)]
        struct Stored {
            version: u32,
            strategy: Strategy,
            coordinator_epoch: Option<LeaderEpoch>,
            holder: Option<Seat>,
            #[serde(flatten)]
            unknown: Unknown,
        }
        let Stored { version, strategy, coordinator_epoch, holder, unknown } =
            decode_versioned("bridge", HELD_VERSION, data)?;
        let host =
            if version == HELD_VERSION { Host::Holder(holder) } else { Host::Coordinator(coordinator_epoch) };
        Ok(Self { strategy, host, unknown })
    }

    pub fn encode(&self) -> Vec<u8> {
        let strategy = self.strategy;
        let known = match &self.host {
            Host::Coordinator(epoch) => {
                json!({"version": VERSION, "strategy": strategy, "coordinator_epoch": epoch})
            }
            Host::Holder(seat) => json!({"version": HELD_VERSION, "strategy": strategy, "holder": seat}),
        };
        to_json(known, &self.unknown)
    }
}
