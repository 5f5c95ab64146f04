//! The group coordinator as requests see it, and the tasks that it runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::future::OptionFuture;
use futures::{FutureExt, StreamExt};
use kafka_protocol::ResponseError;
use ottla_wire::ids::{ProducerIdAndEpoch, Topic};
use ottla_wire::records::Marker;
use ottla_wire::version::ClusterVersion;
use ottla_zk_schema::ottla::bridge::{self, Bridge};
use ottla_zk_schema::rebalance::PartitionCounts;
use ottla_zk_schema::session::{Error, Session, Watch, Zookeeper};
use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};

use super::application::Groups;
use super::bridges::BridgeShell;
use super::machine::{Answer, Listed, Notice, Reply, Request};
use super::unbridged::Lookout;
use crate::cluster::Metadata;
use crate::cluster::znodes::{self, RETRY_PAUSE};
use crate::config::GroupSettings;
use crate::coordinator::Runtime;
use crate::replica::{Guard, Leadership};

pub struct Coordinator {
    groups: Arc<Groups>,
    runtime: Arc<Runtime<Groups>>,
    metadata: Metadata,
    zookeeper: Zookeeper,
    /// Of every topic, shared by all bridges. It is kept up only while there are any.
    counts: watch::Sender<Arc<PartitionCounts>>,
    lookout: Lookout,
}

impl Coordinator {
    pub fn new(
        settings: GroupSettings,
        version: ClusterVersion,
        metadata: Metadata,
        zookeeper: Zookeeper,
    ) -> Self {
        let (patience, buffer) = (settings.commit_timeout, settings.load_buffer_bytes);
        let groups = Arc::new(Groups { settings, version, bridged: Default::default() });
        let runtime =
            Arc::new(Runtime::new(groups.clone(), metadata.clone(), zookeeper.clone(), patience, buffer));
        Self {
            groups,
            runtime,
            metadata,
            zookeeper,
            counts: watch::Sender::default(),
            lookout: Lookout::default(),
        }
    }

    /// Returns only if one of its tasks has panicked.
    pub async fn run(self: Arc<Self>, changes: mpsc::UnboundedReceiver<Leadership>) {
        let (mut running, mut shells) = (JoinSet::new(), BTreeMap::new());
        let this = self.clone();
        running.spawn(async move { this.lookout.run(&this.zookeeper).await });
        let mut listings =
            std::pin::pin!(futures::stream::unfold(None, |watch| self.list_bridges(watch).map(Some)));
        // No group is served before it is known whether it is bridged.
        let mut listed = listings.next().await;
        let (mut shards, mut views) = (std::pin::pin!(self.runtime.run(changes)), self.metadata.changes());
        loop {
            if let Some(names) = listed.take() {
                self.follow_bridges(names, &mut shells, &mut running);
            }
            tokio::select! {
                names = listings.next() => listed = names,
                Ok(()) = views.changed(), if !shells.is_empty() => self.count_partitions(),
                () = &mut shards => return,
                Some(ended) = running.join_next() => if ended.is_err_and(|error| error.is_panic()) { return },
            }
        }
    }

    /// Waits for `watch`, and then for as long as ZooKeeper takes to answer.
    async fn list_bridges(&self, watch: Option<Watch>) -> (BTreeSet<String>, Option<Watch>) {
        OptionFuture::from(watch).await;
        loop {
            match own_bridges(&self.zookeeper.session().await).await {
                Ok((names, watch)) => return (names, Some(watch)),
                Err(error) => tracing::warn!("cannot tell which groups are bridged: {error}"),
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Each bridged group has a task, which serves it whenever it is coordinated here.
    fn follow_bridges(
        &self,
        names: BTreeSet<String>,
        shells: &mut BTreeMap<String, AbortHandle>,
        running: &mut JoinSet<()>,
    ) {
        if shells.is_empty() && !names.is_empty() {
            self.count_partitions();
        }
        shells.extract_if(.., |name, _| !names.contains(name)).for_each(|(_, task)| task.abort());
        let mut bridged = self.groups.bridged.write();
        bridged.retain(|name, _| names.contains(name));
        let new: Vec<_> = names.iter().filter(|name| !bridged.contains_key(*name)).collect();
        let new: Vec<_> =
            new.into_iter().map(|name| (name, bridged.entry(name.clone()).or_default().clone())).collect();
        drop(bridged);
        self.runtime.tell_all(&Notice::Bridged(names.clone()));
        for (name, signals) in new {
            let (runtime, zookeeper) = (self.runtime.clone(), self.zookeeper.clone());
            if let Some(shell) = BridgeShell::new(name, signals, runtime, zookeeper, self.counts.subscribe())
            {
                shells.insert(name.clone(), running.spawn(shell.run()));
            }
        }
    }

    fn count_partitions(&self) {
        let count = |partitions: &BTreeMap<i32, _>| {
            partitions.keys().next_back().map_or(0, |last| last.saturating_add(1))
        };
        let counts: PartitionCounts = self
            .metadata
            .view()
            .topics
            .iter()
            .map(|(topic, partitions)| (topic.clone(), count(partitions)))
            .collect();
        if **self.counts.borrow() != counts {
            self.counts.send_replace(counts.into());
        }
    }

    /// For each bridged group that is coordinated here, how many partitions lack their owner.
    pub fn stranded(&self) -> Vec<(String, usize)> {
        let bridged = self.groups.bridged.read();
        bridged
            .iter()
            .filter_map(|(name, signals)| Some((name.clone(), (*signals.stranded.lock())?)))
            .collect()
    }

    /// How often a consumer was seen to join a group that has old owners and no bridge.
    pub fn unbridged_joins(&self) -> u64 {
        self.lookout.clashes.load(Ordering::Relaxed)
    }

    /// The partition of the offsets topic that holds a group, or `None` while that cannot be told.
    pub async fn partition_of(&self, group: &str) -> Option<i32> {
        self.runtime.partition_of(group).await
    }

    pub async fn ask(&self, group: &str, request: Request) -> Reply {
        let is_newcomer = matches!(&request, Request::Join(join) if join.name.id.is_empty());
        if is_newcomer
            && self.runtime.coordinates(group).await
            && !self.groups.bridged.read().contains_key(group)
        {
            self.lookout.joined(group);
        }
        self.runtime.ask(group, request).await
    }

    pub async fn ask_under(&self, guard: Guard, group: &str, request: Request) -> Reply {
        self.runtime.ask_under(Some(guard), group, request).await
    }

    /// Returns once the marker is replicated in that partition of the offsets topic.
    pub async fn end_transaction(
        &self,
        partition: i32,
        producer: ProducerIdAndEpoch,
        marker: Marker,
    ) -> Result<(), ResponseError> {
        self.runtime
            .ask_partition(partition, None, "", Request::EndTransaction(producer, marker))
            .await
            .map(drop)
    }

    /// The groups that this broker coordinates, and an error if some are missing from the list.
    pub async fn list(&self) -> (Vec<Listed>, Result<(), ResponseError>) {
        let (mut groups, mut is_whole) = (Vec::new(), self.metadata.view().controller.is_some());
        for reply in self.runtime.ask_all(|| Request::List).await {
            match reply {
                Ok(Answer::Listed(listed)) => groups.extend(listed),
                _ => is_whole = false,
            }
        }
        (groups, is_whole.then_some(()).ok_or(ResponseError::CoordinatorLoadInProgress))
    }

    pub fn topic_deleted(&self, topic: &Topic) {
        if topic.is_offsets() {
            self.runtime.forget_partition_count();
        }
        self.runtime.tell_all(&Notice::TopicDeleted(topic.clone()));
    }
}

/// Leaves out those that a holder runs: to them this is a broker like any other. One that cannot be read counts.
async fn own_bridges(session: &Session) -> Result<(BTreeSet<String>, Watch), Error> {
    let (names, watch) = session.watch_children(&bridge::all()).await?;
    let paths: Vec<_> = names.iter().flatten().filter_map(|name| bridge::path(name).ok()).collect();
    session.sync().await?;
    let found = paths.iter().zip(znodes::read_all(session, &paths, Bridge::decode).await?);
    let own = found.filter(|(_, read)| !matches!(read, Ok(Some((bridge, _))) if bridge.is_held()));
    Ok((own.map(|(path, _)| path.name().to_owned()).collect(), watch))
}
