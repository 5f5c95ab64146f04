//! Record formats v0, v1 and v2, their codecs, and conversion between them.
//!
//! A *batch* is what a log stores and a fetch sends: a v2 record batch, one plain v0 or v1 message,
//! or a compressed v0 or v1 *wrapper* around several. [`batches`] walks them, [`Batch::records`] opens
//! one and [`BatchBuilder`] makes one. [`prepare`] checks a producer's bytes for a log, and
//! [`DownConverter`] turns a log's bytes into what an old consumer can read.

mod batch;
mod build;
mod codec;
mod convert;
mod error;
mod lz4;
mod marker;
mod prepare;
mod recent;
mod record;
#[cfg(test)]
mod tests;
mod varint;

pub use batch::{
    Batch, BatchHeader, Batches, HEADER_BYTES, Producer, TimestampType, batches, transactional_producer,
};
pub use build::{BatchBuilder, build};
pub use codec::{Codec, Fate, MAX_DECOMPRESSED_BYTES};
pub use convert::{Contents, Converted, DownConverter, LIGHT_BYTES, conversion_weight};
pub use error::RecordError;
pub use marker::{Marker, marker};
pub use prepare::{Prepared, ProduceRules, Stamped, is_heavy, prepare, prepare_own};
pub use record::{Headers, Record, Records};
