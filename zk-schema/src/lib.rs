//! Kafka's znodes and Ottla's, and the ZooKeeper session.
//!
//! Each module but [`session`] holds the paths and payloads of one part of the tree, and does no I/O.
//! This crate serves Ottla's own programs and tests. It is not a stable interface.
#![doc(hidden)]

pub mod acls;
pub mod admin;
pub mod brokers;
pub mod cluster;
pub mod configs;
pub mod consumers;
pub mod controller;
pub mod disk_events;
pub mod ottla;
mod path;
mod payload;
pub mod quotas;
pub mod rebalance;
pub mod session;
pub mod storm;
pub mod topics;

pub use path::{InvalidName, ZnodePath};
pub use payload::{PayloadError, Unknown};
