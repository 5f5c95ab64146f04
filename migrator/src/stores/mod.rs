//! ZooKeeper, Kafka and files. Each is read into the model of [`crate::reconcile`], and written from its plans.

mod apply;
mod connect;
mod discover;
pub mod files;
pub mod kafka;
mod observe;
mod rehearse;
pub mod zookeeper;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ottla_wire::ids::Topic;
use ottla_zk_schema::ottla::migration::Declared;
use ottla_zk_schema::session::{self, Zookeeper};
use ottla_zk_schema::{PayloadError, ZnodePath, topics};

pub use apply::RETENTION;
pub use connect::{Addresses, ConnectError};
pub use discover::{Among, Choice, Entry, Selection, escape, stored_declarations};
use kafka::{Kafka, KafkaError};
pub use observe::{Look, Snapshot, read_zookeeper};

use crate::reconcile::{Finding, Kind, Side};

pub struct Stores {
    pub zookeeper: Zookeeper,
    /// How `zookeeper` was reached.
    pub settings: session::Settings,
    /// The same ensemble under other chroots.
    elsewhere: tokio::sync::Mutex<BTreeMap<ZnodePath, Zookeeper>>,
    /// The user says that the brokers do not use this ZooKeeper.
    pub separate: bool,
    pub kafka: Kafka,
}

/// What the user says about a group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupSettings {
    pub declared: Declared,
    /// The group's own chroot, if that is not the brokers'. Its migration is recorded there too.
    pub zookeeper_path: Option<ZnodePath>,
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

/// A group's own chroot and its name, which together tell it from any other.
pub type GroupKey = (Option<ZnodePath>, String);

impl Target {
    pub fn key(&self) -> GroupKey {
        (self.settings.zookeeper_path.clone(), self.name.clone())
    }

    pub fn kafka_name(&self) -> &str {
        self.declared.rename.as_ref().unwrap_or(&self.name)
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Zookeeper(#[from] session::Error),
    #[error(transparent)]
    Connect(#[from] session::ConnectError),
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
    /// Whether someone else got there first, or a reply was lost, so that reading again will decide it.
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
    /// The live session under the brokers' chroot.
    pub async fn session(&self) -> Result<session::Session, StoreError> {
        self.session_at(None).await
    }

    pub async fn session_of(&self, target: &Target) -> Result<session::Session, StoreError> {
        self.session_at(target.settings.zookeeper_path.as_ref()).await
    }

    /// It does not wait for ever, as a command that is to end cannot.
    pub async fn session_at(&self, path: Option<&ZnodePath>) -> Result<session::Session, StoreError> {
        const PATIENCE: Duration = Duration::from_secs(30);
        let zookeeper = self.zookeeper_at(path).await?;
        tokio::time::timeout(PATIENCE, zookeeper.session()).await.map_err(|_| StoreError::NoSession(PATIENCE))
    }

    pub async fn zookeeper_at(&self, path: Option<&ZnodePath>) -> Result<Zookeeper, session::ConnectError> {
        let Some(path) = path.filter(|path| **path != chroot(&self.settings.connect)) else {
            return Ok(self.zookeeper.clone());
        };
        let mut opened = self.elsewhere.lock().await;
        if !opened.contains_key(path) {
            opened.insert(path.clone(), Zookeeper::connect(self.settings_at(Some(path))).await?);
        }
        Ok(opened[path].clone())
    }

    pub fn settings_at(&self, path: Option<&ZnodePath>) -> session::Settings {
        let mut settings = self.settings.clone();
        if let Some(path) = path {
            settings.connect = format!("{}{path}", settings.connect.split('/').next().unwrap_or_default());
        }
        settings
    }

    /// Whether there is sure to be no `__consumer_offsets`. To ask for a group's coordinator would create it.
    pub async fn lacks_offsets_topic(&self) -> Result<bool, StoreError> {
        Ok(self.kafka.lacks(&Topic::offsets()).await? && !self.registers(&Topic::offsets()).await?)
    }

    /// Whether ZooKeeper has the topic. An old broker leaves out of its answers those that an ACL hides.
    pub async fn registers(&self, topic: &Topic) -> Result<bool, StoreError> {
        Ok(!self.separate && self.session().await?.stat(&topics::assignment(topic)).await?.is_some())
    }

    pub async fn close(&self) {
        let others = self.elsewhere.lock().await;
        futures::future::join_all(others.values().chain([&self.zookeeper]).map(Zookeeper::close)).await;
    }
}

/// Of `zookeeper.connect`. One that is malformed is refused when it is connected to.
pub fn chroot(connect: &str) -> ZnodePath {
    let path = connect.find('/').and_then(|start| ZnodePath::parse(connect[start..].trim_end()).ok());
    path.unwrap_or_else(ZnodePath::root)
}
