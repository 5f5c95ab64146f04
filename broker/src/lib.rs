//! A Kafka-compatible broker that runs beside ZooKeeper and serves clients from 0.8 to 4.x.
#![doc(hidden)]

pub mod api;
pub mod cli;
pub mod cluster;
pub mod config;
pub mod controller;
pub mod coordinator;
pub mod dev;
pub mod fetch;
pub mod group;
mod handover;
mod listeners;
pub mod log;
mod make_room;
pub mod metrics;
pub mod overview;
pub mod program;
pub mod quota;
pub mod rate;
pub mod reconfigure;
pub mod replica;
pub mod security;
pub mod server;
pub mod takeover;
pub mod transaction;
