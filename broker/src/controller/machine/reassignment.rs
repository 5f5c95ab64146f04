//! Moving a partition: the old and the new replicas all hold it until the new ones are in sync.

use ottla_wire::ids::BrokerId;
use ottla_zk_schema::topics::Assignment;

/// One partition's share of a topic znode.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub replicas: Vec<BrokerId>,
    pub adding: Vec<BrokerId>,
    pub removing: Vec<BrokerId>,
}

fn without(brokers: &[BrokerId], others: &[BrokerId]) -> Vec<BrokerId> {
    brokers.iter().copied().filter(|id| !others.contains(id)).collect()
}

impl Placement {
    pub fn of(assignment: &Assignment, partition: i32) -> Option<Self> {
        Some(Self {
            replicas: assignment.partitions.get(&partition)?.clone(),
            adding: assignment.adding.get(&partition).cloned().unwrap_or_default(),
            removing: assignment.removing.get(&partition).cloned().unwrap_or_default(),
        })
    }

    pub fn store(self, assignment: &mut Assignment, partition: i32) {
        assignment.partitions.insert(partition, self.replicas);
        for (brokers, all) in
            [(self.adding, &mut assignment.adding), (self.removing, &mut assignment.removing)]
        {
            if brokers.is_empty() {
                all.remove(&partition);
            } else {
                all.insert(partition, brokers);
            }
        }
    }

    pub fn is_moving(&self) -> bool {
        !self.adding.is_empty() || !self.removing.is_empty()
    }

    pub fn original(&self) -> Vec<BrokerId> {
        without(&self.replicas, &self.adding)
    }

    pub fn target(&self) -> Vec<BrokerId> {
        without(&self.replicas, &self.removing)
    }

    /// Replicas that an earlier move added, and that this one does not want, stay until it is done.
    pub fn heading_for(&self, target: &[BrokerId]) -> Self {
        let removing = without(&self.replicas, target);
        let replicas = [target, &removing].concat();
        Self { adding: without(&replicas, &self.original()), replicas, removing }
    }

    /// Whether the replicas to be removed can go without leaving records on too few.
    pub fn can_finish(&self, isr: &[BrokerId], min_insync: usize) -> bool {
        let target = self.target();
        let in_sync = target.iter().filter(|id| isr.contains(id)).count();
        // A cancellation need not wait for an original replica that is down.
        let cancelled =
            self.adding.len() == self.removing.len() && without(&self.adding, &self.removing).is_empty();
        self.is_moving() && in_sync > 0 && (in_sync == target.len() || cancelled && in_sync >= min_insync)
    }

    pub fn finished(&self) -> Self {
        Self { replicas: self.target(), adding: Vec::new(), removing: Vec::new() }
    }
}
