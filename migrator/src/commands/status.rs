//! `status`: every selected group in either store, and the next step for each.

use ottla_wire::ids::Timestamp;

use super::{Context, Outcomes, inspect};
use crate::reconcile::{next_step, review};
use crate::stores::Look;

pub(super) async fn run(context: &Context) -> Outcomes {
    let (targets, history) = inspect::survey(context).await?;
    let look = Look { history: history.as_ref(), exhaustive: true, ..Look::default() };
    let outcomes = context.each(&targets, async |target| {
        let mut outcome =
            inspect::judge(context, target, look, |group| review(group, Timestamp::now())).await;
        outcome.next_step = outcome.group.as_ref().map(|group| next_step(group, &outcome.plan.findings));
        outcome
    });
    Ok(outcomes.await)
}
