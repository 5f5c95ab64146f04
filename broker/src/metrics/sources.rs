//! The parts of the broker that the metrics and health checks read.

use std::sync::Arc;

use ottla_server::ConnectionLimits;
use ottla_wire::version::ClusterVersion;

use crate::api::Traffic;
use crate::cluster::{Dialer, Membership, Metadata};
use crate::controller::ControllerHandle;
use crate::group::Coordinator;
use crate::log::Storage;
use crate::replica::Replicas;

pub struct Sources {
    pub version: ClusterVersion,
    pub membership: Membership,
    pub metadata: Metadata,
    pub dialer: Dialer,
    pub storage: Arc<Storage>,
    pub replicas: Arc<Replicas>,
    pub groups: Arc<Coordinator>,
    pub controller: ControllerHandle,
    pub limits: ConnectionLimits,
    pub traffic: Arc<Traffic>,
}
