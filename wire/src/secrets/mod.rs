//! Keys, certificates and passwords, in the forms in which Kafka's users keep them.

pub mod jaas;
mod jks;
pub mod keystore;
pub mod scram;
