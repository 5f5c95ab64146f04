//! `/ottla/gateway`, and the mark on the znodes that a gateway writes in Kafka's place.

use super::root;
use crate::{Unknown, ZnodePath};

const MARK: &str = "ottla_gateway";

/// Ephemeral. Held by the gateway that writes the znodes, with its address as text.
pub fn publisher() -> ZnodePath {
    root().join("gateway").join("publisher")
}

/// A field for a broker's registration or a topic's assignment. Kafka and old clients pass over it.
pub fn mark() -> Unknown {
    [(MARK.into(), 1.into())].into_iter().collect()
}

pub fn is_marked(unknown: &Unknown) -> bool {
    unknown.contains_key(MARK)
}
