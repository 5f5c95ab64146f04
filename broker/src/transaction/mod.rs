//! The transaction coordinator, and what a partition's leader does for one.
//!
//! `machine` decides and does no I/O, and `application` puts it on the coordinator runtime. `markers` ends a
//! transaction in its partitions, and `verify` asks whether a partition is in one. Both reach other brokers by `peers`.

mod application;
mod coordinator;
pub mod machine;
mod markers;
mod peers;
mod verify;

pub use coordinator::Coordinator;
pub use markers::Markers;
pub use peers::Peers;
pub use verify::Verifier;
