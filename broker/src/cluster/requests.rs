//! What a controller tells brokers, free of request versions. `codec` turns it to requests and back.

use kafka_protocol::ResponseError;
use ottla_wire::ids::{BrokerEpoch, BrokerId, ControllerEpoch, LeaderEpoch, TopicPartition, ZnodeVersion};
use ottla_zk_schema::brokers::Endpoint;
use uuid::Uuid;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BrokerInfo {
    pub id: BrokerId,
    pub endpoints: Vec<Endpoint>,
    pub rack: Option<String>,
}

impl BrokerInfo {
    pub fn endpoint(&self, listener: &str) -> Option<&Endpoint> {
        self.endpoints.iter().find(|endpoint| endpoint.listener == listener)
    }
}

/// A partition's assignment and its state znode, as the controller last knew them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionInfo {
    pub id: TopicPartition,
    pub topic_id: Option<Uuid>,
    pub leader: Option<BrokerId>,
    pub leader_epoch: LeaderEpoch,
    pub isr: Vec<BrokerId>,
    /// Of the state znode.
    pub version: ZnodeVersion,
    /// Of the controller that last wrote the state znode.
    pub controller_epoch: ControllerEpoch,
    pub replicas: Vec<BrokerId>,
    pub adding: Vec<BrokerId>,
    pub removing: Vec<BrokerId>,
    /// Replicas whose broker or disk is down.
    pub offline: Vec<BrokerId>,
    /// The partition was created just now, so no replica has a log for it.
    pub is_new: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stop {
    pub id: TopicPartition,
    /// A replica that knows a later epoch refuses. `None` always holds: the topic is being deleted.
    pub leader_epoch: Option<LeaderEpoch>,
    pub delete: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ControllerRequest {
    LeaderAndIsr { partitions: Vec<PartitionInfo>, leaders: Vec<BrokerInfo> },
    UpdateMetadata { brokers: Vec<BrokerInfo>, partitions: Vec<PartitionInfo>, deleted: Vec<TopicPartition> },
    StopReplica(Vec<Stop>),
}

/// Who sent a controller request, and to which life of the broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub controller: BrokerId,
    pub controller_epoch: ControllerEpoch,
    /// Requests from before Kafka 2.2 have none.
    pub broker_epoch: Option<BrokerEpoch>,
}

/// Keeps out the requests of a deposed controller, and those meant for an earlier life of this broker.
#[derive(Debug, Default)]
pub struct RequestFence {
    newest_controller: ControllerEpoch,
}

impl RequestFence {
    pub fn admit(&mut self, stamp: &Stamp, own_epoch: BrokerEpoch) -> Result<(), ResponseError> {
        if stamp.broker_epoch.is_some_and(|meant| meant < own_epoch) {
            return Err(ResponseError::StaleBrokerEpoch);
        }
        if stamp.controller_epoch < self.newest_controller {
            return Err(ResponseError::StaleControllerEpoch);
        }
        self.newest_controller = stamp.controller_epoch;
        Ok(())
    }
}
