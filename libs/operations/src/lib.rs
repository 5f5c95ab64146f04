//! What both programs show their operators: HTTP, health and metrics.
//!
//! This crate serves Ottla's own programs and tests. It is not a stable interface.
#![doc(hidden)]

mod address;
pub mod http;
pub mod metrics;

pub use address::{Address, LOOPBACK};
