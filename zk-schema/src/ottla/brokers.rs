//! What Ottla's brokers keep under `/ottla`.

use ottla_wire::ids::BrokerId;
use ottla_wire::version::ClusterVersion;
use serde_json::json;

use super::decode_versioned;
use crate::{PayloadError, ZnodePath};

const FORMAT: u32 = 1;

/// Holds the version that caps every format.
pub fn cluster_version() -> ZnodePath {
    super::root().join("cluster_version")
}

pub fn decode_cluster_version(data: &[u8]) -> Result<ClusterVersion, PayloadError> {
    decode_versioned("cluster version", FORMAT, data)
}

pub fn encode_cluster_version(version: ClusterVersion) -> Vec<u8> {
    json!({"version": FORMAT, "protocol": version.protocol, "messages": version.messages}).to_string().into()
}

/// Exists from the start of a broker that may have lost records until the controller has acted on it.
pub fn lost_tail(broker: BrokerId) -> ZnodePath {
    super::root().join("lost_tail").join(broker)
}

pub fn encode_lost_tail() -> Vec<u8> {
    json!({"version": FORMAT}).to_string().into()
}
