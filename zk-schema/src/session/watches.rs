//! Watches that are safe to drop, and safe to have in any number.
//!
//! Two faults of the library shape this. Dropping an unfired watcher sends a request that makes 3.4 drop the
//! connection, so each watcher is parked in a task that is never cancelled. And with over 128 KiB of watched
//! paths a reconnect fails again and again until the session expires, so watches beyond a budget go to a
//! spare session that holds nothing else and is thrown away at its first disconnect. Its server may be ahead of
//! the main session's, where a read would then miss a change that the watch is already past.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::{Fuse, try_join_all};
use tokio::runtime;
use tokio::sync::{Mutex, mpsc, oneshot};
use zookeeper_client as zk;

use super::error::is_transient;
use super::reads::{ATTEMPTS, sorted};
use super::{Error, Session, Stat, Znode, ended};
use crate::ZnodePath;

/// The bytes of watched paths, chroot included, that the session with the ephemerals may hold.
const BUDGET_BYTES: usize = 64 << 10;

/// Resolves once what was read may have changed, or the session has ended, and stays resolved. It can also
/// fire with no change. It may be dropped or awaited by `&mut` at any time.
///
/// With very many watches, what a watching read gives can lag this session's own writes; the watch then fires.
#[derive(Debug)]
pub struct Watch {
    fired: Fuse<oneshot::Receiver<()>>,
    is_on_spare: bool,
}

impl Future for Watch {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        if futures::future::FusedFuture::is_terminated(&self.fired) {
            return Poll::Ready(());
        }
        self.fired.poll_unpin(context).map(drop)
    }
}

/// The paths of the znodes that are created, written or deleted in some trees.
#[derive(Debug)]
pub struct TreeWatch(mpsc::UnboundedReceiver<String>);

impl TreeWatch {
    /// `None` once a change may have been missed: watch anew, and read everything.
    pub async fn next(&mut self) -> Option<ZnodePath> {
        self.0.recv().await.map(|path| ZnodePath::fixed(&path))
    }
}

#[derive(Default)]
pub(super) struct Watches {
    bytes: Arc<AtomicUsize>,
    spare: Mutex<Option<Spare>>,
}

/// A share of the budget, given back when dropped.
struct Share(Arc<AtomicUsize>, usize);

impl Drop for Share {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

/// A session on a runtime of its own: stopping that is the only way to keep the library from reconnecting.
#[derive(Clone)]
struct Spare {
    client: zk::Client,
    runtime: runtime::Handle,
    /// Closed once the runtime has stopped.
    alive: mpsc::Sender<()>,
}

type Armed<T> = Result<(T, zk::OneshotWatcher), zk::Error>;

impl Session {
    /// Reads a znode, and watches for its change, deletion or, if it is missing, creation.
    pub async fn watch_data(&self, path: &ZnodePath) -> Result<(Option<Znode>, Watch), Error> {
        self.watch_or_await(path, |client, path| async move {
            let (data, stat, watcher) = client.get_and_watch_data(path.as_str()).await?;
            Ok((Znode { data, stat: stat.into() }, watcher))
        })
        .await
    }

    /// Lists a znode's children, sorted as text, and watches the list and the znode's existence. No later read
    /// is older than the list.
    pub async fn watch_children(&self, path: &ZnodePath) -> Result<(Option<Vec<String>>, Watch), Error> {
        let watching = self.watch_or_await(path, |client, path| async move {
            let (names, watcher) = client.list_and_watch_children(path.as_str()).await?;
            Ok((sorted(names), watcher))
        });
        let (names, watch) = watching.await?;
        self.catch_up(watch.is_on_spare).await.map(|()| (names, watch))
    }

    /// Watches for a znode's creation, change or deletion. No later read is older than the watch.
    pub async fn watch_stat(&self, path: &ZnodePath) -> Result<(Option<Stat>, Watch), Error> {
        let (stat, watch) = self.exists(path).await?;
        self.catch_up(watch.is_on_spare).await.map(|()| (stat, watch))
    }

    /// [`Self::watch_stat`] for many znodes, in half the requests.
    pub async fn watch_all<'a>(
        &self,
        paths: impl IntoIterator<Item = &'a ZnodePath>,
    ) -> Result<Vec<Watch>, Error> {
        let watching: Vec<_> = paths.into_iter().map(|path| self.exists(path)).collect();
        let watches: Vec<_> = try_join_all(watching).await?.into_iter().map(|(_, watch)| watch).collect();
        let may_be_behind = watches.iter().any(|watch| watch.is_on_spare);
        self.catch_up(may_be_behind).await.map(|()| watches)
    }

    async fn exists(&self, path: &ZnodePath) -> Result<(Option<Stat>, Watch), Error> {
        self.watch(path, &|client: zk::Client, path: ZnodePath| async move {
            let (stat, watcher) = client.check_and_watch_stat(path.as_str()).await?;
            Ok((stat.map(Stat::from), watcher))
        })
        .await
    }

    async fn catch_up(&self, may_be_behind: bool) -> Result<(), Error> {
        if may_be_behind { self.sync().await } else { Ok(()) }
    }

    /// One watch for each whole tree, which need not exist. `None` before ZooKeeper 3.6, and on any failure.
    ///
    /// The library loses such a watch at a reconnect, and does not say so. The spare session never reconnects.
    pub async fn watch_trees(&self, tops: &[ZnodePath]) -> Option<TreeWatch> {
        self.is_modern().await.then_some(())?;
        let (Spare { client, runtime, .. }, (changed, changes)) =
            (self.spare().await?, mpsc::unbounded_channel());
        for top in tops {
            let (client, top, changed) = (client.clone(), top.clone(), changed.clone());
            let watching =
                async move { client.watch(top.as_str(), zk::AddWatchMode::PersistentRecursive).await };
            runtime.spawn(forward(runtime.spawn(watching).await.ok()?.ok()?, changed));
        }
        Some(TreeWatch(changes))
    }

    /// Only `exists` can watch a znode that is not there.
    async fn watch_or_await<T: Send + 'static, F: Future<Output = Armed<T>> + Send + 'static>(
        &self,
        path: &ZnodePath,
        request: impl Fn(zk::Client, ZnodePath) -> F,
    ) -> Result<(Option<T>, Watch), Error> {
        loop {
            match self.watch(path, &request).await {
                Err(Error::NoNode(_)) => {}
                result => return result.map(|(value, watch)| (Some(value), watch)),
            }
            if let (None, watch) = self.exists(path).await? {
                return Ok((None, watch));
            }
        }
    }

    async fn watch<T: Send + 'static, F: Future<Output = Armed<T>> + Send + 'static>(
        &self,
        path: &ZnodePath,
        request: &impl Fn(zk::Client, ZnodePath) -> F,
    ) -> Result<(T, Watch), Error> {
        for _ in 0..ATTEMPTS {
            let client = self.client()?;
            let bytes = client.path().len() + path.as_str().len();
            let share = Share(self.0.watches.bytes.clone(), bytes);
            let (client, runtime, share) =
                if share.0.fetch_add(bytes, Ordering::Relaxed) + bytes <= BUDGET_BYTES {
                    (client, runtime::Handle::current(), Some(share))
                } else {
                    drop(share);
                    let Some(Spare { client, runtime, .. }) = self.spare().await else { continue };
                    (client, runtime, None)
                };
            let on_spare = share.is_none();
            let (reply, answer) = oneshot::channel();
            // Boxed, or the task would keep the request's memory for as long as it watches.
            runtime.spawn(park(Box::pin(request(client, path.clone())), reply, share));
            match answer.await {
                Ok(Ok(armed)) => return Ok(armed),
                Ok(Err(cause)) if !is_transient(&cause) => match Error::of_read(path, cause) {
                    Error::SessionEnded if on_spare => {}
                    error => return Err(error),
                },
                _ => {}
            }
        }
        Err(Error::Unreadable(path.clone()))
    }

    async fn spare(&self) -> Option<Spare> {
        let mut spare = self.0.watches.spare.lock().await;
        if spare.as_ref().is_none_or(|spare| spare.alive.is_closed() || !is_connected(spare.client.state())) {
            // Callers queue here, and must not each wait for a server that is gone.
            self.sync().await.ok()?;
            *spare = self.open_spare().await;
        }
        spare.clone()
    }

    async fn open_spare(&self) -> Option<Spare> {
        let (settings, owner) = (self.0.settings.clone(), self.0.state.clone());
        let (opened, spare) = oneshot::channel();
        let serve = async move {
            let client = settings.open().await.inspect_err(|error| tracing::warn!("{error}")).ok()?;
            let mut state = client.state_watcher();
            let (alive, _running) = mpsc::channel(1);
            opened.send(Spare { client, runtime: runtime::Handle::current(), alive }).ok()?;
            if is_connected(state.state()) {
                tokio::select! {
                    _ = state.changed() => {}
                    () = ended(owner) => {}
                }
            }
            Some(())
        };
        let run = move || runtime::Builder::new_current_thread().enable_all().build().ok()?.block_on(serve);
        std::thread::Builder::new().name("zookeeper-watches".into()).spawn(run).ok()?;
        spare.await.ok()
    }
}

fn is_connected(state: zk::SessionState) -> bool {
    state == zk::SessionState::SyncConnected
}

/// The watch fires when this ends, and so also when its runtime stops.
async fn park<T>(
    request: impl Future<Output = Armed<T>>,
    reply: oneshot::Sender<Result<(T, Watch), zk::Error>>,
    share: Option<Share>,
) {
    match request.await {
        Ok((value, watcher)) => {
            let (_fire, fired) = oneshot::channel();
            drop(reply.send(Ok((value, Watch { fired: fired.fuse(), is_on_spare: share.is_none() }))));
            watcher.changed().await;
        }
        Err(cause) => drop(reply.send(Err(cause))),
    }
}

async fn forward(mut watcher: zk::PersistentWatcher, changed: mpsc::UnboundedSender<String>) {
    loop {
        let event = watcher.changed().await;
        if event.event_type == zk::EventType::Session || changed.send(event.path).is_err() {
            return;
        }
    }
}
