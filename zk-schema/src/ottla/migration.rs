//! `/ottla/migrations` and `/ottla/mirrors`: how far each consumer group has moved off ZooKeeper.

use std::collections::BTreeMap;
use std::fmt;

use ottla_wire::ids::{Offset, Topic, TopicPartition, ZnodeVersion};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{decode_versioned, root};
use crate::payload::to_json;
use crate::{InvalidName, PayloadError, Unknown, ZnodePath};

const VERSION: u32 = 1;
/// Baselines of this many partitions share a znode, which keeps it far below ZooKeeper's limit.
const PAGE_PARTITIONS: i32 = 256;

/// Its children are groups, by their names in ZooKeeper.
pub fn all() -> ZnodePath {
    root().join("migrations")
}

/// Its children are the groups that `dual-commit` is running for.
pub fn locks() -> ZnodePath {
    root().join("mirrors")
}

/// The paths of one group's migration.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Paths(ZnodePath);

impl Paths {
    pub fn new(group: &str) -> Result<Self, InvalidName> {
        all().child(group).map(Self)
    }

    /// Holds a [`Record`]. Its version fences every write that the migration makes in ZooKeeper.
    pub fn record(&self) -> ZnodePath {
        self.0.clone()
    }

    /// Each child holds a [`Page`].
    pub fn pages(&self) -> ZnodePath {
        self.0.join("baselines")
    }

    pub fn page(&self, of: &TopicPartition) -> ZnodePath {
        self.pages().join(format_args!("{}:{}", of.topic, of.partition / PAGE_PARTITIONS))
    }

    /// Ephemeral and empty: the lock of the one `dual-commit` that works on the group.
    pub fn lock(&self) -> ZnodePath {
        locks().join(self.0.name())
    }
}

/// Which store a group's consumers go by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    /// Also the phase of a group with no record.
    #[default]
    Zookeeper,
    /// Either, with `dual-commit` between them.
    Dual,
    /// Both, with the coordinator between them.
    Bridged,
    Kafka,
    /// The topic, and the znodes are gone.
    Retired,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Zookeeper => "zookeeper",
            Self::Dual => "dual",
            Self::Bridged => "bridged",
            Self::Kafka => "kafka",
            Self::Retired => "retired",
        })
    }
}

/// Which of a group's two znodes, `offsets` and Kafka 1.1.0's `offset`, its consumers use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OffsetsZnode {
    Offsets,
    Offset,
}

/// What the user declared about a group. It is kept so that no later command can read the group otherwise.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Declared {
    /// The group's name in Kafka, if it is to differ.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rename: Option<String>,
    /// Whether its znodes hold the last record read, and not the next to read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_read: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offsets_znode: Option<OffsetsZnode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storm_root: Option<ZnodePath>,
}

impl Declared {
    /// What is declared here, and where nothing is, what `earlier` has.
    #[must_use]
    pub fn or(&self, earlier: &Self) -> Self {
        Self {
            rename: self.rename.clone().or(earlier.rename.clone()),
            last_read: self.last_read.or(earlier.last_read),
            offsets_znode: self.offsets_znode.or(earlier.offsets_znode),
            storm_root: self.storm_root.clone().or(earlier.storm_root.clone()),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Record {
    pub phase: Phase,
    pub declared: Declared,
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl Record {
    pub fn decode(data: &[u8]) -> Result<Self, PayloadError> {
        let mut record: Self = decode_versioned("migration record", VERSION, data)?;
        record.unknown.shift_remove("version");
        Ok(record)
    }

    pub fn encode(&self) -> Vec<u8> {
        to_json(json!({ "version": VERSION, "phase": self.phase, "declared": self.declared }), &self.unknown)
    }
}

/// What the two stores held for a partition when they last agreed, or when a conflict was found. A side
/// that differs from its baseline has changed since.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Baseline {
    pub zookeeper: Offset,
    pub kafka: Offset,
    /// The offset znode's version, if the migrator wrote it: such a write is no sign of a live consumer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<ZnodeVersion>,
}

/// Saved before Kafka's offset is copied to a znode. The baseline is saved after it, and a kill can come in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Intent {
    pub offset: Offset,
    /// What the znode's version will be.
    pub version: ZnodeVersion,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Page {
    pub topic: Topic,
    pub partitions: BTreeMap<i32, Baseline>,
    #[serde(default)]
    pub intents: BTreeMap<i32, Intent>,
}

impl Page {
    pub fn decode(data: &[u8]) -> Result<Self, PayloadError> {
        decode_versioned("page of baselines", VERSION, data)
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut known = json!({ "version": VERSION, "topic": self.topic, "partitions": self.partitions });
        if !self.intents.is_empty() {
            known["intents"] = json!(self.intents);
        }
        to_json(known, &Unknown::new())
    }
}
