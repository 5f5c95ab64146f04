//! Says what has changed in a group's znodes. It only prompts: what is acted on is always read afresh.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use ottla_wire::ids::TopicPartition;
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::consumers::SECOR_LAST_SEEN;
use ottla_zk_schema::session::{Error, Session, Watch};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Layout;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Offset(TopicPartition),
    Members,
    /// The record, or a znode that cannot be told apart by its path.
    Other,
}

impl Change {
    /// What a write to a znode of a group under `/consumers` means, if anything.
    pub fn at(path: &ZnodePath, layout: &Layout) -> Option<Self> {
        if *path == layout.top() || path.is_within(&layout.registry()?.ids()) {
            return Some(Self::Members);
        }
        let is_offset = layout.roots().contains(&path.parent()?.parent()?) && path.name() != SECOR_LAST_SEEN;
        is_offset.then(|| layout.partition_of(path).map_or(Self::Other, Self::Offset))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Record,
    Members,
    /// At this depth below one of the layout's roots.
    Parent(usize),
    Offset,
}

enum Event {
    Fired(ZnodePath, Role),
    Watching(ZnodePath, Role, Result<(Vec<String>, Watch), Error>),
}

#[derive(Debug, thiserror::Error)]
pub enum WatchError {
    #[error(transparent)]
    Session(#[from] Error),
    #[error("too many znodes are watched")]
    TooMany,
}

/// What all groups together may ask of ZooKeeper.
#[derive(Clone)]
pub struct WatchBudget {
    watches: Arc<Semaphore>,
    in_flight: Arc<Semaphore>,
}

impl WatchBudget {
    pub fn new(watches: usize, in_flight: usize) -> Self {
        Self { watches: Arc::new(Semaphore::new(watches)), in_flight: Arc::new(Semaphore::new(in_flight)) }
    }
}

pub struct Watcher {
    session: Session,
    layout: Layout,
    budget: WatchBudget,
    /// A deleted znode stays, watched for its return.
    known: HashMap<ZnodePath, OwnedSemaphorePermit>,
    events: FuturesUnordered<BoxFuture<'static, Event>>,
    /// Those whose first watch is not set yet.
    unanswered: HashSet<ZnodePath>,
}

impl Watcher {
    /// Returns once everything is watched, so that a read which follows misses nothing.
    pub async fn start(
        session: Session,
        layout: Layout,
        record: ZnodePath,
        budget: WatchBudget,
    ) -> Result<Self, WatchError> {
        let mut watcher = Self {
            session,
            layout,
            budget,
            known: HashMap::new(),
            events: FuturesUnordered::new(),
            unanswered: HashSet::new(),
        };
        watcher.watch(record, Role::Record)?;
        if let Some(group) = watcher.layout.registry() {
            watcher.watch(group.ids(), Role::Members)?;
        }
        for root in watcher.layout.roots() {
            watcher.watch(root, Role::Parent(0))?;
        }
        // Busy consumers can keep some request open for ever, so only first answers are counted.
        while !watcher.unanswered.is_empty() {
            watcher.next().await?;
        }
        Ok(watcher)
    }

    /// A change is told only once its znode is watched again. Safe to cancel.
    pub async fn next(&mut self) -> Result<Option<Change>, WatchError> {
        let (path, role, result) = match self.events.next().await.ok_or(Error::SessionEnded)? {
            Event::Fired(path, role) => {
                self.request(path, role);
                return Ok(None);
            }
            Event::Watching(path, role, result) => (path, role, result),
        };
        self.unanswered.remove(&path);
        let (names, watch) = match result {
            Ok(found) => found,
            // The next reading of the whole group names it.
            Err(Error::Denied(_)) => return Ok(Some(Change::Other)),
            Err(error) => return Err(error.into()),
        };
        let change = match role {
            Role::Record => Some(Change::Other),
            Role::Members => Some(Change::Members),
            Role::Offset => Some(self.layout.partition_of(&path).map_or(Change::Other, Change::Offset)),
            Role::Parent(depth) => {
                for child in names.iter().filter_map(|name| path.child(name).ok()) {
                    let leaf = self.layout.is_leaf(&child, depth + 1);
                    self.watch(child, if leaf { Role::Offset } else { Role::Parent(depth + 1) })?;
                }
                None
            }
        };
        self.events.push(watch.map(move |()| Event::Fired(path, role)).boxed());
        Ok(change)
    }

    fn watch(&mut self, path: ZnodePath, role: Role) -> Result<(), WatchError> {
        if !self.known.contains_key(&path) {
            let permit = self.budget.watches.clone().try_acquire_owned().map_err(|_| WatchError::TooMany)?;
            self.known.insert(path.clone(), permit);
            self.unanswered.insert(path.clone());
            self.request(path, role);
        }
        Ok(())
    }

    fn request(&mut self, path: ZnodePath, role: Role) {
        let (session, permits) = (self.session.clone(), self.budget.in_flight.clone());
        self.events.push(Box::pin(async move {
            let _permit = permits.acquire().await;
            // Boxed, as all of a run's requests may be waiting for a permit at once.
            let result = Box::pin(read_and_watch(&session, &path, role)).await;
            Event::Watching(path, role, result)
        }));
    }
}

/// Gives the children of a znode that is watched for them.
async fn read_and_watch(
    session: &Session,
    path: &ZnodePath,
    role: Role,
) -> Result<(Vec<String>, Watch), Error> {
    match role {
        Role::Record | Role::Offset => session.watch_data(path).await.map(|(_, watch)| (Vec::new(), watch)),
        _ => session.watch_children(path).await.map(|(names, watch)| (names.unwrap_or_default(), watch)),
    }
}
