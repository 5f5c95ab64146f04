//! A Kafka-compatible broker that runs beside ZooKeeper and serves clients from 0.8 to 4.x.
#![doc(hidden)]

pub mod config;
pub mod group;
pub mod log;
