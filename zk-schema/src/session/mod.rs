//! The ZooKeeper session, with every work-around for the servers (3.4.6 on) and the client library.
//!
//! Reads are retried for as long as their session lives. Writes are never retried: one whose reply was
//! lost gives [`Error::OutcomeUnknown`], and the caller settles it by reading back.

mod claim;
mod error;
mod gather;
mod keeper;
mod kerberos;
mod metrics;
mod probe;
mod reads;
mod settings;
mod watches;
mod writes;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use ottla_wire::ids::{Timestamp, ZnodeVersion};
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use zookeeper_client as zk;

pub use error::{ConnectError, Error};
pub use keeper::Zookeeper;
#[doc(hidden)]
pub use metrics::add_metrics;
pub use settings::{Chroot, Credentials, Settings, Tls};
pub use watches::{TreeWatch, Watch};
pub use writes::{Fence, Mode, Write, Written};

/// Bulk calls keep this many requests in flight.
const IN_FLIGHT: usize = 1000;
/// How long to wait for the server to confirm the end of a session.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub i64);

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stat {
    pub version: ZnodeVersion,
    /// The transaction that created the znode.
    pub czxid: i64,
    /// The transaction that last wrote its data.
    pub mzxid: i64,
    /// When that was, by the server's clock.
    pub mtime: Timestamp,
    /// The session that holds it, if it is ephemeral.
    pub owner: Option<SessionId>,
    pub children: i32,
}

impl From<zk::Stat> for Stat {
    fn from(stat: zk::Stat) -> Self {
        Self {
            version: ZnodeVersion(stat.version),
            czxid: stat.czxid,
            mzxid: stat.mzxid,
            mtime: Timestamp(stat.mtime),
            owner: (stat.ephemeral_owner != 0).then_some(SessionId(stat.ephemeral_owner)),
            children: stat.num_children,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Znode {
    /// Null data reads as empty.
    pub data: Vec<u8>,
    pub stat: Stat,
}

/// One session. It outlives lost connections, but once it has ended every call fails: get the next one
/// from [`Zookeeper::session`]. With [`Settings::resume`] that may have the same id and ephemeral znodes.
#[derive(Clone)]
pub struct Session(Arc<Shared>);

struct Shared {
    /// The library closes a session when its last client is dropped, so closing takes this one out.
    client: Mutex<Option<zk::Client>>,
    state: zk::StateWatcher,
    id: SessionId,
    /// With the password that it takes to get the session back.
    info: zk::SessionInfo,
    timeout: Duration,
    settings: Arc<Settings>,
    /// Whether every server is 3.6 or later.
    modern: OnceCell<bool>,
    watches: watches::Watches,
    gathered: gather::Gathered,
}

impl Session {
    fn new(client: zk::Client, settings: Arc<Settings>) -> Self {
        Self(Arc::new(Shared {
            state: client.state_watcher(),
            id: SessionId(client.session_id().0),
            info: client.session().clone(),
            timeout: client.session_timeout(),
            client: Mutex::new(Some(client)),
            settings,
            modern: OnceCell::new(),
            watches: watches::Watches::default(),
            gathered: gather::Gathered::default(),
        }))
    }

    pub fn id(&self) -> SessionId {
        self.0.id
    }

    /// As the server granted it.
    pub fn timeout(&self) -> Duration {
        self.0.timeout
    }

    /// `false` proves nothing: after a pause the news may be yet to come. Fence with versions.
    pub fn has_ended(&self) -> bool {
        self.0.state.peek_state().is_terminated()
    }

    /// Waits until the session has expired or been closed.
    pub async fn ended(&self) {
        ended(self.0.state.clone()).await;
    }

    async fn close(&self) {
        drop(self.0.client.lock().take());
        // A server that does not answer expires the session by itself.
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, self.ended()).await;
    }

    fn client(&self) -> Result<zk::Client, Error> {
        self.0.client.lock().clone().filter(|_| !self.has_ended()).ok_or(Error::SessionEnded)
    }

    async fn is_modern(&self) -> bool {
        *self.0.modern.get_or_init(|| probe::is_modern(&self.0.settings).boxed()).await
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Session({})", self.id())
    }
}

async fn ended(mut state: zk::StateWatcher) {
    while !state.state().is_terminated() {
        state.changed().await;
    }
}
