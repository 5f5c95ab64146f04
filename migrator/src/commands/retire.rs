//! `retire`: a finished group's znodes to the undo file, and then away.

use super::change::{self, Planner, Work};
use super::{Context, Outcomes};
use crate::reconcile::{Plan, plan_retire};
use crate::stores::{Snapshot, StoreError, Target};

struct Retire {
    force: bool,
}

impl Planner for Retire {
    async fn plan(&self, _: &Context, _: &Target, snapshot: &mut Snapshot) -> Result<Work, StoreError> {
        let mut work = Work::from(plan_retire(&snapshot.group, self.force));
        if snapshot.group.is_cut_over() && !work.plan.has_errors() {
            match snapshot.archive().await? {
                (archive, None) => work.delete = archive,
                (_, foreign) => work.plan = Plan::refusal(&snapshot.group, foreign),
            }
        }
        Ok(work)
    }
}

pub(super) async fn run(context: &Context, force: bool) -> Outcomes {
    let mut targets = context.targets().await?;
    // Every znode goes, so every topic must be checked.
    targets.iter_mut().for_each(|target| target.settings.topics = None);
    Ok(change::run(context, &targets, &Retire { force }).await)
}
