//! ZooKeeper, Kafka and files. Each is read into the model of [`crate::reconcile`], and written from its plans.

mod apply;
mod connect;
mod discover;
pub mod files;
pub mod kafka;
mod observe;
pub mod zookeeper;

use std::collections::BTreeSet;
use std::time::Duration;

use ottla_wire::ids::Topic;
use ottla_zk_schema::ottla::migration::Declared;
use ottla_zk_schema::session::{self, Zookeeper};
use ottla_zk_schema::{PayloadError, ZnodePath};

pub use connect::{Addresses, ConnectError};
pub use discover::{Among, Choice, Entry, Selection};
use kafka::{Kafka, KafkaError};
pub use observe::{Look, Snapshot, read_zookeeper};

use crate::reconcile::{Finding, Kind, Side};

pub struct Stores {
    pub zookeeper: Zookeeper,
    /// How `zookeeper` was reached.
    pub settings: session::Settings,
    pub kafka: Kafka,
}

/// What the user says about a group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupSettings {
    pub declared: Declared,
    pub topics: Option<BTreeSet<Topic>>,
    pub prefer: Option<Side>,
    pub retention: Option<Duration>,
}

/// A group to work on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub name: String,
    /// Whether the user named it, and did not just match it.
    pub named: bool,
    pub settings: GroupSettings,
    /// The user's declarations together with the stored ones, as they were when the group was chosen.
    pub declared: Declared,
    /// Another group in ZooKeeper that has the same name in Kafka.
    pub clash: Option<String>,
}

impl Target {
    pub fn kafka_name(&self) -> &str {
        self.declared.rename.as_ref().unwrap_or(&self.name)
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Zookeeper(#[from] session::Error),
    #[error(transparent)]
    Kafka(#[from] KafkaError),
    #[error("{path}: {cause}")]
    Payload { path: ZnodePath, cause: PayloadError },
    #[error("{setting} cannot change in the {phase} phase; leave it out, or roll the group back first")]
    Redeclared { setting: &'static str, phase: crate::reconcile::Phase },
    #[error("group {0:?} has the same name in Kafka")]
    Clash(String),
    #[error("no ZooKeeper session within {0:?}")]
    NoSession(Duration),
    #[error("an offset changed while it was being written")]
    Moved,
}

impl StoreError {
    /// Whether someone else got there first, or a reply was lost, so that reading again will settle it.
    pub fn is_race(&self) -> bool {
        use session::Error::{BadVersion, Exists, Fenced, NoNode, NotEmpty, OutcomeUnknown, SessionEnded};
        matches!(
            self,
            Self::Moved
                | Self::Zookeeper(BadVersion(_) | Exists(_) | Fenced(_) | NoNode(_) | NotEmpty(_))
                | Self::Zookeeper(OutcomeUnknown(_) | SessionEnded)
        )
    }

    pub fn finding(&self) -> Finding {
        let kind = match self {
            Self::Payload { .. } => Kind::BadZnode,
            Self::Redeclared { .. } | Self::Clash(_) => Kind::Declaration,
            Self::Zookeeper(error) if error.is_outage() => Kind::Unreadable,
            _ if self.is_race() => Kind::WriteFailed,
            _ => Kind::Unreadable,
        };
        Finding::new(kind, self)
    }
}

impl Stores {
    /// The live session. It does not wait for ever, as a command that is to end cannot.
    pub async fn session(&self) -> Result<session::Session, StoreError> {
        const PATIENCE: Duration = Duration::from_secs(30);
        tokio::time::timeout(PATIENCE, self.zookeeper.session())
            .await
            .map_err(|_| StoreError::NoSession(PATIENCE))
    }
}
