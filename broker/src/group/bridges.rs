//! The bridge's shell: shows the machine a group's znodes, and makes the changes that it asks for.
//!
//! The znodes are read again only after a watch has fired or a change was made, so a group at rest costs
//! ZooKeeper nothing. When only the members or the topic have changed, the machine is shown the last reading.

use std::sync::Arc;
use std::time::Duration;

use ottla_wire::ids::{LeaderEpoch, Topic};
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::consumers::Group;
use ottla_zk_schema::ottla::bridge::{self, Bridge};
use ottla_zk_schema::rebalance::{PartitionCounts, Strategy};
use ottla_zk_schema::session::{Fence, Session, Zookeeper};
use ottla_zk_schema::topics::{self, PartitionState};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use super::application::{BridgeSignals, Groups};
use super::bridge_znodes::{BridgeZnodes, Reading};
use super::machine::bridge::Plan;
use super::machine::{Answer, Request};
use crate::cluster::znodes::{self, RETRY_PAUSE, ZnodeError};
use crate::coordinator::Runtime;

/// The least time between two plans.
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
/// Offsets alone are copied this often at most, unless a partition is changing hands.
const COPY_PAUSE: Duration = Duration::from_secs(1);

/// One bridged group, whichever broker coordinates it.
pub(super) struct BridgeShell {
    name: String,
    znode: ZnodePath,
    znodes: BridgeZnodes,
    signals: Arc<BridgeSignals>,
    runtime: Arc<Runtime<Groups>>,
    zookeeper: Zookeeper,
    counts: watch::Receiver<Arc<PartitionCounts>>,
    /// The later coordinator that was last logged.
    deposed_by: Option<LeaderEpoch>,
}

impl BridgeShell {
    pub fn new(
        name: &str,
        signals: Arc<BridgeSignals>,
        runtime: Arc<Runtime<Groups>>,
        zookeeper: Zookeeper,
        counts: watch::Receiver<Arc<PartitionCounts>>,
    ) -> Option<Self> {
        let (znodes, znode) = (BridgeZnodes::new(Group::new(name).ok()?), bridge::path(name).ok()?);
        Some(Self { name: name.into(), znode, znodes, signals, runtime, zookeeper, counts, deposed_by: None })
    }

    /// Until a reading succeeds the members keep what they have, and are given nothing new.
    pub async fn run(mut self) {
        let (runtime, mut last_failure) = (self.runtime.clone(), String::new());
        loop {
            let leadership = runtime.leadership_of(&self.name).await;
            let served = tokio::select! {
                biased;
                () = runtime.end_of(leadership) => Ok(()),
                served = self.serve(leadership) => served,
            };
            *self.signals.stranded.lock() = None;
            if let Err(error) = &served
                && std::mem::replace(&mut last_failure, error.to_string()) != last_failure
            {
                tracing::warn!("the bridge of group {:?} is waiting: {error}", self.name);
            }
            sleep(if served.is_ok() { SHORTEST_PAUSE } else { RETRY_PAUSE }).await;
        }
    }

    /// Returns when the bridge's znode has changed.
    async fn serve(&mut self, leadership: (i32, LeaderEpoch)) -> Result<(), ZnodeError> {
        let session = &self.zookeeper.session().await;
        let Some((strategy, fence)) = self.take_over(session, leadership).await? else {
            // The end of this broker's epoch, or of the bridge, is on its way.
            sleep(RETRY_PAUSE).await;
            return Ok(());
        };
        let mut last: Option<Reading> = None;
        loop {
            let counts = self.counts.borrow_and_update().clone();
            let reading = match last.take().and_then(|reading| reading.with_counts(counts.clone())) {
                Some(reading) => reading,
                None => {
                    let reading = self.znodes.read(session, strategy, counts).await?;
                    if self.znodes.version_of(session, &self.znode).await? != Some(fence.version) {
                        return Ok(());
                    }
                    reading
                }
            };
            let request = Request::Bridge(Box::new(reading.seen.clone()));
            // Any other answer says that the group is loading, and the machine reports when that is over.
            let mut plan = match self.runtime.ask(&self.name, request).await {
                Ok(Answer::Bridge(plan)) => self.note(plan, &reading),
                _ => Plan::default(),
            };
            let (planned, has_changes) = (Instant::now(), !plan.changes.is_empty());
            self.znodes.apply(session, std::mem::take(&mut plan.changes), &fence).await?;
            let znodes_changed = self.wait(&plan, planned, has_changes).await;
            last = Some(reading).filter(|_| !has_changes && !znodes_changed);
        }
    }

    /// Raises the version of the bridge's znode, which fences earlier coordinators. `None` if the bridge
    /// is gone, or is a later coordinator's.
    async fn take_over(
        &mut self,
        session: &Session,
        (partition, epoch): (i32, LeaderEpoch),
    ) -> Result<Option<(Strategy, Fence)>, ZnodeError> {
        session.sync().await?;
        let Some((settings, stat)) = znodes::read(session, &self.znode, Bridge::decode).await? else {
            return Ok(None);
        };
        if let Some(stored) = settings.coordinator_epoch.filter(|stored| *stored > epoch) {
            let (name, id) = (&self.name, Topic::offsets().partition(partition));
            let state = znodes::read(session, &topics::state(&id), PartitionState::decode).await?;
            if state.is_none_or(|(state, _)| state.leader_epoch != epoch) {
                if self.deposed_by.replace(stored) != Some(stored) {
                    tracing::warn!(
                        "the bridge of group {name:?} has passed to the leader of {id} in epoch {stored}"
                    );
                }
                return Ok(None);
            }
            tracing::warn!(
                "the bridge of group {name:?} was last served in epoch {stored}, but {id} is only at epoch {epoch}, \
                 as after that topic is made anew; this broker takes the bridge over"
            );
        }
        let taken = Bridge { coordinator_epoch: Some(epoch), ..settings };
        let version = session.set(&self.znode, &taken.encode(), Some(stat.version)).await?.version;
        Ok(Some((taken.strategy, Fence { path: self.znode.clone(), version })))
    }

    fn note(&self, plan: Plan, Reading { seen, .. }: &Reading) -> Plan {
        *self.signals.stranded.lock() = Some(plan.stranded.len());
        if plan.prompted {
            let shown: Vec<String> = plan.stranded.iter().take(10).map(ToString::to_string).collect();
            let unreadable: Vec<_> = seen.members.iter().filter(|it| it.1.is_none()).map(|it| it.0).collect();
            tracing::warn!(
                "group {:?}: {} partitions lack their owner ({}), so the old consumers are prompted to rebalance; if this \
                 repeats, check the bridge's strategy ({:?}) and the offset znodes. Members that cannot be read: {unreadable:?}",
                self.name,
                plan.stranded.len(),
                shown.join(", "),
                seen.strategy
            );
        }
        plan
    }

    /// Waits for a reason to plan again, and says whether the znodes may have changed.
    async fn wait(&mut self, plan: &Plan, planned: Instant, has_changes: bool) -> bool {
        sleep_until(planned + SHORTEST_PAUSE).await;
        let copy_time = if plan.is_busy { planned } else { planned + COPY_PAUSE };
        let timer = plan.review_in.map(|delay| planned + delay);
        // A change may have failed with no watch to tell of that.
        let mut due = timer.into_iter().chain(has_changes.then_some(copy_time)).min();
        let (mut offsets_changed, signals) = (false, &self.signals);
        loop {
            let (layout, offsets) = self.znodes.changes();
            tokio::select! {
                biased;
                () = layout => return true,
                () = offsets, if !offsets_changed => offsets_changed = true,
                () = signals.members_changed.notified() => return offsets_changed,
                Ok(()) = self.counts.changed() => return offsets_changed,
                () = sleep_until(due.unwrap_or(planned)), if due.is_some() => return offsets_changed,
                () = signals.offsets_changed.notified() => {}
            }
            due = Some(due.map_or(copy_time, |due| due.min(copy_time)));
        }
    }
}
