//! What can go wrong, in terms that a caller can act on.

use zookeeper_client as zk;

use super::SessionId;
use crate::{InvalidName, ZnodePath};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// For a create, it is the parent that is missing.
    #[error("znode {0} or its parent does not exist")]
    NoNode(ZnodePath),
    #[error("znode {0} already exists")]
    Exists(ZnodePath),
    #[error("znode {0} changed after it was read")]
    BadVersion(ZnodePath),
    #[error("znode {0} has children")]
    NotEmpty(ZnodePath),
    /// The path is the fence's. Nothing was written.
    #[error("the write was fenced off, because znode {0} has changed")]
    Fenced(ZnodePath),
    #[error("the reply to a write of znode {0} was lost, so it may or may not have been applied")]
    OutcomeUnknown(ZnodePath),
    /// Nothing was written.
    #[error("the ZooKeeper session has ended")]
    SessionEnded,
    #[error("ZooKeeper dropped the connection each time that znode {0} was read")]
    Unreadable(ZnodePath),
    #[error("the ACL of znode {0} or its parent does not allow this; check the ZooKeeper credentials")]
    Denied(ZnodePath),
    #[error("{bytes} bytes are too many for znode {path}: ZooKeeper takes less than 1 MiB")]
    TooLarge { path: ZnodePath, bytes: usize },
    #[error("znode {path} is held by {}", owner.map_or("no session".into(), |id| format!("live session {id}")))]
    Taken { path: ZnodePath, owner: Option<SessionId> },
    #[error("ZooKeeper refused a request for znode {path}: {cause}")]
    Refused { path: ZnodePath, cause: zk::Error },
}

impl Error {
    pub(super) fn of_read(path: &ZnodePath, cause: zk::Error) -> Self {
        let path = path.clone();
        match cause {
            zk::Error::NoNode => Self::NoNode(path),
            zk::Error::NodeExists => Self::Exists(path),
            zk::Error::BadVersion => Self::BadVersion(path),
            zk::Error::NotEmpty => Self::NotEmpty(path),
            zk::Error::NoAuth => Self::Denied(path),
            cause if ends_session(&cause) => Self::SessionEnded,
            cause if is_transient(&cause) => Self::Unreadable(path),
            cause => Self::Refused { path, cause },
        }
    }

    pub(super) fn of_write(path: &ZnodePath, cause: zk::Error) -> Self {
        let garbled = matches!(cause, zk::Error::UnexpectedError(_) | zk::Error::UnmarshalError { .. });
        if garbled || ends_session(&cause) || is_transient(&cause) {
            return Self::OutcomeUnknown(path.clone());
        }
        Self::of_read(path, cause)
    }

    /// Whether the fault lies with the connection or the session, and not with one znode.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::SessionEnded | Self::OutcomeUnknown(_) | Self::Unreadable(_))
    }
}

/// A stalled server or a reset socket gives `Custom`, and only a clean close gives `ConnectionLoss`.
pub(super) fn is_transient(error: &zk::Error) -> bool {
    matches!(error, zk::Error::ConnectionLoss | zk::Error::Custom(_) | zk::Error::Timeout)
}

fn ends_session(error: &zk::Error) -> bool {
    use zk::Error::{AuthFailed, ClientClosed, SessionExpired, SessionMoved};
    matches!(error, SessionExpired | SessionMoved | ClientClosed | AuthFailed)
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConnectError {
    #[error("{address:?} is not a ZooKeeper address such as zk1:2181,zk2:2181/kafka: {cause}")]
    Address { address: String, cause: zk::Error },
    #[error("{chroot:?} is not a valid chroot: {cause}")]
    BadChroot { chroot: String, cause: InvalidName },
    #[error("the TLS certificates or key for ZooKeeper cannot be used: {0}")]
    Tls(zk::Error),
    #[error("cannot reach ZooKeeper at {hosts} ({cause}); check the address, and whether it expects TLS")]
    Unreachable { hosts: String, cause: zk::Error },
    #[error("ZooKeeper at {hosts} refused the credentials")]
    Authentication { hosts: String },
    #[error("cannot log in to ZooKeeper: {0}")]
    Kerberos(ottla_kerberos::KerberosError),
    #[error("cannot start a thread for the ZooKeeper session: {0}")]
    NoThread(String),
    #[error("the chroot {chroot} does not exist in ZooKeeper at {hosts}")]
    NoChroot { hosts: String, chroot: ZnodePath },
    #[error("cannot check or create the chroot: {0}")]
    Chroot(Error),
}

impl ConnectError {
    /// Whether ZooKeeper or the KDC may just be away.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Unreachable { .. }) || matches!(self, Self::Kerberos(cause) if cause.may_pass())
    }
}
