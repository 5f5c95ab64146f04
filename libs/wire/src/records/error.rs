use kafka_protocol::ResponseError;

use super::{Codec, MAX_DECOMPRESSED_BYTES};
use crate::ids::Timestamp;
use crate::version::Format;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("a batch claims a length of {0} bytes, which is less than its header")]
    Length(i32),
    #[error("the bytes end in the middle of a batch")]
    CutShort,
    #[error("record format {0} is unknown")]
    UnknownFormat(u8),
    #[error("compression codec {0} is unknown in this record format")]
    UnknownCodec(u8),
    #[error("a batch carries the checksum {stored:#010x}, but its bytes give {computed:#010x}")]
    Checksum { stored: u32, computed: u32 },
    #[error("a batch's offsets are out of range")]
    Offsets,
    #[error("a batch's {0} data is damaged")]
    Decompress(Codec),
    #[error("{0} compression failed")]
    Compress(Codec),
    #[error("a batch decompresses to more than {MAX_DECOMPRESSED_BYTES} bytes")]
    DecompressedTooLarge,
    #[error("a record's fields do not add up to its length")]
    Malformed,
    #[error("a batch holds another number of records than its header says")]
    Count,
    #[error("a compressed message holds one that is compressed too, or of another format")]
    Nested,
    #[error("there are no records")]
    Empty,
    #[error("a batch of {size} bytes is larger than max.message.bytes, which is {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("Produce v3 and later take record format v2 only, and format v2 takes one batch a partition")]
    NotOneBatch,
    #[error("a produced batch must start at offset 0")]
    BaseOffset,
    #[error("a batch has a producer id but no sequence number")]
    NoSequence,
    #[error("clients cannot write control records")]
    Control,
    #[error("a transactional batch has no producer id")]
    NoProducer,
    #[error("record {index} has no key, and the topic is compacted")]
    NoKey { index: i32 },
    #[error("record {index} has the timestamp {timestamp}, outside the allowed range [{earliest}, {latest}]")]
    TimestampRange { index: i32, timestamp: Timestamp, earliest: Timestamp, latest: Timestamp },
    #[error("a producer cannot set the timestamp type to LogAppendTime")]
    TimestampType,
    #[error("zstd needs Produce v7, record format v2 and a cluster version of 2.1")]
    Zstd,
    #[error("the log is in record format {0:?}, which cannot hold headers")]
    HeadersNeedV2(Format),
    #[error("the log is in record format {0:?}, which cannot serve idempotent producers")]
    IdempotenceNeedsV2(Format),
}

impl RecordError {
    /// What Kafka answers a producer with.
    pub fn code(&self) -> ResponseError {
        use RecordError::*;
        match self {
            Length(_) | CutShort | UnknownFormat(_) | UnknownCodec(_) | Checksum { .. } | Decompress(_) => {
                ResponseError::CorruptMessage
            }
            Offsets
            | Malformed
            | Count
            | Nested
            | Empty
            | NotOneBatch
            | BaseOffset
            | NoSequence
            | NoProducer
            | Control
            | NoKey { .. } => ResponseError::InvalidRecord,
            TooLarge { .. } | DecompressedTooLarge => ResponseError::MessageTooLarge,
            TimestampRange { .. } | TimestampType => ResponseError::InvalidTimestamp,
            Zstd => ResponseError::UnsupportedCompressionType,
            HeadersNeedV2(_) | IdempotenceNeedsV2(_) => ResponseError::UnsupportedForMessageFormat,
            Compress(_) => ResponseError::UnknownServerError,
        }
    }

    /// The record at fault, for `record_errors` in Produce v8 and later.
    pub fn record_index(&self) -> Option<i32> {
        match self {
            Self::NoKey { index } | Self::TimestampRange { index, .. } => Some(*index),
            _ => None,
        }
    }
}
