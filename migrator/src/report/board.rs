//! What the page and the metrics show: the latest reading of each group, and the earlier ones in short.

use std::collections::{BTreeMap, VecDeque};

use ottla_wire::ids::Timestamp;

use super::{Outcome, Survey};
use crate::reconcile::{Group, Log, Partition, Side};

/// Points that are kept for each group.
const POINTS: usize = 240;

/// Sums over a group's partitions. Each is `None` if no partition has it, and never 0 for "unknown".
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Point {
    pub time: Timestamp,
    pub zookeeper_lag: Option<i64>,
    pub kafka_lag: Option<i64>,
    pub drift: Option<i64>,
}

impl Point {
    fn of(group: Option<&Group>, time: Timestamp) -> Self {
        let Some(group) = group else { return Self { time, ..Self::default() } };
        let sum = |of: &dyn Fn(&Partition) -> Option<i64>| {
            group.partitions.values().filter_map(of).reduce(i64::saturating_add)
        };
        // A sum without the logs that could not be read would look like progress.
        let is_whole =
            !group.partitions.values().any(|partition| matches!(partition.log, Log::Unreadable(_)));
        let lag = |side| sum(&|partition| lag_in(partition, side)).filter(|_| is_whole);
        Self { time, zookeeper_lag: lag(Side::Zookeeper), kafka_lag: lag(Side::Kafka), drift: sum(&drift) }
    }
}

pub(super) fn lag_in(partition: &Partition, side: Side) -> Option<i64> {
    let Log::Range(log) = &partition.log else { return None };
    Some(log.end().0.saturating_sub(partition.offset(side)?.max(*log.start()).0).max(0))
}

/// How many records apart the stores are, where both have an offset.
pub(super) fn drift(partition: &Partition) -> Option<i64> {
    let (zookeeper, kafka) = partition.offset(Side::Zookeeper).zip(partition.offset(Side::Kafka))?;
    Some(zookeeper.0.saturating_sub(kafka.0).saturating_abs())
}

pub(super) struct Watched {
    pub outcome: Outcome,
    pub latest: Point,
    /// Oldest first, the latest included.
    pub points: VecDeque<Point>,
}

#[derive(Default)]
pub struct Board {
    pub(super) groups: BTreeMap<String, Watched>,
    pub(super) survey: Survey,
    pub(super) read_at: Option<Timestamp>,
    /// Why the last reading failed, if it did. The groups are then those of the one before.
    pub(super) failure: Option<String>,
}

impl Board {
    pub fn post(&mut self, reading: Result<(Vec<Outcome>, Survey), String>, now: Timestamp) {
        self.failure = reading.as_ref().err().cloned();
        let Ok((outcomes, survey)) = reading else { return };
        (self.read_at, self.survey) = (Some(now), survey);
        let mut before = std::mem::take(&mut self.groups);
        for outcome in outcomes {
            let mut points =
                before.remove(&outcome.label()).map(|watched| watched.points).unwrap_or_default();
            let latest = Point::of(outcome.group.as_ref(), now);
            // Of very many groups most never move, and a level stretch needs only its ends.
            let values = |it: &Point| (it.zookeeper_lag, it.kafka_lag, it.drift);
            if points.iter().rev().take(2).filter(|it| values(it) == values(&latest)).count() == 2 {
                points.pop_back();
            }
            points.drain(..(points.len() + 1).saturating_sub(POINTS));
            points.push_back(latest);
            self.groups.insert(outcome.label(), Watched { outcome, latest, points });
        }
    }

    /// Whether the last reading reached both stores. The error says why not.
    pub fn health(&self) -> Result<(), String> {
        let unread = self.groups.values().all(|watched| watched.outcome.group.is_none());
        let first_finding = self.groups.values().find_map(|watched| watched.outcome.plan.findings.first());
        match (&self.failure, self.read_at, first_finding) {
            (Some(failure), ..) => Err(failure.clone()),
            (_, None, _) => Err("the stores have not been read yet".into()),
            (.., Some(finding)) if unread => Err(finding.detail.clone()),
            _ => Ok(()),
        }
    }
}
