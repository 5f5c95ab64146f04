//! Keeps Kafka clients from 0.8 on working in front of Kafka 4.
#![doc(hidden)]

mod brokers;
pub mod check;
pub mod cli;
pub mod config;
mod connection;
mod kafka;
mod link;
mod memory;
mod metrics;
pub mod program;
mod requests;
pub mod server;
mod shared;
pub mod znodes;
