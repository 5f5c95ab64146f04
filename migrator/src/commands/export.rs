//! `export`: offsets to a new file.

use std::path::Path;

use super::{Context, Failure, Outcomes, inspect};
use crate::reconcile::{Finding, Kind, Side};
use crate::report::Outcome;
use crate::stores::Look;
use crate::stores::files::{self, Format, SavedFrom};

pub(super) async fn run(context: &Context, file: &Path, format: Format, from: Option<Side>) -> Outcomes {
    let (targets, history) = inspect::find(context).await?;
    let several = targets.len() > 1 || context.selection.has_patterns();
    if format == Format::KafkaUtils && targets.len() > 1 {
        return Err(Failure::SeveralGroups(targets.len()));
    }
    let look = Look { history: history.as_ref(), exhaustive: true, sparing: true, ..Look::default() };
    let mut snapshots =
        context.each(&targets, async |target| inspect::read(context, target, look).await).await;

    let (mut outcomes, mut saved) = (Vec::new(), Vec::new());
    for (target, snapshot) in targets.iter().zip(&mut snapshots) {
        let (group, declared) = match snapshot {
            Ok(snapshot) => (&mut snapshot.group, &snapshot.declared),
            Err(error) => {
                outcomes.push(Outcome::failed(target, error.finding()));
                continue;
            }
        };
        for partition in group.partitions.values_mut() {
            partition.zookeeper.take_if(|_| from == Some(Side::Kafka));
            partition.kafka.take_if(|_| from == Some(Side::Zookeeper));
        }
        let (group, mut findings) = (&*group, group.findings.clone());
        match format.objection(group, several) {
            _ if !group.has_offsets(Side::Zookeeper) && !group.has_offsets(Side::Kafka) => {
                findings.extend(target.named.then(|| Finding::new(Kind::NoSuchGroup, "none to export")));
            }
            Some(objection) => findings.push(Finding::new(Kind::NotExported, objection)),
            None => saved.push(SavedFrom { group, declared }),
        }
        outcomes.push(Outcome::of(group.clone(), findings));
    }
    if saved.is_empty() && !outcomes.iter().any(|outcome| outcome.plan.has_errors()) {
        return Err(context.no_groups());
    }
    // A file that lacked a group would pass for a whole one when it is needed.
    let unreadable =
        outcomes.iter().flat_map(|outcome| &outcome.plan.findings).any(|f| f.kind == Kind::Unreadable);
    if unreadable || saved.is_empty() {
        tracing::warn!("{} was not written", file.display());
    } else if !context.dry_run {
        files::write(file, format, from.unwrap_or(Side::Zookeeper), &saved, several)?;
    }
    Ok(outcomes)
}
