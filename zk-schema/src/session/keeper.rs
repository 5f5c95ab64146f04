//! Keeps a session open, making a new one whenever the last has expired.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::AbortHandle;
use zookeeper_client as zk;

use super::settings::enter;
use super::{Chroot, ConnectError, Session, Settings};
use crate::ZnodePath;

const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// A ZooKeeper ensemble. Its session is closed by [`Zookeeper::close`], or once every clone of it and of
/// the session is dropped.
#[derive(Clone, Debug)]
pub struct Zookeeper {
    latest: watch::Receiver<Session>,
    keeper: Arc<Keeper>,
}

#[derive(Debug)]
struct Keeper(AbortHandle);

impl Drop for Keeper {
    fn drop(&mut self) {
        self.0.abort();
    }
}

impl Zookeeper {
    /// Gives up on the first session after the session timeout, and never on later ones.
    pub async fn connect(settings: Settings) -> Result<Self, ConnectError> {
        let settings = Arc::new(settings);
        // Boxed, or every caller that only might connect would hold room for it.
        let (sender, latest) = watch::channel(Box::pin(open(&settings, None)).await?);
        let keeper = tokio::spawn(keep(settings, sender)).abort_handle();
        Ok(Self { latest, keeper: Arc::new(Keeper(keeper)) })
    }

    /// Waits for a session that is not known to have ended. After [`Self::close`] it gives the closed one.
    pub async fn session(&self) -> Session {
        let mut latest = self.latest.clone();
        let _ = latest.wait_for(|session| !session.has_ended()).await;
        latest.borrow().clone()
    }

    /// The session, unless it has ended and the next is not open yet.
    pub fn try_session(&self) -> Option<Session> {
        Some(self.latest.borrow().clone()).filter(|session| !session.has_ended())
    }

    /// Ends the session for every clone, so that its ephemeral znodes go at once, and opens no other.
    pub async fn close(&self) {
        self.keeper.0.abort();
        let mut latest = self.latest.clone();
        // The keeper may be publishing one more session as it is stopped.
        while latest.changed().await.is_ok() {}
        let session = latest.borrow().clone();
        session.close().await;
    }
}

async fn keep(settings: Arc<Settings>, latest: watch::Sender<Session>) {
    loop {
        let session = latest.borrow().clone();
        session.ended().await;
        super::metrics::LOST_SESSIONS.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let (id, mut earlier) = (session.id(), Some(session.0.info.clone()).filter(|_| settings.resume));
        let give_up = || tracing::warn!("ZooKeeper session {id} has ended; opening a new one");
        match earlier {
            Some(_) => tracing::warn!("ZooKeeper session {id} is lost; asking for it back"),
            None => give_up(),
        }
        let next = loop {
            match open(&settings, earlier.clone()).await {
                Ok(next) => break next,
                Err(ConnectError::Unreachable {
                    cause: zk::Error::SessionExpired | zk::Error::SessionMoved,
                    ..
                }) if earlier.take().is_some() => {
                    give_up();
                    continue;
                }
                Err(error) => tracing::warn!("{error}; trying again"),
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        };
        tracing::info!("ZooKeeper session {} is open", next.id());
        latest.send_replace(next);
    }
}

/// The library connects to a missing chroot without complaint, and then finds no znode anywhere.
async fn open(settings: &Arc<Settings>, earlier: Option<zk::SessionInfo>) -> Result<Session, ConnectError> {
    let chroot = settings.chroot_path()?;
    let client = settings.open_at_root(earlier).await?;
    if chroot != ZnodePath::root() {
        let outside = Session::new(client.clone(), settings.clone());
        outside.sync().await.map_err(ConnectError::Chroot)?;
        match (outside.stat(&chroot).await.map_err(ConnectError::Chroot)?, settings.chroot) {
            (Some(_), _) => {}
            (None, Chroot::Create) => outside.ensure(&chroot).await.map_err(ConnectError::Chroot)?,
            (None, Chroot::MustExist) => {
                return Err(ConnectError::NoChroot { hosts: settings.hosts(), chroot });
            }
        }
    }
    Ok(Session::new(enter(client, &chroot), settings.clone()))
}
