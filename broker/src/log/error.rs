use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kafka_protocol::ResponseError;
use ottla_wire::ids::Offset;
use ottla_wire::records::RecordError;
use rustix::io::Errno;

use super::SequenceError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum LogError {
    #[error("offset {offset} is outside the log, which runs from {start} to {end}")]
    OutOfRange { offset: Offset, start: Offset, end: Offset },
    #[error(transparent)]
    Sequence(#[from] SequenceError),
    #[error(transparent)]
    Records(#[from] RecordError),
    #[error("{size} bytes of records are more than segment.bytes, which is {limit}")]
    LargerThanSegment { size: usize, limit: u32 },
    #[error("the leader sent offset {found}, but this log already reaches {end}")]
    Overlap { found: Offset, end: Offset },
    #[error("the log has been closed or deleted")]
    Closed,
    #[error("the disk is still at work on an earlier log of that name")]
    Busy,
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: Arc<io::Error> },
    #[error("{} is damaged at byte {position}: {damage}", path.display())]
    Damaged { path: PathBuf, position: u64, damage: Damage },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    #[error(transparent)]
    Batch(#[from] RecordError),
    #[error("offset {found} stands where {least} or a later one belongs")]
    Order { found: Offset, least: Offset },
    #[error("it is not in the format that Kafka writes, or in a later version of it")]
    Layout,
}

/// How much an error takes offline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    Call,
    Log,
    LogDir,
}

impl LogError {
    pub fn code(&self) -> ResponseError {
        match self {
            Self::OutOfRange { .. } | Self::Overlap { .. } => ResponseError::OffsetOutOfRange,
            Self::Sequence(SequenceError::StaleEpoch { .. }) => ResponseError::InvalidProducerEpoch,
            Self::Sequence(SequenceError::OutOfOrder { .. }) => ResponseError::OutOfOrderSequenceNumber,
            Self::Sequence(SequenceError::InTransaction(_)) => ResponseError::InvalidTxnState,
            Self::Sequence(SequenceError::StaleCoordinator { .. }) => {
                ResponseError::TransactionCoordinatorFenced
            }
            Self::Records(error) => error.code(),
            Self::LargerThanSegment { .. } => ResponseError::RecordListTooLarge,
            Self::Closed | Self::Busy => ResponseError::NotLeaderOrFollower,
            Self::Io { .. } | Self::Damaged { .. } => ResponseError::KafkaStorageError,
        }
    }

    /// Whether the same call may succeed later, as when the process was only short of something.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Io { .. } | Self::Busy) && self.reach() == Reach::Call
    }

    pub(super) fn reach(&self) -> Reach {
        match self {
            Self::Io { cause, .. } => match Errno::from_io_error(cause) {
                // The process is short of something, and the disk is fine.
                Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM) => Reach::Call,
                Some(Errno::NOSPC | Errno::DQUOT | Errno::IO | Errno::ROFS) => Reach::LogDir,
                _ => Reach::Log,
            },
            Self::Damaged { .. } => Reach::Log,
            _ => Reach::Call,
        }
    }

    pub(super) fn layout(path: &Path) -> Self {
        Self::Damaged { path: path.into(), position: 0, damage: Damage::Layout }
    }
}

/// Names the file and the action in an I/O error.
pub(super) trait Doing<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, LogError>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, LogError> {
        self.map_err(|cause| LogError::Io { action, path: path.into(), cause: Arc::new(cause) })
    }
}

/// A reason not to start.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{} is locked: another broker is using it, or log.dirs names it twice", .0.display())]
    Locked(PathBuf),
    #[error("{} has {key}={found}, but this broker's is {expected}; check log.dirs, broker.id and zookeeper.connect", file.display())]
    Foreign { file: PathBuf, key: &'static str, found: String, expected: String },
    #[error("{} belongs to a broker in KRaft mode, which Ottla cannot take over", .0.display())]
    Kraft(PathBuf),
    #[error("{} and {} hold the same partition; move the stale one out of log.dirs", .0.display(), .1.display())]
    Twice(PathBuf, PathBuf),
    #[error("no log directory is usable: {0}")]
    NoLogDir(LogError),
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
}
