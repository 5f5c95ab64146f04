//! What conversions for old consumers share: turns, and memory.
//!
//! A response starts with its length, so its records are converted before any is sent. The result is
//! cached while there is memory for it and the client reads promptly. Otherwise each piece is converted
//! again as the socket drains. No fetch ever waits for memory, and so none waits for another's client.

use std::sync::Arc;

use bytes::Bytes;
use ottla_server::Piece;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::log::Conversion;

/// Over all connections.
const CACHED_BYTES: usize = 64 << 20;
/// Far more than there are cores, so that a small conversion does not queue behind large ones.
const AT_ONCE: usize = 64;

pub(super) struct Conversions {
    pub cache: Cache,
    turns: Semaphore,
}

impl Default for Conversions {
    fn default() -> Self {
        Self { cache: Cache(Arc::new(Semaphore::new(CACHED_BYTES))), turns: Semaphore::new(AT_ONCE) }
    }
}

impl Conversions {
    pub async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        self.turns.acquire().await.ok()
    }
}

#[derive(Clone)]
pub(super) struct Cache(Arc<Semaphore>);

impl Cache {
    pub fn piece(&self, conversion: Conversion, bytes: Bytes) -> Piece {
        let share =
            u32::try_from(bytes.len()).ok().and_then(|size| self.0.clone().try_acquire_many_owned(size).ok());
        Piece::Converted { conversion: Box::new(conversion), cached: share.map(|share| (bytes, share)) }
    }
}
