//! Reading groups, for the commands that write to no store.

use std::time::Duration;

use super::{Context, Failure};
use crate::reconcile::{Finding, Group, Kind};
use crate::report::Outcome;
use crate::stores::kafka::History;
use crate::stores::{Among, Look, Snapshot, StoreError, Target};

const READINGS: usize = 5;
const PAUSE: Duration = Duration::from_millis(200);

/// The selected groups of either store, and what the offsets topic says of them.
pub(super) async fn find(context: &Context) -> Result<(Vec<Target>, Option<History>), Failure> {
    if !context.selection.has_patterns() {
        let targets = context.targets().await?;
        let history = context.history(Some(&targets)).await;
        return Ok((targets, history));
    }
    let (listed, history) = tokio::join!(context.stores.kafka.groups(), context.history(None));
    let mut in_kafka: Among = listed.map_err(StoreError::from)?;
    in_kafka.extend(history.iter().flat_map(History::groups).cloned());
    Ok((context.selection.targets(&context.stores, &in_kafka).await?, history))
}

pub(super) async fn read(context: &Context, target: &Target, look: Look<'_>) -> Result<Snapshot, StoreError> {
    let mut readings = 1;
    loop {
        match context.stores.observe(&context.stores.session_of(target).await?, target, look).await {
            Err(error) if error.is_race() && readings < READINGS => readings += 1,
            result => return result,
        }
    }
}

/// The two stores are not read in one instant, and `dual-commit` is always a little behind. So in a group that is
/// being written, a difference counts only if each of several readings shows it.
pub(super) async fn judge(
    context: &Context,
    target: &Target,
    look: Look<'_>,
    judge: impl Fn(&Group) -> Vec<Finding>,
) -> Outcome {
    let fleeting =
        |finding: &Finding| matches!(finding.kind, Kind::Differs | Kind::Conflict | Kind::CommitsRefused);
    let mut outcome: Option<Outcome> = None;
    for _ in 0..READINGS {
        let group = match read(context, target, look).await {
            Ok(snapshot) => snapshot.group,
            Err(error) => return Outcome::failed(target, error.finding()),
        };
        let mut findings = judge(&group);
        if let Some(earlier) = &outcome {
            let before: std::collections::HashSet<_> =
                earlier.plan.findings.iter().map(|f| (f.kind, &f.partition)).collect();
            findings
                .retain(|finding| !fleeting(finding) || before.contains(&(finding.kind, &finding.partition)));
        }
        let is_final =
            !(findings.iter().any(fleeting) && (group.dual_commit_running || !group.old_members.is_empty()));
        outcome = Some(Outcome::of(group, findings));
        if is_final {
            break;
        }
        tokio::time::sleep(PAUSE).await;
    }
    outcome.unwrap_or_default()
}
