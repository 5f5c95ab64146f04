//! What Ottla's brokers keep under `/ottla`.

use ottla_wire::ids::BrokerId;
use ottla_wire::version::{ClusterVersion, Release};
use serde::Deserialize;
use serde_json::json;

use super::decode_versioned;
use crate::{PayloadError, ZnodePath};

const FORMAT: u32 = 1;

/// Holds a [`StoredVersion`]: the version that caps every format.
pub fn cluster_version() -> ZnodePath {
    super::root().join("cluster_version")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct StoredVersion {
    #[serde(flatten)]
    pub version: ClusterVersion,
    /// The release of Apache Kafka that ran this cluster before, whose defaults still hold.
    pub replaced: Option<Release>,
}

impl StoredVersion {
    pub fn decode(data: &[u8]) -> Result<Self, PayloadError> {
        decode_versioned("cluster version", FORMAT, data)
    }

    pub fn encode(&self) -> Vec<u8> {
        let Self { version: ClusterVersion { protocol, messages }, replaced } = self;
        let mut payload = json!({"version": FORMAT, "protocol": protocol, "messages": messages});
        if let Some(replaced) = replaced {
            payload["replaced"] = json!(replaced);
        }
        payload.to_string().into()
    }
}

/// Stands in for `/cluster/id` while the cluster's release has none.
pub fn cluster_id() -> ZnodePath {
    super::root().join("cluster_id")
}

/// Exists from the start of a broker that may have lost records until the controller has acted on it.
pub fn lost_tail(broker: BrokerId) -> ZnodePath {
    super::root().join("lost_tail").join(broker)
}

pub fn encode_lost_tail() -> Vec<u8> {
    json!({"version": FORMAT}).to_string().into()
}
