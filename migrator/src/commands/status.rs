//! `status`: every selected group in either store, and the next step for each.

use ottla_wire::ids::Timestamp;

use super::{Context, Outcomes, inspect};
use crate::reconcile::{next_step, review};
use crate::report::Outcome;
use crate::stores::{Look, Target};

pub(super) async fn run(context: &Context) -> Outcomes {
    let (targets, history) = inspect::survey(context).await?;
    let look = Look { history: history.as_ref(), exhaustive: true, ..Look::default() };
    Ok(context.each(&targets, async |target| of_group(context, target, look).await).await)
}

pub(super) async fn of_group(context: &Context, target: &Target, look: Look<'_>) -> Outcome {
    let mut outcome = inspect::judge(context, target, look, |group| review(group, Timestamp::now())).await;
    outcome.next_step = outcome.group.as_ref().map(|group| next_step(group, &outcome.plan.findings));
    outcome
}
