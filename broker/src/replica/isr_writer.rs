//! Stores leaders' ISR changes in their state znodes, and tells the controller of them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ottla_wire::ids::TopicPartition;
use ottla_zk_schema::session::{Error, Mode, Session, Write};
use ottla_zk_schema::topics::{self, PartitionList, PartitionState};
use tokio::sync::mpsc;

use super::context::ReplicaContext;
use super::leader::IsrChange;
use super::machine::IsrStep;
use super::partition::Partition;
use crate::cluster::znodes::{self, RETRY_PAUSE};

/// Partitions in one notice. With the longest names that is still under a znode's limit.
const BATCH: usize = 2000;

struct Proposal {
    partition: Arc<Partition>,
    change: IsrChange,
    /// Whether it has been logged that this one has to wait.
    is_reported: bool,
}

impl Proposal {
    fn report(&mut self, cause: impl std::fmt::Display) {
        if !std::mem::replace(&mut self.is_reported, true) {
            tracing::error!(
                "partition {} cannot change its ISR until its state znode is mended or a leader is elected anew: {cause}",
                self.partition.id
            );
        }
    }
}

/// Changes that this broker has made as a leader.
#[derive(Default)]
pub struct IsrCounts {
    pub shrinks: AtomicU64,
    pub expansions: AtomicU64,
}

pub(super) struct IsrWriter {
    counts: Arc<IsrCounts>,
    context: Arc<ReplicaContext>,
    /// A proposal leaves only when its replica is done with it.
    open: Vec<Proposal>,
    unannounced: BTreeSet<TopicPartition>,
}

impl IsrWriter {
    pub fn new(context: Arc<ReplicaContext>, counts: Arc<IsrCounts>) -> Self {
        Self { counts, context, open: Vec::new(), unannounced: BTreeSet::new() }
    }

    pub async fn run(mut self, mut proposed: mpsc::UnboundedReceiver<(Arc<Partition>, IsrChange)>) {
        let (mut new, mut is_failing) = (Vec::new(), false);
        loop {
            // What has to wait holds up no new proposal.
            let has_work = !self.open.is_empty() || !self.unannounced.is_empty();
            tokio::select! {
                count = proposed.recv_many(&mut new, BATCH) => if count == 0 { return },
                () = tokio::time::sleep(RETRY_PAUSE), if has_work => {}
            }
            self.open.extend(new.drain(..).map(|(partition, change)| Proposal {
                partition,
                change,
                is_reported: false,
            }));
            let session = self.context.zookeeper.session().await;
            let outcome = self.store(&session).await.and(self.announce(&session).await);
            if let (Err(error), false) = (&outcome, std::mem::replace(&mut is_failing, outcome.is_err())) {
                tracing::warn!("ISR changes wait for ZooKeeper: {error}");
            }
        }
    }

    /// Reads, writes what still applies, and leaves the rest open. The next round's read shows what
    /// became of a write whose reply was lost.
    async fn store(&mut self, session: &Session) -> Result<(), Error> {
        session.sync().await?;
        let paths: Vec<_> = self.open.iter().map(|it| topics::state(&it.partition.id)).collect();
        let found = session.get_all(&paths).await;
        let (mut writing, mut writes, mut result) = (Vec::new(), Vec::new(), Ok(()));
        for ((mut proposal, znode), path) in std::mem::take(&mut self.open).into_iter().zip(found).zip(paths)
        {
            let found = match znode {
                Err(error) if error.is_outage() => {
                    result = Err(error);
                    self.open.push(proposal);
                    continue;
                }
                Err(error) => Err(error.into()),
                Ok(znode) => znodes::decoded(&path, znode, PartitionState::decode),
            };
            let state = found.as_ref().ok().cloned().flatten().map(|(state, stat)| (state, stat.version));
            let size_before = state.as_ref().map_or(0, |(state, _)| state.isr.len());
            match proposal.partition.isr_read(&proposal.change, state) {
                IsrStep::Write(state) => {
                    let (data, version) = (state.encode(self.context.version), Some(proposal.change.version));
                    writes.push(Write::Set { path, data, version });
                    writing.push((state.isr.len() > size_before, proposal));
                }
                IsrStep::Overtaken => _ = self.unannounced.insert(proposal.partition.id.clone()),
                IsrStep::Obsolete => {}
                IsrStep::Retry => {
                    match found {
                        Ok(None) => proposal.report(format_args!("{path} is gone")),
                        Ok(Some(_)) => proposal.report(format_args!("{path} is older than it has been")),
                        Err(error) => proposal.report(error),
                    }
                    self.open.push(proposal);
                }
            }
        }
        for ((has_grown, mut proposal), outcome) in
            writing.into_iter().zip(session.write_all(&writes, None).await)
        {
            match outcome {
                Ok(_) => {
                    let (IsrCounts { shrinks, expansions }, id) = (&*self.counts, &proposal.partition.id);
                    if has_grown { expansions } else { shrinks }.fetch_add(1, Ordering::Relaxed);
                    let isr: Vec<i32> = proposal.change.isr.iter().map(|broker| broker.0).collect();
                    tracing::info!("partition {id}: the ISR is now {isr:?}");
                    proposal.partition.isr_written(&proposal.change);
                    self.unannounced.insert(id.clone());
                    continue;
                }
                Err(Error::BadVersion(_) | Error::NoNode(_)) => {}
                Err(error) if error.is_outage() => result = Err(error),
                Err(error) => proposal.report(error),
            }
            self.open.push(proposal);
        }
        result
    }

    async fn announce(&mut self, session: &Session) -> Result<(), Error> {
        while !self.unannounced.is_empty() {
            let notice = PartitionList { partitions: self.unannounced.iter().take(BATCH).cloned().collect() };
            let (path, data) = (topics::new_isr_change(), notice.encode(self.context.version));
            match session.create(&path, &data, Mode::Sequential).await {
                // Kafka 0.8 has no such znode.
                Ok(_) | Err(Error::NoNode(_)) => {
                    notice.partitions.iter().for_each(|id| _ = self.unannounced.remove(id))
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
