//! Log directories and the partition logs in them, in Kafka's layout.
//!
//! Everything here blocks, and knows no runtime. [`Storage`] owns the folders and their background
//! threads, and hands out each partition's [`Log`]. [`EpochHistory`] and [`Producers`] are pure.

mod aborted;
mod append;
mod checkpoint;
mod cleaner;
mod compact;
mod convert;
mod copy;
mod epochs;
mod error;
mod files;
mod full_disk;
mod index;
mod leftovers;
mod log_dir;
mod lookup;
mod meta;
mod moves;
mod partition;
mod producers;
mod read;
mod recover;
mod retention;
mod scan;
mod scheduler;
mod segment;
mod snapshot;
mod state;
mod storage;
mod survey;
#[cfg(test)]
mod tests;
mod truncate;

pub use aborted::Aborted;
pub use append::Appended;
pub use convert::Conversion;
pub use epochs::EpochHistory;
pub use error::{Damage, LogError, OpenError};
pub use full_disk::FullDisk;
pub use lookup::{Before, Found};
pub use moves::{MoveError, MoveReport};
pub use partition::{Log, Offsets};
pub use producers::{ActiveProducer, Duplicate, Opening, Original, Producers, SequenceError};
pub use read::{Oversize, Slice};
pub use storage::{LogDirReport, Storage};
pub use survey::{Survey, check_usable, is_locked};
