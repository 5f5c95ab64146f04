//! Each procedure of docs/operating.md, with Apache's tools (`Kafka::tools`), under a `Load` that loses nothing.

mod certificates;
mod live_settings;
mod logs;
mod new_cluster;
mod steps;
mod upgrade;
mod zookeeper_upgrade;
