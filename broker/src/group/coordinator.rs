//! The shards that this broker leads, and the way from a group's name to its shard.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::future::OptionFuture;
use futures::{FutureExt, StreamExt};
use kafka_protocol::ResponseError;
use ottla_wire::ids::{self, LeaderEpoch, OFFSETS_TOPIC, Topic};
use ottla_wire::version::ClusterVersion;
use ottla_zk_schema::ottla::bridge;
use ottla_zk_schema::rebalance::PartitionCounts;
use ottla_zk_schema::session::{Watch, Zookeeper};
use ottla_zk_schema::topics::{self, Assignment};
use parking_lot::RwLock;
use tokio::sync::{mpsc, oneshot};
use tokio::task::{AbortHandle, JoinSet};

use super::bridges::Crossing;
use super::machine::{Listed, Reply, Request};
use super::shard::{self, Message};
use super::unbridged::Lookout;
use crate::cluster::Metadata;
use crate::cluster::znodes::RETRY_PAUSE;
use crate::config::GroupSettings;
use crate::replica::Leadership;

pub struct Coordinator {
    settings: GroupSettings,
    version: ClusterVersion,
    metadata: Metadata,
    pub(super) zookeeper: Zookeeper,
    /// Of the offsets topic, once it is known.
    partition_count: RwLock<Option<NonZeroU32>>,
    shards: RwLock<BTreeMap<i32, Shard>>,
    /// Every bridged group of the cluster, with the task that serves it whenever it is coordinated here.
    bridges: RwLock<BTreeMap<String, (Arc<Crossing>, AbortHandle)>>,
    lookout: Lookout,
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
            bridges: RwLock::default(),
            lookout: Lookout::default(),
        }
    }

    /// Starts and ends shards as leadership moves. Returns only if one of them has panicked.
    pub async fn run(self: Arc<Self>, mut changes: mpsc::UnboundedReceiver<Leadership>) {
        let mut running = JoinSet::new();
        let this = self.clone();
        running.spawn(async move { this.lookout.run(&this.zookeeper).await });
        let mut listings =
            std::pin::pin!(futures::stream::unfold(None, |watch| self.list_bridges(watch).map(Some)));
        // No group is served before it is known whether it is bridged.
        let mut listed = listings.next().await;
        loop {
            if let Some(names) = listed.take() {
                self.follow_bridges(names, &mut running);
            }
            tokio::select! {
                names = listings.next() => listed = names,
                Some(change) = changes.recv() => self.follow(change, &mut running),
                Some(ended) = running.join_next() => if ended.is_err_and(|error| error.is_panic()) { return },
            }
        }
    }

    /// Waits for `watch`, and then for as long as ZooKeeper takes to answer.
    async fn list_bridges(&self, watch: Option<Watch>) -> (BTreeSet<String>, Option<Watch>) {
        OptionFuture::from(watch).await;
        loop {
            match self.zookeeper.session().await.watch_children(&bridge::all()).await {
                Ok((names, watch)) => return (names.into_iter().flatten().collect(), Some(watch)),
                Err(error) => tracing::warn!("cannot tell which groups are bridged: {error}"),
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    fn follow_bridges(self: &Arc<Self>, names: BTreeSet<String>, running: &mut JoinSet<()>) {
        for shard in self.shards.read().values() {
            // One that has ended has no groups.
            let _ = shard.messages.send(Message::Bridged(names.clone()));
        }
        let mut bridges = self.bridges.write();
        bridges.extract_if(.., |name, _| !names.contains(name)).for_each(|(_, (_, task))| task.abort());
        for name in names {
            if let Some(crossing) =
                Crossing::new(&name).filter(|_| !bridges.contains_key(&name)).map(Arc::new)
            {
                bridges.insert(name, (crossing.clone(), running.spawn(crossing.run(self.clone()))));
            }
        }
    }

    /// The leader epoch in which this broker coordinates a group, if it does.
    pub(super) async fn epoch_of(&self, group: &str) -> Option<LeaderEpoch> {
        let index = self.partition_of(group).await?;
        self.shards.read().get(&index).map(|shard| shard.epoch)
    }

    pub(super) fn partition_counts(&self) -> PartitionCounts {
        let count = |partitions: &BTreeMap<i32, _>| {
            partitions.keys().next_back().map_or(0, |last| last.saturating_add(1))
        };
        self.metadata
            .view()
            .topics
            .iter()
            .map(|(topic, partitions)| (topic.clone(), count(partitions)))
            .collect()
    }

    /// For each bridged group that is coordinated here, how many partitions lack their owner.
    pub fn stranded(&self) -> Vec<(String, usize)> {
        self.bridges
            .read()
            .iter()
            .filter_map(|(name, (crossing, _))| Some((name.clone(), (*crossing.stranded.lock())?)))
            .collect()
    }

    /// How often a consumer was seen to join a group that has old owners and no bridge.
    pub fn unbridged_joins(&self) -> u64 {
        self.lookout.clashes.load(Ordering::Relaxed)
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
            let bridged = self.bridges.read().keys().cloned().collect();
            running.spawn(shard::run(partition, epoch, self.settings.clone(), self.version, bridged, inbox));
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
        let is_newcomer = matches!(&request, Request::Join(join) if join.name.id.is_empty());
        let moves_members = matches!(request, Request::Join(_) | Request::Leave(_));
        if let Some(shard) = self.shards.read().get(&index) {
            // If it has ended, the reply is dropped.
            let _ = shard.messages.send(Message::Request { group: group.into(), request, reply });
        } else {
            return Err(ResponseError::NotCoordinator);
        }
        match self.bridges.read().get(group) {
            Some((crossing, _)) if moves_members => crossing.stirred.notify_one(),
            None if is_newcomer => self.lookout.joined(group),
            _ => {}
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
