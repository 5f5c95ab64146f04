//! A host's side of ZooKeeper: a reading in three steps, and one write at a time.
//!
//! Like the real shell it rests until a watch, a signal or the plan's timer wakes it, and reads only after a watch.

use std::collections::{BTreeMap, VecDeque};

use ottla_bridge::{Change, OffsetZnode, Owner, Plan, Seen};

use super::Bug;
use super::tree::{Tree, counts};
use crate::world::topic;

#[derive(Default)]
enum Stage {
    #[default]
    ReadingMembers,
    ReadingOwners(Seen),
    ReadingOffsets(Seen),
    Planning(Seen),
    Writing(VecDeque<Change>),
    /// With the time at which the plan is to be reviewed.
    Resting(Seen, Option<u64>),
}

#[derive(Default)]
pub struct Shell {
    /// The version of the bridge's znode. `None` until the bridge is taken up.
    pub fence: Option<u64>,
    pub is_stirred: bool,
    stage: Stage,
    /// The znodes as they were when the last reading began.
    watched: Option<Tree>,
}

impl Shell {
    pub fn take_up(&mut self, tree: &mut Tree) {
        tree.fence += 1;
        *self = Self { fence: Some(tree.fence), ..Self::default() };
    }

    /// Gives what it was still writing, with its fence.
    pub fn abandon(&mut self) -> Vec<(Change, u64)> {
        match std::mem::take(self) {
            Self { stage: Stage::Writing(changes), fence: Some(fence), .. } => {
                changes.into_iter().map(|change| (change, fence)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Gives a reading for as long as that waits for [`Self::planned`].
    pub fn step(
        &mut self,
        tree: &mut Tree,
        now: u64,
        random: &mut fastrand::Rng,
        bug: Option<Bug>,
    ) -> Option<Seen> {
        let fence = self.fence?;
        self.stage = match std::mem::take(&mut self.stage) {
            Stage::ReadingMembers => {
                self.watched = Some(tree.clone());
                let members =
                    tree.ids.iter().map(|(id, threads)| (id.clone(), Some(threads.clone()))).collect();
                Stage::ReadingOwners(Seen {
                    strategy: tree.strategy,
                    counts: counts().into(),
                    members,
                    owners: BTreeMap::new(),
                    offsets: BTreeMap::new(),
                })
            }
            Stage::ReadingOwners(seen) => {
                let owners = tree.owners.iter().map(|(number, znode)| {
                    let claim = Owner::Claim { stand_in: znode.value.clone(), version: znode.version };
                    (topic().partition(*number), if znode.session.is_some() { Owner::Old } else { claim })
                });
                Stage::ReadingOffsets(Seen { owners: owners.collect(), ..seen })
            }
            Stage::ReadingOffsets(_) if tree.fence != fence => {
                self.fence = None;
                Stage::ReadingMembers
            }
            Stage::ReadingOffsets(seen) => {
                let offsets = tree.offsets.iter().map(|(number, (offset, version))| {
                    (
                        topic().partition(*number),
                        OffsetZnode { version: Some(*version), offset: Some(*offset), damaged: false },
                    )
                });
                self.is_stirred = false;
                Stage::Planning(Seen { offsets: offsets.collect(), ..seen })
            }
            Stage::Planning(seen) => {
                self.stage = Stage::Planning(seen.clone());
                return Some(seen);
            }
            // A watch may be late, and the machine is then shown what no longer holds.
            Stage::Resting(..) if self.watched.as_ref() != Some(tree) && random.u8(..3) == 0 => {
                Stage::ReadingMembers
            }
            Stage::Resting(seen, review) if self.is_stirred || review.is_some_and(|at| at <= now) => {
                self.is_stirred = false;
                Stage::Planning(seen)
            }
            resting @ Stage::Resting(..) => resting,
            Stage::Writing(mut changes) => match changes.pop_front() {
                Some(change) => {
                    if let (Change::Claim(id, _), Some(Bug::ForcedClaim)) = (&change, bug) {
                        tree.owners.remove(&id.partition);
                    }
                    tree.apply(change, fence);
                    Stage::Writing(changes)
                }
                None => Stage::ReadingMembers,
            },
        };
        None
    }

    pub fn planned(&mut self, seen: Seen, plan: Plan, now: u64) {
        self.stage = match plan.changes.is_empty() {
            true => Stage::Resting(seen, plan.review_in.map(|delay| now + delay.as_millis() as u64)),
            false => Stage::Writing(plan.changes.into()),
        };
    }
}
