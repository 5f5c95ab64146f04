//! Records and logs on a real broker.

mod cleanup;
mod follower_reads;
mod kafkas_files;
pub mod metrics;
mod old_clients;
pub mod requests;
mod restarts;
mod sessions;

pub use kafkas_files::{assert_kafka_accepts, files_in};
