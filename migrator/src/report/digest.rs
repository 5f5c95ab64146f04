//! What the report needs of a group's partitions. A command that changes many groups keeps no more of each than that.

use ottla_wire::ids::Timestamp;

use super::table::{DETAILED_GROUPS, with_offsets};
use super::{Outcome, Output, json};
use crate::reconcile::{Group, Phase};

const FASTEST: i32 = 1;

#[derive(Debug)]
pub struct Digest {
    pub(super) counts: Counts,
    /// Their JSON in zstd, if that is the output. It is written at the end, when the groups can be put in order.
    pub(super) partitions: Box<[u8]>,
}

/// `None` stands for a group that could not be read.
#[derive(Clone, Copy, Debug)]
pub(super) struct Counts {
    pub shown_phase: Option<Phase>,
    pub last_commit: Option<Timestamp>,
    pub with_offsets: Option<usize>,
    pub to_zookeeper: usize,
    pub to_kafka: usize,
}

impl Outcome {
    pub(super) fn counts(&self) -> Counts {
        let group = self.group.as_ref();
        self.digest.as_ref().map(|digest| digest.counts).unwrap_or_else(|| Counts {
            shown_phase: group.map(Group::shown_phase),
            last_commit: group.and_then(Group::last_commit),
            with_offsets: group.map(|group| with_offsets(group, &self.plan)),
            to_zookeeper: self.plan.zookeeper.len(),
            to_kafka: self.plan.kafka.len(),
        })
    }

    /// Drops the partitions, unless the report is of so few `groups` that its tables show them.
    pub fn condense(&mut self, output: Output, groups: usize) {
        let partitions = match output {
            _ if groups <= DETAILED_GROUPS => return,
            Output::Table => Ok(Vec::new()),
            Output::Json => {
                zstd::bulk::compress(json::partitions(self, Timestamp::now()).to_string().as_bytes(), FASTEST)
            }
        };
        let Ok(partitions) = partitions else { return };
        self.digest = Some(Digest { counts: self.counts(), partitions: partitions[..].into() });
        self.group.iter_mut().for_each(|group| group.partitions.clear());
        self.plan.zookeeper.clear();
        self.plan.kafka.clear();
        self.plan.baselines.clear();
    }
}
