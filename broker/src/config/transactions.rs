//! The keys of the transaction coordinator.

use std::time::Duration;

use super::{ConfigError, Kind, Reader};

#[derive(Clone, Debug)]
pub struct TransactionSettings {
    pub max_timeout_ms: i32,
    pub timeout_check_interval: Duration,
    pub id_expiration: Duration,
    pub expiry_check_interval: Duration,
    /// Whether a leader asks the coordinator before a transaction's first write.
    pub verifies: bool,
    pub load_buffer_bytes: usize,
    pub topic_partitions: i32,
    pub topic_replication_factor: i16,
    pub topic_min_insync_replicas: i32,
    pub topic_segment_bytes: u32,
}

pub(super) fn read(reader: &mut Reader) -> Result<TransactionSettings, ConfigError> {
    const TIMEOUT_CHECK: &str = "transaction.abort.timed.out.transaction.cleanup.interval.ms";
    const EXPIRY_CHECK: &str = "transaction.remove.expired.transaction.cleanup.interval.ms";
    Ok(TransactionSettings {
        max_timeout_ms: reader.int("transaction.max.timeout.ms", 900_000, 1)?,
        timeout_check_interval: reader.time(TIMEOUT_CHECK, Kind::Int, 10_000)?,
        id_expiration: reader.time("transactional.id.expiration.ms", Kind::Int, 604_800_000)?,
        expiry_check_interval: reader.time(EXPIRY_CHECK, Kind::Int, 3_600_000)?,
        verifies: reader.boolean("transaction.partition.verification.enable", true)?,
        load_buffer_bytes: reader.int("transaction.state.log.load.buffer.size", 5 << 20, 1)?,
        topic_partitions: reader.int("transaction.state.log.num.partitions", 50, 1)?,
        topic_replication_factor: reader.number(
            "transaction.state.log.replication.factor",
            Kind::Short,
            3,
            1,
        )?,
        topic_min_insync_replicas: reader.int("transaction.state.log.min.isr", 2, 1)?,
        topic_segment_bytes: reader.int("transaction.state.log.segment.bytes", 100 << 20, 1)?,
    })
}
