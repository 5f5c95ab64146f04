//! Each procedure of docs/operating.md, with Apache's tools (`Kafka::tools`), under a `Load` that loses nothing.

mod adding_a_broker;
mod certificates;
mod draining_a_broker;
pub mod limits_with_kafka;
mod live_settings;
mod logs;
mod new_cluster;
mod noisy_client;
pub mod quotas;
mod reassigning;
mod repairing_offsets;
mod replacing_a_disk;
mod steps;
mod throttles;
mod upgrade;
mod zookeeper_upgrade;
