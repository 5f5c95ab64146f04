//! `copy`: ZooKeeper's offsets to Kafka, once, with no change of phase.

use super::change::{self, Planner, Work};
use super::{Context, Outcomes};
use crate::reconcile::{Goal, Rules, plan};
use crate::stores::{Snapshot, StoreError, Target};

/// A goal that needs no clock.
pub(super) struct Once(pub Goal);

impl Planner for Once {
    async fn plan(&self, _: &Context, target: &Target, snapshot: &mut Snapshot) -> Result<Work, StoreError> {
        Ok(plan(&snapshot.group, self.0, &Rules { prefer: target.settings.prefer, ..Rules::default() })
            .into())
    }
}

pub(super) async fn run(context: &Context) -> Outcomes {
    Ok(change::run(context, &context.targets().await?, &Once(Goal::Copy)).await)
}
