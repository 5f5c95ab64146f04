//! Writes, plain and fenced. None is ever sent twice.

use futures::FutureExt;
use futures::future::{BoxFuture, join_all, ready};
use ottla_wire::ids::ZnodeVersion;
use zookeeper_client as zk;

use super::metrics::{WRITES, timed};
use super::{Error, IN_FLIGHT, Session, Stat};
use crate::{ZnodePath, configs, consumers};

/// A server drops the connection, with no error, on a request above `jute.maxbuffer`: 1 MiB less a byte.
/// The rest is room for the chroot, the ACL and a fence.
const MAX_WRITE_BYTES: usize = (1 << 20) - 2048;
/// A transaction is one entry in ZooKeeper's log, and a server cannot read back one that nears that limit.
const MAX_TRANSACTION_BYTES: usize = 256 << 10;
/// What each write adds to a transaction besides its path and data, generously.
const WRITE_OVERHEAD_BYTES: usize = 64;
/// How often a recursive delete starts again because children keep appearing.
const DELETE_ROUNDS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Persistent,
    Ephemeral,
    /// Persistent, with a sequence number added to its name.
    Sequential,
}

/// A `version` of `None` makes the write unconditional.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write {
    Create { path: ZnodePath, data: Vec<u8>, mode: Mode },
    Set { path: ZnodePath, data: Vec<u8>, version: Option<ZnodeVersion> },
    Delete { path: ZnodePath, version: Option<ZnodeVersion> },
}

impl Write {
    /// Creates a persistent znode.
    pub fn create(path: ZnodePath, data: Vec<u8>) -> Self {
        Self::Create { path, data, mode: Mode::Persistent }
    }

    pub fn path(&self) -> &ZnodePath {
        let (Self::Create { path, .. } | Self::Set { path, .. } | Self::Delete { path, .. }) = self;
        path
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Create { path, data, .. } | Self::Set { path, data, .. } => {
                path.as_str().len() + data.len()
            }
            Self::Delete { path, .. } => path.as_str().len(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Written {
    /// The new znode's path. Its version is 0; 3.4 tells no more.
    Created(ZnodePath),
    Set(Stat),
    Deleted,
}

impl Written {
    /// The znode's version after the write, unless it is gone.
    pub fn version(&self) -> Option<ZnodeVersion> {
        match self {
            Self::Created(_) => Some(ZnodeVersion(0)),
            Self::Set(stat) => Some(stat.version),
            Self::Deleted => None,
        }
    }
}

/// Lets a write through only while another znode has this version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fence {
    pub path: ZnodePath,
    pub version: ZnodeVersion,
}

type Pending<'a> = BoxFuture<'a, Result<Written, Error>>;

impl Session {
    /// Gives the new znode's path, which differs from `path` if it is sequential.
    pub async fn create(&self, path: &ZnodePath, data: &[u8], mode: Mode) -> Result<ZnodePath, Error> {
        match self.write(&Write::Create { path: path.clone(), data: data.into(), mode }, None).await? {
            Written::Created(path) => Ok(path),
            _ => Err(Error::OutcomeUnknown(path.clone())),
        }
    }

    pub async fn create_with_parents(
        &self,
        path: &ZnodePath,
        data: &[u8],
        mode: Mode,
    ) -> Result<ZnodePath, Error> {
        match self.create(path, data, mode).await {
            Err(Error::NoNode(_)) => {
                self.ensure_all(path.parent().as_slice()).await?;
                self.create(path, data, mode).await
            }
            result => result,
        }
    }

    /// Makes an empty persistent znode and its parents, where they are missing.
    pub async fn ensure(&self, path: &ZnodePath) -> Result<(), Error> {
        self.ensure_all(std::slice::from_ref(path)).await
    }

    pub async fn ensure_all(&self, paths: &[ZnodePath]) -> Result<(), Error> {
        let mut wanted: Vec<_> = paths.iter().flat_map(ZnodePath::ancestors).chain(paths.to_vec()).collect();
        // A parent sorts before its children.
        wanted.sort_unstable();
        wanted.dedup();
        // Looking first matters under ACLs, where a create is denied even if the znode exists.
        let stats = self.stat_all(&wanted).await;
        let mut creates = Vec::new();
        for (path, stat) in wanted.into_iter().zip(stats) {
            if stat?.is_none() {
                creates.push(Write::create(path, Vec::new()));
            }
        }
        self.write_all(&creates, None).await.into_iter().try_for_each(|result| match result {
            Ok(_) | Err(Error::Exists(_)) => Ok(()),
            Err(error) => Err(error),
        })
    }

    pub async fn set(
        &self,
        path: &ZnodePath,
        data: &[u8],
        version: Option<ZnodeVersion>,
    ) -> Result<Stat, Error> {
        match self.write(&Write::Set { path: path.clone(), data: data.into(), version }, None).await? {
            Written::Set(stat) => Ok(stat),
            _ => Err(Error::OutcomeUnknown(path.clone())),
        }
    }

    /// Sets all of these znodes, whatever their versions, or none. ZooKeeper takes little longer over that
    /// than over one.
    pub async fn set_together(&self, values: &[(&ZnodePath, &[u8])]) -> Result<(), Error> {
        let (client, Some(&(first, _))) = (self.client()?, values.first()) else { return Ok(()) };
        let overhead = client.path().len() + WRITE_OVERHEAD_BYTES;
        let bytes = values.iter().map(|(path, data)| path.as_str().len() + data.len() + overhead).sum();
        if bytes > MAX_TRANSACTION_BYTES {
            return Err(Error::TooLarge { path: first.clone(), bytes });
        }
        let mut multi = client.new_multi_writer();
        for (path, data) in values {
            multi.add_set_data(path.as_str(), data, None).map_err(|cause| Error::of_read(path, cause))?;
        }
        timed(&WRITES, multi.commit()).await.map(drop).map_err(|failure| match failure {
            zk::MultiWriteError::OperationFailed { index, source } => {
                Error::of_write(values.get(index).map_or(first, |(path, _)| path), source)
            }
            zk::MultiWriteError::RequestFailed { source } => Error::of_write(first, source),
        })
    }

    /// Whether the ACL of this znode, or else of the nearest above it, lets this session write. Changes nothing:
    /// the server checks the ACL before the version, which is made to be wrong.
    pub async fn may_write(&self, path: &ZnodePath) -> Result<bool, Error> {
        for path in std::iter::successors(Some(path.clone()), ZnodePath::parent) {
            match self.set(&path, &[], Some(ZnodeVersion(i32::MAX))).await {
                Err(Error::NoNode(_)) => {}
                Err(Error::Denied(_)) => return Ok(false),
                Ok(_) | Err(Error::BadVersion(_)) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(true)
    }

    pub async fn delete(&self, path: &ZnodePath, version: Option<ZnodeVersion>) -> Result<(), Error> {
        self.write(&Write::Delete { path: path.clone(), version }, None).await.map(drop)
    }

    /// Deletes these znodes at these versions, in their order, and stops at the first that fails. As many as fit go in
    /// one transaction, so a few thousand go all together or not at all.
    pub async fn delete_together(&self, znodes: &[(&ZnodePath, ZnodeVersion)]) -> Result<(), Error> {
        let client = self.client()?;
        let longest = znodes.iter().map(|(path, _)| path.as_str().len()).max().unwrap_or(0);
        let fitting = MAX_TRANSACTION_BYTES / (client.path().len() + longest + WRITE_OVERHEAD_BYTES);
        for part in znodes.chunks(fitting.max(1)) {
            let mut multi = client.new_multi_writer();
            for (path, version) in part {
                multi
                    .add_delete(path.as_str(), Some(version.0))
                    .map_err(|cause| Error::of_read(path, cause))?;
            }
            timed(&WRITES, multi.commit()).await.map_err(|failure| match failure {
                zk::MultiWriteError::OperationFailed { index, source } => {
                    Error::of_write(part.get(index).unwrap_or(&part[0]).0, source)
                }
                zk::MultiWriteError::RequestFailed { source } => Error::of_write(part[0].0, source),
            })?;
        }
        Ok(())
    }

    /// Deletes a znode and everything below it. That it does not exist is no error.
    pub async fn delete_tree(&self, top: &ZnodePath, fence: Option<&Fence>) -> Result<(), Error> {
        for _ in 0..DELETE_ROUNDS {
            let paths = self.tree(top).await?;
            let deletes: Vec<_> =
                paths.into_iter().rev().map(|path| Write::Delete { path, version: None }).collect();
            let errors = self.write_all(&deletes, fence).await.into_iter().filter_map(Result::err);
            match errors.into_iter().find(|error| !matches!(error, Error::NoNode(_))) {
                None => return Ok(()),
                Some(Error::NotEmpty(_)) => {}
                Some(error) => return Err(error),
            }
        }
        Err(Error::NotEmpty(top.clone()))
    }

    pub async fn write(&self, write: &Write, fence: Option<&Fence>) -> Result<Written, Error> {
        let result = self.write_all(std::slice::from_ref(write), fence).await.pop();
        result.unwrap_or_else(|| Err(Error::OutcomeUnknown(write.path().clone())))
    }

    /// Pipelines the writes in their order, so a parent may precede its child. Each succeeds or fails alone.
    ///
    /// Before ZooKeeper 3.6 the library cannot put a create in a transaction. There the fence is checked just
    /// before the creates are sent, so a writer that is paused in between may still add a znode. It can never
    /// change or delete one.
    pub async fn write_all(&self, writes: &[Write], fence: Option<&Fence>) -> Vec<Result<Written, Error>> {
        let mut results = Vec::with_capacity(writes.len());
        for window in writes.chunks(IN_FLIGHT) {
            match self.write_window(window, fence).await {
                Ok(written) => results.extend(written),
                Err(error) => results.extend(std::iter::repeat_n(Err(error), window.len())),
            }
        }
        results
    }

    async fn write_window(
        &self,
        writes: &[Write],
        fence: Option<&Fence>,
    ) -> Result<Vec<Result<Written, Error>>, Error> {
        let is_create = |write: &Write| matches!(write, Write::Create { .. });
        let mut bare_creates = false;
        if let Some(fence) = fence
            && writes.iter().any(is_create)
            && !self.is_modern().await
        {
            self.sync().await?;
            if self.stat(&fence.path).await?.is_none_or(|stat| stat.version != fence.version) {
                return Err(Error::Fenced(fence.path.clone()));
            }
            bare_creates = true;
        }
        let client = self.client()?;
        let mut pending = Vec::with_capacity(writes.len());
        // The library sends a request when its future is made, which is what keeps them in order.
        for write in writes {
            let (path, bytes) = (write.path(), write.bytes());
            tracing::trace!("writing the znode {path}");
            pending.push(match fence.filter(|_| !(bare_creates && is_create(write))) {
                _ if bytes > MAX_WRITE_BYTES => {
                    ready(Err(Error::TooLarge { path: path.clone(), bytes })).boxed()
                }
                Some(fence) => send_fenced(&client, write, self.acls(path), fence),
                None => send(&client, write, self.acls(path)),
            });
        }
        Ok(timed(&WRITES, join_all(pending)).await)
    }

    /// As Kafka sets them: old consumers have no credentials, and some settings hold secrets.
    fn acls(&self, path: &ZnodePath) -> zk::Acls<'static> {
        static GUARDED: [zk::Acl; 2] = [
            zk::Acl::new_const(zk::Permission::ALL, "auth", ""),
            zk::Acl::new_const(zk::Permission::READ, "world", "anyone"),
        ];
        if !self.0.settings.set_acl || path.is_within(&consumers::all()) {
            zk::Acls::anyone_all()
        } else if path.is_within(&configs::brokers()) || path.is_within(&configs::kind("users")) {
            zk::Acls::creator_all()
        } else {
            zk::Acls::new(&GUARDED)
        }
    }
}

fn options(mode: Mode, acls: zk::Acls<'static>) -> zk::CreateOptions<'static> {
    match mode {
        Mode::Persistent => zk::CreateMode::Persistent.with_acls(acls),
        Mode::Ephemeral => zk::CreateMode::Ephemeral.with_acls(acls),
        Mode::Sequential => zk::CreateMode::PersistentSequential.with_acls(acls),
    }
}

fn send<'a>(client: &'a zk::Client, write: &'a Write, acls: zk::Acls<'static>) -> Pending<'a> {
    let failed = |cause| Error::of_write(write.path(), cause);
    match write {
        Write::Create { path, data, mode } => {
            let sent = client.create(path.as_str(), data, &options(*mode, acls));
            let named = move |(_, number)| match mode {
                Mode::Sequential => Written::Created(ZnodePath::fixed(&format!("{path}{number}"))),
                _ => Written::Created(path.clone()),
            };
            sent.map(move |result| result.map(named).map_err(failed)).boxed()
        }
        Write::Set { path, data, version } => {
            let sent = client.set_data(path.as_str(), data, version.map(|version| version.0));
            sent.map(move |result| result.map(|stat| Written::Set(stat.into())).map_err(failed)).boxed()
        }
        Write::Delete { path, version } => {
            let sent = client.delete(path.as_str(), version.map(|version| version.0));
            sent.map(move |result| result.map(|()| Written::Deleted).map_err(failed)).boxed()
        }
    }
}

fn send_fenced<'a>(
    client: &'a zk::Client,
    write: &'a Write,
    acls: zk::Acls<'static>,
    fence: &'a Fence,
) -> Pending<'a> {
    let target = write.path();
    let sent = client.new_check_writer(fence.path.as_str(), Some(fence.version.0)).and_then(|mut multi| {
        match write {
            Write::Create { data, mode, .. } => {
                multi.add_create(target.as_str(), data, &options(*mode, acls))
            }
            Write::Set { data, version, .. } => {
                multi.add_set_data(target.as_str(), data, version.map(|v| v.0))
            }
            Write::Delete { version, .. } => multi.add_delete(target.as_str(), version.map(|v| v.0)),
        }?;
        Ok(multi.commit())
    });
    Box::pin(async move {
        match sent.map_err(|cause| Error::of_read(target, cause))?.await.map(|mut results| results.pop()) {
            Ok(Some(zk::MultiWriteResult::Create { path, .. })) => {
                Ok(Written::Created(ZnodePath::fixed(&path)))
            }
            Ok(Some(zk::MultiWriteResult::SetData { stat })) => Ok(Written::Set(stat.into())),
            Ok(Some(zk::MultiWriteResult::Delete)) => Ok(Written::Deleted),
            Ok(_) => Err(Error::OutcomeUnknown(target.clone())),
            Err(zk::CheckWriteError::CheckFailed { source: zk::Error::BadVersion | zk::Error::NoNode }) => {
                Err(Error::Fenced(fence.path.clone()))
            }
            Err(zk::CheckWriteError::CheckFailed { source }) => Err(Error::of_write(&fence.path, source)),
            Err(failure) => Err(Error::of_write(target, failure.into())),
        }
    })
}
