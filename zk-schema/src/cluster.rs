//! What belongs to the cluster as a whole: its id, its producer ids and the frame of the tree.

use ottla_wire::ids::{BrokerId, ProducerId};
use ottla_wire::since;
use ottla_wire::version::{ClusterVersion, Release};
use serde::Deserialize;
use serde_json::json;

use crate::payload::{Number, from_json, to_json};
use crate::{PayloadError, Unknown, ZnodePath, admin, brokers, configs, consumers, disk_events, topics};

/// The parents that a broker of this release makes at start.
///
/// Kafka gives them null for data, which the client library cannot write. So a znode whose data Kafka reads,
/// such as [`producer_id_block`], is never made before it has a value.
pub fn persistent_paths(release: Release) -> Vec<ZnodePath> {
    let paths = [
        (consumers::all(), Release::OLDEST),
        (brokers::ids(), Release::OLDEST),
        (topics::all(), Release::OLDEST),
        (admin::delete_topics(), Release::OLDEST),
        (configs::changes(), Release::OLDEST),
        (configs::topics(), Release::OLDEST),
        (configs::clients(), since::CLIENT_CONFIGS),
        (brokers::sequence(), since::BROKER_ID_SEQUENCE),
        (topics::isr_changes(), since::ISR_CHANGE_NOTIFICATION),
        (disk_events::all(), since::LOG_DIR_EVENTS),
        (configs::brokers(), since::DYNAMIC_BROKER_CONFIGS),
        (configs::users(), since::DYNAMIC_BROKER_CONFIGS),
        (configs::addresses(), since::IP_CONFIGS),
    ];
    paths.into_iter().filter(|(_, since)| release >= *since).map(|(path, _)| path).collect()
}

/// Holds a [`ClusterId`]. Releases before 0.10.1 have none.
pub fn id() -> ZnodePath {
    ZnodePath::fixed("/cluster/id")
}

/// Holds a [`ProducerIdBlock`].
pub fn producer_id_block() -> ZnodePath {
    ZnodePath::fixed("/latest_producer_id_block")
}

/// Made by Kafka's controllers from 2.7 on.
pub fn features() -> ZnodePath {
    ZnodePath::fixed("/feature")
}

/// Made by a KRaft controller that takes the cluster over.
pub fn kraft_migration() -> ZnodePath {
    ZnodePath::fixed("/migration")
}

/// Whether what [`kraft_migration`] holds shows the metadata to have been copied. What cannot be read does not.
pub fn is_copied_to_kraft(data: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Stored {
        kraft_metadata_offset: i64,
    }
    from_json("migration", data).is_ok_and(|stored: Stored| stored.kraft_metadata_offset > 0)
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct ClusterId {
    pub id: String,
}

impl ClusterId {
    pub fn decode(data: &[u8]) -> Result<Self, PayloadError> {
        from_json("cluster id", data)
    }

    pub fn encode(&self, _: ClusterVersion) -> Vec<u8> {
        to_json(json!({ "version": "1", "id": self.id }), &Unknown::new())
    }
}

/// The producer ids that were handed out last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProducerIdBlock {
    pub broker: BrokerId,
    pub first: ProducerId,
    pub last: ProducerId,
}

impl ProducerIdBlock {
    const SIZE: i64 = 1000;

    /// The next block, or the first.
    pub fn after(last: Option<&Self>, broker: BrokerId) -> Self {
        let first = last.map_or(ProducerId(0), |block| block.last.next());
        Self { broker, first, last: ProducerId(first.0.saturating_add(Self::SIZE) - 1) }
    }

    /// The znode is empty until the first block is taken.
    pub fn decode(data: &[u8]) -> Result<Option<Self>, PayloadError> {
        #[derive(Deserialize)]
        struct Stored {
            broker: BrokerId,
            block_start: Number,
            block_end: Number,
        }
        if data.is_empty() {
            return Ok(None);
        }
        let Stored { broker, block_start, block_end } = from_json("producer id block", data)?;
        Ok(Some(Self { broker, first: ProducerId(block_start.0), last: ProducerId(block_end.0) }))
    }

    pub fn encode(&self, _: ClusterVersion) -> Vec<u8> {
        let (first, last) = (self.first.to_string(), self.last.to_string());
        let known = json!({ "version": 1, "broker": self.broker, "block_start": first, "block_end": last });
        to_json(known, &Unknown::new())
    }
}
