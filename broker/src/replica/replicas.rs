//! All of this broker's replicas, and the controller's orders to them.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::StreamExt;
use kafka_protocol::ResponseError;
use ottla_wire::ids::{LeaderEpoch, Topic, TopicPartition};
use ottla_wire::version::ClusterVersion;
use ottla_zk_schema::session::Zookeeper;
use parking_lot::RwLock;
use tokio::sync::{Mutex, MutexGuard, mpsc};

use super::fetcher::Fetchers;
use super::isr_writer::{IsrCounts, IsrWriter};
use super::machine::{Rules, Transition};
use super::partition::{IsrChanges, Partition, Refusal, lag_check_interval};
use crate::cluster::znodes::RETRY_PAUSE;
use crate::cluster::{
    Dialer, LiveSettings, Membership, Metadata, OrderFence, PartitionInfo, Stamp, Stop, notices, versions,
};
use crate::config::ReplicationSettings;
use crate::log::Storage;

/// What replicas need from the rest of the broker.
pub struct ReplicaContext {
    pub membership: Membership,
    pub version: ClusterVersion,
    pub settings: ReplicationSettings,
    pub dialer: Dialer,
    pub metadata: Metadata,
    pub topic_settings: Arc<LiveSettings>,
    pub zookeeper: Zookeeper,
    pub storage: Arc<Storage>,
}

/// A change in this broker's role for a partition of `__consumer_offsets`.
pub struct Leadership {
    pub partition: Arc<Partition>,
    /// The epoch that it now leads, or `None` if it does not lead.
    pub epoch: Option<LeaderEpoch>,
}

pub struct Replicas {
    pub isr_counts: Arc<IsrCounts>,
    context: Arc<ReplicaContext>,
    rules: Rules,
    partitions: RwLock<HashMap<Topic, HashMap<i32, Arc<Partition>>>>,
    count: AtomicUsize,
    /// Held while an order is carried out, so that orders never overlap.
    fence: Mutex<OrderFence>,
    fetchers: Fetchers,
    isr_changes: IsrChanges,
    leadership: mpsc::UnboundedSender<Leadership>,
}

impl Replicas {
    /// The future is the replicas' background work, which ends only if every data folder fails.
    /// The receiver gets every change
    /// of role in `__consumer_offsets`, in order.
    pub fn start(
        context: ReplicaContext,
    ) -> (Arc<Self>, impl Future<Output = ()>, mpsc::UnboundedReceiver<Leadership>) {
        let context = Arc::new(context);
        let (isr_changes, proposed) = mpsc::unbounded_channel();
        let (leadership, roles) = mpsc::unbounded_channel();
        let (failures, failed) = mpsc::unbounded_channel();
        context.storage.on_failure(move |partitions| drop(failures.send(partitions)));
        let replicas = Arc::new(Self {
            isr_counts: Arc::default(),
            rules: Rules {
                me: context.membership.me.id,
                max_lag: context.settings.max_lag,
                peers_know_epochs: versions::offset_for_leader_epoch(context.version).is_some(),
            },
            partitions: RwLock::default(),
            count: AtomicUsize::new(0),
            fence: Mutex::default(),
            fetchers: Fetchers::new(context.clone()),
            isr_changes,
            leadership,
            context: context.clone(),
        });
        let this = replicas.clone();
        let work = async move {
            let writer = IsrWriter::new(context, this.isr_counts.clone()).run(proposed);
            tokio::select! {
                _ = async { tokio::join!(writer, this.watch_lag(), this.follow_settings()) } => {}
                () = this.hand_over(failed) => {}
            }
        };
        (replicas, work, roles)
    }

    /// The replica here, whatever its role.
    pub fn get(&self, topic: &str, partition: i32) -> Result<Arc<Partition>, ResponseError> {
        if let Some(found) =
            self.partitions.read().get(topic).and_then(|partitions| partitions.get(&partition))
        {
            return Ok(found.clone());
        }
        let view = self.context.metadata.view();
        // Until the controller has spoken, "no such topic" would be a guess.
        let exists = view.controller.is_none() || view.partition(topic, partition).is_some();
        Err(if exists { ResponseError::NotLeaderOrFollower } else { ResponseError::UnknownTopicOrPartition })
    }

    pub fn count(&self) -> usize {
        self.count.load(Ordering::Relaxed)
    }

    pub fn all(&self) -> Vec<Arc<Partition>> {
        self.partitions.read().values().flat_map(HashMap::values).cloned().collect()
    }

    /// Checks an order's stamp. Carry the order out before dropping the guard.
    pub async fn admit(&self, stamp: &Stamp) -> Result<MutexGuard<'_, OrderFence>, ResponseError> {
        let own_epoch = match self.context.membership.epoch() {
            Some(epoch) => epoch,
            // The controller may hear of our registration before we do.
            None => self.context.membership.registered().await.0,
        };
        let mut fence = self.fence.lock().await;
        fence.admit(stamp, own_epoch)?;
        Ok(fence)
    }

    /// Carries out LeaderAndIsr, with one result for each partition.
    pub async fn assign(
        self: &Arc<Self>,
        stamp: &Stamp,
        orders: Vec<PartitionInfo>,
    ) -> Result<Vec<Result<(), ResponseError>>, ResponseError> {
        let _turn = self.admit(stamp).await?;
        // Read afresh, because a topic of this name may have been deleted and made again.
        let new = orders.iter().filter(|info| self.get(info.id.topic.as_str(), info.id.partition).is_err());
        let topics: BTreeSet<Topic> = new.map(|info| info.id.topic.clone()).collect();
        while !topics.is_empty()
            && let Err(error) = self
                .context
                .topic_settings
                .load(&self.context.zookeeper.session().await, topics.clone())
                .await
        {
            tracing::warn!("new replicas wait for their topics' settings: {error}");
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        self.blocking(move |this| {
            let results =
                orders.iter().map(|info| this.assign_one(info).map_err(|refusal| refusal.code())).collect();
            this.fetchers.wake();
            results
        })
        .await
    }

    fn assign_one(&self, info: &PartitionInfo) -> Result<(), Refusal> {
        if info.id.partition < 0 || !info.replicas.contains(&self.rules.me) {
            return Err(ResponseError::UnknownTopicOrPartition.into());
        }
        let partition = self
            .open(info)
            .inspect_err(|error| tracing::error!("partition {} is offline: {error}", info.id))?;
        match partition.assign(info, &self.rules)? {
            Transition::None => {}
            Transition::Lead(epoch) => self.announce(&partition, Some(epoch)),
            Transition::Idle => self.announce(&partition, None),
            Transition::Follow(leader, _) => {
                self.announce(&partition, None);
                self.fetchers.follow(leader, partition);
            }
        }
        Ok(())
    }

    fn open(&self, info: &PartitionInfo) -> Result<Arc<Partition>, Refusal> {
        let (id, storage) = (&info.id, &self.context.storage);
        let mut log = storage.get_or_create(id, info.is_new)?;
        if let Some(topic_id) = info.topic_id.filter(|topic_id| log.topic_id() != Some(*topic_id)) {
            // Old tools drop a topic's id, so a new one proves nothing against a member of the ISR.
            if log.topic_id().is_some() && (info.is_new || !info.isr.contains(&self.rules.me)) {
                tracing::warn!(
                    "partition {id}: the log here is of an earlier topic of that name, and is set aside"
                );
                self.remove(id);
                storage.set_aside(id)?;
                log = storage.get_or_create(id, info.is_new)?;
            }
            log.set_topic_id(topic_id)?;
        }
        if let Ok(partition) = self.get(id.topic.as_str(), id.partition) {
            return Ok(partition);
        }
        let settings =
            || self.context.topic_settings.of(&id.topic).ok_or(ResponseError::UnknownTopicOrPartition);
        let partition = Arc::new(Partition::new(
            id.clone(),
            log,
            settings()?,
            self.isr_changes.clone(),
            self.context.settings.rack_aware_reads,
        ));
        self.partitions.write().entry(id.topic.clone()).or_default().insert(id.partition, partition.clone());
        self.count.fetch_add(1, Ordering::Relaxed);
        // Once it is listed, so that no change of settings can slip by.
        partition.configure(settings()?, self.context.version);
        Ok(partition)
    }

    /// Carries out StopReplica, with one result for each partition.
    pub async fn stop(
        self: &Arc<Self>,
        stamp: &Stamp,
        stops: Vec<Stop>,
    ) -> Result<Vec<Result<(), ResponseError>>, ResponseError> {
        let _turn = self.admit(stamp).await?;
        self.blocking(move |this| stops.iter().map(|stop| this.stop_one(stop)).collect()).await
    }

    fn stop_one(&self, stop: &Stop) -> Result<(), ResponseError> {
        if let Ok(partition) = self.get(stop.id.topic.as_str(), stop.id.partition) {
            partition.stop(stop)?;
            self.announce(&partition, None);
        }
        if stop.delete {
            self.remove(&stop.id);
            self.context.storage.delete(&stop.id).map_err(|error| {
                tracing::error!("partition {} cannot be deleted: {error}", stop.id);
                error.code()
            })?;
        }
        Ok(())
    }

    /// Stops a replica, whatever its epoch, and forgets it. Its log stays.
    fn remove(&self, id: &TopicPartition) {
        let mut partitions = self.partitions.write();
        let Some(of_topic) = partitions.get_mut(&id.topic) else { return };
        let Some(partition) = of_topic.remove(&id.partition) else { return };
        if of_topic.is_empty() {
            partitions.remove(&id.topic);
        }
        drop(partitions);
        self.count.fetch_sub(1, Ordering::Relaxed);
        if partition.stop(&Stop { id: id.clone(), leader_epoch: None, delete: false }).is_ok() {
            self.announce(&partition, None);
        }
    }

    /// Ends every role, so that nothing more is written.
    pub async fn stop_all(&self) {
        let _turn = self.fence.lock().await;
        self.all().iter().for_each(|partition| self.remove(&partition.id));
    }

    fn announce(&self, partition: &Arc<Partition>, epoch: Option<LeaderEpoch>) {
        if partition.id.topic.is_offsets() {
            // The coordinator is gone only while the broker stops.
            let _ = self.leadership.send(Leadership { partition: partition.clone(), epoch });
        }
    }

    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T, ResponseError> {
        let this = self.clone();
        tokio::task::spawn_blocking(move || work(&this)).await.map_err(|_| ResponseError::UnknownServerError)
    }

    async fn watch_lag(&self) {
        loop {
            tokio::time::sleep(lag_check_interval(self.rules.max_lag)).await;
            self.all().iter().for_each(Partition::drop_laggards);
        }
    }

    async fn follow_settings(&self) {
        let mut changes = self.context.topic_settings.changes();
        while changes.next().await.is_some() {
            for partition in self.all() {
                let settings = self.context.topic_settings.of(&partition.id.topic);
                if let Some(settings) =
                    settings.filter(|settings| !Arc::ptr_eq(settings, &partition.settings()))
                {
                    partition.configure(settings, self.context.version);
                }
            }
        }
    }

    /// Tells the controller of logs that have failed, so that other replicas take them over.
    /// With no folder left it returns, and the broker stops.
    async fn hand_over(&self, mut failed: mpsc::UnboundedReceiver<Vec<TopicPartition>>) {
        while let Some(partitions) = failed.recv().await {
            let turn = self.fence.lock().await;
            partitions.iter().for_each(|id| self.remove(id));
            drop(turn);
            if self.context.storage.check().is_err() {
                return;
            }
            while let Err(error) =
                notices::report_offline_logs(&self.context.zookeeper.session().await, self.rules.me).await
            {
                tracing::warn!("cannot yet tell the controller that logs are offline: {error}");
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }
}
