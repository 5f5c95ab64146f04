//! Topics that come into being because a client asked about them.

use std::time::Duration;

use ottla_wire::ids::Topic;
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
            (config.groups.topic_partitions, config.groups.topic_replication_factor, settings)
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
