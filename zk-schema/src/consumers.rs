//! `/consumers`: the members, owners and offsets of groups that ZooKeeper coordinates.

use std::collections::BTreeMap;

use ottla_wire::ids::{Offset, Timestamp, Topic, TopicPartition};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::payload::{Number, from_decimal, from_json, to_json};
use crate::{InvalidName, PayloadError, Unknown, ZnodePath};

pub fn all() -> ZnodePath {
    ZnodePath::fixed("/consumers")
}

/// The paths of one group. Brokers accept group names that no znode can have.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Group(ZnodePath);

impl Group {
    pub fn new(name: &str) -> Result<Self, InvalidName> {
        all().child(name).map(Self)
    }

    pub fn path(&self) -> ZnodePath {
        self.0.clone()
    }

    /// Each child is ephemeral, and holds a [`Member`].
    pub fn ids(&self) -> ZnodePath {
        self.0.join("ids")
    }

    /// Its children are topics, and theirs are partitions.
    pub fn owners(&self) -> ZnodePath {
        self.0.join("owners")
    }

    /// Ephemeral. See [`decode_owner`].
    pub fn owner(&self, partition: &TopicPartition) -> ZnodePath {
        partition_under(&self.owners(), partition)
    }

    /// Its children are topics, and theirs are partitions.
    pub fn offsets(&self) -> ZnodePath {
        self.0.join("offsets")
    }

    pub fn topic_offsets(&self, topic: &Topic) -> ZnodePath {
        self.offsets().join(topic)
    }

    /// See [`decode_offset`].
    pub fn offset(&self, partition: &TopicPartition) -> ZnodePath {
        self.topic_offsets(&partition.topic).join(partition.partition)
    }

    /// Where Kafka 1.1.0 put v0 commits by mistake. Laid out like [`Self::offsets`].
    pub fn misplaced_offsets(&self) -> ZnodePath {
        self.0.join("offset")
    }
}

/// Secor keeps a znode of this name beside its offsets. It is no commit.
pub const SECOR_LAST_SEEN: &str = "lastSeen";

/// A partition's znode under a group's owners or offsets.
pub fn partition_under(top: &ZnodePath, partition: &TopicPartition) -> ZnodePath {
    top.join(&partition.topic).join(partition.partition)
}

/// The partition that `<topic>/<partition>` at the end of a path stands for.
pub fn partition_of(path: &ZnodePath) -> Result<TopicPartition, PayloadError> {
    let (topic, name) = (path.parent().unwrap_or_else(ZnodePath::root), path.name());
    let topic = Topic::new(topic.name()).map_err(|cause| PayloadError::new("topic", cause))?;
    // "07" would be a second znode for partition 7, which no consumer reads.
    let number = name.parse::<i32>().ok().filter(|number| *number >= 0 && number.to_string() == name);
    let invalid = || PayloadError::new("partition", format_args!("{name:?} is not a partition number"));
    Ok(topic.partition(number.ok_or_else(invalid)?))
}

/// The group and partition in `/consumers/<group>/offsets/<topic>/<partition>`.
pub fn parse_offset_path(text: &str) -> Result<(String, TopicPartition), PayloadError> {
    const WHAT: &str = "offset path";
    let path = ZnodePath::parse(text).map_err(|cause| PayloadError::new(WHAT, cause))?;
    match text.split('/').collect::<Vec<_>>()[..] {
        ["", "consumers", group, "offsets", _, _] => Ok((group.into(), partition_of(&path)?)),
        _ => Err(PayloadError::new(
            WHAT,
            format_args!("{text:?} is not /consumers/GROUP/offsets/TOPIC/PARTITION"),
        )),
    }
}

/// An empty znode and -1 both mean that there is no offset.
pub fn decode_offset(data: &[u8]) -> Result<Option<Offset>, PayloadError> {
    if data.trim_ascii().is_empty() {
        return Ok(None);
    }
    match from_decimal("offset", data)? {
        number @ ..-1 => Err(PayloadError::new("offset", format_args!("{number} is below -1"))),
        number => Ok(Offset::from_wire(number)),
    }
}

pub fn encode_offset(offset: Option<Offset>) -> Vec<u8> {
    Offset::to_wire(offset).to_string().into_bytes()
}

/// The owner's member id; JVM consumers add `-<thread>`.
pub fn decode_owner(data: &[u8]) -> String {
    String::from_utf8_lossy(data).into_owned()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pattern {
    #[default]
    Static,
    WhiteList,
    BlackList,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Member {
    /// Threads by topic, or by regular expression where the pattern is not static.
    pub subscription: BTreeMap<String, u32>,
    pub pattern: Pattern,
    pub timestamp: Timestamp,
    pub unknown: Unknown,
}

impl Member {
    /// Fails on pykafka's bare topic name, and on the empty znode that kafka-node makes before it fills it.
    pub fn decode(data: &[u8]) -> Result<Self, PayloadError> {
        #[derive(Deserialize)]
        struct Stored {
            subscription: BTreeMap<String, u32>,
            pattern: Pattern,
            #[serde(default)]
            timestamp: Number,
            #[serde(flatten)]
            unknown: Unknown,
        }
        let Stored { subscription, pattern, timestamp, mut unknown } =
            from_json("consumer registration", data)?;
        unknown.shift_remove("version");
        Ok(Self { subscription, pattern, timestamp: Timestamp(timestamp.0), unknown })
    }

    pub fn encode(&self) -> Vec<u8> {
        let known = json!({
            "version": 1,
            "subscription": self.subscription,
            "pattern": self.pattern,
            "timestamp": self.timestamp.to_string(),
        });
        to_json(known, &self.unknown)
    }
}
