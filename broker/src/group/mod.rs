//! The group coordinator, and both stores of offsets.
//!
//! `machine` decides and does no I/O, and `application` puts it on the coordinator runtime. `bridges` takes
//! bridges up for it. `znode_offsets` is the store of OffsetCommit and OffsetFetch v0, which
//! any broker serves.

mod application;
mod bridges;
mod coordinator;
pub mod machine;
pub mod records;
mod unbridged;

pub use coordinator::Coordinator;
pub use ottla_server::znode_offsets::ZnodeOffsets;
