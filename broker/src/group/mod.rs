//! The group coordinator, and both stores of offsets.
//!
//! `machine` decides and does no I/O. A `shard` runs one machine on one partition of the offsets topic,
//! and the `coordinator` sends each request to its group's shard. `znode_offsets` is the store of
//! OffsetCommit and OffsetFetch v0, which any broker serves. `bridges` is the shell of `machine::bridge`.

mod bridges;
mod coordinator;
pub mod machine;
pub mod records;
mod shard;
mod unbridged;
mod znode_offsets;

pub use coordinator::Coordinator;
pub use znode_offsets::ZnodeOffsets;
