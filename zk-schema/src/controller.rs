//! `/controller` and `/controller_epoch`.

use ottla_wire::ids::{BrokerId, ControllerEpoch, Timestamp};
use ottla_wire::version::ClusterVersion;
use serde::Deserialize;
use serde_json::json;

use crate::payload::{Number, from_decimal, from_json, to_json};
use crate::{PayloadError, Unknown, ZnodePath};

/// Ephemeral. Holds a [`Controller`].
pub fn path() -> ZnodePath {
    ZnodePath::fixed("/controller")
}

/// Its version fences the controller's writes.
pub fn epoch() -> ZnodePath {
    ZnodePath::fixed("/controller_epoch")
}

pub fn decode_epoch(data: &[u8]) -> Result<ControllerEpoch, PayloadError> {
    from_decimal("controller epoch", data).map(ControllerEpoch)
}

pub fn encode_epoch(epoch: ControllerEpoch) -> Vec<u8> {
    epoch.to_string().into_bytes()
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Controller {
    pub broker: BrokerId,
    pub timestamp: Timestamp,
    pub unknown: Unknown,
}

impl Controller {
    pub fn decode(data: &[u8]) -> Result<Self, PayloadError> {
        #[derive(Deserialize)]
        struct Stored {
            brokerid: BrokerId,
            #[serde(default)]
            timestamp: Number,
            #[serde(flatten)]
            unknown: Unknown,
        }
        // Before 0.8.1 it held the bare id.
        if let Ok(id) = from_decimal("controller", data) {
            return Ok(Self { broker: BrokerId(id), ..Self::default() });
        }
        let Stored { brokerid, timestamp, mut unknown } = from_json("controller", data)?;
        unknown.shift_remove("version");
        Ok(Self { broker: brokerid, timestamp: Timestamp(timestamp.0), unknown })
    }

    /// Every release reads version 1; version 2 only adds a field for KRaft.
    pub fn encode(&self, _: ClusterVersion) -> Vec<u8> {
        let known = json!({ "version": 1, "brokerid": self.broker, "timestamp": self.timestamp.to_string() });
        to_json(known, &self.unknown)
    }
}
