//! Takes a group's bridge up whenever this broker coordinates the group.

use std::sync::Arc;
use std::time::Duration;

use ottla_bridge::{Plan, Seen, Shell};
use ottla_wire::ids::{LeaderEpoch, Topic};
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::consumers::Group;
use ottla_zk_schema::ottla::bridge::{self, Bridge, Host};
use ottla_zk_schema::rebalance::{PartitionCounts, Strategy};
use ottla_zk_schema::session::{Fence, Session, Zookeeper};
use ottla_zk_schema::topics::{self, PartitionState};
use tokio::sync::watch;
use tokio::time::sleep;

use super::application::{BridgeSignals, Groups};
use super::machine::{Answer, Request};
use crate::cluster::znodes::{self, RETRY_PAUSE, ZnodeError};
use crate::coordinator::Runtime;

/// The least time between two takings up.
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);

/// One bridged group, whichever broker coordinates it.
pub(super) struct BridgeShell {
    name: String,
    znode: ZnodePath,
    shell: Shell,
    signals: Arc<BridgeSignals>,
    runtime: Arc<Runtime<Groups>>,
    zookeeper: Zookeeper,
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
        let (shell, znode) = (Shell::new(Group::new(name).ok()?, counts), bridge::path(name).ok()?);
        Some(Self { name: name.into(), znode, shell, signals, runtime, zookeeper, deposed_by: None })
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
        let Self { name, runtime, signals, shell, .. } = self;
        let (name, runtime, signals) = (&*name, &*runtime, &*signals);
        let plan = |seen: Seen| async move {
            // Any other answer says that the group is loading, and the machine reports when that is over.
            let Ok(Answer::Bridge(plan)) = runtime.ask(name, Request::Bridge(Box::new(seen.clone()))).await
            else {
                return Some(Plan::default());
            };
            *signals.stranded.lock() = Some(plan.stranded.len());
            if plan.prompted {
                tracing::warn!("group {name:?}: {}", plan.explain_prompt(&seen));
            }
            Some(plan)
        };
        Ok(shell.serve(session, (strategy, &fence), &signals.changes, plan).await?)
    }

    /// Raises the version of the bridge's znode, which fences earlier coordinators. `None` if the bridge
    /// is gone, or is a holder's or a later coordinator's.
    async fn take_over(
        &mut self,
        session: &Session,
        (partition, epoch): (i32, LeaderEpoch),
    ) -> Result<Option<(Strategy, Fence)>, ZnodeError> {
        session.sync().await?;
        let Some((settings, stat)) = znodes::read(session, &self.znode, Bridge::decode).await? else {
            return Ok(None);
        };
        let Host::Coordinator(stored) = settings.host else { return Ok(None) };
        if let Some(stored) = stored.filter(|stored| *stored > epoch) {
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
        let taken = Bridge { host: Host::Coordinator(Some(epoch)), ..settings };
        let version = session.set(&self.znode, &taken.encode(), Some(stat.version)).await?.version;
        Ok(Some((taken.strategy, Fence { path: self.znode.clone(), version })))
    }
}
