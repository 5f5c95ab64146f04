//! `discard`: an unused group's znodes to the undo file, and then away, with no copy to Kafka.

use std::collections::BTreeSet;
use std::time::Duration;

use ottla_wire::ids::{Timestamp, Topic};
use ottla_zk_schema::ZnodePath;

use super::change::{self, Planner, Work};
use super::{Context, Outcomes};
use crate::reconcile::{Discarding, Finding, Kind, Log, Plan};
use crate::stores::kafka::History;
use crate::stores::{Look, Snapshot, StoreError, Target};

struct Discard {
    idle_for: Duration,
    orphans: bool,
    history: Option<History>,
    no_coordinator: bool,
}

impl Planner for Discard {
    fn look(&self, _: &Target) -> Look<'_> {
        Look { history: self.history.as_ref(), no_coordinator: self.no_coordinator, ..Look::default() }
    }

    async fn plan(
        &self,
        context: &Context,
        target: &Target,
        snapshot: &mut Snapshot,
    ) -> Result<Work, StoreError> {
        let (group, topics) = (&snapshot.group, target.settings.topics.as_ref());
        let refuse = |kind, detail: &str| {
            // A pattern takes in groups that the command is not meant for.
            let finding = Finding::new(if group.named { kind } else { Kind::LeftAlone }, detail);
            Ok(Plan { findings: vec![finding], ..Plan::default() }.into())
        };
        let whole = topics.is_none() && !self.orphans;
        let Some(layout) = snapshot.layout().filter(|_| group.has_znodes) else {
            return refuse(Kind::NoSuchGroup, "it has no znodes");
        };
        if whole && group.is_cut_over() {
            return refuse(Kind::WrongPhase, "it is cut over; run retire");
        }
        if group.is_storm && group.partitions.values().all(|it| it.zookeeper.is_none() && !it.bad_znode) {
            return refuse(Kind::NoSuchGroup, "it has no offsets of Storm's");
        }

        let existing: BTreeSet<&Topic> = group
            .partitions
            .iter()
            .filter(|(_, it)| it.log != Log::Missing)
            .map(|(id, _)| &id.topic)
            .collect();
        let is_orphan = |path: &_, data: &[u8]| match layout.subject(path, data) {
            (_, Some(id)) if existing.contains(&id.topic) => {
                group.partitions.get(&id).is_some_and(|it| it.log == Log::Missing)
            }
            (topic, _) => topic.is_some_and(|topic| !existing.contains(&topic)),
        };
        let is_selected = |path: &_, data: &[u8]| {
            topics.is_none_or(|all| layout.subject(path, data).0.is_some_and(|topic| all.contains(&topic)))
        };
        let (all, foreign) = snapshot.archive().await?;
        let delete =
            all.part(|path, data| is_selected(path, data) && (!self.orphans || is_orphan(path, data)));
        if delete.znodes.is_empty() {
            return refuse(
                if self.orphans { Kind::LeftAlone } else { Kind::NoSuchGroup },
                "it has no such offsets",
            );
        }
        let discarding = Discarding {
            whole,
            only_orphans: !whole && delete.iter().all(|(path, data, _)| is_orphan(path, data)),
            last_write: delete.last_write().map(|(time, path)| (time, path.to_string())),
            idle_for: self.idle_for,
            now: Timestamp::now(),
        };
        let mut plan = discarding.plan(group);
        plan.findings.extend(foreign);
        // A root that is too high only misnames a group that is copied. Here it would take the true root away too.
        let is_spout = |(path, data, _): &(&ZnodePath, &[u8], _)| {
            let (holder, id) = (path.parent(), layout.subject(path, data).1);
            holder.zip(id).is_some_and(|(it, id)| it != layout.top() && it.name() != id.topic.as_str())
        };
        if let Some((path, ..)) = delete.iter().find(is_spout).filter(|_| !plan.has_errors()) {
            let detail = format!("{path} is another spout's, so give --storm-root {}", layout.top());
            plan.findings.push(Finding::new(Kind::TwoSources, detail));
        }
        if let Some(path) = all.ephemerals.first().filter(|_| whole && !plan.has_errors()) {
            plan.findings.push(Finding::new(Kind::OldConsumers, format!("a live session holds {path}")));
        }
        let orphaned =
            group.partitions.iter().filter(|(id, it)| it.is_orphan() && !existing.contains(&id.topic));
        for topic in orphaned.map(|(id, _)| &id.topic).collect::<BTreeSet<_>>() {
            if context.stores.registers(topic).await? {
                let detail =
                    format!("ZooKeeper has topic {topic}, and the brokers do not show it; check the ACLs");
                plan.findings.push(Finding::new(Kind::LogUnreadable, detail));
            }
        }
        Ok(match plan.has_errors() {
            true => Plan { findings: plan.findings, ..Plan::default() }.into(),
            false => Work { delete, ..plan.into() },
        })
    }
}

pub(super) async fn run(context: &Context, idle_for: Duration, orphans: bool) -> Outcomes {
    let targets = context.targets().await?;
    let (history, no_coordinator) =
        (context.history(Some(&targets)).await, context.stores.lacks_offsets_topic().await?);
    Ok(change::run(context, &targets, &Discard { idle_for, orphans, history, no_coordinator }).await)
}
