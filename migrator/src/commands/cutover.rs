//! `cutover`: the final copy, once nothing writes to ZooKeeper any more.

use std::time::Duration;

use ottla_wire::ids::Timestamp;

use super::change::{self, Planner, Work};
use super::{Context, Outcomes};
use crate::options::Finishing;
use crate::reconcile::{Goal, Rules, plan};
use crate::stores::zookeeper::server_time;
use crate::stores::{Snapshot, StoreError, Target};

struct Cutover<'a> {
    options: &'a Finishing,
    /// How far ZooKeeper's clock is ahead of ours. If ours were ahead, a fresh commit would look old.
    skew_ms: i64,
}

impl Planner for Cutover<'_> {
    fn wait(&self) -> Option<Option<Duration>> {
        self.options.wait
    }

    async fn plan(&self, _: &Context, target: &Target, snapshot: &mut Snapshot) -> Result<Work, StoreError> {
        let now = Timestamp(Timestamp::now().0.saturating_add(self.skew_ms));
        let rules = Rules { prefer: target.settings.prefer, quiet_period: self.options.quiet_period, now };
        let mut plan = plan(&snapshot.group, Goal::Cutover, &rules);
        plan.findings.extend(snapshot.warn_of_left_out());
        Ok(plan.into())
    }
}

pub(super) async fn run(context: &Context, options: &Finishing) -> Outcomes {
    let targets = context.targets().await?;
    let mut skew_ms = 0;
    if !context.dry_run {
        let time =
            server_time(&context.stores.session_of(&targets[0]).await?).await.map_err(StoreError::from)?;
        skew_ms = time.0.saturating_sub(Timestamp::now().0);
    }
    Ok(change::run(context, &targets, &Cutover { options, skew_ms }).await)
}
