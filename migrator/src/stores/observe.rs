//! Reading one group from both stores.

use std::collections::{BTreeMap, BTreeSet};

use ottla_wire::ids::{Topic, TopicPartition};
use ottla_zk_schema::ottla::bridge::is_stand_in;
use ottla_zk_schema::ottla::migration::{Declared, Paths};
use ottla_zk_schema::session::Session;

use super::kafka::{History, KafkaError};
use super::zookeeper::{
    Archive, BridgeZnodes, Layout, MigrationZnodes, Offsets, members, owners, registrations,
};
use super::{StoreError, Stores, Target};
use crate::reconcile::{Client, Commit, Finding, Group, KafkaValue, Kind, Partition, Phase, Side};

/// How much to read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Look<'a> {
    /// Just these partitions, and no owners.
    pub only: Option<&'a BTreeSet<TopicPartition>>,
    /// Partitions to read even if neither store knows of them.
    pub also: &'a [TopicPartition],
    pub history: Option<&'a History>,
    /// With no history, ask an old broker about every topic, lest an offset that only Kafka has be missed.
    pub exhaustive: bool,
    /// Read log ranges only where the stores differ.
    pub sparing: bool,
    /// Find out what kind of client the old consumers are.
    pub clients: bool,
    /// There is no offsets topic, and none is to be made. So no coordinator is asked.
    pub no_coordinator: bool,
}

/// A group, with what is needed to write to it on the condition that it has not changed.
#[derive(Debug)]
pub struct Snapshot {
    pub group: Group,
    pub declared: Declared,
    /// Topics that have offsets in ZooKeeper and were not selected.
    left_out: BTreeSet<Topic>,
    pub(super) session: Session,
    /// `None` for a name that Kafka accepts and ZooKeeper does not.
    pub(super) znodes: Option<Znodes>,
}

#[derive(Debug)]
pub(super) struct Znodes {
    pub layout: Layout,
    pub offsets: Offsets,
    pub migration: MigrationZnodes,
}

impl Snapshot {
    pub fn layout(&self) -> Option<&Layout> {
        self.znodes.as_ref().map(|znodes| &znodes.layout)
    }

    /// Whether no command has written for this group yet.
    pub fn is_unrecorded(&self) -> bool {
        self.znodes.as_ref().is_none_or(|znodes| znodes.migration.stat.is_none())
    }

    pub fn session(&self) -> &Session {
        &self.session
    }

    /// All of the group's znodes, and why they must not be deleted if they are not its alone.
    pub async fn archive(&self) -> Result<(Archive, Option<Finding>), StoreError> {
        let Some(Znodes { layout, offsets, .. }) = &self.znodes else { return Ok(Default::default()) };
        let archive = Archive::read(&self.session, &layout.top()).await?;
        if !offsets.agree_with(&archive) {
            return Err(StoreError::Moved);
        }
        let foreign = layout.foreign(offsets, &archive).map(|path| {
            Finding::new(Kind::TwoSources, format!("{path} would be deleted, and is not this group's"))
        });
        Ok((archive, foreign))
    }

    /// For the commands that move a whole group.
    pub fn warn_of_left_out(&self) -> impl Iterator<Item = Finding> {
        self.left_out.iter().map(|topic| Finding::new(Kind::LeftOut, topic))
    }
}

impl Stores {
    /// Baselines are read first: one newer than the offsets would make a stale offset look like a change. Kafka
    /// is read last, since a write to it cannot be made conditional.
    pub async fn observe(
        &self,
        session: &Session,
        target: &Target,
        look: Look<'_>,
    ) -> Result<Snapshot, StoreError> {
        if let Some(other) = &target.clash {
            return Err(StoreError::Clash(other.clone()));
        }
        let mut snapshot = read_zookeeper(session, target, look).await?;
        let group = &mut snapshot.group;
        let selected =
            |id: &TopicPartition| target.settings.topics.as_ref().is_none_or(|all| all.contains(&id.topic));
        for id in look.also.iter().chain(look.only.into_iter().flatten()).filter(|id| selected(id)) {
            group.partitions.entry(id.clone()).or_default();
        }

        let (commits, members): (_, Vec<_>) = match look.no_coordinator {
            true => Default::default(),
            false => tokio::try_join!(self.read_commits(group, look), self.kafka.members(&group.kafka_name))?,
        };
        for (id, commit) in commits.into_iter().filter(|(id, _)| selected(id)) {
            let value = match look.history {
                Some(history) => history.date(&group.kafka_name, &id, commit),
                None => KafkaValue { commit, committed: None, expires: None },
            };
            group.partitions.entry(id).or_default().kafka = Some(value);
        }
        if !look.sparing {
            let topics = group.partitions.keys().map(|id| id.topic.clone()).collect();
            for id in self.kafka.partitions(Some(&topics)).await? {
                group.partitions.entry(id).or_default();
            }
        }
        group.holder_is_member = members.iter().any(|member| member.is_holder);
        for member in members.into_iter().filter(|member| !member.is_holder) {
            for id in &member.partitions {
                group.partitions.entry(id.clone()).and_modify(|it| it.new_owner = Some(member.name.clone()));
            }
            group.new_members.push(member.name);
        }
        let differs =
            |partition: &Partition| partition.offset(Side::Zookeeper) != partition.offset(Side::Kafka);
        let wanted = group.partitions.iter().filter(|(_, partition)| !look.sparing || differs(partition));
        for (id, log) in self.kafka.logs(&wanted.map(|(id, _)| id.clone()).collect::<Vec<_>>()).await? {
            group.partitions.entry(id).or_default().log = log;
        }

        if let Some(Znodes { layout, offsets, migration }) = &snapshot.znodes {
            let redeclared = changed_setting(&migration.record.declared, &snapshot.declared).is_some();
            for (id, partition) in &mut group.partitions {
                partition.baseline = migration.baseline(id).filter(|_| !redeclared);
                migration
                    .intent(id)
                    .filter(|_| !redeclared)
                    .into_iter()
                    .for_each(|intent| partition.complete(intent));
                partition.bad_znode |= layout.is_bad(offsets, id);
            }
        }
        Ok(snapshot)
    }

    async fn read_commits(
        &self,
        group: &Group,
        look: Look<'_>,
    ) -> Result<BTreeMap<TopicPartition, Commit>, KafkaError> {
        let name = &group.kafka_name;
        let mut asked: BTreeSet<TopicPartition> = group.partitions.keys().cloned().collect();
        if look.only.is_none() {
            if self.kafka.lists_offsets(name).await? {
                return self.kafka.offsets(name, None).await;
            }
            asked.extend(look.history.into_iter().flat_map(|history| history.partitions(name)).cloned());
            let topics = asked.iter().map(|id| id.topic.clone()).collect();
            let everything = look.exhaustive && look.history.is_none();
            asked.extend(self.kafka.partitions(Some(&topics).filter(|_| !everything)).await?);
        }
        self.kafka.offsets(name, Some(&Vec::from_iter(asked))).await
    }
}

pub async fn read_zookeeper(
    session: &Session,
    target: &Target,
    look: Look<'_>,
) -> Result<Snapshot, StoreError> {
    let mut snapshot = Snapshot {
        group: Group {
            name: target.name.clone(),
            kafka_name: target.kafka_name().into(),
            named: target.named,
            zookeeper_path: target.settings.zookeeper_path.clone(),
            ..Group::default()
        },
        declared: target.declared.clone(),
        left_out: BTreeSet::new(),
        session: session.clone(),
        znodes: None,
    };
    let Ok(paths) = Paths::new(&target.name) else { return Ok(snapshot) };
    session.sync().await?;
    // Storm's offsets are always read whole, and so must their baselines be.
    let migration =
        MigrationZnodes::read(session, paths, look.only.filter(|_| target.declared.storm_root.is_none()))
            .await?;
    let (phase, stored) = (migration.record.phase, &migration.record.declared);
    let declared = target.settings.declared.or(stored);
    if let Some(setting) = changed_setting(stored, &declared).filter(|_| phase != Phase::Zookeeper) {
        return Err(StoreError::Redeclared { setting, phase });
    }
    let Ok(layout) = Layout::new(&target.name, &declared) else { return Ok(snapshot) };

    let mut offsets = layout.read(session, target.settings.topics.as_ref(), look.only).await?;
    let group = &mut snapshot.group;
    group.partitions = std::mem::take(&mut offsets.partitions);
    group.findings = std::mem::take(&mut offsets.findings);
    // A commit made after a cutover must not be taken for one made before it.
    let top = layout.top();
    let (stat, ()) = tokio::try_join!(session.stat(&top), migration.confirm(session))?;
    if let Some(registry) = layout.registry() {
        group.old_members = members(session, registry).await?;
        group.has_bridge_znodes = group.old_members.extract_if(.., |id| is_stand_in(id)).count() > 0;
        if look.clients && stat.is_some() {
            let registered = registrations(session, registry, &group.old_members).await?;
            group.clients =
                registered.into_iter().map(|(id, data)| (Client::of(&target.name, &id, &data), id)).collect();
            group.has_had_members = session.stat(&registry.ids()).await?.is_some();
        }
        let owners = if look.only.is_none() { owners(session, registry).await? } else { BTreeMap::new() };
        for (id, owner) in owners {
            let is_claim = is_stand_in(&owner);
            group.has_bridge_znodes |= is_claim;
            match &target.settings.topics {
                // An owner is a live consumer, whichever topics are selected.
                Some(topics) if !topics.contains(&id.topic) && group.old_members.is_empty() && !is_claim => {
                    group.old_members.push(owner)
                }
                Some(topics) if !topics.contains(&id.topic) => {}
                _ => group.partitions.entry(id).or_default().owner = Some(owner),
            }
        }
    }
    group.kafka_name = declared.rename.clone().unwrap_or_else(|| target.name.clone());
    if let Some(znodes) = BridgeZnodes::new(&target.name).filter(|_| look.only.is_none()) {
        group.bridge = znodes.read(session).await?;
        group.has_bridge_znodes |= group.bridge.is_some();
        if group.bridge.as_ref().is_some_and(|bridge| bridge.is_held()) {
            group.holder_running = Some(session.stat(&znodes.lock()).await?.is_some());
        }
    }
    // Whatever the record says, what is left of a bridge must be taken down before anything else is done.
    group.phase = if group.has_bridge_znodes { Phase::Bridged } else { phase };
    group.phase_zxid = migration.stat.unwrap_or_default().mzxid;
    group.phase_time = migration.stat.unwrap_or_default().mtime;
    group.has_znodes = stat.is_some();
    group.is_storm = declared.storm_root.is_some();
    group.is_partial = !offsets.left_out.is_empty();
    group.last_bad_write = offsets.last_bad_write();
    group.last_read = declared.last_read == Some(true);
    group.dual_commit_running = migration.dual_commit_running;
    snapshot.declared = declared;
    snapshot.left_out = std::mem::take(&mut offsets.left_out);
    snapshot.znodes = Some(Znodes { layout, offsets, migration });
    Ok(snapshot)
}

/// A setting whose change makes the baselines meaningless. Choosing between `offsets` and `offset` does not.
pub(super) fn changed_setting(before: &Declared, after: &Declared) -> Option<&'static str> {
    let changes = [
        ("the rename", before.rename != after.rename),
        ("last-read", before.last_read.unwrap_or(false) != after.last_read.unwrap_or(false)),
        ("storm-root", before.storm_root != after.storm_root),
    ];
    changes.into_iter().find_map(|(setting, changed)| changed.then_some(setting))
}
