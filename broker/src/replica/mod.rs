//! This broker's replicas: leading, following, the high watermark and the ISR.
//!
//! `machine`, `leader` and `follower` decide and do no I/O. `partition` ties them to a log.

mod delayed;
mod fetcher;
pub mod follower;
mod isr_writer;
pub mod leader;
pub mod machine;
mod partition;
mod replicas;
#[cfg(test)]
mod tests;

pub use delayed::Alarm;
pub use partition::{Acks, Audience, Bounds, Commit, Partition, Reader, Reading, Refusal};
pub use replicas::{Leadership, ReplicaContext, Replicas};

/// In ListOffsets, the timestamps that ask for the end of a log and for its start.
pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
/// The replica id with which a request may ask a follower too.
pub const ANY_REPLICA: i32 = -2;
