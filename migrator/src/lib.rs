//! Moves Kafka consumer groups from offsets in ZooKeeper to __consumer_offsets.
#![doc(hidden)]
