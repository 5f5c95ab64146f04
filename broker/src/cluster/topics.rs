//! Creating a topic, which is writing its znodes: the controller does the rest.

use kafka_protocol::ResponseError;
use ottla_wire::ids::Topic;
use ottla_wire::version::ClusterVersion;
use ottla_zk_schema::configs::{Config, Entity};
use ottla_zk_schema::session::{self, Error, Mode, Session};
use ottla_zk_schema::topics::{self, Assignment, Replicas};
use uuid::Uuid;

use super::placement::TooFewBrokers;
use super::{View, placement, versions};
use crate::config::Overrides;

#[derive(Clone, Debug, thiserror::Error)]
pub enum CreateError {
    #[error("topic {0} already exists")]
    Exists(Topic),
    #[error("topic {0} is marked for deletion")]
    BeingDeleted(Topic),
    #[error("topic {0} collides with {1}: '.' and '_' are the same in the names of metrics")]
    Collides(Topic, String),
    #[error(transparent)]
    Brokers(#[from] TooFewBrokers),
    #[error(transparent)]
    Zookeeper(#[from] session::Error),
}

impl CreateError {
    pub fn code(&self) -> ResponseError {
        match self {
            Self::Exists(_) | Self::BeingDeleted(_) => ResponseError::TopicAlreadyExists,
            Self::Collides(..) => ResponseError::InvalidTopicException,
            Self::Brokers(_) => ResponseError::InvalidReplicationFactor,
            Self::Zookeeper(Error::TooLarge { .. }) => ResponseError::InvalidPartitions,
            Self::Zookeeper(error) if error.is_outage() => ResponseError::RequestTimedOut,
            Self::Zookeeper(_) => ResponseError::UnknownServerError,
        }
    }
}

/// Spelled with a dash first, an id would look like a flag to Kafka's tools.
pub fn new_id() -> Uuid {
    std::iter::repeat_with(Uuid::new_v4)
        .find(|id| !topics::id_to_text(*id).starts_with('-'))
        .unwrap_or_default()
}

/// Places a new topic's partitions on the brokers that are alive.
pub fn place(view: &View, partitions: i32, replication_factor: i16) -> Result<Replicas, TooFewBrokers> {
    let brokers: Vec<_> = view.brokers.values().cloned().collect();
    placement::place(&brokers, 0..partitions, replication_factor.unsigned_abs().into(), fastrand::usize(..))
}

/// Whether a topic of this name could be created.
pub async fn check_free(session: &Session, topic: &Topic) -> Result<(), CreateError> {
    if session.stat(&ottla_zk_schema::admin::delete_topic(topic)).await?.is_some() {
        return Err(CreateError::BeingDeleted(topic.clone()));
    }
    if session.stat(&topics::assignment(topic)).await?.is_some() {
        return Err(CreateError::Exists(topic.clone()));
    }
    if topic.as_str().contains(['.', '_']) {
        let flat = topic.as_str().replace('.', "_");
        let mut others = session.children(&topics::all()).await?.into_iter().flatten();
        if let Some(other) = others.find(|other| other != topic.as_str() && other.replace('.', "_") == flat) {
            return Err(CreateError::Collides(topic.clone(), other));
        }
    }
    Ok(())
}

/// Gives the topic's id, if the cluster version has them.
pub async fn create(
    session: &Session,
    version: ClusterVersion,
    topic: &Topic,
    partitions: Replicas,
    settings: Overrides,
) -> Result<Option<Uuid>, CreateError> {
    // Settings go first, so that no replica starts without them. Their version is read before the
    // check, so that whoever loses a race for the name cannot overwrite the winner's.
    let config_path = Entity::Topic(topic.clone()).path();
    let leftover = session.stat(&config_path).await?;
    check_free(session, topic).await?;
    let config = Config { settings, unknown: Default::default() }.encode(version);
    let topic_id = versions::has_topic_ids(version).then(new_id);
    let assignment = Assignment { topic_id, partitions, ..Assignment::default() }.encode(version);
    let written = async {
        match leftover {
            Some(stat) => session.set(&config_path, &config, Some(stat.version)).await.map(drop)?,
            None => session.create(&config_path, &config, Mode::Persistent).await.map(drop)?,
        }
        session.create(&topics::assignment(topic), &assignment, Mode::Persistent).await
    };
    match written.await {
        Ok(_) => Ok(topic_id),
        Err(Error::Exists(_) | Error::BadVersion(_)) => Err(CreateError::Exists(topic.clone())),
        Err(error) => Err(error.into()),
    }
}
