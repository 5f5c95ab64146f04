//! `rollback`: Kafka's offsets back to ZooKeeper, once nothing commits to Kafka any more.

use std::collections::HashMap;
use std::time::Duration;

use ottla_wire::ids::{Offset, Timestamp, TopicPartition};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::change::{self, Planner, Work};
use super::{Context, Outcomes};
use crate::options::Finishing;
use crate::reconcile::{Finding, Goal, Group, Kind, Phase, Rules, plan};
use crate::report::Outcome;
use crate::stores::kafka::History;
use crate::stores::zookeeper::BridgeZnodes;
use crate::stores::{Look, Snapshot, StoreError, Target, read_zookeeper};

/// How long one reading of the offsets topic serves.
const HISTORY_LIFE: Duration = Duration::from_secs(1);

struct Rollback<'a> {
    options: &'a Finishing,
    targets: &'a [Target],
    times: Mutex<Times>,
}

#[derive(Default)]
struct Times {
    /// When it was read, and `None` for good once that has failed.
    history: Option<(Instant, Option<History>)>,
    /// Where the topic does not say when an offset was committed, it is as old as our first sight of it.
    first_seen: HashMap<(String, TopicPartition), (Offset, Timestamp)>,
}

impl Rollback<'_> {
    /// A consumer that assigns itself partitions is no member, and shows only by its commits.
    async fn date_commits(&self, context: &Context, group: &mut Group) {
        let Times { history, first_seen } = &mut *self.times.lock().await;
        if history.as_ref().is_none_or(|(read, history)| history.is_some() && read.elapsed() > HISTORY_LIFE) {
            let read = context.history(Some(self.targets)).await;
            *history = Some((Instant::now(), read));
        }
        for (id, partition) in &mut group.partitions {
            let Some(value) = &mut partition.kafka else { continue };
            if let Some((_, Some(history))) = history {
                *value = history.date(&group.kafka_name, id, value.commit.clone());
            }
            if value.committed.or(value.expires).is_none() {
                let now = (value.commit.offset, Timestamp::now());
                let seen = first_seen.entry((group.kafka_name.clone(), id.clone())).or_insert(now);
                *seen = if seen.0 == now.0 { *seen } else { now };
                value.committed = Some(seen.1);
            }
        }
    }
}

impl Planner for Rollback<'_> {
    fn look(&self, _: &Target) -> Look<'_> {
        Look { exhaustive: true, ..Look::default() }
    }

    fn wait(&self) -> Option<Option<Duration>> {
        self.options.wait
    }

    async fn plan(
        &self,
        context: &Context,
        target: &Target,
        snapshot: &mut Snapshot,
    ) -> Result<Work, StoreError> {
        let quiet_period = self.options.quiet_period;
        if !quiet_period.is_zero()
            && snapshot.group.phase != Phase::Bridged
            && snapshot.group.new_members.is_empty()
        {
            self.date_commits(context, &mut snapshot.group).await;
        }
        let rules = Rules { prefer: target.settings.prefer, quiet_period, now: Timestamp::now() };
        let mut plan = plan(&snapshot.group, Goal::Rollback, &rules);
        plan.findings.extend(snapshot.warn_of_left_out());
        Ok(plan.into())
    }
}

/// Ends bridges with no word from Kafka. The coordinator copied each commit to ZooKeeper within a second,
/// so no more than that is read again.
pub(super) async fn without_coordinator(context: &Context) -> Outcomes {
    let take_down = async |target: &Target, outcome: &mut Outcome| {
        let session = context.stores.session_of(target).await?;
        let mut snapshot = read_zookeeper(&session, target, Look::default()).await?;
        let group = outcome.group.insert(snapshot.group.clone());
        let Some(bridge) = BridgeZnodes::new(&target.name).filter(|_| group.phase == Phase::Bridged) else {
            outcome
                .plan
                .findings
                .extend(target.named.then(|| Finding::new(Kind::WrongPhase, "it is not bridged")));
            return Ok(());
        };
        if !context.dry_run {
            bridge.take_down(&session).await?;
            snapshot.set_phase(Phase::Zookeeper).await?;
        }
        outcome.plan.phase = Some(Phase::Zookeeper);
        Ok::<(), StoreError>(())
    };
    let targets = context.targets().await?;
    let outcomes = context.each(&targets, async |target| {
        let mut outcome = Outcome::new(target);
        let result = take_down(target, &mut outcome).await;
        outcome.plan.findings.extend(result.err().map(|error| error.finding()));
        outcome
    });
    Ok(outcomes.await)
}

pub(super) async fn run(context: &Context, options: &Finishing) -> Outcomes {
    let targets = context.targets().await?;
    Ok(change::run(context, &targets, &Rollback { options, targets: &targets, times: Mutex::default() })
        .await)
}
