//! Puts the small reads of many tasks into few requests. ZooKeeper 3.8 spends twenty times as long on a request
//! as on one more read inside it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use tokio::sync::{Semaphore, mpsc, oneshot};
use zookeeper_client as zk;

use super::Session;
use super::metrics::{READS, timed};
use super::reads::MULTI_READS;
use crate::ZnodePath;

/// With no more reads under way than this, each goes by itself.
const FEW: usize = 8;
/// Reads gather while this many requests are unanswered.
const REQUESTS: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Read {
    Data,
    Children,
    Sync,
}

#[derive(Default)]
pub(super) struct Gathered {
    under_way: AtomicUsize,
    queue: OnceLock<mpsc::UnboundedSender<Ask>>,
}

struct Ask {
    /// The sending task keeps none of its own, as that would keep the session open.
    client: zk::Client,
    read: Read,
    path: ZnodePath,
    /// Gets `None` for a znode that does not exist and for a sync, and is dropped on any failure.
    reply: oneshot::Sender<Option<zk::MultiReadResult>>,
}

struct UnderWay<'a>(&'a AtomicUsize);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Session {
    /// Reads along with others, and takes the result out with `pick`. If that fails or is not worth it, `alone`
    /// reads, and says what is wrong.
    pub(super) async fn gathered<T, E>(
        &self,
        read: Read,
        path: &ZnodePath,
        pick: impl FnOnce(zk::MultiReadResult) -> Option<T>,
        alone: impl Future<Output = Result<Option<T>, E>>,
    ) -> Result<Option<T>, E> {
        let Gathered { under_way, queue } = &self.0.gathered;
        let (others, _counted) = (under_way.fetch_add(1, Ordering::Relaxed), UnderWay(under_way));
        if self.0.settings.gather
            && others >= FEW
            && self.is_modern().await
            && let Ok(client) = self.client()
        {
            let (reply, answer) = oneshot::channel();
            _ = queue.get_or_init(start_sending).send(Ask { client, read, path: path.clone(), reply });
            match answer.await.map(|found| found.map(pick)) {
                Ok(None) => return Ok(None),
                Ok(Some(Some(value))) => return Ok(Some(value)),
                _ => {}
            }
        }
        alone.await
    }
}

fn start_sending() -> mpsc::UnboundedSender<Ask> {
    let (queue, mut queued) = mpsc::unbounded_channel();
    let requests = Arc::new(Semaphore::new(REQUESTS));
    tokio::spawn(async move {
        loop {
            let (turn, mut asks) = (requests.clone().acquire_owned().await, Vec::new());
            if queued.recv_many(&mut asks, MULTI_READS).await == 0 {
                return;
            }
            tokio::spawn(async move {
                send(asks).await;
                drop(turn);
            });
        }
    });
    queue
}

async fn send(asks: Vec<Ask>) {
    let Some(client) = asks.first().map(|ask| ask.client.clone()) else { return };
    let (syncs, reads): (Vec<_>, Vec<_>) = asks.into_iter().partition(|ask| ask.read == Read::Sync);
    // It is sent after each of them was asked for, and so stands for them all.
    let sync = async {
        if !syncs.is_empty() && timed(&READS, client.sync("/")).await.is_ok() {
            syncs.into_iter().for_each(|ask| _ = ask.reply.send(None));
        }
    };
    let read = async {
        let mut reader = client.new_multi_reader();
        let add = |Ask { read, path, .. }: &Ask| match read {
            Read::Children => reader.add_get_children(path.as_str()),
            _ => reader.add_get_data(path.as_str()),
        };
        reads.first().and(reads.iter().try_for_each(add).ok())?;
        let answers = timed(&READS, reader.commit()).await.ok().filter(|all| all.len() == reads.len())?;
        for (ask, answer) in reads.into_iter().zip(answers) {
            let is_missing = matches!(answer, zk::MultiReadResult::Error { err: zk::Error::NoNode });
            _ = ask.reply.send(Some(answer).filter(|_| !is_missing));
        }
        Some(())
    };
    tokio::join!(sync, read);
}
