//! `dual-commit`: keeps both stores in step until it is stopped.
//!
//! Each group has a task. Watches on its znodes and a reader of the offsets topic only tell that task where to
//! look; it then reads both stores afresh and applies the same rule as every other command. So it keeps nothing
//! that a kill could lose.

mod feed;
mod inbox;
mod one_group;
mod tail;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::StreamExt;
use futures::future::OptionFuture;
use futures::stream::FuturesUnordered;
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::session::Watch;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::{JoinError, JoinSet};

use super::copy::Once;
use super::locks::Locks;
use super::survey::Surveyor;
use super::{Context, Failure, Outcomes, change, stop_signal, watch};
use crate::reconcile::{Goal, Periods};
use crate::report::{Copied, Exit};
use crate::stores::zookeeper::WatchBudget;
use crate::stores::{Among, GroupKey, StoreError};
use feed::Feed;
use inbox::Inbox;

/// `dual-commit` tries again by itself, and a longer wait inside one call would only delay its alarm.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);
/// Requests for watches that are in flight at once.
const WATCH_REQUESTS: usize = 500;
/// Each watch takes ZooKeeper's memory. A group needs one for each partition and topic, and four more.
const MAX_WATCHES: usize = 1_000_000;
/// Groups that are locked or read whole at once, which leaves room for the commits of the others.
const TURNS: usize = 48;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const SUMMARY_INTERVAL: Duration = Duration::from_secs(60);

/// What the groups' tasks share.
struct Shared {
    context: Arc<Context>,
    /// By the group's name in Kafka.
    inboxes: Mutex<HashMap<String, Arc<Inbox>>>,
    locks: Locks,
    watches: WatchBudget,
    feed: Feed,
    turns: Semaphore,
    /// For groups with a commit in hand, which would otherwise wait for all the idle ones.
    urgent_turns: Semaphore,
    /// A clone for each group whose lock is ours.
    held: Arc<()>,
    copied: Copied,
}

impl Shared {
    async fn turn(&self, inbox: &Inbox, has_commit: bool) -> Option<SemaphorePermit<'_>> {
        let urgent = async {
            if !has_commit {
                inbox.commit().await;
            }
            self.urgent_turns.acquire().await
        };
        tokio::select! {
            turn = self.turns.acquire() => turn.ok(),
            turn = urgent => turn.ok(),
        }
    }
}

pub(super) async fn dry_run(context: &Context) -> Outcomes {
    Ok(change::run(context, &context.targets().await?, &Once(Goal::DualCommit)).await)
}

pub(super) async fn run(
    context: Arc<Context>,
    socket: Option<TcpListener>,
    interval: Duration,
) -> Result<Exit, Failure> {
    let stopped = stop_signal()?;
    let changes = Feed::open(&context.stores).await;
    let shared = Arc::new(Shared {
        context,
        inboxes: Mutex::default(),
        locks: Locks::default(),
        watches: WatchBudget::new(MAX_WATCHES, WATCH_REQUESTS),
        feed: if changes.is_some() { Feed::default() } else { Feed::unused() },
        turns: Semaphore::new(TURNS),
        urgent_turns: Semaphore::new(TURNS),
        held: Arc::default(),
        copied: Copied::default(),
    });
    let mut groups = Groups::default();
    let page = socket.map(|socket| {
        watch::serve(
            &shared.context,
            Surveyor::new(&shared.context, Periods::default(), false),
            socket,
            interval,
            Some(&shared.copied),
        )
    });
    tokio::select! {
        () = groups.keep(&shared) => {}
        _ = futures::future::join(tail::follow(&shared), shared.feed.follow(&shared.context.stores, changes)) => {}
        () = summarise(&shared) => {}
        Some(()) = OptionFuture::from(page) => {}
        () = stopped => {}
    }
    groups.tasks.shutdown().await;
    shared.locks.close().await;
    shared.context.stores.close().await;
    Ok(Exit::Done)
}

#[derive(Default)]
struct Groups {
    tasks: JoinSet<GroupKey>,
    running: HashSet<GroupKey>,
}

impl Groups {
    /// Starts a task for each selected group, now and as they appear.
    async fn keep(&mut self, shared: &Arc<Shared>) {
        loop {
            if let Err(error) = self.keep_until_failure(shared).await {
                tracing::warn!("cannot list the groups: {error}; trying again");
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }

    async fn keep_until_failure(&mut self, shared: &Arc<Shared>) -> Result<(), StoreError> {
        let (selection, stores) = (&shared.context.selection, &shared.context.stores);
        let fired = |root: (Option<ZnodePath>, ZnodePath), watch: Watch| async move { (watch.await, root).1 };
        let (mut watches, mut unwatched) = (FuturesUnordered::new(), selection.roots());
        let mut first = self.running.is_empty();
        loop {
            for root in unwatched.drain(..) {
                let (_, watch) = stores.session_at(root.0.as_ref()).await?.watch_children(&root.1).await?;
                watches.push(fired(root, watch));
            }
            for target in selection.targets(stores, &Among::new()).await? {
                if self.running.insert(target.key()) {
                    let inbox = Arc::<Inbox>::default();
                    shared.feed.add(&target, &inbox);
                    self.tasks.spawn(one_group::run(shared.clone(), target, inbox));
                }
            }
            shared.feed.listed();
            if std::mem::take(&mut first) && self.running.is_empty() {
                tracing::warn!("{}; waiting for one", shared.context.no_groups());
            }
            tokio::select! {
                Some(root) = watches.next() => unwatched.push(root),
                Some(ended) = self.tasks.join_next() => self.forget(ended),
            }
            // One listing serves all that have ended meanwhile.
            while let Some(ended) = self.tasks.try_join_next() {
                self.forget(ended);
            }
        }
    }

    fn forget(&mut self, ended: Result<GroupKey, JoinError>) {
        match ended {
            Ok(name) => drop(self.running.remove(&name)),
            // To go on would leave a group's stores apart in silence, and keep a standby from it.
            Err(failure) => std::panic::resume_unwind(failure.into_panic()),
        }
    }
}

async fn summarise(shared: &Shared) {
    let mut before = [0, 0];
    loop {
        tokio::time::sleep(SUMMARY_INTERVAL).await;
        let Copied { to_kafka, to_zookeeper } = &shared.copied;
        let totals = [to_kafka, to_zookeeper].map(|written| written.offsets.load(Ordering::Relaxed));
        let (kafka, zookeeper) = (totals[0] - before[0], totals[1] - before[1]);
        before = totals;
        let groups = Arc::strong_count(&shared.held) - 1;
        tracing::info!(
            "groups held: {groups}; offsets in the last minute: {kafka} to Kafka, {zookeeper} to ZooKeeper"
        );
    }
}
