//! Ids for idempotent producers, taken from ZooKeeper a block at a time, as Kafka takes them.

use std::ops::Range;

use ottla_wire::ids::{BrokerId, ProducerId};
use ottla_wire::version::ClusterVersion;
use ottla_zk_schema::cluster::{self, ProducerIdBlock};
use ottla_zk_schema::session::{Error, Mode, Zookeeper};
use tokio::sync::Mutex;

use super::znodes::{self, ZnodeError};

const BLOCK: i64 = 1000;

pub struct ProducerIds {
    zookeeper: Zookeeper,
    broker: BrokerId,
    version: ClusterVersion,
    unused: Mutex<Range<i64>>,
}

impl ProducerIds {
    pub fn new(zookeeper: Zookeeper, broker: BrokerId, version: ClusterVersion) -> Self {
        Self { zookeeper, broker, version, unused: Mutex::new(0..0) }
    }

    pub async fn next(&self) -> Result<ProducerId, ZnodeError> {
        let mut unused = self.unused.lock().await;
        loop {
            if let Some(id) = unused.next() {
                return Ok(ProducerId(id));
            }
            *unused = self.take_block(self.broker).await?;
        }
    }

    pub async fn take_block(&self, broker: BrokerId) -> Result<Range<i64>, ZnodeError> {
        let (session, path) = (&self.zookeeper.session().await, cluster::producer_id_block());
        loop {
            let stored = znodes::read(session, &path, ProducerIdBlock::decode).await?;
            let first = stored
                .as_ref()
                .and_then(|(block, _)| block.as_ref())
                .map_or(ProducerId(0), |b| b.last.next());
            let end = first.0.saturating_add(BLOCK);
            let data = ProducerIdBlock { broker, first, last: ProducerId(end - 1) }.encode(self.version);
            let written = match stored {
                Some((_, stat)) => session.set(&path, &data, Some(stat.version)).await.map(drop),
                None => session.create(&path, &data, Mode::Persistent).await.map(drop),
            };
            match written {
                Ok(()) => return Ok(first.0..end),
                // A block that may have been taken is left unused.
                Err(Error::BadVersion(_) | Error::Exists(_) | Error::OutcomeUnknown(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}
