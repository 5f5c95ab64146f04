//! Stores leaders' ISR changes in their state znodes, and tells the controller of them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ottla_wire::ids::TopicPartition;
use ottla_zk_schema::session::{Error, Mode, Session, Write};
use ottla_zk_schema::topics::{self, PartitionList, PartitionState};
use tokio::sync::mpsc;

use super::leader::IsrChange;
use super::{Partition, ReplicaContext};
use crate::cluster::znodes::{self, RETRY_PAUSE};

/// Partitions in one notice. With the longest names that is still under a znode's limit.
const BATCH: usize = 2000;

type Proposal = (Arc<Partition>, IsrChange);

/// Changes that this broker has made as a leader.
#[derive(Default)]
pub struct IsrCounts {
    pub shrinks: AtomicU64,
    pub expansions: AtomicU64,
}

pub(super) struct IsrWriter {
    counts: Arc<IsrCounts>,
    context: Arc<ReplicaContext>,
    /// A proposal leaves only when the znode is seen to have moved past its version.
    open: Vec<Proposal>,
    unannounced: BTreeSet<TopicPartition>,
}

impl IsrWriter {
    pub fn new(context: Arc<ReplicaContext>, counts: Arc<IsrCounts>) -> Self {
        Self { counts, context, open: Vec::new(), unannounced: BTreeSet::new() }
    }

    pub async fn run(mut self, mut proposed: mpsc::UnboundedReceiver<Proposal>) {
        while proposed.recv_many(&mut self.open, BATCH).await > 0 {
            let mut warned = false;
            while !self.open.is_empty() || !self.unannounced.is_empty() {
                let session = self.context.zookeeper.session().await;
                if let Err(error) =
                    async { self.store(&session).await.and(self.announce(&session).await) }.await
                {
                    if !std::mem::replace(&mut warned, true) {
                        tracing::warn!("ISR changes wait for ZooKeeper: {error}");
                    }
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    /// Reads, writes what still applies, and leaves the rest open. A write whose reply is lost is
    /// settled by the next round's read.
    async fn store(&mut self, session: &Session) -> Result<(), Error> {
        session.sync().await?;
        let paths: Vec<_> = self.open.iter().map(|(partition, _)| topics::state(&partition.id)).collect();
        let found = znodes::read_all(session, &paths, PartitionState::decode).await?;
        let (mut writing, mut writes) = (Vec::new(), Vec::new());
        for (((partition, change), found), path) in
            std::mem::take(&mut self.open).into_iter().zip(found).zip(paths)
        {
            match found {
                Ok(Some((state, stat)))
                    if stat.version == change.version && state.leader_epoch == change.leader_epoch =>
                {
                    let has_grown = change.isr.len() > state.isr.len();
                    let data = state.with_isr(change.isr.clone(), change.quorum).encode(self.context.version);
                    writes.push(Write::Set { path, data, version: Some(change.version) });
                    writing.push((partition, change, has_grown));
                }
                Ok(Some((state, stat))) => {
                    partition.isr_stored(state.leader_epoch, stat.version, &state.isr);
                    self.unannounced.insert(partition.id.clone());
                }
                Ok(None) => {
                    tracing::warn!("partition {} keeps its ISR: its state znode is gone", partition.id)
                }
                Err(error) => tracing::error!("partition {} keeps its ISR: {error}", partition.id),
            }
        }
        let mut result = Ok(());
        for ((partition, change, has_grown), outcome) in
            writing.into_iter().zip(session.write_all(&writes, None).await)
        {
            match outcome {
                Ok(_) => {
                    let IsrCounts { shrinks, expansions } = &*self.counts;
                    if has_grown { expansions } else { shrinks }.fetch_add(1, Ordering::Relaxed);
                    let isr: Vec<i32> = change.isr.iter().map(|broker| broker.0).collect();
                    tracing::info!("partition {}: the ISR is now {isr:?}", partition.id);
                    partition.isr_stored(change.leader_epoch, change.version.next(), &change.isr);
                    self.unannounced.insert(partition.id.clone());
                }
                Err(error) => {
                    if !matches!(error, Error::BadVersion(_) | Error::NoNode(_)) {
                        result = Err(error);
                    }
                    self.open.push((partition, change));
                }
            }
        }
        result
    }

    async fn announce(&mut self, session: &Session) -> Result<(), Error> {
        if !self.unannounced.is_empty() {
            let notice = PartitionList { partitions: self.unannounced.iter().cloned().collect() };
            match session
                .create(&topics::new_isr_change(), &notice.encode(self.context.version), Mode::Sequential)
                .await
            {
                // Kafka 0.8 has no such znode.
                Ok(_) | Err(Error::NoNode(_)) => self.unannounced.clear(),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
