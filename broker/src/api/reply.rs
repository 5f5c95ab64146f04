//! A response frame, in pieces so that records need not be copied into it.

use bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;

use crate::log::Slice;

pub enum Piece {
    Bytes(Bytes),
    File(Slice),
}

impl Piece {
    pub fn size(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::File(slice) => slice.size(),
        }
    }
}

pub struct Reply {
    pub pieces: Vec<Piece>,
    /// Its share of a memory budget, given back when it has been sent.
    pub memory: Option<OwnedSemaphorePermit>,
}

impl From<Bytes> for Reply {
    fn from(frame: Bytes) -> Self {
        Self { pieces: vec![Piece::Bytes(frame)], memory: None }
    }
}
