//! Data folders and the partition logs in them, in Kafka's layout.
