//! `/log_dir_event_notification`: a broker's word to the controller that some of its logs are offline.

use ottla_wire::ids::BrokerId;
use serde::Deserialize;
use serde_json::json;

use crate::payload::from_json;
use crate::{PayloadError, ZnodePath};

pub fn all() -> ZnodePath {
    ZnodePath::fixed("/log_dir_event_notification")
}

/// Stands in for [`all`] while the cluster's release has none.
pub fn ours() -> ZnodePath {
    crate::ottla::root().join(all().name())
}

/// For a sequential create, under [`all`] or [`ours`].
pub fn new_event(parent: &ZnodePath) -> ZnodePath {
    parent.join("log_dir_event_")
}

pub fn decode(data: &[u8]) -> Result<BrokerId, PayloadError> {
    #[derive(Deserialize)]
    struct Event {
        broker: BrokerId,
    }
    from_json("disk event", data).map(|event: Event| event.broker)
}

/// Every release has the same format, and only one kind of event.
pub fn encode(broker: BrokerId) -> Vec<u8> {
    json!({"version": 1, "broker": broker, "event": 1}).to_string().into()
}
