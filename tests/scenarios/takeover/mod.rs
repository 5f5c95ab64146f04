//! Ottla takes over a running Apache Kafka cluster, one broker at a time, and hands it back.

mod check;
mod rolling;
mod stage;
