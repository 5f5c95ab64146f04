//! The bridge's shell: shows a host the group's znodes, and makes the changes that it asks for.
//!
//! The znodes are read again only after a watch has fired or a change was made, so a group at rest costs
//! ZooKeeper nothing. When only the members or the topic have changed, the host is shown the last reading.

use std::sync::Arc;
use std::time::Duration;

use ottla_zk_schema::consumers::Group;
use ottla_zk_schema::rebalance::{PartitionCounts, Strategy};
use ottla_zk_schema::session::{Error, Fence, Session};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep_until};

use crate::znodes::{BridgeZnodes, Reading};
use crate::{Plan, Seen};

/// The least time between two plans.
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
/// Offsets alone are copied this often at most, unless a partition is changing hands.
const COPY_PAUSE: Duration = Duration::from_secs(1);

/// How a host asks for a new plan.
#[derive(Default)]
pub struct Signals {
    pub members_changed: Notify,
    pub offsets_changed: Notify,
}

pub struct Shell {
    znodes: BridgeZnodes,
    counts: watch::Receiver<Arc<PartitionCounts>>,
}

impl Shell {
    pub fn new(group: Group, counts: watch::Receiver<Arc<PartitionCounts>>) -> Self {
        Self { znodes: BridgeZnodes::new(group), counts }
    }

    /// Returns when the bridge's znode is no longer as `fence` has it, or when `plan` gives `None`.
    pub async fn serve<F: Future<Output = Option<Plan>>>(
        &mut self,
        session: &Session,
        (strategy, fence): (Strategy, &Fence),
        signals: &Signals,
        plan: impl Fn(Seen) -> F,
    ) -> Result<(), Error> {
        let mut last: Option<Reading> = None;
        loop {
            let counts = self.counts.borrow_and_update().clone();
            let reading = match last.take().and_then(|reading| reading.with_counts(counts.clone())) {
                Some(reading) => reading,
                None => {
                    let reading = self.znodes.read(session, strategy, counts).await?;
                    if self.znodes.version_of(session, &fence.path).await? != Some(fence.version) {
                        return Ok(());
                    }
                    reading
                }
            };
            let Some(mut plan) = plan(reading.seen.clone()).await else { return Ok(()) };
            let (planned, has_changes) = (Instant::now(), !plan.changes.is_empty());
            self.znodes.apply(session, std::mem::take(&mut plan.changes), fence).await?;
            let znodes_changed = self.wait(signals, &plan, planned, has_changes).await;
            last = Some(reading).filter(|_| !has_changes && !znodes_changed);
        }
    }

    /// Waits for a reason to plan again, and says whether the znodes may have changed.
    async fn wait(&mut self, signals: &Signals, plan: &Plan, planned: Instant, has_changes: bool) -> bool {
        sleep_until(planned + SHORTEST_PAUSE).await;
        let copy_time = if plan.is_busy { planned } else { planned + COPY_PAUSE };
        let timer = plan.review_in.map(|delay| planned + delay);
        // A change may have failed with no watch to tell of that.
        let mut due = timer.into_iter().chain(has_changes.then_some(copy_time)).min();
        let mut offsets_changed = false;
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
