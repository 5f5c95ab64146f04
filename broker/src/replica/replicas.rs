//! All of this broker's replicas, and the controller's requests to them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::StreamExt;
use kafka_protocol::ResponseError;
use ottla_wire::ids::{LeaderEpoch, Topic, TopicPartition};
use parking_lot::RwLock;
use tokio::sync::{Mutex, MutexGuard, mpsc, watch};

use super::context::ReplicaContext;
use super::fetcher::Fetchers;
use super::isr_writer::{IsrCounts, IsrWriter};
use super::machine::{Rules, Transition};
use super::partition::{IsrChanges, Partition, Refusal};
use super::throttles::Throttles;
use crate::cluster::znodes::RETRY_PAUSE;
use crate::cluster::{PartitionInfo, RequestFence, Stamp, Stop, notices, versions};

/// How long LeaderAndIsr waits for ZooKeeper, before its new replicas are left for later.
const SETTINGS_PATIENCE: Duration = Duration::from_secs(2);
/// Between tries at what was left for later.
const DEFERRAL_PAUSE: Duration = Duration::from_millis(100);

/// A change in this broker's role for a partition of an internal topic.
pub struct Leadership {
    pub partition: Arc<Partition>,
    /// The epoch that it now leads, or `None` if it does not lead.
    pub epoch: Option<LeaderEpoch>,
}

/// Every change of role in each internal topic, in order.
pub struct Roles {
    pub in_offsets: mpsc::UnboundedReceiver<Leadership>,
    pub in_transactions: mpsc::UnboundedReceiver<Leadership>,
}

pub struct Replicas {
    pub isr_counts: Arc<IsrCounts>,
    pub throttles: Arc<Throttles>,
    context: Arc<ReplicaContext>,
    rules: Rules,
    partitions: RwLock<HashMap<Topic, HashMap<i32, Arc<Partition>>>>,
    count: AtomicUsize,
    /// Held while a controller's request is carried out, so that no two overlap.
    fence: Mutex<RequestFence>,
    /// The newest LeaderAndIsr of each replica that could not take it yet: it lacks its settings or a
    /// descriptor, or is being truncated. It changes only under `fence`.
    deferred: watch::Sender<BTreeMap<TopicPartition, PartitionInfo>>,
    fetchers: Fetchers,
    isr_changes: IsrChanges,
    to_groups: mpsc::UnboundedSender<Leadership>,
    to_transactions: mpsc::UnboundedSender<Leadership>,
    /// For logs that the controller must be told are offline.
    failures: mpsc::UnboundedSender<Vec<TopicPartition>>,
}

impl Replicas {
    /// The future is the replicas' background work, which ends only if every log directory fails.
    pub fn start(context: ReplicaContext) -> (Arc<Self>, impl Future<Output = ()>, Roles) {
        let context = Arc::new(context);
        let (isr_changes, proposed) = mpsc::unbounded_channel();
        let (to_groups, in_offsets) = mpsc::unbounded_channel();
        let (to_transactions, in_transactions) = mpsc::unbounded_channel();
        let (failures, failed) = mpsc::unbounded_channel();
        let from_storage = failures.clone();
        context.storage.on_failure(move |partitions| drop(from_storage.send(partitions)));
        let throttles = Arc::new(Throttles::new(context.membership.me.id));
        throttles.update(&context);
        context.storage.resume_moves();
        let replicas = Arc::new(Self {
            isr_counts: Arc::default(),
            rules: Rules {
                me: context.membership.me.id,
                max_lag: context.settings.max_lag,
                peers_know_epochs: versions::offset_for_leader_epoch(context.version).is_some(),
                followers_serve_reads: context.settings.rack_aware_reads,
            },
            partitions: RwLock::default(),
            count: AtomicUsize::new(0),
            fence: Mutex::default(),
            deferred: watch::Sender::default(),
            fetchers: Fetchers::new(context.clone(), throttles.clone()),
            throttles,
            isr_changes,
            to_groups,
            to_transactions,
            failures,
            context: context.clone(),
        });
        let this = replicas.clone();
        let work = async move {
            let writer = IsrWriter::new(context, this.isr_counts.clone()).run(proposed);
            tokio::select! {
                _ = async { tokio::join!(writer, this.watch_lag(), this.follow_settings(), this.retry_deferred()) } => {}
                () = this.hand_over(failed) => {}
            }
        };
        (replicas, work, Roles { in_offsets, in_transactions })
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

    /// How many replicas the controller has assigned that are not open yet.
    pub fn unopened(&self) -> usize {
        self.deferred.borrow().keys().filter(|id| !self.is_open(id)).count()
    }

    fn is_open(&self, id: &TopicPartition) -> bool {
        self.partitions.read().get(&id.topic).is_some_and(|partitions| partitions.contains_key(&id.partition))
    }

    /// Waits until a replica has taken the last LeaderAndIsr that it was sent.
    pub async fn applied(&self, topic: &str, partition: i32) {
        if let Ok(id) = Topic::new(topic).map(|topic| topic.partition(partition)) {
            // The sender is this very struct's.
            let _ = self.deferred.subscribe().wait_for(|deferred| !deferred.contains_key(&id)).await;
        }
    }

    /// Checks the epochs of a controller's request. Carry it out before dropping the guard.
    pub async fn admit(&self, stamp: &Stamp) -> Result<MutexGuard<'_, RequestFence>, ResponseError> {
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
        infos: Vec<PartitionInfo>,
    ) -> Result<Vec<(TopicPartition, Result<(), ResponseError>)>, ResponseError> {
        let loaded = self.load_settings(&infos).await;
        let _turn = self.admit(stamp).await?;
        self.blocking(move |this| {
            let assign = |info: PartitionInfo| {
                let id = info.id.clone();
                tracing::debug!("partition {id}: the controller says {info:?}");
                let result = this.assign_one(info, &loaded);
                (id, result)
            };
            let results: Vec<_> = infos.into_iter().map(assign).collect();
            this.fetchers.wake();
            let mut stale = results.iter().filter(|it| it.1 == Err(ResponseError::StaleControllerEpoch));
            if let Some((first, _)) = stale.next() {
                tracing::warn!(
                    "the controller's leader epochs for {first} and {} more partitions are below this broker's, and \
                     are refused; if they stay without a leader, ZooKeeper has lost writes",
                    stale.count()
                );
            }
            results
        })
        .await
    }

    /// Reads the settings of new replicas afresh, because a topic of that name may have been deleted and
    /// made again. Gives the topics that it has read.
    async fn load_settings(&self, infos: &[PartitionInfo]) -> BTreeSet<Topic> {
        let new = infos.iter().filter(|info| !self.is_open(&info.id));
        let topics: BTreeSet<Topic> = new.map(|info| info.id.topic.clone()).collect();
        if topics.is_empty() {
            return topics;
        }
        let ReplicaContext { topic_settings, zookeeper, .. } = &*self.context;
        let load = async { topic_settings.load(&zookeeper.session().await, topics.clone()).await };
        // The more topics, the longer a sound ZooKeeper takes.
        let patience = SETTINGS_PATIENCE + Duration::from_millis(topics.len() as u64);
        match tokio::time::timeout(patience, load).await {
            Ok(Ok(())) => return topics,
            Ok(Err(error)) => tracing::warn!("new replicas wait for their topics' settings: {error}"),
            Err(_) => {
                tracing::warn!("new replicas wait for their topics' settings: ZooKeeper does not answer")
            }
        }
        BTreeSet::new()
    }

    /// What cannot be done yet is deferred, and counts as a success: any error would be final.
    fn assign_one(&self, mut info: PartitionInfo, loaded: &BTreeSet<Topic>) -> Result<(), ResponseError> {
        if info.id.partition < 0 || !info.replicas.contains(&self.rules.me) {
            return Err(ResponseError::UnknownTopicOrPartition);
        }
        let before = self.deferred.borrow().get(&info.id).map(|before| (before.leader_epoch, before.is_new));
        if let Some((epoch, is_new)) = before {
            if epoch > info.leader_epoch {
                return Err(ResponseError::StaleControllerEpoch);
            }
            info.is_new |= is_new;
        }
        let has_settings = self.is_open(&info.id) || loaded.contains(&info.id.topic);
        let transition = match has_settings.then(|| self.open(&info)) {
            Some(Ok(partition)) => {
                partition.assign(&info).inspect(|it| self.carry_out(*it, partition, &info))
            }
            Some(Err(Refusal::Log(error))) if error.is_passing() => {
                if before.is_none() {
                    tracing::warn!(
                        "partition {} cannot be opened yet, and will be tried again: {error}",
                        info.id
                    );
                }
                Ok(Transition::Deferred)
            }
            Some(Err(refusal)) => {
                tracing::error!("partition {} is offline: {refusal}", info.id);
                Err(refusal.code())
            }
            None => Ok(Transition::Deferred),
        };
        if transition == Ok(Transition::Deferred) {
            self.deferred.send_modify(|deferred| _ = deferred.insert(info.id.clone(), info));
        } else {
            self.take_deferred(&info.id);
        }
        transition.map(drop)
    }

    fn carry_out(&self, transition: Transition, partition: Arc<Partition>, info: &PartitionInfo) {
        match transition {
            Transition::None => {}
            Transition::Lead(epoch) => self.announce(&partition, Some(epoch)),
            Transition::Idle | Transition::Deferred => self.announce(&partition, None),
            Transition::Follow(leader) => {
                self.announce(&partition, None);
                self.fetchers.follow(leader, partition, info.isr.contains(&self.rules.me));
            }
        }
    }

    fn take_deferred(&self, id: &TopicPartition) {
        self.deferred.send_if_modified(|deferred| deferred.remove(id).is_some());
    }

    async fn retry_deferred(self: &Arc<Self>) {
        let all = |this: &Self| Vec::from_iter(this.deferred.borrow().values().cloned());
        let mut changes = self.deferred.subscribe();
        while changes.wait_for(|deferred| !deferred.is_empty()).await.is_ok() {
            tokio::time::sleep(DEFERRAL_PAUSE).await;
            let loaded = self.load_settings(&all(self)).await;
            let _turn = self.fence.lock().await;
            let retry = move |this: &Self| {
                let retry_one =
                    |info: PartitionInfo| Some(info.id.clone()).zip(this.assign_one(info, &loaded).err());
                let failures = all(this).into_iter().filter_map(retry_one);
                let failed = failures.filter(|(_, error)| *error == ResponseError::KafkaStorageError);
                let failed: Vec<_> = failed.map(|(id, _)| id).collect();
                this.fetchers.wake();
                failed
            };
            // The controller was told that all is well.
            if let Some(failed) = self.blocking(retry).await.ok().filter(|failed| !failed.is_empty()) {
                let _ = self.failures.send(failed);
            }
        }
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
        let partition = Partition::new(log, self.rules, settings()?, self.isr_changes.clone());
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
        let is_stopped =
            |info: &PartitionInfo| stop.leader_epoch.is_none_or(|epoch| epoch >= info.leader_epoch);
        if !self.deferred.borrow().get(&stop.id).is_none_or(is_stopped) {
            return Err(ResponseError::FencedLeaderEpoch);
        }
        self.take_deferred(&stop.id);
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
        self.deferred.send_replace(BTreeMap::new());
        self.all().iter().for_each(|partition| self.remove(&partition.id));
    }

    fn announce(&self, partition: &Arc<Partition>, epoch: Option<LeaderEpoch>) {
        if partition.id.topic.is_internal() {
            let coordinator =
                if partition.id.topic.is_offsets() { &self.to_groups } else { &self.to_transactions };
            // The coordinator is gone only while the broker stops.
            let _ = coordinator.send(Leadership { partition: partition.clone(), epoch });
        }
    }

    async fn blocking<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T, ResponseError> {
        let this = self.clone();
        tokio::task::spawn_blocking(move || work(&this)).await.map_err(|_| ResponseError::UnknownServerError)
    }

    /// Twice in each period, as in Kafka.
    async fn watch_lag(&self) {
        loop {
            tokio::time::sleep((self.rules.max_lag / 2).max(Duration::from_millis(1))).await;
            self.all().iter().for_each(|partition| partition.drop_laggards());
        }
    }

    async fn follow_settings(self: &Arc<Self>) {
        let mut changes = self.context.topic_settings.changes();
        let configure = |this: &Self| {
            this.throttles.update(&this.context);
            for partition in this.all() {
                let settings = this.context.topic_settings.of(&partition.id.topic);
                if let Some(settings) =
                    settings.filter(|settings| !Arc::ptr_eq(settings, &partition.settings()))
                {
                    partition.configure(settings, this.context.version);
                }
            }
        };
        // Once at first, for a change that came before this task began.
        while self.blocking(configure).await.is_ok() && changes.next().await.is_some() {}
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
