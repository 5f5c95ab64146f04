//! `/ottla`: state that is ours alone. Kafka never looks here.

pub mod bridge;
pub mod brokers;
pub mod gateway;
pub mod migration;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::payload::from_json;
use crate::{PayloadError, ZnodePath};

pub fn root() -> ZnodePath {
    ZnodePath::fixed("/ottla")
}

/// Reads one of our JSON payloads, unless its `version` says that a later Ottla wrote it.
pub fn decode_versioned<T: DeserializeOwned>(
    what: &'static str,
    newest: u32,
    data: &[u8],
) -> Result<T, PayloadError> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let Versioned { version } = from_json(what, data)?;
    if version > newest {
        let cause = format!("it has version {version}, and this release reads up to {newest}; upgrade Ottla");
        return Err(PayloadError::new(what, cause));
    }
    from_json(what, data)
}
