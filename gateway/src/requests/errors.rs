//! Error codes that an old client lacks.

use kafka_protocol::ResponseError::{self, *};
use ottla_server::traffic::Traffic;

/// The last that Kafka 0.8.2 has.
const LAST_OF_0_8: i16 = 20;

/// For Produce and Fetch. An old client retries only what it knows to, so each gets the nearest of those.
pub fn for_records(
    code: i16,
    version: i16,
    first_with_storage_error: i16,
    topic: &str,
    traffic: &Traffic,
) -> i16 {
    let nearest = match ResponseError::try_from_code(code) {
        Some(KafkaStorageError) if version < first_with_storage_error => NotLeaderOrFollower,
        // Only 0.8 clients send v0.
        _ if version > 0 || code <= LAST_OF_0_8 => return code,
        Some(FencedLeaderEpoch | UnknownLeaderEpoch) => NotLeaderOrFollower,
        Some(OffsetNotAvailable) => LeaderNotAvailable,
        Some(InvalidRecord | InvalidTimestamp) => CorruptMessage,
        other => {
            if let Some(error) = other.filter(|_| traffic.may_warn()) {
                tracing::warn!(
                    "topic {topic:.249}: Kafka says {error:?}, which a 0.8 client is told as an unknown error"
                );
            }
            UnknownServerError
        }
    };
    nearest.code()
}
