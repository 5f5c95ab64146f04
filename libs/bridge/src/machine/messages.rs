//! What the bridge is shown of a group and its znodes, and what it asks to have changed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ottla_wire::ids::{Offset, TopicPartition, ZnodeVersion};
use ottla_zk_schema::rebalance::{PartitionCounts, Strategy, Threads};

use super::{Members, Partitions};

/// The group at its coordinator.
#[derive(Clone, Copy)]
pub struct Group<'a> {
    pub members: &'a Members,
    /// No round is under way.
    pub is_at_rest: bool,
    pub offsets: &'a Offsets,
}

/// In the offsets topic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offsets {
    pub committed: BTreeMap<TopicPartition, Offset>,
    /// With a commit that is not yet replicated, or whose transaction is open.
    pub undecided: Partitions,
}

/// The offsets must be read after the owners: an old consumer commits before it lets go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seen {
    pub strategy: Strategy,
    pub counts: Arc<PartitionCounts>,
    /// The children of `ids`. `None` for one that cannot be understood.
    pub members: BTreeMap<String, Option<Threads>>,
    pub owners: BTreeMap<TopicPartition, Owner>,
    /// Of every partition that has an owner, or whose topic a member reads.
    pub offsets: BTreeMap<TopicPartition, OffsetZnode>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Owner {
    Old,
    /// At version 0 its offset has yet to be handed over. An old consumer's znode is at version 0 too,
    /// so a delete that is conditional on a later one can never hit that.
    Claim {
        stand_in: String,
        version: ZnodeVersion,
    },
}

impl Owner {
    pub fn is_confirmed(&self) -> bool {
        matches!(self, Self::Claim { version, .. } if version.0 > 0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OffsetZnode {
    /// `None` if there is no znode.
    pub version: Option<ZnodeVersion>,
    pub offset: Option<Offset>,
    /// It holds something that is no offset, so its partition waits for the operator.
    pub damaged: bool,
}

/// Each is fenced by the bridge's znode, and may fail or be lost: the next reading will tell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    AddStandIn(String, Threads),
    RemoveStandIn(String),
    Claim(TopicPartition, String),
    /// Set the claim to this stand-in, if it is at this version.
    Confirm(TopicPartition, String, ZnodeVersion),
    Release(TopicPartition, ZnodeVersion),
    /// Set at this version, or create if there is none.
    SetOffset(TopicPartition, Offset, Option<ZnodeVersion>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub changes: Vec<Change>,
    /// To the offsets topic.
    pub commits: Vec<(TopicPartition, Offset)>,
    /// Why the members are to join again.
    pub rebalance: Option<&'static str>,
    /// The ids of members that get nothing, as their topics would make the old consumers throw.
    pub misfits: Vec<String>,
    /// A partition is changing hands, so even a change of offsets calls for a new plan at once.
    pub is_busy: bool,
    /// When to plan again even if nothing has changed.
    pub review_in: Option<Duration>,
    /// Partitions that have been without their rightful owner for too long.
    pub stranded: Vec<TopicPartition>,
    /// The old consumers have just been prompted to rebalance, which the operator should hear.
    pub prompted: bool,
}

impl Plan {
    /// For the operator's log.
    pub fn explain_prompt(&self, seen: &Seen) -> String {
        let shown: Vec<String> = self.stranded.iter().take(10).map(ToString::to_string).collect();
        let unreadable: Vec<_> = seen.members.iter().filter(|it| it.1.is_none()).map(|it| it.0).collect();
        format!(
            "{} partitions lack their owner ({}), so the old consumers are prompted to rebalance; if this repeats, \
             check the bridge's strategy ({:?}) and the offset znodes. Members that cannot be read: {unreadable:?}",
            self.stranded.len(),
            shown.join(", "),
            seen.strategy
        )
    }
}
