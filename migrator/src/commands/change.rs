//! The steps of every command that writes: read both stores, plan, save the old values, write, read back, and
//! only then record the phase. Each can be interrupted and run again.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use ottla_zk_schema::ottla::bridge::Bridge;
use ottla_zk_schema::session::Write;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::{CONCURRENCY, Context};
use crate::reconcile::{Finding, Kind, Plan};
use crate::report::{Outcome, Progress};
use crate::stores::files::SavedFrom;
use crate::stores::zookeeper::{Archive, BridgeZnodes};
use crate::stores::{Look, Snapshot, StoreError, Target};

/// How often a group is read anew after losing a race with a consumer or `dual-commit`.
const RACES: u32 = 8;
const RACE_PAUSE: Duration = Duration::from_millis(25);
const WAIT_PAUSE: Duration = Duration::from_millis(500);

/// What a command means to do to one group.
#[derive(Default)]
pub(super) struct Work {
    pub plan: Plan,
    /// Znodes to put back, before the phase is recorded.
    pub restore: Vec<Write>,
    /// Znodes to delete, after it.
    pub delete: Archive,
    /// A bridge to put up, last of all.
    pub put_up: Option<Bridge>,
}

impl From<Plan> for Work {
    fn from(plan: Plan) -> Self {
        Self { plan, ..Self::default() }
    }
}

pub(super) trait Planner {
    /// Whether the outcomes are only to be reported, so that their partitions need not be kept.
    const IS_LAST_WORD: bool = true;

    fn look(&self, _target: &Target) -> Look<'_> {
        Look::default()
    }

    /// Whether to wait for consumers to stop, and for how long at most.
    fn wait(&self) -> Option<Option<Duration>> {
        None
    }

    async fn plan(
        &self,
        context: &Context,
        target: &Target,
        snapshot: &mut Snapshot,
    ) -> Result<Work, StoreError>;
}

/// A group that waits does not hold up the others.
pub(super) async fn run<P: Planner>(context: &Context, targets: &[Target], planner: &P) -> Vec<Outcome> {
    let (progress, permits, started) =
        (Progress::new(context.command, targets.len()), Semaphore::new(CONCURRENCY), Instant::now());
    let may_wait = || {
        !context.dry_run
            && planner.wait().is_some_and(|limit| limit.is_none_or(|limit| started.elapsed() < limit))
    };
    let change = async |target: &Target| {
        let mut outcome = Outcome::new(target);
        let (mut races, mut waiting_for) = (0, None);
        loop {
            let permit = permits.acquire().await;
            // Boxed, or each group would hold room for it from the start.
            let result = Box::pin(attempt(context, target, planner, &mut outcome)).await;
            drop(permit);
            let errors = || outcome.plan.findings.iter().filter(|finding| finding.is_error());
            match (result, errors().next()) {
                (Err(error), _) if error.is_race() && races < RACES => {
                    races += 1;
                    tokio::time::sleep(RACE_PAUSE * races).await;
                }
                (Err(error), _) => break outcome.plan.findings.push(error.finding()),
                (Ok(()), Some(reason)) if may_wait() && errors().all(Finding::passes_with_time) => {
                    if waiting_for.replace(reason.kind) != Some(reason.kind) {
                        progress.waiting(&target.name, reason);
                    }
                    tokio::time::sleep(WAIT_PAUSE).await;
                }
                (Ok(()), _) => break,
            }
        }
        progress.finished(&target.name);
        if P::IS_LAST_WORD {
            outcome.condense(context.output, targets.len());
        }
        outcome
    };
    join_all(targets.iter().map(change)).await
}

/// Adds what it writes to `outcome`, even if it then fails.
async fn attempt(
    context: &Context,
    target: &Target,
    planner: &impl Planner,
    outcome: &mut Outcome,
) -> Result<(), StoreError> {
    let stores = &context.stores;
    outcome.plan.findings.clear();
    let session = stores.session_of(target).await?;
    let mut snapshot = stores.observe(&session, target, planner.look(target)).await?;
    if context.undo.is_some() && stores.remove_stray_holder(&snapshot).await? {
        return Err(StoreError::Moved);
    }
    let Work { mut plan, restore, delete, put_up } = planner.plan(context, target, &mut snapshot).await?;
    if !outcome.changed() {
        outcome.group = Some(snapshot.group.clone());
    }
    let Some(undo) = &context.undo else {
        let archived = restore.first().map(Write::path).or(delete.znodes.first().map(|(path, _)| path));
        let refusals = stores.rehearse(&snapshot, &plan, archived).await?;
        if !refusals.is_empty() {
            plan.findings.extend(refusals);
            outcome.plan.findings = plan.findings;
            return Ok(());
        }
        (outcome.plan, outcome.znodes_restored, outcome.znodes_deleted) =
            (plan, restore.len(), delete.znodes.len());
        return Ok(());
    };
    outcome.plan.findings.clone_from(&plan.findings);
    if plan.changes_offsets() || plan.phase.is_some() || !delete.znodes.is_empty() {
        let group = SavedFrom { group: &snapshot.group, declared: &snapshot.declared };
        if let Err(error) = undo.save(group, &plan, false, &delete.znodes).await {
            outcome
                .plan
                .findings
                .push(Finding::new(Kind::WriteFailed, format!("nothing was written, for lack of {error}")));
            return Ok(());
        }
    }

    // While a bridge stands the offsets move, so its end is recorded only by the next reading.
    let takes_down = plan.phase.take_if(|_| snapshot.group.has_bridge_znodes).is_some();
    if !plan.is_empty() {
        let findings = plan.findings.len();
        let applied = stores.apply(target, &mut snapshot, &mut plan).await;
        plan.phase.take_if(|_| plan.findings.len() > findings);
        outcome.plan.findings.clone_from(&plan.findings);
        outcome.plan.zookeeper.extend(plan.zookeeper.clone());
        outcome.plan.kafka.extend(plan.kafka.clone());
        applied?;
    }
    let bridge = BridgeZnodes::new(&target.name).filter(|_| !plan.has_errors());
    if let Some(bridge) = bridge.as_ref().filter(|_| takes_down) {
        bridge.take_down(&session).await?;
        return Err(StoreError::Moved);
    }
    // What was above a part of a group may have gone since.
    let restored: BTreeSet<_> = restore.iter().map(Write::path).collect();
    let parents =
        restored.iter().filter_map(|path| path.parent()).filter(|parent| !restored.contains(parent));
    session.ensure_all(&parents.collect::<Vec<_>>()).await?;
    for result in session.write_all(&restore, None).await {
        result?;
        outcome.znodes_restored += 1;
    }
    if plan.changes_offsets() || plan.phase.is_some() {
        stores.read_back(target, &snapshot, &plan).await?;
    }
    if let Some(phase) = plan.phase {
        snapshot.set_phase(phase).await?;
        outcome.plan.phase = Some(phase);
    }
    delete.delete(&session).await?;
    outcome.znodes_deleted += delete.znodes.len();
    if let Some((znodes, bridge)) = bridge.zip(put_up) {
        znodes.put_up(&session, &bridge).await?;
    }
    Ok(())
}
