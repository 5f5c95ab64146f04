//! Shards take turns to read their logs.
//!
//! A broker that starts, or takes over from another, may get fifty at once. With a thread and a buffer for each,
//! they would leave its clients no core.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::{JoinError, spawn_blocking};

/// A read that takes longer goes on out of turn, so that a disk that stands still holds up only its own shards.
const LONGEST_TURN: Duration = Duration::from_millis(100);
/// What is read takes several times its size in memory until it is replayed.
const MOST_AT_ONCE: usize = 8;

#[derive(Clone)]
pub(super) struct Turns(Arc<Semaphore>);

impl Turns {
    pub fn for_this_machine() -> Self {
        Self::at_once(std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_AT_ONCE)))
    }

    fn at_once(count: usize) -> Self {
        Self(Arc::new(Semaphore::new(count)))
    }

    /// Runs `work` off the runtime's threads, in the order of asking.
    pub async fn take<T: Send + 'static>(
        self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, JoinError> {
        let turn = self.0.acquire().await;
        let mut working = spawn_blocking(work);
        let in_turn = tokio::time::timeout(LONGEST_TURN, &mut working).await;
        drop(turn);
        // The next in line is woken on this thread, and would wait while the caller replays what it has read.
        tokio::task::yield_now().await;
        match in_turn {
            Ok(done) => done,
            Err(_) => working.await,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn work_waits_for_its_turn_but_not_for_the_end_of_work_that_is_stuck() {
        let (turns, (release, released)) = (Turns::at_once(1), mpsc::channel());
        let mut stuck = Box::pin(turns.clone().take(move || released.recv()));
        assert!((&mut stuck).now_or_never().is_none());
        assert_eq!(turns.0.available_permits(), 0);

        let (stuck, next) = tokio::join!(stuck, turns.clone().take(move || release.send(7)));
        assert_eq!((stuck.unwrap(), next.unwrap()), (Ok(7), Ok(())));
        assert_eq!(turns.0.available_permits(), 1);
    }
}
