//! `/admin`: what Kafka's tools ask of the controller.

use ottla_wire::ids::{BrokerId, Topic};
use ottla_wire::version::ClusterVersion;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::payload::{from_json, to_json};
use crate::{PayloadError, Unknown, ZnodePath};

pub fn delete_topics() -> ZnodePath {
    ZnodePath::fixed("/admin/delete_topics")
}

/// Holds nothing: that it exists is the request.
pub fn delete_topic(topic: &Topic) -> ZnodePath {
    delete_topics().join(topic)
}

/// Holds a [`crate::topics::PartitionList`].
pub fn preferred_replica_election() -> ZnodePath {
    ZnodePath::fixed("/admin/preferred_replica_election")
}

/// Holds a [`Reassignment`].
pub fn reassign_partitions() -> ZnodePath {
    ZnodePath::fixed("/admin/reassign_partitions")
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    pub topic: Topic,
    pub partition: i32,
    pub replicas: Vec<BrokerId>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Reassignment {
    pub partitions: Vec<Move>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

impl Reassignment {
    pub fn decode(data: &[u8]) -> Result<Self, PayloadError> {
        let mut request: Self = from_json("reassignment", data)?;
        request.unknown.shift_remove("version");
        Ok(request)
    }

    /// Every release has the same format.
    pub fn encode(&self, _: ClusterVersion) -> Vec<u8> {
        to_json(json!({ "version": 1, "partitions": self.partitions }), &self.unknown)
    }
}
