//! Topics that come into being because a client asked about them.

use std::net::SocketAddr;
use std::sync::Once;
use std::time::{Duration, Instant};

use ottla_wire::ids::{TRANSACTIONS_TOPIC, Topic};
use ottla_wire::since;
use ottla_wire::version::{ClusterVersion, Release};
use ottla_zk_schema::session::{Error, Zookeeper};
use parking_lot::Mutex;

use crate::cluster::Metadata;
use crate::cluster::topics::{self, CreateError};
use crate::config::{Config, GroupSettings, Overrides, TopicCreation, TransactionSettings};

/// The client is waiting for the rest of its answer, and will ask again.
const PATIENCE: Duration = Duration::from_secs(2);
/// Clients ask many times a second.
const LOG_PAUSE: Duration = Duration::from_secs(5);

pub struct AutoCreate {
    topics: TopicCreation,
    groups: GroupSettings,
    transactions: TransactionSettings,
    replaced: Option<Release>,
    version: ClusterVersion,
    metadata: Metadata,
    zookeeper: Zookeeper,
    last_logged: Mutex<Option<Instant>>,
}

impl AutoCreate {
    pub fn new(config: &Config, version: ClusterVersion, metadata: Metadata, zookeeper: Zookeeper) -> Self {
        let (topics, groups) = (config.topics.clone(), config.groups.clone());
        Self {
            topics,
            groups,
            transactions: config.transactions.clone(),
            replaced: config.replaced,
            version,
            metadata,
            zookeeper,
            last_logged: Mutex::default(),
        }
    }

    /// `auto.create.topics.enable`. Internal topics are made for their coordinators regardless.
    pub(super) fn is_enabled(&self) -> bool {
        self.topics.automatic
    }

    pub(super) fn can_have(&self, topic: &Topic) -> bool {
        topic.as_str() != TRANSACTIONS_TOPIC || self.version.protocol >= since::TRANSACTIONS
    }

    /// Makes a coordinator's topic, if it is missing.
    pub(super) async fn ensure_internal(&self, topic: &Topic, client: SocketAddr) {
        // Clients ask many times a second.
        static TOO_FEW_BROKERS: [Once; 2] = [Once::new(), Once::new()];
        let is_missing = {
            let view = self.metadata.view();
            view.controller.is_some() && !view.topics.contains_key(topic)
        };
        if !is_missing {
            return;
        }
        let (who, key, wanted) = match topic.is_offsets() {
            true => ("groups", "offsets.topic", self.groups.topic_replication_factor),
            false => ("transactions", "transaction.state.log", self.transactions.topic_replication_factor),
        };
        match self.create(topic, client).await {
            Ok(()) | Err(CreateError::Exists(_)) => {}
            Err(CreateError::Brokers(error)) => TOO_FEW_BROKERS[usize::from(topic.is_offsets())].call_once(|| {
                tracing::warn!("{who} must wait for more brokers, since {key}.replication.factor is {wanted}: {error}");
            }),
            Err(error) => tracing::warn!("{topic} cannot be created yet: {error}"),
        }
    }

    /// A Metadata answer has room for a code alone.
    pub(super) fn log_refusal(&self, topic: &Topic, cause: &Error) {
        let mut last = self.last_logged.lock();
        if last.is_none_or(|last| last.elapsed() >= LOG_PAUSE) {
            *last = Some(Instant::now());
            tracing::error!("topic {topic} cannot be created: {cause}");
        }
    }

    /// Writes the topic's znodes with the broker's defaults. Its leaders follow a moment later.
    pub(super) async fn create(&self, topic: &Topic, client: SocketAddr) -> Result<(), CreateError> {
        let (partitions, replication_factor, settings) = if topic.is_offsets() {
            let segment_bytes = self.groups.topic_segment_bytes.to_string();
            let settings = [
                ("cleanup.policy", "compact"),
                ("compression.type", "producer"),
                ("segment.bytes", &segment_bytes),
            ];
            let has_compression = self.version.protocol >= since::COMPRESSION_TYPE;
            let settings =
                settings.into_iter().filter(|(key, _)| has_compression || *key != "compression.type");
            let settings = settings.map(|(key, value)| (key.into(), value.into())).collect();
            let mut replicas = self.groups.topic_replication_factor;
            // Those releases make do with the brokers that there are, so their files may ask for too many.
            if self.replaced.is_some_and(|release| release < Release::old(11, 0)) {
                let live = self.metadata.view().brokers.len();
                replicas = replicas.min(live.try_into().unwrap_or(i16::MAX)).max(1);
            }
            (self.groups.topic_partitions, replicas, settings)
        } else if topic.is_internal() {
            let it = &self.transactions;
            let settings = [
                ("cleanup.policy", "compact".into()),
                ("compression.type", "uncompressed".into()),
                ("min.insync.replicas", it.topic_min_insync_replicas.to_string()),
                ("segment.bytes", it.topic_segment_bytes.to_string()),
                ("unclean.leader.election.enable", "false".into()),
            ];
            (
                it.topic_partitions,
                it.topic_replication_factor,
                settings.map(|(key, value)| (key.into(), value)).into(),
            )
        } else {
            (self.topics.partitions, self.topics.replication_factor, Overrides::new())
        };
        let placed = topics::place(&self.metadata.view(), partitions, replication_factor)?;
        let create = async {
            let session = self.zookeeper.session().await;
            topics::create(&session, self.version, topic, placed, settings).await
        };
        tokio::time::timeout(PATIENCE, create).await.map_err(|_| Error::SessionEnded)??;
        tracing::info!("created topic {topic} with {partitions} partitions, at the request of {}", client);
        Ok(())
    }
}
