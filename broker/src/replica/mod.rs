//! This broker's replicas: leading, following, the high watermark and the ISR.
//!
//! `machine`, `leader` and `follower` decide and do no I/O. `partition` ties them to a log, the
//! `fetcher` to other brokers, and the `isr_writer` to ZooKeeper.

mod context;
mod delayed;
mod fetcher;
pub mod follower;
mod isr_writer;
pub mod leader;
pub mod machine;
mod partition;
mod reads;
mod replicas;
#[cfg(test)]
mod tests;
mod throttles;

pub use context::ReplicaContext;
pub use delayed::Alarm;
pub use machine::Acks;
pub use partition::{Commit, Guard, Partition, Refusal};
pub use reads::{ANY_REPLICA, Audience, Bounds, EARLIEST, LATEST, Reader, Reading};
pub use replicas::{Leadership, Replicas, Roles};
pub use throttles::Throttles;
