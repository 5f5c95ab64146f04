//! The admin requests, by their effects and under Apache Kafka's own tools.

mod own_rules;
mod requests;
mod tools;
