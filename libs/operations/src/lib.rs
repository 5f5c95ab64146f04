//! What the programs show their operators: logs, HTTP, health and metrics.
//!
//! This crate serves Ottla's own programs and tests. It is not a stable interface.
#![doc(hidden)]

mod address;
pub mod http;
pub mod logging;
pub mod metrics;
mod process;
mod text;

pub use address::{Address, LOOPBACK};
pub use text::{excerpt, first_few, printable};
