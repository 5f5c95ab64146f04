//! Moves Kafka consumer groups from offsets in ZooKeeper to `__consumer_offsets`, and back.
//!
//! This crate serves `ottla-migrator` and its tests. It is not a stable interface.
#![doc(hidden)]

mod commands;
mod options;
pub mod program;
mod reconcile;
mod report;
mod stores;

pub use commands::run;
pub use options::Arguments;
pub use stores::files::parse as parse_import;
