//! The cluster as the controller last described it.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use kafka_protocol::ResponseError;
use ottla_wire::ids::{BrokerId, Topic, TopicPartition};
use tokio::sync::watch;
use uuid::Uuid;

use super::{BrokerInfo, PartitionInfo};

#[derive(Debug, Default)]
pub struct View {
    /// `None` until a controller has spoken. Until then the rest is unknown, not empty.
    pub controller: Option<BrokerId>,
    pub brokers: BTreeMap<BrokerId, BrokerInfo>,
    pub topics: BTreeMap<Topic, BTreeMap<i32, PartitionInfo>>,
    pub names: HashMap<Uuid, Topic>,
}

impl View {
    pub fn partition(&self, topic: &str, partition: i32) -> Option<&PartitionInfo> {
        self.topics.get(topic)?.get(&partition)
    }

    /// For a coordinator. Until a controller has spoken nothing is known, and the client is to retry.
    pub fn existing(&self, topic: &str, partition: i32) -> Result<TopicPartition, ResponseError> {
        self.controller.ok_or(ResponseError::CoordinatorLoadInProgress)?;
        Ok(self.partition(topic, partition).ok_or(ResponseError::UnknownTopicOrPartition)?.id.clone())
    }

    pub fn topic_id(&self, topic: &str) -> Option<Uuid> {
        self.topics.get(topic)?.values().next()?.topic_id
    }

    fn remove(&mut self, id: &TopicPartition) {
        let Some(partitions) = self.topics.get_mut(&id.topic) else { return };
        let removed = partitions.remove(&id.partition);
        if partitions.is_empty() {
            self.topics.remove(&id.topic);
            removed.and_then(|info| self.names.remove(&info.topic_id?));
        }
    }
}

/// The shared [`View`].
#[derive(Clone, Debug, Default)]
pub struct Metadata(watch::Sender<View>);

impl Metadata {
    /// Holds a lock: do not keep it across an `await`.
    pub fn view(&self) -> watch::Ref<'_, View> {
        self.0.borrow()
    }

    pub fn changes(&self) -> watch::Receiver<View> {
        self.0.subscribe()
    }

    /// Whether the condition came to hold in time.
    pub async fn wait_for(&self, timeout: Duration, condition: impl FnMut(&View) -> bool) -> bool {
        let mut changes = self.0.subscribe();
        tokio::time::timeout(timeout, async { changes.wait_for(condition).await.is_ok() }).await == Ok(true)
    }

    pub fn forget(&self, deleted: &[TopicPartition]) {
        self.0.send_modify(|view| deleted.iter().for_each(|id| view.remove(id)));
    }

    pub fn update(
        &self,
        controller: BrokerId,
        brokers: Vec<BrokerInfo>,
        partitions: Vec<PartitionInfo>,
        deleted: &[TopicPartition],
    ) {
        self.0.send_modify(|view| {
            view.controller = Some(controller);
            view.brokers = brokers.into_iter().map(|broker| (broker.id, broker)).collect();
            deleted.iter().for_each(|id| view.remove(id));
            for info in partitions {
                // The name may have been an earlier topic's, whose deletion was missed.
                let before =
                    view.partition(info.id.topic.as_str(), info.id.partition).and_then(|it| it.topic_id);
                if let Some(id) = before.filter(|_| info.topic_id.is_some()) {
                    view.names.remove(&id);
                }
                view.names.extend(info.topic_id.map(|id| (id, info.id.topic.clone())));
                view.topics.entry(info.id.topic.clone()).or_default().insert(info.id.partition, info);
            }
        });
    }
}
