//! What the payloads share: JSON, numbers written as text, and fields that we do not know.

use std::fmt::Display;
use std::str::FromStr;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

/// An error shows at most this much of a payload.
const SHOWN_BYTES: usize = 60;

/// The fields of a payload that Ottla does not know. They are written back as they were read.
pub type Unknown = serde_json::Map<String, Value>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a valid {what}: {cause}")]
pub struct PayloadError {
    pub what: &'static str,
    pub cause: String,
}

impl PayloadError {
    pub(crate) fn new(what: &'static str, cause: impl Display) -> Self {
        Self { what, cause: cause.to_string() }
    }
}

pub(crate) fn from_json<T: DeserializeOwned>(what: &'static str, data: &[u8]) -> Result<T, PayloadError> {
    serde_json::from_slice(data).map_err(|cause| PayloadError::new(what, cause))
}

/// Writes an object's known fields, and after them the unknown ones that do not clash.
pub(crate) fn to_json(mut known: Value, unknown: &Unknown) -> Vec<u8> {
    if let Some(fields) = known.as_object_mut() {
        for (key, value) in unknown {
            fields.entry(key).or_insert_with(|| value.clone());
        }
    }
    known.to_string().into_bytes()
}

/// A payload that is one decimal number.
pub(crate) fn from_decimal<T: FromStr>(what: &'static str, data: &[u8]) -> Result<T, PayloadError> {
    str::from_utf8(data).ok().and_then(|text| text.trim().parse().ok()).ok_or_else(|| {
        let start = String::from_utf8_lossy(&data[..data.len().min(SHOWN_BYTES)]);
        PayloadError::new(what, format_args!("{start:?} is not a whole number in range"))
    })
}

/// A number that Kafka writes as a JSON string in some places and releases, and bare in others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct Number(pub i64);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        let number = value.as_i64().or_else(|| value.as_str()?.trim().parse().ok());
        number.map(Self).ok_or_else(|| serde::de::Error::custom(format!("{value} is not a whole number")))
    }
}
