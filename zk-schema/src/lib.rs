//! Kafka's znodes and Ottla's, and the ZooKeeper session.
#![doc(hidden)]
