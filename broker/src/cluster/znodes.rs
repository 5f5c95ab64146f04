//! Reading a znode and its payload in one step, with errors that name the znode.

use std::time::Duration;

use ottla_zk_schema::session::{self, Session, Stat, Znode};
use ottla_zk_schema::{PayloadError, ZnodePath};

/// The pause before background work that failed in ZooKeeper is tried again.
pub const RETRY_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, thiserror::Error)]
pub enum ZnodeError {
    #[error(transparent)]
    Session(#[from] session::Error),
    #[error("znode {path}: {cause}")]
    Payload { path: ZnodePath, cause: PayloadError },
}

pub type Decode<T> = fn(&[u8]) -> Result<T, PayloadError>;

pub fn decoded<T>(
    path: &ZnodePath,
    znode: Option<Znode>,
    decode: Decode<T>,
) -> Result<Option<(T, Stat)>, ZnodeError> {
    let payload = znode.map(|znode| Ok((decode(&znode.data)?, znode.stat))).transpose();
    payload.map_err(|cause| ZnodeError::Payload { path: path.clone(), cause })
}

pub async fn read<T>(
    session: &Session,
    path: &ZnodePath,
    decode: Decode<T>,
) -> Result<Option<(T, Stat)>, ZnodeError> {
    decoded(path, session.get(path).await?, decode)
}

/// One result for each path. A failure of ZooKeeper fails them all, a bad payload only its own.
pub async fn read_all<T>(
    session: &Session,
    paths: &[ZnodePath],
    decode: Decode<T>,
) -> Result<Vec<Result<Option<(T, Stat)>, ZnodeError>>, session::Error> {
    let znodes = session.get_all(paths).await.into_iter().zip(paths);
    znodes.map(|(znode, path)| Ok(decoded(path, znode?, decode))).collect()
}
