//! This broker's place in the cluster: its registration, and its view of brokers, topics and settings.

pub mod codec;
mod dialer;
mod ensemble;
mod missed_deletions;
pub mod notices;
pub mod placement;
mod producer_ids;
mod registration;
mod requests;
mod settings;
pub mod topics;
pub mod versions;
mod view;
mod watches;
pub mod znodes;

pub use dialer::{DialError, Dialer};
pub use ensemble::{connect, connect_if_exists};
pub use missed_deletions::MissedDeletions;
pub use producer_ids::ProducerIds;
pub use registration::{Membership, cluster_id, ensure_persistent_paths, generate_broker_id, mark_lost_tail};
pub use requests::{BrokerInfo, ControllerRequest, PartitionInfo, RequestFence, Stamp, Stop};
pub use settings::LiveSettings;
pub use view::{Metadata, View};
pub use watches::Watches;
