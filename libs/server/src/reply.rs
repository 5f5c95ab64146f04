//! A response frame, in pieces so that records need not be copied into it.

use std::fs::File;
use std::io;

use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;

/// Bytes of a file, to be sent without a copy.
pub trait FileRange: Send + Sync {
    fn file(&self) -> &File;
    fn position(&self) -> u64;
    fn size(&self) -> usize;
    /// Asked after the bytes have been read: if the file was truncated since, they may be wrong.
    fn is_intact(&self) -> bool;
}

/// How some bytes were made, so that they need not be kept until they are sent.
pub trait Conversion: Send + Sync {
    fn size(&self) -> usize;
    /// Gives the same bytes again. May wait for a disk.
    fn repeat(self: Box<Self>) -> io::Result<Bytes>;
}

pub enum Piece {
    Bytes(Bytes),
    File(Box<dyn FileRange>),
    /// Records for an old consumer. They are converted again when their turn comes, unless the first
    /// result is still `cached`, with its share of a memory budget.
    Converted {
        conversion: Box<dyn Conversion>,
        cached: Option<(Bytes, OwnedSemaphorePermit)>,
    },
}

impl Piece {
    pub fn size(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::File(slice) => slice.size(),
            Self::Converted { conversion, .. } => conversion.size(),
        }
    }

    pub(super) fn is_cached(&self) -> bool {
        matches!(self, Self::Converted { cached: Some(_), .. })
    }

    pub(super) fn drop_cache(&mut self) {
        if let Self::Converted { cached, .. } = self {
            *cached = None;
        }
    }
}

pub struct Reply(pub Vec<Piece>);

impl From<Bytes> for Reply {
    fn from(frame: Bytes) -> Self {
        Self(vec![Piece::Bytes(frame)])
    }
}
