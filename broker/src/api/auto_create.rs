//! Topics that come into being because a client asked about them.

use std::time::Duration;

use ottla_wire::ids::Topic;
use ottla_wire::version::Release;
use ottla_zk_schema::session::Error;

use super::Call;
use crate::cluster::topics::{self, CreateError};
use crate::config::Overrides;

/// The client is waiting for the rest of its answer, and will ask again.
const PATIENCE: Duration = Duration::from_secs(2);

impl Call<'_> {
    /// Writes the topic's znodes with the broker's defaults. Its leaders follow a moment later.
    pub(super) async fn auto_create(&self, topic: &Topic) -> Result<(), CreateError> {
        let config = &self.services.config;
        let (partitions, replication_factor, settings) = if topic.is_offsets() {
            let segment_bytes = config.groups.topic_segment_bytes.to_string();
            let settings = [
                ("cleanup.policy", "compact"),
                ("compression.type", "producer"),
                ("segment.bytes", &segment_bytes),
            ];
            let settings = settings.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
            let mut replicas = config.groups.topic_replication_factor;
            // Those releases make do with the brokers that there are, so their files may ask for too many.
            if config.replaced.is_some_and(|release| release < Release::old(11, 0)) {
                let live = self.services.metadata.view().brokers.len();
                replicas = replicas.min(live.try_into().unwrap_or(i16::MAX)).max(1);
            }
            (config.groups.topic_partitions, replicas, settings)
        } else {
            (config.topics.partitions, config.topics.replication_factor, Overrides::new())
        };
        let placed = topics::place(&self.services.metadata.view(), partitions, replication_factor)?;
        let create = async {
            let session = self.services.zookeeper.session().await;
            topics::create(&session, self.services.version, topic, placed, settings).await
        };
        tokio::time::timeout(PATIENCE, create).await.map_err(|_| Error::SessionEnded)??;
        tracing::info!(
            "created topic {topic} with {partitions} partitions, at the request of {}",
            self.peer.address
        );
        Ok(())
    }
}
