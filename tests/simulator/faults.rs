//! What goes wrong, and what operators do meanwhile.

use ottla_wire::ids::BrokerId;

use crate::checks::Violation;
use crate::network::Host;
use crate::world::{DATA, PARTITIONS, World, partition};

pub const STORM_MS: u64 = 10_000;

#[derive(Clone, Debug)]
pub enum Fault {
    /// The process dies, and the operating system keeps what it wrote.
    Kill(BrokerId),
    /// The machine dies, with some or all of what was not synced.
    PowerCut(BrokerId),
    Start(BrokerId),
    Pause(BrokerId, u64),
    /// Messages from the first to the second are lost.
    Cut(Host, Host),
    Isolate(BrokerId),
    Mend,
    Unreliable(u32),
    ExpireSession(BrokerId),
    DeleteControllerZnode,
    /// For this long, leaders cannot make sense of the state znodes.
    UnreadableStates(u64),
    Sync(BrokerId),
    Retention(BrokerId),
    ControlledShutdown(BrokerId),
    PreferredElection(usize),
    Reassign(usize, Option<Vec<BrokerId>>),
}

impl World {
    pub fn storm(&mut self) -> Result<(), Violation> {
        // The promise holds while fewer than `min.insync.replicas` replicas lose what they had.
        let mut fragile: Vec<BrokerId> = self.nodes.iter().map(|node| node.id).collect();
        self.net.random.shuffle(&mut fragile);
        fragile.truncate(self.setup.min_insync - 1);
        // A transaction takes several round trips.
        let lulls = if self.setup.has_transactions { [400, 1000, 4000] } else { [100, 400, 1000] };
        let longest_lull = lulls[self.net.random.usize(..3)];
        while self.net.now < STORM_MS {
            let lull = self.net.random.u64(..longest_lull);
            self.run_for(lull)?;
            let fault = self.draw(&fragile);
            self.inflict(fault)?;
        }
        Ok(())
    }

    fn draw(&mut self, fragile: &[BrokerId]) -> Fault {
        let random = &mut self.net.random;
        let mut brokers: Vec<BrokerId> = self.nodes.iter().map(|node| node.id).collect();
        random.shuffle(&mut brokers);
        let p = random.usize(..PARTITIONS);
        let leader = self.zookeeper.states[p].as_ref().and_then(|state| state.value.leader);
        let one = leader.filter(|_| random.bool()).unwrap_or(brokers[0]);
        let down = brokers.iter().find(|id| !self.nodes[id.0 as usize].is_up);
        if let Some(down) = down.filter(|_| random.bool()) {
            return Fault::Start(*down);
        }
        match random.u8(..25) {
            0 | 1 => Fault::Kill(one),
            2..=4 => random.choice(fragile).map_or(Fault::Kill(one), |id| Fault::PowerCut(*id)),
            5 | 6 => Fault::Pause(one, random.u64(..1500)),
            7 => Fault::Cut(Host::Broker(one), Host::Broker(brokers[1])),
            8 => Fault::Cut(Host::Broker(brokers[1]), Host::Broker(one)),
            9 => Fault::Cut(Host::Zookeeper, Host::Broker(one)),
            10 => Fault::Isolate(one),
            11..=14 => Fault::Mend,
            15 => Fault::Unreliable(random.u32(..20)),
            16 => Fault::ExpireSession(one),
            17 => Fault::DeleteControllerZnode,
            18 => Fault::Sync(one),
            19 => Fault::Retention(one),
            20 => Fault::ControlledShutdown(one),
            21 => Fault::PreferredElection(p),
            22 => Fault::Reassign(p, Some(brokers[..self.setup.replicas as usize].to_vec())),
            23 => Fault::UnreadableStates(random.u64(..1500)),
            _ => Fault::Reassign(p, None),
        }
    }

    pub fn inflict(&mut self, fault: Fault) -> Result<(), Violation> {
        self.narrate(|| format!("{fault:?}"));
        self.faults += 1;
        let index = |id: BrokerId| id.0 as usize;
        match fault {
            Fault::Kill(id) => self.nodes[index(id)].crash(None, &self.setup),
            Fault::PowerCut(id) => self.nodes[index(id)].crash(Some(&mut self.net.random), &self.setup),
            Fault::Start(id) => self.nodes[index(id)].is_up = true,
            Fault::Pause(id, millis) => self.nodes[index(id)].paused_until = self.net.now + millis,
            Fault::Cut(from, to) => self.net.cuts.extend([(from, to)]),
            Fault::Isolate(id) => {
                let others = self.nodes.iter().filter(|node| node.id != id).map(|node| Host::Broker(node.id));
                let me = Host::Broker(id);
                self.net
                    .cuts
                    .extend(others.chain([Host::Zookeeper]).flat_map(|other| [(me, other), (other, me)]));
            }
            Fault::Mend => self.net.cuts.clear(),
            Fault::Unreliable(percent) => self.net.unreliability = percent,
            Fault::ExpireSession(id) => self.zookeeper.expire(id),
            Fault::DeleteControllerZnode => self.zookeeper.controller = None,
            Fault::UnreadableStates(millis) => self.zookeeper.unreadable_until = Some(self.net.now + millis),
            Fault::Sync(id) => {
                self.nodes[index(id)].partitions.iter_mut().for_each(|replica| replica.log.sync())
            }
            Fault::Retention(id) => {
                let log = &mut self.nodes[index(id)].partitions[DATA].log;
                log.expire(self.net.random.usize(..=log.records.len() + 10));
            }
            Fault::ControlledShutdown(id) => {
                self.controller().map(|controller| controller.shut_down(id, None));
                let patience = self.net.random.u64(..300);
                self.run_for(patience)?;
                self.nodes[index(id)].crash(None, &self.setup);
                self.zookeeper.expire(id);
            }
            // An operator's request may well be refused.
            Fault::PreferredElection(p) => {
                _ = self.controller().map(|controller| controller.elect(&partition(p), false))
            }
            Fault::Reassign(p, target) => {
                _ = self.controller().map(|controller| controller.reassign(&partition(p), target))
            }
        }
        Ok(())
    }
}
