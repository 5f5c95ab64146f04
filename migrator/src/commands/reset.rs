//! `reset`: both stores to an offset, a time, the start or the end.

use std::collections::BTreeMap;

use ottla_wire::ids::{Offset, Timestamp, TopicPartition};
use parking_lot::Mutex;

use super::change::{self, Planner, Work};
use super::{Context, Outcomes};
use crate::reconcile::{Finding, Kind, Log, Plan, plan_reset, position};
use crate::stores::kafka::Point;
use crate::stores::{Look, Snapshot, StoreError, Target};

#[derive(Clone, Copy)]
pub(super) enum To {
    Offset(Offset),
    Point(Point),
    Shift(i64),
}

impl To {
    /// The command line allows exactly one, so with none of these it is the end.
    pub fn new(offset: Option<i64>, time: Option<Timestamp>, start: bool, shift: Option<i64>) -> Self {
        match (offset, time, shift) {
            (Some(offset), ..) => Self::Offset(Offset(offset)),
            (_, Some(time), _) => Self::Point(Point::Time(time)),
            (.., Some(records)) => Self::Shift(records),
            _ => Self::Point(if start { Point::Start } else { Point::End }),
        }
    }
}

struct Reset {
    to: To,
    /// By group, the partitions of the topics that the user named, which it may have no offsets for yet.
    named: BTreeMap<String, Vec<TopicPartition>>,
    /// Where each partition stood at the first reading, so that a second attempt does not shift it again.
    origins: Mutex<BTreeMap<(String, TopicPartition), Offset>>,
}

impl Planner for Reset {
    fn look(&self, target: &Target) -> Look<'_> {
        Look {
            also: self.named.get(&target.name).map_or(&[], Vec::as_slice),
            exhaustive: true,
            ..Look::default()
        }
    }

    async fn plan(&self, context: &Context, _: &Target, snapshot: &mut Snapshot) -> Result<Work, StoreError> {
        let (kafka, group) = (&context.stores.kafka, &mut snapshot.group);
        let (mut times, mut first_dated, mut warnings) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
        if let To::Point(time @ Point::Time(_)) = self.to {
            let partitions = Vec::from_iter(group.partitions.keys().cloned());
            times = kafka.find(&partitions, time).await?;
            if kafka.finds_times_exactly().await? {
                first_dated = kafka.find(&partitions, Point::Time(Timestamp(0))).await?;
            } else {
                warnings.push(Finding::new(
                    Kind::CoarseTime,
                    "before 0.10.1 it goes by whole segments, so earlier records may be read",
                ));
            }
        }
        let mut offsets = BTreeMap::new();
        if let To::Shift(records) = self.to {
            let positions =
                group.partitions.iter().map(|(id, it)| Ok((id.clone(), position(group, id, it)?)));
            let positions: Vec<_> = match positions.collect() {
                Ok(positions) => positions,
                Err(finding) => return Ok(Plan { findings: vec![finding], ..Plan::default() }.into()),
            };
            for (id, position) in positions {
                let Some(position) = position else {
                    warnings.push(Finding::at(Kind::NoOffset, &id, "there is none to shift"));
                    group.partitions.remove(&id);
                    continue;
                };
                let origin =
                    *self.origins.lock().entry((group.kafka_name.clone(), id.clone())).or_insert(position);
                times.insert(id, Ok(Offset(origin.0.saturating_add(records))));
            }
        }
        for (id, partition) in &mut group.partitions {
            let Log::Range(log) = partition.log.clone() else { continue };
            let offset = match (self.to, times.remove(id)) {
                (To::Offset(offset), _) => Ok(offset),
                (To::Point(Point::Start), _) => Ok(*log.start()),
                (To::Point(Point::End), _) => Ok(*log.end()),
                (To::Shift(_), Some(Ok(shifted))) => Ok(shifted.clamp(*log.start(), *log.end())),
                // Records from 0.8 and 0.9 producers have no times, and the broker passes over them all.
                (_, Some(Ok(found))) => match first_dated.remove(id) {
                    Some(Ok(first)) if first > *log.end() && log.start() < log.end() => {
                        Err(Log::Unreadable("its records carry no times; reset it to an offset".into()))
                    }
                    Some(Err(error)) => Err(Log::Unreadable(error.to_string())),
                    first => {
                        if matches!(first, Some(Ok(first)) if first == found && (log.start().next()..*log.end()).contains(&found))
                        {
                            warnings.push(Finding::at(
                                Kind::CoarseTime,
                                id,
                                format!("no record before {found} carries a time"),
                            ));
                        }
                        Ok(found.clamp(*log.start(), *log.end()))
                    }
                },
                (_, Some(Err(error))) => Err(Log::Unreadable(error.to_string())),
                (_, None) => Err(Log::Missing),
            };
            match offset {
                Ok(offset) => drop(offsets.insert(id.clone(), offset)),
                Err(log) => partition.log = log,
            }
        }
        let mut plan = plan_reset(group, &offsets);
        plan.findings.extend(warnings);
        Ok(plan.into())
    }
}

pub(super) async fn run(context: &Context, to: To) -> Outcomes {
    let (targets, mut named) = (context.targets().await?, BTreeMap::new());
    for (target, topics) in
        targets.iter().filter(|target| target.named).filter_map(|t| Some((t, t.settings.topics.as_ref()?)))
    {
        // Reading a group fills in the rest of each topic's partitions, and finds a topic that is missing.
        named.insert(target.name.clone(), topics.iter().map(|topic| topic.partition(0)).collect());
    }
    Ok(change::run(context, &targets, &Reset { to, named, origins: Mutex::default() }).await)
}
