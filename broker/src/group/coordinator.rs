//! The shards that this broker leads, and the way from a group's name to its shard.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use ottla_wire::ids::{self, LeaderEpoch, OFFSETS_TOPIC, Topic};
use ottla_wire::version::ClusterVersion;
use ottla_zk_schema::session::Zookeeper;
use ottla_zk_schema::topics::{self, Assignment};
use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::machine::{Listed, Reply, Request};
use super::shard::{self, Message};
use crate::cluster::Metadata;
use crate::config::GroupSettings;
use crate::replica::Leadership;

pub struct Coordinator {
    settings: GroupSettings,
    version: ClusterVersion,
    metadata: Metadata,
    zookeeper: Zookeeper,
    /// Of the offsets topic, once it is known.
    partition_count: RwLock<Option<NonZeroU32>>,
    shards: RwLock<BTreeMap<i32, Shard>>,
}

/// Dropping it ends the shard. Its queue holds a bounded number of messages for each connection.
struct Shard {
    epoch: LeaderEpoch,
    messages: mpsc::UnboundedSender<Message>,
}

impl Coordinator {
    pub fn new(
        settings: GroupSettings,
        version: ClusterVersion,
        metadata: Metadata,
        zookeeper: Zookeeper,
    ) -> Self {
        Self {
            settings,
            version,
            metadata,
            zookeeper,
            partition_count: RwLock::default(),
            shards: RwLock::default(),
        }
    }

    /// Starts and ends shards as leadership moves. Returns only if one of them has panicked.
    pub async fn run(self: Arc<Self>, mut changes: mpsc::UnboundedReceiver<Leadership>) {
        let mut running = JoinSet::new();
        loop {
            tokio::select! {
                Some(change) = changes.recv() => self.follow(change, &mut running),
                Some(ended) = running.join_next() => if ended.is_err() { return },
                else => std::future::pending().await,
            }
        }
    }

    fn follow(&self, Leadership { partition, epoch }: Leadership, running: &mut JoinSet<()>) {
        let (index, mut shards) = (partition.id.partition, self.shards.write());
        let before = shards.remove(&index);
        let Some(epoch) = epoch else { return };
        // With no epoch in between, no other broker has led, and the groups need not notice.
        let kept = before.filter(|shard| {
            epoch <= shard.epoch.next() && shard.messages.send(Message::Epoch(epoch)).is_ok()
        });
        let messages = kept.map(|shard| shard.messages).unwrap_or_else(|| {
            let (messages, inbox) = mpsc::unbounded_channel();
            running.spawn(shard::run(partition, epoch, self.settings.clone(), self.version, inbox));
            messages
        });
        shards.insert(index, Shard { epoch, messages });
    }

    /// The partition of the offsets topic that holds a group, or `None` while that cannot be told.
    pub async fn partition_of(&self, group: &str) -> Option<i32> {
        if self.partition_count.read().is_none() {
            let count = self.read_partition_count().await?;
            *self.partition_count.write() = Some(count);
        }
        self.partition_count.read().map(|count| ids::offsets_partition(group, count))
    }

    /// From the topic's znode, since the controller may not have told of every partition yet.
    async fn read_partition_count(&self) -> Option<NonZeroU32> {
        self.metadata.view().topics.get(OFFSETS_TOPIC)?;
        let read = async {
            let session = self.zookeeper.session().await;
            session.sync().await.ok()?;
            session.get(&topics::assignment(&Topic::offsets())).await.ok()?
        };
        let znode = tokio::time::timeout(self.settings.commit_timeout, read).await.ok()??;
        let assignment =
            Assignment::decode(&znode.data).inspect_err(|error| tracing::error!("{OFFSETS_TOPIC}: {error}"));
        NonZeroU32::new(assignment.ok()?.partitions.len().try_into().ok()?)
    }

    pub async fn ask(&self, group: &str, request: Request) -> Reply {
        let index = self.partition_of(group).await.ok_or(ResponseError::NotCoordinator)?;
        let (reply, answer) = oneshot::channel();
        if let Some(shard) = self.shards.read().get(&index) {
            // If it has ended, the reply is dropped.
            let _ = shard.messages.send(Message::Request { group: group.into(), request, reply });
        } else {
            return Err(ResponseError::NotCoordinator);
        }
        answer.await.unwrap_or(Err(ResponseError::NotCoordinator))
    }

    /// The groups that this broker coordinates, and an error if some are missing from the list.
    pub async fn list(&self) -> (Vec<Listed>, Result<(), ResponseError>) {
        let ask = |shard: &Shard| {
            let (reply, answer) = oneshot::channel();
            shard.messages.send(Message::List(reply)).ok().map(|()| answer)
        };
        let answers: Vec<_> = self.shards.read().values().filter_map(ask).collect();
        let mut outcome =
            self.metadata.view().controller.map(drop).ok_or(ResponseError::CoordinatorLoadInProgress);
        let mut groups = Vec::new();
        for answer in answers {
            match answer.await.unwrap_or(Err(ResponseError::CoordinatorLoadInProgress)) {
                Ok(listed) => groups.extend(listed),
                Err(error) => outcome = Err(error),
            }
        }
        (groups, outcome)
    }

    pub fn topic_deleted(&self, topic: &Topic) {
        if topic.is_offsets() {
            *self.partition_count.write() = None;
        }
        for shard in self.shards.read().values() {
            // One that has ended holds no offsets.
            let _ = shard.messages.send(Message::TopicDeleted(topic.clone()));
        }
    }
}
