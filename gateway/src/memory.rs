//! The processor and the memory that conversion may take, over all connections.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::available_parallelism;

use tokio::sync::Semaphore;

/// Records that wait for old consumers. Nobody waits for this budget: past it, fetches are smaller.
const HELD_BUDGET_BYTES: usize = 64 << 20;
const FETCH_BYTES: usize = 4 << 20;
const SMALL_FETCH_BYTES: usize = 128 << 10;

static HELD: AtomicUsize = AtomicUsize::new(0);

/// Bytes that wait for a client, counted until this is dropped.
#[derive(Default)]
pub struct Held(usize);

impl Held {
    pub fn new(bytes: usize) -> Self {
        HELD.fetch_add(bytes, Ordering::Relaxed);
        Self(bytes)
    }

    pub fn total() -> usize {
        HELD.load(Ordering::Relaxed)
    }

    pub fn is_scarce() -> bool {
        Self::total() > HELD_BUDGET_BYTES
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        HELD.fetch_sub(self.0, Ordering::Relaxed);
    }
}

/// The most that one old fetch may ask of Kafka now. Kafka still sends one batch that is larger.
pub fn fetch_bytes() -> usize {
    if Held::is_scarce() { SMALL_FETCH_BYTES } else { FETCH_BYTES }
}

/// Runs a conversion off the runtime's threads. Each may decompress a great deal, and more at once than there
/// are cores would only cost memory.
pub async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> std::io::Result<T> {
    static TURNS: LazyLock<Semaphore> =
        LazyLock::new(|| Semaphore::new(available_parallelism().map_or(1, usize::from)));
    let turn = TURNS.acquire().await;
    let with_turn = move || {
        let _turn = turn;
        work()
    };
    Ok(tokio::task::spawn_blocking(with_turn).await?)
}
