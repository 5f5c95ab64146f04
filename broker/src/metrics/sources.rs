//! The parts of the broker that the metrics and health checks read.

use std::sync::Arc;

use ottla_server::ConnectionLimits;
use ottla_wire::version::ClusterVersion;
use ottla_zk_schema::session::Zookeeper;

use crate::api::Traffic;
use crate::cluster::{Dialer, LiveSettings, Membership, Metadata};
use crate::config::Overrides;
use crate::controller::ControllerHandle;
use crate::group::Coordinator;
use crate::log::Storage;
use crate::quota::Quotas;
use crate::reconfigure::Reconfigurer;
use crate::replica::Replicas;
use crate::transaction;

pub struct Sources {
    pub version: ClusterVersion,
    pub membership: Membership,
    pub metadata: Metadata,
    pub dialer: Dialer,
    pub storage: Arc<Storage>,
    pub replicas: Arc<Replicas>,
    pub groups: Arc<Coordinator>,
    pub transactions: Arc<transaction::Coordinator>,
    pub controller: ControllerHandle,
    pub limits: ConnectionLimits,
    pub reconfigurer: Arc<Reconfigurer>,
    pub topic_settings: Arc<LiveSettings>,
    /// Those in the file.
    pub topic_defaults: Overrides,
    pub zookeeper: Zookeeper,
    pub traffic: Arc<Traffic>,
    pub quotas: Arc<Quotas>,
}
