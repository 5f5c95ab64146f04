//! What replicas need from the rest of the broker.

use std::sync::Arc;

use ottla_wire::version::ClusterVersion;
use ottla_zk_schema::session::Zookeeper;

use crate::cluster::{Dialer, LiveSettings, Membership, Metadata};
use crate::config::ReplicationSettings;
use crate::log::Storage;

pub struct ReplicaContext {
    pub membership: Membership,
    pub version: ClusterVersion,
    pub settings: ReplicationSettings,
    pub dialer: Dialer,
    pub metadata: Metadata,
    pub topic_settings: Arc<LiveSettings>,
    pub zookeeper: Zookeeper,
    pub storage: Arc<Storage>,
}
