//! A response frame, in pieces so that records need not be copied into it.

use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;

use crate::log::{Conversion, Slice};

pub enum Piece {
    Bytes(Bytes),
    File(Slice),
    /// Records for an old consumer. They are converted again when their turn comes, unless the first
    /// result is still `cached`, with its share of a memory budget.
    Converted {
        conversion: Box<Conversion>,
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
