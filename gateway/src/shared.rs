//! What all of a gateway's connections share.

use ottla_server::traffic::Traffic;
use ottla_server::znode_offsets::ZnodeOffsets;

use crate::brokers::Brokers;

pub struct Shared {
    pub brokers: Brokers,
    pub traffic: Traffic,
    /// `None` without a ZooKeeper.
    pub znode_offsets: Option<ZnodeOffsets>,
}
