//! What each family of requests is served from. A request sees its own family's parts, and no others.

use std::sync::Arc;
use std::time::Duration;

use ottla_wire::ids::BrokerId;
use ottla_wire::version::ClusterVersion;
use ottla_zk_schema::session::Zookeeper;

use super::auto_create::AutoCreate;
use crate::cluster::{LiveSettings, Metadata, MissedDeletions, ProducerIds};
use crate::config::{Config, GroupSettings};
use crate::controller::ControllerHandle;
use crate::fetch::Fetches;
use crate::group::{Coordinator, ZnodeOffsets};
use crate::log::Storage;
use crate::quota::Quotas;
use crate::reconfigure::Reconfigurer;
use crate::replica::Replicas;
use crate::security::Users;
use crate::transaction::{self, Markers, Verifier};

/// Writing, reading and deleting records.
pub struct RecordServices {
    pub replicas: Arc<Replicas>,
    pub fetches: Fetches,
    pub metadata: Metadata,
    pub verifier: Arc<Verifier>,
    pub storage: Arc<Storage>,
}

/// Describing the cluster.
pub struct MetadataServices {
    pub cluster_id: String,
    pub metadata: Metadata,
    pub auto_create: Arc<AutoCreate>,
}

/// Groups and their offsets.
pub struct GroupServices {
    pub groups: Arc<Coordinator>,
    pub znode_offsets: ZnodeOffsets,
    pub metadata: Metadata,
    pub settings: GroupSettings,
    pub auto_create: Arc<AutoCreate>,
    pub transactions: Arc<transaction::Coordinator>,
    pub verifier: Arc<Verifier>,
    pub replicas: Arc<Replicas>,
}

/// Producers and their transactions.
pub struct TransactionServices {
    pub coordinator: Arc<transaction::Coordinator>,
    pub markers: Arc<Markers>,
    pub producer_ids: Arc<ProducerIds>,
    pub groups: Arc<Coordinator>,
    pub replicas: Arc<Replicas>,
    pub metadata: Metadata,
    pub auto_create: Arc<AutoCreate>,
    pub version: ClusterVersion,
    pub max_timeout_ms: i32,
}

/// Requests from the controller, and to it.
pub struct ControlServices {
    pub version: ClusterVersion,
    pub replicas: Arc<Replicas>,
    pub metadata: Metadata,
    pub missed_deletions: Arc<MissedDeletions>,
    pub topic_settings: Arc<LiveSettings>,
    pub groups: Arc<Coordinator>,
    pub transactions: Arc<transaction::Coordinator>,
    pub controller: ControllerHandle,
    pub producer_ids: Arc<ProducerIds>,
}

/// Administering topics and settings.
pub struct AdminServices {
    pub quotas: Arc<Quotas>,
    pub me: BrokerId,
    pub config: Config,
    pub reconfigurer: Arc<Reconfigurer>,
    pub controller: ControllerHandle,
    pub metadata: Metadata,
    pub topic_settings: Arc<LiveSettings>,
    pub version: ClusterVersion,
    pub znodes: Znodes,
}

/// ACLs and credentials.
pub struct SecurityServices {
    pub users: Arc<Users>,
    pub controller: ControllerHandle,
    pub version: ClusterVersion,
    pub znodes: Znodes,
}

/// ZooKeeper, and how long a request waits for it.
#[derive(Clone)]
pub struct Znodes {
    pub zookeeper: Zookeeper,
    pub patience: Duration,
}
