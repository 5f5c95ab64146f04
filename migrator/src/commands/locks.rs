//! The sessions that hold the groups' locks.
//!
//! A lock is an ephemeral znode for each group, which every release of the migrator honours. ZooKeeper ends a
//! session with one transaction that names all its ephemerals. Near 2 MiB it cannot read that back, stops serving
//! and does not start again (ZOOKEEPER-4306). So the locks are spread over sessions that hold nothing else.

use std::sync::Arc;

use futures::future::join_all;
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::session::{ConnectError, Error, Mode, Session, Settings, Zookeeper};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

/// Of the paths that one session holds, chroot included.
const SESSION_BYTES: usize = 256 << 10;
/// ZooKeeper allows an address 60 connections by default.
const MAX_SESSIONS: usize = 32;
/// The length that stands before each path in the transaction.
const PATH_OVERHEAD_BYTES: usize = 4;

#[derive(Debug, thiserror::Error)]
pub(super) enum NoRoom {
    #[error("its {MAX_SESSIONS} sessions for locks are full")]
    Full,
    #[error("cannot open a session for its lock: {0}")]
    Connect(ConnectError),
}

#[derive(Default)]
pub(super) struct Locks(Mutex<Vec<Holder>>);

struct Holder {
    connect: String,
    zookeeper: Zookeeper,
    free_bytes: Arc<Semaphore>,
}

/// Room for one lock in a session. It must not be dropped while the lock is held.
pub(super) struct Lock {
    path: ZnodePath,
    zookeeper: Zookeeper,
    _bytes: OwnedSemaphorePermit,
}

impl Locks {
    pub async fn reserve(&self, settings: &Settings, path: ZnodePath) -> Result<Lock, NoRoom> {
        let chroot = settings.connect.find('/').map_or(0, |start| settings.connect.len() - start);
        let bytes = u32::try_from(chroot + path.as_str().len() + PATH_OVERHEAD_BYTES).unwrap_or(u32::MAX);
        let mut holders = self.0.lock().await;
        loop {
            for holder in holders.iter().filter(|holder| holder.connect == settings.connect) {
                if let Ok(permit) = holder.free_bytes.clone().try_acquire_many_owned(bytes) {
                    return Ok(Lock { path, zookeeper: holder.zookeeper.clone(), _bytes: permit });
                }
            }
            if holders.len() == MAX_SESSIONS || bytes as usize > SESSION_BYTES {
                return Err(NoRoom::Full);
            }
            let connecting = Zookeeper::connect(settings.clone());
            holders.push(Holder {
                connect: settings.connect.clone(),
                zookeeper: connecting.await.map_err(NoRoom::Connect)?,
                free_bytes: Arc::new(Semaphore::new(SESSION_BYTES)),
            });
        }
    }

    /// The locks go with their sessions, so a standby takes over at once.
    pub async fn close(&self) {
        join_all(self.0.lock().await.iter().map(|holder| holder.zookeeper.close())).await;
    }
}

impl Lock {
    pub async fn session(&self) -> Session {
        self.zookeeper.session().await
    }

    /// Waits for the lock, and calls `standing_by` if another instance has it. `watcher` is the session that may
    /// have any number of watches.
    pub async fn take(
        &self,
        holder: &Session,
        watcher: &Session,
        standing_by: impl FnOnce(),
    ) -> Result<(), Error> {
        let mut standing_by = Some(standing_by);
        loop {
            match holder.create_with_parents(&self.path, &[], Mode::Ephemeral).await {
                Err(Error::Exists(_) | Error::OutcomeUnknown(_)) => {}
                result => return result.map(drop),
            }
            match watcher.watch_stat(&self.path).await? {
                (Some(stat), _) if stat.owner == Some(holder.id()) => return Ok(()),
                (Some(_), released) => {
                    standing_by.take().into_iter().for_each(|tell| tell());
                    released.await;
                }
                (None, _) => {}
            }
        }
    }

    pub async fn is_ours(&self, holder: &Session) -> Result<bool, Error> {
        holder.sync().await?;
        Ok(holder.stat(&self.path).await?.is_some_and(|stat| stat.owner == Some(holder.id())))
    }

    /// Deletes the lock only if it is still ours, since an operator may have passed it on.
    pub async fn release(&self, holder: &Session) -> Result<(), Error> {
        match holder.stat(&self.path).await? {
            Some(stat) if stat.owner == Some(holder.id()) => holder.delete(&self.path, None).await,
            _ => Ok(()),
        }
    }
}
