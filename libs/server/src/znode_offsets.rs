//! Offsets under `/consumers`, for clients that commit and fetch at v0.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use ottla_wire::ids::{Offset, TopicPartition};
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::consumers::{self, Group};
use ottla_zk_schema::session::{Error, Mode, Session, Write, Zookeeper};
use tokio::sync::{mpsc, oneshot};

/// A ZooKeeper transaction takes no more commits once it has this many offsets.
const TOGETHER: usize = 500;

type Outcome<T> = Result<T, ResponseError>;
type Value = (ZnodePath, Vec<u8>);
/// Part of one commit, and who waits for it.
type Queued = (Vec<Value>, oneshot::Sender<Result<(), Error>>);

pub struct ZnodeOffsets {
    zookeeper: Zookeeper,
    timeout: Duration,
    queue: mpsc::Sender<Queued>,
}

/// Refuses a name that is not one step of a path, and so could reach another group's znodes.
fn paths_of(group: &str) -> Outcome<Group> {
    Group::new(group).map_err(|_| ResponseError::InvalidGroupId)
}

impl ZnodeOffsets {
    /// The future writes the commits.
    pub fn start(zookeeper: Zookeeper, timeout: Duration) -> (Self, impl Future<Output = ()>) {
        let (queue, queued) = mpsc::channel(TOGETHER);
        (Self { zookeeper: zookeeper.clone(), timeout, queue }, write_queued(zookeeper, queued))
    }

    pub async fn commit(
        &self,
        group: &str,
        offsets: BTreeMap<TopicPartition, Option<Offset>>,
    ) -> Outcome<BTreeMap<TopicPartition, Outcome<()>>> {
        let group = paths_of(group)?;
        let values: Vec<Value> = offsets
            .iter()
            .map(|(id, offset)| (group.offset(id), consumers::encode_offset(*offset)))
            .collect();
        let write = async {
            let mut outcomes = Vec::with_capacity(values.len());
            for part in values.chunks(TOGETHER) {
                match self.write_with_others(part).await {
                    // The fault may be another client's, or only that a znode is yet to be made.
                    Err(error) if !error.is_outage() => outcomes.extend(self.write_alone(part).await),
                    shared => outcomes.extend(std::iter::repeat_n(shared.map_err(for_client), part.len())),
                }
            }
            outcomes
        };
        let outcomes =
            tokio::time::timeout(self.timeout, write).await.map_err(|_| ResponseError::RequestTimedOut)?;
        Ok(offsets.into_keys().zip(outcomes).collect())
    }

    async fn write_with_others(&self, values: &[Value]) -> Result<(), Error> {
        let (reply, written) = oneshot::channel();
        // The writer is gone only while the server stops.
        self.queue.send((values.into(), reply)).await.map_err(|_| Error::SessionEnded)?;
        written.await.unwrap_or(Err(Error::SessionEnded))
    }

    async fn write_alone(&self, values: &[Value]) -> Vec<Outcome<()>> {
        let session = self.zookeeper.session().await;
        let sets: Vec<_> =
            values.iter().cloned().map(|(path, data)| Write::Set { path, data, version: None }).collect();
        let mut outcomes = Vec::with_capacity(values.len());
        for ((path, data), result) in values.iter().zip(session.write_all(&sets, None).await) {
            let result = match result {
                Err(Error::NoNode(_)) => create(&session, path, data).await,
                result => result.map(drop),
            };
            outcomes.push(result.map_err(for_client));
        }
        outcomes
    }

    /// A missing znode is "unknown topic or partition", which is what v0 clients take for "no offset".
    pub async fn fetch(
        &self,
        group: &str,
        partitions: &[TopicPartition],
    ) -> Outcome<Vec<Outcome<Option<Offset>>>> {
        let group = paths_of(group)?;
        let paths: Vec<_> = partitions.iter().map(|partition| group.offset(partition)).collect();
        let read = async {
            let session = self.zookeeper.session().await;
            // The last commit may have gone through another server of the ensemble.
            session.sync().await?;
            Ok(session.get_all(&paths).await)
        };
        let read =
            tokio::time::timeout(self.timeout, read).await.map_err(|_| ResponseError::RequestTimedOut)?;
        let offsets = paths.iter().zip(read.map_err(for_client)?).map(|(path, znode)| {
            let znode = znode.map_err(for_client)?.ok_or(ResponseError::UnknownTopicOrPartition)?;
            consumers::decode_offset(&znode.data).map_err(|error| {
                tracing::warn!("znode {path}: {error}");
                ResponseError::UnknownServerError
            })
        });
        Ok(offsets.collect())
    }
}

/// The commits that arrive during one transaction share the next, so none waits for company.
async fn write_queued(zookeeper: Zookeeper, mut queued: mpsc::Receiver<Queued>) {
    while let Some(first) = queued.recv().await {
        let session = zookeeper.session().await;
        let (mut count, mut commits) = (first.0.len(), vec![first]);
        while count < TOGETHER
            && let Ok(next) = queued.try_recv()
        {
            count += next.0.len();
            commits.push(next);
        }
        // A client that was told of a timeout may have committed a later offset through another broker.
        commits.retain(|(_, reply)| !reply.is_closed());
        let values = commits.iter().flat_map(|(values, _)| values).map(|(path, data)| (path, &data[..]));
        let result = session.set_together(&values.collect::<Vec<_>>()).await;
        commits.into_iter().for_each(|(_, reply)| drop(reply.send(result.clone())));
    }
}

/// With its value in one step, so that no reader sees it empty.
async fn create(session: &Session, path: &ZnodePath, data: &[u8]) -> Result<(), Error> {
    match session.create_with_parents(path, data, Mode::Persistent).await {
        Err(Error::Exists(_)) => session.set(path, data, None).await.map(drop),
        result => result.map(drop),
    }
}

fn for_client(error: Error) -> ResponseError {
    if error.is_outage() {
        return ResponseError::RequestTimedOut;
    }
    tracing::warn!("an offset in ZooKeeper cannot be reached: {error}");
    ResponseError::UnknownServerError
}
