//! Reads, one at a time and in bulk. A znode that does not exist is `None`, never an error.

use futures::future::join_all;
use zookeeper_client as zk;

use super::error::is_transient;
use super::gather::Read;
use super::metrics::{READS, timed};
use super::{Error, IN_FLIGHT, Session, Stat, Znode};
use crate::ZnodePath;

/// A request waits in the library while it reconnects, so each attempt stands for one lost connection.
pub(super) const ATTEMPTS: usize = 8;
/// Reads in one multi-read.
pub(super) const MULTI_READS: usize = 100;
/// Fewer reads than this are not worth the probe for multi-read.
const MULTI_READ_THRESHOLD: usize = 32;

impl Session {
    pub async fn get(&self, path: &ZnodePath) -> Result<Option<Znode>, Error> {
        let alone = async {
            let client = self.client()?;
            let found = retry(path, || client.get_data(path.as_str())).await?;
            Ok(found.map(|(data, stat)| Znode { data, stat: stat.into() }))
        };
        self.gathered(Read::Data, path, znode, alone).await
    }

    pub async fn stat(&self, path: &ZnodePath) -> Result<Option<Stat>, Error> {
        let alone = async {
            let client = self.client()?;
            Ok(retry(path, || client.check_stat(path.as_str())).await?.flatten().map(Stat::from))
        };
        self.gathered(Read::Data, path, |found| Some(znode(found)?.stat), alone).await
    }

    /// The names, sorted as text.
    pub async fn children(&self, path: &ZnodePath) -> Result<Option<Vec<String>>, Error> {
        let alone = async {
            let client = self.client()?;
            retry(path, || client.list_children(path.as_str())).await
        };
        let pick = |found| match found {
            zk::MultiReadResult::Children { children } => Some(children),
            _ => None,
        };
        Ok(self.gathered(Read::Children, path, pick, alone).await?.map(sorted))
    }

    /// Makes later reads see every write that the ensemble had committed before this call.
    pub async fn sync(&self) -> Result<(), Error> {
        let root = ZnodePath::root();
        let alone = async {
            let client = self.client()?;
            retry(&root, || client.sync(root.as_str())).await
        };
        self.gathered(Read::Sync, &root, |_| None, alone).await.map(drop)
    }

    /// One result for each path, in their order. Collect them into a `Result` to fail on the first error.
    pub async fn get_all(&self, paths: &[ZnodePath]) -> Vec<Result<Option<Znode>, Error>> {
        let multi = paths.len() >= MULTI_READ_THRESHOLD && self.is_modern().await;
        let mut results = Vec::with_capacity(paths.len());
        for window in paths.chunks(if multi { 10 * IN_FLIGHT } else { IN_FLIGHT }) {
            if multi {
                let reads: Vec<_> = window.chunks(MULTI_READS).map(|paths| self.multi_get(paths)).collect();
                results.extend(join_all(reads).await.into_iter().flatten());
            } else {
                results.extend(pipeline(window, |path| self.get(path)).await);
            }
        }
        results
    }

    pub async fn stat_all(&self, paths: &[ZnodePath]) -> Vec<Result<Option<Stat>, Error>> {
        pipeline(paths, |path| self.stat(path)).await
    }

    pub async fn children_all(&self, paths: &[ZnodePath]) -> Vec<Result<Option<Vec<String>>, Error>> {
        pipeline(paths, |path| self.children(path)).await
    }

    /// A znode and everything below it, parents first. Empty if it does not exist.
    pub async fn tree(&self, top: &ZnodePath) -> Result<Vec<ZnodePath>, Error> {
        let (mut found, mut level) = (Vec::new(), vec![top.clone()]);
        while !level.is_empty() {
            let children = self.children_all(&level).await;
            for (path, names) in std::mem::take(&mut level).into_iter().zip(children) {
                if let Some(names) = names? {
                    level.extend(names.iter().map(|name| path.join(name)));
                    found.push(path);
                }
            }
        }
        Ok(found)
    }

    async fn multi_get(&self, paths: &[ZnodePath]) -> Vec<Result<Option<Znode>, Error>> {
        let read = async {
            let client = self.client().ok()?;
            let mut reader = client.new_multi_reader();
            paths.iter().try_for_each(|path| reader.add_get_data(path.as_str())).ok()?;
            let answers =
                timed(&READS, reader.commit()).await.ok().filter(|answers| answers.len() == paths.len())?;
            let results = paths.iter().zip(answers).map(|(path, answer)| match answer {
                zk::MultiReadResult::Data { data, stat } => Some(Ok(Some(Znode { data, stat: stat.into() }))),
                zk::MultiReadResult::Error { err: zk::Error::NoNode } => Some(Ok(None)),
                zk::MultiReadResult::Error { err } => Some(Err(Error::of_read(path, err))),
                _ => None,
            });
            results.collect::<Option<Vec<_>>>()
        };
        match read.await {
            Some(results) => results,
            // Plain reads retry, and say for each path what went wrong.
            None => pipeline(paths, |path| self.get(path)).await,
        }
    }
}

fn znode(found: zk::MultiReadResult) -> Option<Znode> {
    match found {
        zk::MultiReadResult::Data { data, stat } => Some(Znode { data, stat: stat.into() }),
        _ => None,
    }
}

async fn pipeline<'a, F: Future>(
    paths: &'a [ZnodePath],
    read: impl Fn(&'a ZnodePath) -> F,
) -> Vec<F::Output> {
    let mut results = Vec::with_capacity(paths.len());
    for window in paths.chunks(IN_FLIGHT) {
        let reads: Vec<F> = window.iter().map(&read).collect();
        results.extend(join_all(reads).await);
    }
    results
}

pub(super) fn sorted(mut names: Vec<String>) -> Vec<String> {
    names.sort_unstable();
    names
}

async fn retry<T, F>(path: &ZnodePath, request: impl Fn() -> F) -> Result<Option<T>, Error>
where
    F: Future<Output = Result<T, zk::Error>>,
{
    for _ in 0..ATTEMPTS {
        match timed(&READS, request()).await {
            Ok(value) => return Ok(Some(value)),
            Err(zk::Error::NoNode) => return Ok(None),
            Err(cause) if is_transient(&cause) => {}
            Err(cause) => return Err(Error::of_read(path, cause)),
        }
    }
    Err(Error::Unreadable(path.clone()))
}
