//! What all of a gateway's connections share.

use ottla_server::traffic::Traffic;
use ottla_server::znode_offsets::ZnodeOffsets;
use ottla_zk_schema::session::Zookeeper;

use crate::brokers::Brokers;

pub struct Shared {
    pub brokers: Brokers,
    pub traffic: Traffic,
    /// Both are `None` without a ZooKeeper.
    pub zookeeper: Option<Zookeeper>,
    pub znode_offsets: Option<ZnodeOffsets>,
}
