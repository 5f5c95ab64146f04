//! The bridge under the simulator: the real group machine and both hosts, between models of old and new consumers.
//!
//! A random actor takes one small step at a time, so any two of their znode operations can interleave.

mod coordinator;
mod holder;
mod new;
mod old;
mod shell;
mod tree;

use std::collections::BTreeMap;

use coordinator::{Coordinator, LONGEST_SESSION_MS};
use holder::Instance;
use new::NewConsumer;
use old::OldConsumer;
use ottla_zk_schema::rebalance::Strategy;
use tree::Tree;

const PARTITIONS: i32 = 5;
const STORM_MS: u64 = 40_000;
const HEALING_MS: u64 = 400_000;

/// The next offset to read, for each partition that a consumer is reading.
type Positions = BTreeMap<i32, i64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    Coordinator,
    Holder,
}

/// A mistake planted in a host's shell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    /// A claim replaces whatever owner there is.
    ForcedClaim,
    /// The machine's reports wake nobody.
    LostReport,
    /// A holder takes an assignment for stored once it is made.
    EarlyRelease,
    /// A holder that has joined leads with no new look at its lock.
    UnvouchedHolder,
}

pub struct Outcome {
    pub records: i64,
    pub assignments_withheld: u32,
    /// How often a holder took over with no round, and took the lead back.
    pub adoptions: u32,
    pub evictions: u32,
}

struct World {
    random: fastrand::Rng,
    now: u64,
    tree: Tree,
    coordinator: Coordinator,
    /// One holds and one stands by. None where the coordinator is the host.
    holders: Vec<Instance>,
    old: Vec<OldConsumer>,
    new: Vec<NewConsumer>,
    started: u32,
    /// The first record of each partition that nobody has read.
    unread: [i64; PARTITIONS as usize],
    /// An old consumer deleted a znode that was not its own, or no holder ran for a session. Nothing can keep those
    /// from causing an overlap.
    may_overlap: bool,
}

impl World {
    fn step(&mut self) -> Result<(), String> {
        self.now += self.random.u64(..10);
        let actor = self.random.usize(..self.old.len() + self.new.len() + 2 + 2 * self.holders.len());
        if let Some(old) = self.old.get_mut(actor) {
            old.step(&mut self.tree, self.now);
        } else if let Some(new) = self.new.get_mut(actor - self.old.len()) {
            new.step(&mut self.coordinator, self.now);
        } else if let Some(holder) = self.holders.get_mut((actor - self.old.len() - self.new.len()) / 2) {
            holder.step(&mut self.coordinator, &mut self.tree, self.now, &mut self.random);
        } else {
            self.coordinator.step(&mut self.tree, self.now, &mut self.random);
        }
        self.old.retain(|old| !old.is_gone());
        self.new.retain(|new| !new.is_gone());

        let partition = self.random.i32(0..PARTITIONS);
        let positions = self
            .old
            .iter_mut()
            .map(|old| &mut old.positions)
            .chain(self.new.iter_mut().map(|new| &mut new.positions));
        let unread = &mut self.unread[partition as usize];
        for position in positions.filter_map(|positions| positions.get_mut(&partition)) {
            if *position > *unread {
                return Err(format!("records {unread} to {position} of partition {partition} are skipped"));
            }
            *position += 1;
            *unread = (*unread).max(*position);
        }
        (0..PARTITIONS).filter(|_| !self.may_overlap).try_for_each(|partition| self.check_owner(partition))
    }

    fn readers(&self, partition: i32) -> (usize, usize) {
        let old = self.old.iter().filter(|old| old.positions.contains_key(&partition)).count();
        (old, self.new.iter().filter(|new| new.positions.contains_key(&partition)).count())
    }

    fn check_owner(&self, partition: i32) -> Result<(), String> {
        match (self.readers(partition), self.tree.owners.get(&partition)) {
            ((0, 0), _) => Ok(()),
            ((1, 0), Some(owner)) if owner.session.is_some() => Ok(()),
            ((0, 1), Some(owner)) if owner.session.is_none() => Ok(()),
            (readers, owner) => Err(format!(
                "partition {partition} has (old, new) readers {readers:?} and the owner {owner:?}"
            )),
        }
    }

    fn run_until(&mut self, what: &str, done: impl Fn(&Self) -> bool) -> Result<(), String> {
        let deadline = self.now + HEALING_MS;
        while !done(self) {
            if self.now > deadline {
                return Err(format!("{what} never came: {:?}", self.tree));
            }
            self.step()?;
        }
        Ok(())
    }

    fn start(&mut self, old: bool, cooperative: bool) {
        self.started += 1;
        if old {
            // Either side of the stand-ins' names.
            let name = format!("{}{}", self.random.choice(["a", "z"]).unwrap(), self.started);
            self.old.push(OldConsumer::start(name, self.random.u32(1..3), &mut self.tree));
        } else {
            self.new.push(NewConsumer::new(cooperative));
        }
    }

    fn disturb(&mut self, cooperative: bool, may_rob: bool) {
        let (old, new) =
            (self.random.usize(..self.old.len().max(1)), self.random.usize(..self.new.len().max(1)));
        match self.random.u8(..12) {
            0 | 1 if self.old.len() < 3 => self.start(true, cooperative),
            2..=4 if self.new.len() < 3 => self.start(false, cooperative),
            5 => self.old.get_mut(old).into_iter().for_each(OldConsumer::stop),
            6 => self.new.get_mut(new).into_iter().for_each(NewConsumer::stop),
            7 => self.old.get_mut(old).into_iter().for_each(|old| old.crash(self.now)),
            8 if !self.new.is_empty() => drop(self.new.remove(new)),
            9 => self.coordinator.fail_over(self.now),
            10 => self.coordinator.cut_off_until = self.now + self.random.u64(..12_000),
            11 if may_rob => {
                self.may_overlap = true;
                self.tree.owners.retain(|_, owner| owner.session.is_some() || self.random.bool());
            }
            _ => {}
        }
    }

    fn disturb_holders(&mut self, may_lapse: bool) {
        let (chosen, now) = (self.random.usize(..self.holders.len()), self.now);
        let holder = &mut self.holders[chosen];
        let outage = now + self.random.u64(..12_000);
        // Its session in ZooKeeper may end before it knows.
        let lose_lock = |tree: &mut Tree, id| _ = tree.lock.take_if(|owner| *owner == id);
        match self.random.u8(..8) {
            0 | 1 => {
                lose_lock(&mut self.tree, holder.id);
                self.coordinator.stale_writes.extend(holder.shell.abandon());
                *holder = holder.successor(outage.min(now + 2000));
            }
            2 => holder.cut_off_until = outage,
            3 => lose_lock(&mut self.tree, holder.id),
            4 => {
                lose_lock(&mut self.tree, holder.id);
                holder.paused_until = holder.paused_until.max(outage);
            }
            5 if may_lapse && !self.may_overlap => {
                self.may_overlap = true;
                self.holders.iter_mut().for_each(|holder| holder.paused_until = outage + LONGEST_SESSION_MS);
            }
            _ => {}
        }
    }

    fn is_shared_out(&self) -> bool {
        let readers: Vec<_> = (0..PARTITIONS).map(|partition| self.readers(partition)).collect();
        readers.iter().all(|(old, new)| old + new == 1)
            && self.tree.ids.keys().filter(|id| !id.ends_with("prompt")).count()
                == self.old.len() + self.new.len()
    }
}

pub fn run(seed: u64, host: Host, bug: Option<Bug>) -> Result<Outcome, String> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (cooperative, may_rob) = (random.bool(), random.u8(..4) == 0);
    let tree = Tree::new(random.choice([Strategy::Range, Strategy::RoundRobin]).unwrap());
    let (old, new, unread) = Default::default();
    let world = &mut World {
        random,
        now: 0,
        tree,
        coordinator: Coordinator::new(host, bug),
        holders: (0..2).filter(|_| host == Host::Holder).map(Instance::new).collect(),
        old,
        new,
        started: 0,
        unread,
        may_overlap: false,
    };
    world.start(true, cooperative);
    world.run_until("a holder", |world| {
        host == Host::Coordinator || world.holders.iter().any(Instance::leads)
    })?;
    while world.now < STORM_MS {
        let until = world.now + world.random.u64(..3000);
        world.run_until("time", |world| world.now >= until)?;
        world.disturb(cooperative, may_rob);
        if host == Host::Holder {
            let until = world.now + world.random.u64(..1000);
            world.run_until("time", |world| world.now >= until)?;
            world.disturb_holders(may_rob);
        }
    }

    // Whatever happened, the group can still be rolled to the new side and back.
    world.start(false, cooperative);
    world.run_until("a share for everyone", World::is_shared_out)?;
    world.old.iter_mut().for_each(OldConsumer::stop);
    world.run_until("the new side alone", |world| world.old.is_empty() && world.is_shared_out())?;
    world.start(true, cooperative);
    world.new.iter_mut().for_each(NewConsumer::stop);
    world.run_until("the old side alone", |world| world.new.is_empty() && world.is_shared_out())?;
    Ok(Outcome {
        records: world.unread.iter().sum(),
        assignments_withheld: world.coordinator.assignments_withheld,
        adoptions: world.holders.iter().map(|holder| holder.adoptions).sum(),
        evictions: world.holders.iter().map(|holder| holder.evictions).sum(),
    })
}
