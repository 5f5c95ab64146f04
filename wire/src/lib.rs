//! Kafka's bytes: frames, guarded decoding, record formats and a client connection.
//!
//! This crate serves Ottla's own programs and tests. It is not a stable interface.
#![doc(hidden)]

pub mod client;
pub mod envelope;
pub mod frame;
pub mod guard;
pub mod ids;
pub mod offsets_topic;
pub mod records;
pub mod secrets;
pub mod text_file;
pub mod version;
