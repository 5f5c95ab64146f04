//! Ids for idempotent producers, taken from ZooKeeper a block at a time, as Kafka takes them.

use std::ops::Range;

use ottla_wire::ids::{BrokerId, ProducerId};
use ottla_wire::since;
use ottla_wire::version::ClusterVersion;
use ottla_zk_schema::cluster::{self, ProducerIdBlock};
use ottla_zk_schema::session::{Error, Mode, Zookeeper};
use tokio::sync::Mutex;

use super::znodes::{self, ZnodeError};

/// No block will ever reach these.
const UNRECORDED_IDS: Range<i64> = 1 << 62..i64::MAX;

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
        // No log can store the id yet, and the cluster's release has no znode for it.
        if self.version.protocol < since::PRODUCER_ID_BLOCK {
            return Ok(ProducerId(fastrand::i64(UNRECORDED_IDS)));
        }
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
            let block = ProducerIdBlock::after(stored.as_ref().and_then(|(last, _)| last.as_ref()), broker);
            let data = block.encode(self.version);
            let written = match stored {
                Some((_, stat)) => session.set(&path, &data, Some(stat.version)).await.map(drop),
                None => session.create(&path, &data, Mode::Persistent).await.map(drop),
            };
            match written {
                Ok(()) => return Ok(block.first.0..block.last.next().0),
                // A block that may have been taken is left unused.
                Err(Error::BadVersion(_) | Error::Exists(_) | Error::OutcomeUnknown(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
    }
}
