//! Clients of every era, and Apache Kafka's own answers.

mod differential;
pub mod matrix;
