//! `status`: every selected group in either store, and the next step for each.

use ottla_wire::ids::Timestamp;

use super::{Context, Outcomes, inspect};
use crate::options::group_options;
use crate::reconcile::{Bridging, Periods, advise, review};
use crate::report::Outcome;
use crate::stores::{Look, Target};

pub(super) async fn run(context: &Context) -> Outcomes {
    let (targets, history) = inspect::find(context).await?;
    let look = Look { history: history.as_ref(), ..Look::default() };
    let of_group = async |target: &Target| {
        let mut outcome = read(context, target, look).await;
        add_advice(&mut outcome, target, &Bridging::NotAsked, Periods::default());
        outcome
    };
    Ok(context.each(&targets, of_group).await)
}

pub(super) async fn read(context: &Context, target: &Target, look: Look<'_>) -> Outcome {
    let look = Look { exhaustive: true, clients: true, ..look };
    inspect::judge(context, target, look, |group| review(group, Timestamp::now())).await
}

pub(super) fn add_advice(outcome: &mut Outcome, target: &Target, bridging: &Bridging, periods: Periods) {
    let Some(group) = &outcome.group else { return };
    let mut advice = advise(group, &outcome.plan.findings, bridging, periods, Timestamp::now());
    if !advice.step.command.is_empty() {
        advice.step.command = group_options(&advice.step.command, &target.settings);
    }
    outcome.advice = Some(advice);
}
