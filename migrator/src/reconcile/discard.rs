//! Whether a group's znodes may be thrown away with no copy to Kafka.

use std::time::Duration;

use ottla_wire::ids::Timestamp;

use super::{Finding, Group, Kind, Phase, Plan, Side, age};

pub struct Discarding {
    /// Not just some topics or partitions.
    pub whole: bool,
    /// All that is to go is for partitions that the cluster no longer has.
    pub only_orphans: bool,
    /// When a znode that is to go was last written, and which.
    pub last_write: Option<(Timestamp, String)>,
    pub idle_for: Duration,
    pub now: Timestamp,
}

impl Discarding {
    /// The znodes may go if the plan has no error. An offset that makes no sense is as good to discard as any.
    pub fn plan(&self, group: &Group) -> Plan {
        let mut reasons: Vec<_> =
            group.findings.iter().filter(|it| it.kind == Kind::TwoSources).cloned().collect();
        let wrong_phase = |detail| Finding::new(Kind::WrongPhase, detail);
        // Nobody reads a partition that does not exist, so a running group can be rid of those.
        if self.whole || !self.only_orphans {
            reasons.extend(group.old_consumers().into_iter().chain(group.new_consumers()));
            reasons.extend(match group.phase {
                Phase::Bridged => Some(wrong_phase("it is bridged; rollback ends that")),
                Phase::Dual if group.dual_commit_running => {
                    Some(wrong_phase("dual-commit would write its znodes again; stop that first"))
                }
                _ => None,
            });
        }
        let in_kafka = group.partitions.iter().filter(|_| !self.only_orphans);
        let in_kafka = in_kafka
            .filter_map(|(id, it)| Some((it.written_by_consumer(Side::Kafka)?, format!("{id} in Kafka"))));
        if let Some((time, what)) = in_kafka.chain(self.last_write.clone()).max()
            && age(time, self.now) < self.idle_for
        {
            let age = super::advice::roughly(age(time, self.now));
            reasons.push(Finding::new(Kind::NotIdle, format!("{what} was written {age} ago")));
        }
        let phase =
            (self.whole && reasons.is_empty() && group.phase == Phase::Dual).then_some(Phase::Zookeeper);
        Plan { phase, findings: reasons, ..Plan::default() }
    }
}
