//! The offsets of Storm's KafkaSpout, under a root of the user's choice: `<root>/<id>/partition_N`, or
//! `<root>/<id>/<topic>/partition_N` from the releases that read several topics.

use ottla_wire::ids::{Offset, Topic, TopicPartition};
use serde::Deserialize;
use serde_json::json;

use crate::payload::{Number, from_json, to_json};
use crate::{PayloadError, Unknown, ZnodePath};

const PREFIX: &str = "partition_";

/// Whether a znode holds a [`Commit`], and is not a topic above some.
pub fn is_commit(path: &ZnodePath) -> bool {
    path.name().strip_prefix(PREFIX).is_some_and(|number| number.parse::<u32>().is_ok())
}

pub fn commit_path(spout: &ZnodePath, partition: &TopicPartition, by_topic: bool) -> ZnodePath {
    let parent = if by_topic { spout.join(&partition.topic) } else { spout.clone() };
    parent.join(format_args!("{PREFIX}{}", partition.partition))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    pub partition: TopicPartition,
    pub offset: Option<Offset>,
    /// The topology and the broker.
    pub unknown: Unknown,
}

impl Commit {
    /// An empty znode holds none.
    pub fn decode(data: &[u8]) -> Result<Option<Self>, PayloadError> {
        const WHAT: &str = "Storm offset";
        #[derive(Deserialize)]
        struct Stored {
            topic: Topic,
            partition: i32,
            offset: Number,
            #[serde(flatten)]
            unknown: Unknown,
        }
        if data.trim_ascii().is_empty() {
            return Ok(None);
        }
        let Stored { topic, partition, offset, unknown } = from_json(WHAT, data)?;
        if partition < 0 || offset.0 < -1 {
            return Err(PayloadError::new(WHAT, "its partition or offset is negative"));
        }
        Ok(Some(Self { partition: topic.partition(partition), offset: Offset::from_wire(offset.0), unknown }))
    }

    /// The name of the topology that wrote it.
    pub fn topology(&self) -> Option<&str> {
        self.unknown.get("topology")?["name"].as_str()
    }

    /// The broker that it was read from, as `host:port`.
    pub fn broker(&self) -> Option<String> {
        let broker = self.unknown.get("broker")?;
        Some(format!("{}:{}", broker["host"].as_str()?, broker["port"].as_i64()?))
    }

    pub fn encode(&self) -> Vec<u8> {
        let TopicPartition { topic, partition } = &self.partition;
        let mut known =
            json!({ "offset": Offset::to_wire(self.offset), "partition": partition, "topic": topic });
        // A spout passes over an offset that names no topology.
        if !self.unknown.contains_key("topology") {
            known["topology"] = json!({ "id": "ottla", "name": "ottla" });
        }
        to_json(known, &self.unknown)
    }
}
