//! `import`: offsets from an export, or the old values from an undo file.

use std::collections::BTreeMap;
use std::path::Path;

use ottla_wire::ids::{Offset, TopicPartition};

use super::change::{self, Planner, Work};
use super::{Context, Failure, Outcomes};
use crate::options::{Destination, Scope};
use crate::reconcile::{Finding, Kind, Restore, WantedPartition, plan_import};
use crate::stores::files::{self, Contents, Format, SavedGroup};
use crate::stores::zookeeper::Archive;
use crate::stores::{Choice, Entry, GroupKey, Look, Selection, Snapshot, StoreError, Target};

#[derive(Debug, thiserror::Error)]
pub enum WrongCall {
    #[error(
        "this file does not say which store its offsets are for; add --to zookeeper, --to kafka or --to both"
    )]
    NoDestination,
    #[error("an undo file restores just what was changed, so --to does not go with it")]
    UndoDestination,
    #[error("this file names no group, so give exactly one with --group")]
    NoGroup,
    #[error("group {0:?} is not in this file")]
    NotInFile(String),
    #[error("nothing in this file is selected; check --topic, --to and the plan")]
    NothingSelected,
}

/// What is selected of a file.
#[derive(Default)]
pub(super) struct Saved {
    groups: BTreeMap<GroupKey, (SavedGroup, Vec<TopicPartition>)>,
    entries: Vec<Entry>,
    /// Whether the numbers are as znodes hold them, which for a last-read group is one less.
    raw: bool,
}

impl Saved {
    pub fn selection(&self) -> Option<Selection> {
        (!self.entries.is_empty())
            .then(|| Selection { entries: self.entries.clone(), ..Selection::default() })
    }
}

/// A plan may have groups that the file has no need of. Those on the command line must be in it.
pub(super) fn read(
    file: &Path,
    to: Option<Destination>,
    scope: &Scope,
    selection: &Selection,
) -> Result<Saved, Failure> {
    let mut saved = Saved::default();
    let named = scope.names();
    let only = named.first().filter(|_| scope.group.len() == 1);
    let groups = match files::read(file, only.map(String::as_str))? {
        Contents::Ottla { undo: true, .. } if to.is_some() => return Err(WrongCall::UndoDestination.into()),
        Contents::Ottla { groups, .. } => groups,
        Contents::Plain { .. } if to.is_none() => return Err(WrongCall::NoDestination.into()),
        Contents::Plain { format, groups } => {
            saved.raw = format == Format::ZkOffsets;
            let group = |(name, offsets): (Option<String>, _)| {
                Ok(plain(name.or(only.cloned()).ok_or(WrongCall::NoGroup)?, offsets))
            };
            groups.into_iter().map(group).collect::<Result<_, WrongCall>>()?
        }
    };
    if let Some(absent) = named.iter().find(|name| !groups.iter().any(|group| group.name == **name)) {
        return Err(WrongCall::NotInFile(absent.clone()).into());
    }
    let is_picked = selection.picker(|pick| groups.iter().any(|group| group.name == pick));
    for mut group in groups.into_iter().filter(|group| is_picked(&group.name)) {
        let Some(entry) = selection.entry_at(&group.name, group.zookeeper_path.as_ref()) else { continue };
        let mut settings = entry.settings.clone();
        settings.zookeeper_path = settings.zookeeper_path.or(group.zookeeper_path.clone());
        settings.declared = settings.declared.or(&group.declared);
        let before = group.wanted.partitions.len();
        group.wanted.partitions.retain(|id, wanted| {
            wanted.zookeeper.take_if(|_| to == Some(Destination::Kafka));
            wanted.kafka.take_if(|_| to == Some(Destination::Zookeeper));
            (wanted.zookeeper.is_some() || wanted.kafka.is_some())
                && settings.topics.as_ref().is_none_or(|all| all.contains(&id.topic))
        });
        // To undo a part of a cutover is not to undo the cutover.
        group.wanted.phase.take_if(|_| group.wanted.partitions.len() < before);
        let partitions: Vec<_> = group.wanted.partitions.keys().cloned().collect();
        if !partitions.is_empty() || group.wanted.phase.is_some() || !group.znodes.is_empty() {
            let key = (settings.zookeeper_path.clone(), group.name.clone());
            saved.entries.push(Entry { choice: Choice::Name(group.name.clone()), settings });
            saved.groups.insert(key, (group, partitions));
        }
    }
    if saved.groups.is_empty() { Err(WrongCall::NothingSelected.into()) } else { Ok(saved) }
}

fn plain(name: String, offsets: BTreeMap<TopicPartition, Option<Offset>>) -> SavedGroup {
    let mut group = SavedGroup { name, ..SavedGroup::default() };
    for (id, offset) in offsets {
        let (zookeeper, kafka) = (Some(Restore::Saved(offset)), Some(Restore::Saved(offset)));
        group
            .wanted
            .partitions
            .insert(id, WantedPartition { zookeeper, kafka, ..WantedPartition::default() });
    }
    group
}

struct Import<'a> {
    saved: &'a Saved,
    force: bool,
}

impl Planner for Import<'_> {
    fn look(&self, target: &Target) -> Look<'_> {
        Look { also: &self.saved.groups[&target.key()].1, ..Look::default() }
    }

    async fn plan(
        &self,
        context: &Context,
        target: &Target,
        snapshot: &mut Snapshot,
    ) -> Result<Work, StoreError> {
        let (saved, group) = (&self.saved.groups[&target.key()].0, &snapshot.group);
        let mut wanted = saved.wanted.clone();
        for partition in wanted.partitions.values_mut().filter(|_| self.saved.raw && group.last_read) {
            for restore in [&mut partition.zookeeper, &mut partition.kafka] {
                if let Some(Restore::Saved(Some(offset))) = restore {
                    *offset = offset.next();
                }
            }
        }
        let can_delete = context.stores.kafka.deletes_offsets(&group.kafka_name).await?;
        let mut work = Work::from(plan_import(group, &wanted, self.force, can_delete));
        let Some(top) = snapshot.layout().map(|layout| layout.top()) else { return Ok(work) };
        if saved.znodes.is_empty() || work.plan.has_errors() {
            return Ok(work);
        }
        let (writes, differing) =
            Archive::read(snapshot.session(), &top).await?.restore(&saved.znodes, self.force);
        let strays = saved.znodes.iter().filter(|(path, _)| !path.is_within(&top));
        let findings = &mut work.plan.findings;
        findings.extend(strays.map(|(path, _)| {
            Finding::new(Kind::BadZnode, format!("the file has {path}, which is not under {top}"))
        }));
        findings.extend(
            differing
                .iter()
                .map(|path| Finding::new(Kind::MovedSince, format!("{path} differs from the archive"))),
        );
        if work.plan.has_errors() {
            work.plan.phase = None
        } else {
            work.restore = writes
        }
        Ok(work)
    }
}

pub(super) async fn run(context: &Context, saved: &Saved, force: bool) -> Outcomes {
    Ok(change::run(context, &context.targets().await?, &Import { saved, force }).await)
}
