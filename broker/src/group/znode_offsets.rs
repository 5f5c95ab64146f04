//! Offsets under `/consumers`, for clients that commit and fetch at v0.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use ottla_wire::ids::{Offset, TopicPartition};
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::consumers::{self, Group};
use ottla_zk_schema::session::{Error, Mode, Session, Write, Zookeeper};

type Outcome<T> = Result<T, ResponseError>;

/// One group's znodes.
pub struct ZnodeOffsets<'a> {
    zookeeper: &'a Zookeeper,
    group: Group,
    timeout: Duration,
}

impl<'a> ZnodeOffsets<'a> {
    /// Refuses a name that is not one step of a path, and so could reach another group's znodes.
    pub fn of(group: &str, zookeeper: &'a Zookeeper, timeout: Duration) -> Outcome<Self> {
        Ok(Self { zookeeper, group: Group::new(group).map_err(|_| ResponseError::InvalidGroupId)?, timeout })
    }

    pub async fn commit(
        &self,
        offsets: BTreeMap<TopicPartition, Option<Offset>>,
    ) -> Outcome<BTreeMap<TopicPartition, Outcome<()>>> {
        let values = offsets
            .iter()
            .map(|(partition, offset)| (self.group.offset(partition), consumers::encode_offset(*offset)));
        let values: Vec<_> = values.collect();
        let sets: Vec<_> =
            values.iter().cloned().map(|(path, data)| Write::Set { path, data, version: None }).collect();
        let write = async {
            let session = self.zookeeper.session().await;
            let results = session.write_all(&sets, None).await;
            let mut outcomes = Vec::with_capacity(results.len());
            for ((path, data), result) in values.iter().zip(results) {
                let result = match result {
                    Err(Error::NoNode(_)) => create(&session, path, data).await,
                    result => result.map(drop),
                };
                outcomes.push(result.map_err(for_client));
            }
            outcomes
        };
        let outcomes =
            tokio::time::timeout(self.timeout, write).await.map_err(|_| ResponseError::RequestTimedOut)?;
        Ok(offsets.into_keys().zip(outcomes).collect())
    }

    /// A missing znode is "unknown topic or partition", which is what v0 clients take for "no offset".
    pub async fn fetch(&self, partitions: &[TopicPartition]) -> Outcome<Vec<Outcome<Option<Offset>>>> {
        let paths: Vec<_> = partitions.iter().map(|partition| self.group.offset(partition)).collect();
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
