//! The cluster harness: real ZooKeeper, brokers and clients as child processes on loopback.
//!
//! Calls block, and panic with the cause when something fails. Whatever is dropped is killed. When a
//! test fails, the folders of its processes are kept and the ends of their logs are printed.
#![doc(hidden)]

mod broker;
mod client;
mod cluster;
mod connection;
mod consumer;
mod counter;
mod driver;
mod gateway;
mod kafka;
mod kdc;
mod keys;
mod load;
mod offsets;
mod ottla;
mod peers;
mod port;
mod process;
mod producer;
mod scratch;
mod token_server;
mod transactor;
mod wait;
mod znodes;
mod zookeeper;

pub use broker::{Broker, Program};
pub use client::{Client, Codec, Endpoints, Setup};
pub use cluster::Cluster;
pub use connection::{Wire, text};
pub use consumer::{Consumed, Consumer};
pub use counter::Counter;
pub use gateway::Gateway;
pub use kafka::{Kafka, Tool};
pub use kdc::Kdc;
pub use keys::{KeyStores, SECRET};
pub use load::Load;
pub use offsets::Store;
pub use ottla::{
    broker_command, gateway_command, migrator, migrator_command, released_broker_command,
    released_migrator_command,
};
pub use peers::{python_script, run_jvms_at_full_speed};
pub use port::Port;
pub use process::{Finished, Process, run};
pub use producer::{Acked, Producer, Record};
pub use scratch::Scratch;
pub use token_server::TokenServer;
pub use transactor::{Identity, Transactor};
pub use wait::{eventually, patience, until};
pub use znodes::Znodes;
pub use zookeeper::{ZooKeeper, ZooKeeperRelease};
