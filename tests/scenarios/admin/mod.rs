//! The admin requests, by their effects and under Apache Kafka's own tools.

mod own_rules;
pub mod requests;
mod tools;
