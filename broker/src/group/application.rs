//! Groups on the coordinator runtime: their topic, their records, and what becomes of their reports.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use ottla_wire::ids::{self, LeaderEpoch, Offset, Timestamp, Topic};
use ottla_wire::offsets_topic::Entry;
use ottla_wire::version::{ClusterVersion, Format};
use parking_lot::{Mutex, RwLock};

use super::machine::{Event, Logged, Machine, Notice, Report};
use super::records;
use crate::config::GroupSettings;
use crate::coordinator::{Application, Now, Unreadable};

/// What a bridged group's shell is told by its machine, and shows to the metrics.
#[derive(Default)]
pub(super) struct BridgeSignals {
    pub changes: ottla_bridge::Signals,
    /// How many of its partitions lack their owner. `None` unless this broker coordinates it.
    pub stranded: Mutex<Option<usize>>,
}

pub(super) struct Groups {
    pub settings: GroupSettings,
    pub version: ClusterVersion,
    /// Every bridged group of the cluster.
    pub bridged: RwLock<BTreeMap<String, Arc<BridgeSignals>>>,
}

impl Application for Groups {
    type Machine = Machine;

    const SUBJECTS: &'static str = "groups";

    fn topic() -> Topic {
        Topic::offsets()
    }

    fn partition_of(group: &str, partitions: NonZeroU32) -> i32 {
        ids::offsets_partition(group, partitions)
    }

    fn machine(&self, _: i32, _: LeaderEpoch, now: Now) -> Machine {
        let mut machine = Machine::new(self.settings.clone(), self.version, uuid::Uuid::new_v4().as_u128());
        // It has no effects before the log is loaded.
        machine.handle(Event::Notice(Notice::Bridged(self.bridged.read().keys().cloned().collect())), now);
        machine
    }

    fn encode(
        &self,
        entries: &[Logged],
        format: Format,
        now: Timestamp,
    ) -> Result<Vec<Bytes>, ResponseError> {
        records::encode(entries, self.version, format, now).map_err(|error| {
            tracing::error!(
                "group {:?} cannot be stored: {error}",
                entries.first().and_then(Logged::entry).map_or("", Entry::group)
            );
            error.code()
        })
    }

    fn decode(
        &self,
        partition: i32,
        bytes: &[u8],
        from: Offset,
    ) -> Result<(Vec<Logged>, Offset), Unreadable> {
        records::decode_judging(bytes, from, |Unreadable { offset, cause }| {
            if self.settings.skipped_records.contains(&(partition, offset)) {
                tracing::warn!(
                    "skipping offset {offset} of the offsets topic's partition {partition}, as ottla.offsets.skip asks: {cause}"
                );
                return Ok(());
            }
            let cause = format!("{cause}; to go on without it, set ottla.offsets.skip={partition}:{offset}");
            Err(Unreadable { offset, cause: cause.into() })
        })
    }

    fn report(&self, report: Report) {
        let signals = |group: &str| self.bridged.read().get(group).cloned();
        match report {
            Report::Entered { group, state, generation, reason } => {
                tracing::info!(
                    "group {group:?} is {state} at generation {generation}: {}",
                    reason.escape_debug()
                );
            }
            Report::MembersChanged(group) => {
                signals(&group).iter().for_each(|it| it.changes.members_changed.notify_one())
            }
            Report::OffsetsChanged(group) => {
                signals(&group).iter().for_each(|it| it.changes.offsets_changed.notify_one())
            }
        }
    }
}
