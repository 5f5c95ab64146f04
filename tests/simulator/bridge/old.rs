//! A model of the JVM high-level consumer, with its habits: it reads offsets before it claims, deletes
//! owner znodes without looking, and gives up after four tries.

use ottla_wire::ids::Offset;
use ottla_zk_schema::rebalance;

use super::Positions;
use super::tree::{Tree, counts};
use crate::world::topic;

const TRIES: u32 = 4;
const BACKOFF_MS: u64 = 2000;
const SESSION_MS: u64 = 6000;

enum Stage {
    Resting,
    Releasing,
    Dealing {
        not_before: u64,
    },
    /// The partitions that are still to be claimed, and where it will start on all of them.
    Claiming(Vec<i32>, Positions),
    Crashed {
        until: u64,
    },
    Gone,
}

pub struct OldConsumer {
    id: String,
    pub positions: Positions,
    stage: Stage,
    owned: Vec<i32>,
    ids_seen: Option<u64>,
    tries: u32,
    is_stopping: bool,
}

impl OldConsumer {
    pub fn start(id: String, threads: u32, tree: &mut Tree) -> Self {
        tree.register(id.clone(), [(topic(), threads)].into());
        Self {
            id,
            positions: Positions::new(),
            stage: Stage::Resting,
            owned: Vec::new(),
            ids_seen: None,
            tries: 0,
            is_stopping: false,
        }
    }

    pub fn stop(&mut self) {
        self.is_stopping = true;
    }

    pub fn crash(&mut self, now: u64) {
        self.positions.clear();
        self.stage = Stage::Crashed { until: now + SESSION_MS };
    }

    pub fn is_gone(&self) -> bool {
        matches!(self.stage, Stage::Gone)
    }

    fn commit(&self, tree: &mut Tree) {
        self.positions
            .iter()
            .for_each(|(partition, position)| tree.set_offset(*partition, Offset(*position)));
    }

    pub fn step(&mut self, tree: &mut Tree, now: u64) {
        match &mut self.stage {
            Stage::Resting if self.is_stopping || self.ids_seen != Some(tree.ids_version) => {
                self.commit(tree);
                self.positions.clear();
                (self.stage, self.ids_seen, self.tries) = (Stage::Releasing, Some(tree.ids_version), 0);
            }
            Stage::Resting if now.is_multiple_of(20) => self.commit(tree),
            Stage::Releasing => match self.owned.pop() {
                Some(partition) => _ = tree.owners.remove(&partition),
                None if self.is_stopping => self.stage = Stage::Crashed { until: now },
                None if self.tries == TRIES => self.stage = Stage::Resting,
                None => {
                    self.stage =
                        Stage::Dealing { not_before: now + if self.tries == 0 { 0 } else { BACKOFF_MS } }
                }
            },
            Stage::Dealing { not_before } if now >= *not_before => {
                let dealt = rebalance::assign(tree.strategy, &tree.ids, &counts())
                    .expect("topics that round robin can deal");
                let own =
                    dealt.into_iter().filter(|(_, slot)| slot.member == self.id).map(|(id, _)| id.partition);
                let starts: Positions =
                    own.map(|partition| (partition, tree.offsets[&partition].0.0)).collect();
                self.tries += 1;
                self.stage = Stage::Claiming(starts.keys().copied().collect(), starts);
            }
            Stage::Claiming(unclaimed, starts) => match unclaimed.pop() {
                Some(partition) if tree.create_owner(partition, self.id.clone(), Some(self.id.clone())) => {
                    self.owned.push(partition)
                }
                Some(_) => self.stage = Stage::Releasing,
                None => (self.positions, self.stage) = (std::mem::take(starts), Stage::Resting),
            },
            Stage::Crashed { until } if now >= *until => {
                tree.end_session(&self.id);
                self.stage = Stage::Gone;
            }
            _ => {}
        }
    }
}
