//! Carrying out a plan.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use ottla_wire::ids::{Offset, TopicPartition, ZnodeVersion};
use ottla_zk_schema::ottla::bridge::Bridge;
use ottla_zk_schema::ottla::migration::Intent;
use ottla_zk_schema::session::{Error, Fence, Write};

use super::kafka::KafkaError;
use super::observe::{Znodes, changed_setting};
use super::zookeeper::BridgeZnodes;
use super::{Look, Snapshot, StoreError, Stores, Target};
use crate::reconcile::{Commit, Finding, Group, Kind, Phase, Plan, Side};

pub const RETENTION: Duration = Duration::from_secs(365 * 24 * 3600);

impl Stores {
    /// Writes ZooKeeper, then Kafka, then the baselines, and not the phase. Whatever became of it, `plan` is left
    /// with just the offsets that were written, and a finding for each that was refused.
    pub async fn apply(
        &self,
        target: &Target,
        snapshot: &mut Snapshot,
        plan: &mut Plan,
    ) -> Result<(), StoreError> {
        let (group, znodes) = (&snapshot.group.kafka_name, plan.zookeeper.len());
        tracing::debug!(
            "group {group}: writing {znodes} offsets to ZooKeeper, and {} to Kafka",
            plan.kafka.len()
        );
        let mut commits = std::mem::take(&mut plan.kafka);
        let (fence, raced) = write_znodes(snapshot, plan, &commits).await?;
        // A partition that is to move in both stores must not move in Kafka alone.
        for failure in plan.findings.iter().filter(|finding| finding.kind == Kind::WriteFailed) {
            failure.partition.as_ref().and_then(|id| commits.remove(id));
        }
        let retention = target.settings.retention.unwrap_or(RETENTION);
        let committed = match raced.or_else(|| snapshot.session.has_ended().then_some(Error::SessionEnded)) {
            Some(error) => Err(StoreError::from(error)),
            None => self.commit(&snapshot.group, &commits, retention).await,
        };
        match &committed {
            Ok(refused) => {
                for (id, error) in refused {
                    commits.remove(id);
                    let joined =
                        matches!(error, KafkaError::Answer { error: ResponseError::UnknownMemberId, .. });
                    let why = if joined { "; a consumer has joined" } else { "" };
                    refuse(plan, Kind::CommitsRefused, id, &format_args!("{error}{why}"));
                }
                plan.kafka = commits;
            }
            // The znodes that were written still need their baselines.
            Err(_) => plan.baselines.retain(|id, _| !commits.contains_key(id)),
        }
        if let Some((znodes, fence)) = snapshot.znodes.as_mut().zip(fence) {
            znodes.migration.save(&snapshot.session, &fence, &plan.baselines).await?;
        }
        committed.map(drop)
    }

    /// While a holder is a member, the broker takes commits only in its seat.
    async fn commit(
        &self,
        group: &Group,
        commits: &BTreeMap<TopicPartition, Option<Commit>>,
        retention: Duration,
    ) -> Result<BTreeMap<TopicPartition, KafkaError>, StoreError> {
        use ResponseError::{IllegalGeneration, RebalanceInProgress, UnknownMemberId};
        let seat = group.bridge.as_ref().and_then(Bridge::seat).filter(|_| group.holder_is_member);
        let refused = self.kafka.commit(&group.kafka_name, seat, commits, retention).await?;
        let is_stale = |error: &KafkaError| {
            matches!(
                error,
                KafkaError::Answer { error: IllegalGeneration | RebalanceInProgress | UnknownMemberId, .. }
            )
        };
        if seat.is_some() && refused.values().any(is_stale) { Err(StoreError::Moved) } else { Ok(refused) }
    }

    /// Takes a holder out of a group whose bridge has ended, and says whether there was one. Every round would
    /// wait for it.
    pub async fn remove_stray_holder(
        &self,
        Snapshot { group, session, .. }: &Snapshot,
    ) -> Result<bool, StoreError> {
        let is_stray = group.holder_is_member && group.bridge.is_none() && group.zookeeper_path.is_none();
        let Some(znodes) = BridgeZnodes::new(&group.kafka_name).filter(|_| is_stray) else {
            return Ok(false);
        };
        // Its bridge may have been put up since ZooKeeper was read.
        session.sync().await?;
        if znodes.read(session).await?.is_none() {
            self.kafka.remove_holder(&group.kafka_name).await?;
        }
        Ok(true)
    }

    /// Reads back what `plan` wrote. Before a change of phase, every other offset must have stayed as well.
    pub async fn read_back(
        &self,
        target: &Target,
        snapshot: &Snapshot,
        plan: &Plan,
    ) -> Result<(), StoreError> {
        let before = &snapshot.group;
        if plan.zookeeper.is_empty() && plan.phase.is_none() {
            // ZooKeeper has nothing to show, and is by far the slower to read.
            let written: Vec<TopicPartition> = plan.kafka.keys().cloned().collect();
            let found = self.kafka.offsets(&before.kafka_name, Some(&written)).await?;
            let offset = |commit: Option<&Commit>| commit.map(|commit| commit.offset);
            let all_hold =
                plan.kafka.iter().all(|(id, commit)| offset(commit.as_ref()) == offset(found.get(id)));
            return if all_hold { Ok(()) } else { Err(StoreError::Moved) };
        }
        let also: Vec<TopicPartition> = before.partitions.keys().cloned().collect();
        let look = Look { also: &also, sparing: true, ..Look::default() };
        let after = self.observe(&snapshot.session, target, look).await?.group;
        let leaving = match plan.phase {
            Some(Phase::Kafka) if before.phase < Phase::Kafka => Some(Side::Zookeeper),
            // Old consumers that dual-commit go on writing Kafka when a bridge ends.
            Some(Phase::Zookeeper) if before.phase != Phase::Bridged => Some(Side::Kafka),
            _ => None,
        };
        let joined = match leaving {
            Some(Side::Zookeeper) => after.old_members.len() > before.old_members.len(),
            Some(Side::Kafka) => after.new_members.len() > before.new_members.len(),
            None => false,
        };
        let holds = |id: &TopicPartition, side| {
            let written = match side {
                Side::Zookeeper => plan.zookeeper.get(id).map(|offset| before.as_stored(*offset)),
                Side::Kafka => plan.kafka.get(id).map(|commit| commit.as_ref().map(|commit| commit.offset)),
            };
            let kept =
                (leaving == Some(side)).then(|| before.partitions.get(id).and_then(|p| p.offset(side)));
            let now = after.partitions.get(id);
            written.or(kept).is_none_or(|expected| expected == now.and_then(|now| now.offset(side)))
        };
        let all_hold = after.partitions.keys().all(|id| holds(id, Side::Zookeeper) && holds(id, Side::Kafka));
        if all_hold && !joined { Ok(()) } else { Err(StoreError::Moved) }
    }
}

impl Snapshot {
    /// Fails if another command has changed the record since it was read.
    pub async fn set_phase(&mut self, phase: Phase) -> Result<(), StoreError> {
        if let Some(znodes) = &mut self.znodes {
            znodes.migration.open(&self.session, &self.declared).await?;
            znodes.migration.set_phase(&self.session, phase).await?;
        }
        Ok(())
    }
}

/// Gives the fence for the baselines, unless the group is Kafka's alone, and the race that some write lost.
async fn write_znodes(
    snapshot: &mut Snapshot,
    plan: &mut Plan,
    commits: &BTreeMap<TopicPartition, Option<Commit>>,
) -> Result<(Option<Fence>, Option<Error>), Error> {
    let (offsets, session) = (std::mem::take(&mut plan.zookeeper), &snapshot.session);
    let recorded = snapshot.group.has_znodes || !offsets.is_empty() || !plan.is_empty();
    let Some(Znodes { layout, offsets: read, migration }) = snapshot.znodes.as_mut().filter(|_| recorded)
    else {
        offsets
            .keys()
            .for_each(|id| refuse(plan, Kind::WriteFailed, id, &"no znode can have this group's name"));
        return Ok((None, None));
    };
    if migration.stat.is_some() && changed_setting(&migration.record.declared, &snapshot.declared).is_some() {
        migration.forget_baselines(session).await?;
    }
    let fence = migration.open(session, &snapshot.declared).await?;
    let writes: Vec<Write> = offsets.iter().map(|(id, offset)| layout.write(read, id, *offset)).collect();
    let creates = writes.iter().filter(|write| matches!(write, Write::Create { .. }));
    session.ensure_all(&creates.filter_map(|write| write.path().parent()).collect::<Vec<_>>()).await?;
    let intent = |((id, offset), write): ((&TopicPartition, &Option<Offset>), &Write)| {
        let is_copy =
            snapshot.group.partitions.get(id)?.offset(Side::Kafka) == *offset && !commits.contains_key(id);
        let agreed = (*plan.baselines.get(id)?)
            .filter(|it| is_copy && [Some(it.zookeeper), Some(it.kafka)] == [*offset; 2])?;
        let version = match write {
            Write::Set { version, .. } => ZnodeVersion((*version)?.0.wrapping_add(1)),
            _ => ZnodeVersion(0),
        };
        Some((id.clone(), Intent { offset: agreed.kafka, version }))
    };
    let intents = offsets.iter().zip(&writes).filter_map(intent).collect();
    migration.intend(session, &fence, &intents).await?;
    let mut raced = None;
    for ((id, offset), result) in offsets.into_iter().zip(session.write_all(&writes, Some(&fence)).await) {
        match result {
            Ok(written) => {
                if let Some(Some(baseline)) = plan.baselines.get_mut(&id) {
                    baseline.written = written.version();
                }
                plan.zookeeper.insert(id, offset);
            }
            Err(error @ (Error::Denied(_) | Error::Refused { .. })) => {
                refuse(plan, Kind::WriteFailed, &id, &error)
            }
            Err(error) => {
                plan.baselines.remove(&id);
                raced = Some(error);
            }
        }
    }
    Ok((Some(fence), raced))
}

fn refuse(plan: &mut Plan, kind: Kind, id: &TopicPartition, cause: &dyn std::fmt::Display) {
    plan.baselines.remove(id);
    plan.findings.push(Finding::at(kind, id, cause));
}
