//! For `--dry-run`: whether the stores would take a plan's writes. Both look at their ACLs before anything else, so a
//! write that is bound to fail for another reason tells, and changes nothing.

use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::session::Error;

use super::{Snapshot, StoreError, Stores};
use crate::reconcile::{Finding, Kind, Plan};

impl Stores {
    /// Gives the refusals that the real run would meet. `archived` is a znode that would be deleted or restored.
    pub async fn rehearse(
        &self,
        snapshot: &Snapshot,
        plan: &Plan,
        archived: Option<&ZnodePath>,
    ) -> Result<Vec<Finding>, StoreError> {
        let (group, mut findings) = (&snapshot.group, Vec::new());
        let mut paths = Vec::from_iter(archived.cloned());
        match &snapshot.znodes {
            Some(znodes) => {
                let first = plan.zookeeper.iter().next();
                paths
                    .extend(first.map(|(id, offset)| {
                        znodes.layout.write(&znodes.offsets, id, *offset).path().clone()
                    }));
                let is_recorded = group.has_znodes || first.is_some() || plan.phase.is_some();
                paths.extend((is_recorded && !plan.is_empty()).then(|| znodes.migration.path()));
            }
            None => findings.extend(
                plan.zookeeper
                    .keys()
                    .map(|id| Finding::at(Kind::WriteFailed, id, "no znode can have this group's name")),
            ),
        }
        for path in paths {
            if !snapshot.session.may_write(&path).await? {
                findings.push(Finding::new(Kind::WriteFailed, Error::Denied(path)));
            }
        }
        for (id, error) in self.kafka.denials(&group.kafka_name, &plan.kafka).await? {
            findings.push(Finding::at(Kind::CommitsRefused, &id, error));
        }
        Ok(findings)
    }
}
