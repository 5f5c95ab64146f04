//! `bridge`: check a group, level its stores, and switch on the bridge that shares it between both kinds of consumer.

use std::time::Duration;

use futures::future::join_all;
use ottla_zk_schema::ottla::bridge::{Bridge, Host};
use ottla_zk_schema::ottla::migration::{Declared, OffsetsZnode};
use ottla_zk_schema::rebalance::{PartitionCounts, Strategy};
use ottla_zk_schema::session::Session;

use super::change::{self, Planner, Work};
use super::{Context, Outcomes};
use crate::reconcile::{
    Bridging, Finding, Goal, Group, Kind, OldSide, Phase, Plan, Rules, plan, strategy_name,
};
use crate::report::Outcome;
use crate::stores::zookeeper::{BridgeZnodes, Brokers};
use crate::stores::{Look, Snapshot, StoreError, Target};

/// A rebalance, or a dual commit that is half made, looks like a fault for a moment.
const READINGS: usize = 5;
const PAUSE: Duration = Duration::from_millis(200);
const COORDINATOR_PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct PutUp {
    pub stated: Option<Strategy>,
    /// Whether this command stays, to run a bridge that no coordinator will.
    pub will_hold: bool,
}

pub(super) async fn count_partitions(context: &Context) -> Result<PartitionCounts, StoreError> {
    let mut counts = PartitionCounts::new();
    for id in context.stores.kafka.partitions(None).await? {
        let count = counts.entry(id.topic).or_default();
        *count = id.partition.saturating_add(1).max(*count);
    }
    Ok(counts)
}

/// Who would run the group's bridge. The error says why nobody can.
async fn host(context: &Context, brokers: Brokers, group: &Group, will_hold: bool) -> Result<Host, String> {
    let (replica, has_gateway) = match brokers {
        Brokers::Ottla => return Ok(Host::Coordinator(None)),
        Brokers::Kafka { replica, has_gateway } => (replica, has_gateway),
        Brokers::Down(id) => return Err(format!("broker {id}, which may come to coordinate it, is down")),
        Brokers::None => {
            return Err(
                "the brokers do not use this ZooKeeper; in front of Kafka 4, start ottla-gateway with it"
                    .into(),
            );
        }
    };
    let which = replica.map_or("its coordinator".into(), |id| format!("broker {id}"));
    if let Some(address) = context.stores.kafka.lacking_static_members().await {
        Err(format!(
            "{which} is Apache Kafka, where a bridge needs 2.4 or later, and the one at {address} is older"
        ))
    } else if let Some(id) = group.committed_to_kafka_by_old_consumer().filter(|_| !has_gateway) {
        Err(format!(
            "its old consumers commit to Kafka, as for {id}, and Apache Kafka would refuse that once the group has \
             members; set offsets.storage=zookeeper, or put ottla-gateway in front"
        ))
    } else if !will_hold {
        Err(format!(
            "{which} is Apache Kafka, where a bridge needs a holder: add --hold, and leave it running"
        ))
    } else {
        Ok(Host::Holder(None))
    }
}

/// The bridge that the group's brokers and old consumers allow.
async fn check(
    context: &Context,
    session: &Session,
    (group, declared): (&Group, &Declared),
    &PutUp { stated, will_hold }: &PutUp,
) -> Result<Result<Bridge, Finding>, StoreError> {
    let refuse = |detail: &str| Ok(Err(Finding::new(Kind::CannotBridge, detail)));
    let is_plain = declared.rename.is_none()
        && group.zookeeper_path.is_none()
        && declared.storm_root.is_none()
        && !group.last_read
        && declared.offsets_znode != Some(OffsetsZnode::Offset);
    let Some(znodes) = BridgeZnodes::new(&group.name).filter(|_| is_plain) else {
        return refuse("a renamed, last-read, Storm or Kafka 1.1.0 group cannot be shared");
    };
    let counts = count_partitions(context).await?;
    let host = match host(context, znodes.brokers(session).await?, group, will_hold).await {
        Ok(host) => host,
        Err(why) => return refuse(&why),
    };
    let old_side = OldSide {
        group: group.name.clone(),
        members: znodes.registrations(session).await?,
        owners: znodes.owners(session).await?,
        counts,
    };
    Ok(old_side.strategy(stated).map(|strategy| Bridge { strategy, host, unknown: Default::default() }))
}

/// What `bridge` would say of the group as it stands.
pub(super) async fn foresee(context: &Context, target: &Target, group: &Group) -> Bridging {
    let ask = async |stated| {
        let session = context.stores.session_of(target).await.map_err(|error| error.finding())?;
        check(context, &session, (group, &target.declared), &PutUp { stated, will_hold: true })
            .await
            .map_err(|error| error.finding())?
    };
    let plan = plan(group, Goal::Bridge, &Rules::default());
    let bridging = match ask(None).await {
        Ok(bridge) => Ok(Bridging::Possible { is_held: bridge.is_held() }),
        Err(reason) => match ask(Some(Strategy::Range)).await {
            Ok(bridge) => Ok(Bridging::NeedsStrategy { is_held: bridge.is_held() }),
            Err(_) => Err(reason),
        },
    };
    let refusal = plan.findings.into_iter().find(|finding| finding.kind == Kind::CannotBridge);
    bridging
        .and_then(|it| refusal.map_or(Ok(it), Err))
        .unwrap_or_else(|reason| Bridging::Refused(reason.detail))
}

impl PutUp {
    async fn plan_once(
        &self,
        context: &Context,
        target: &Target,
        snapshot: &Snapshot,
    ) -> Result<Work, StoreError> {
        let group = &snapshot.group;
        if let Some(bridge) = &group.bridge {
            let other = format!(
                "it is bridged with the strategy {}; roll it back first",
                strategy_name(bridge.strategy)
            );
            let differs = self.stated.is_some_and(|stated| stated != bridge.strategy);
            let refusal = differs.then(|| Finding::new(Kind::CannotBridge, other));
            return Ok(
                Plan::refusal(group, refusal.or(group.lack_of_holder().filter(|_| !self.will_hold))).into()
            );
        }
        let mut plan =
            plan(group, Goal::Bridge, &Rules { prefer: target.settings.prefer, ..Rules::default() });
        if plan.phase.unwrap_or(group.phase) != Phase::Bridged || plan.has_errors() {
            return Ok(Plan { findings: plan.findings, ..Plan::default() }.into());
        }
        Ok(match check(context, snapshot.session(), (group, &snapshot.declared), self).await? {
            Ok(bridge) => {
                plan.findings.extend(snapshot.warn_of_left_out());
                plan.findings.push(Finding::new(
                    Kind::BridgeSettings,
                    format!("the strategy is {}", strategy_name(bridge.strategy)),
                ));
                Work { put_up: Some(bridge), ..plan.into() }
            }
            Err(reason) => Plan::refusal(group, [reason]).into(),
        })
    }
}

impl Planner for PutUp {
    const IS_LAST_WORD: bool = false;

    async fn plan(
        &self,
        context: &Context,
        target: &Target,
        snapshot: &mut Snapshot,
    ) -> Result<Work, StoreError> {
        let mut first = None;
        for _ in 1..READINGS {
            let work = self.plan_once(context, target, snapshot).await?;
            if !work.plan.has_errors() || snapshot.group.old_members.is_empty() {
                return Ok(work);
            }
            tokio::time::sleep(PAUSE).await;
            let later = context.stores.observe(snapshot.session(), target, Look::default()).await?;
            let earlier = std::mem::replace(snapshot, later);
            first.get_or_insert(earlier.group).level_dual_commits(&mut snapshot.group);
        }
        self.plan_once(context, target, snapshot).await
    }
}

/// Until the coordinator has taken the bridge up, a new consumer would be given every partition.
async fn await_coordinator(context: &Context, outcome: &mut Outcome) {
    let may_stand = !outcome.plan.has_errors() && outcome.zookeeper_path.is_none();
    let Some(znodes) = BridgeZnodes::new(&outcome.name).filter(|_| may_stand) else {
        return;
    };
    let taken_up = async {
        while znodes.read(&context.stores.session().await?).await?.is_some_and(|bridge| !bridge.is_taken_up())
        {
            tokio::time::sleep(PAUSE).await;
        }
        Ok::<(), StoreError>(())
    };
    let late =
        "its coordinator has not taken the bridge up; start no new consumer until this command succeeds";
    match tokio::time::timeout(COORDINATOR_PATIENCE, taken_up).await {
        Ok(Ok(())) => {}
        Ok(Err(error)) => outcome.plan.findings.push(error.finding()),
        Err(_) => outcome.plan.findings.push(Finding::new(Kind::WriteFailed, late)),
    }
}

pub(super) async fn run(context: &Context, put_up: &PutUp) -> Outcomes {
    let mut outcomes = change::run(context, &context.targets().await?, put_up).await;
    if !context.dry_run {
        join_all(outcomes.iter_mut().map(|outcome| await_coordinator(context, outcome))).await;
    }
    Ok(outcomes)
}
