//! Kafka's bytes: frames, guarded decoding and record formats.
//!
//! This crate serves Ottla's own programs and tests. It is not a stable interface.
#![doc(hidden)]

pub mod envelope;
mod fields;
pub mod frame;
pub mod guard;
pub mod ids;
pub mod offsets_topic;
pub mod reader;
pub mod records;
pub mod since;
pub mod transactions_topic;
pub mod version;
