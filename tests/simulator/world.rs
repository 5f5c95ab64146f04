//! A cluster, its ZooKeeper and its clients, one step at a time.

use std::sync::LazyLock;

use ottla_broker::controller::machine::Controller;
use ottla_wire::ids::{BrokerId, Topic, TopicPartition};
use ottla_zk_schema::topics::{Assignment, PartitionState};

use crate::checks::{self, History, Violation};
use crate::clients::Clients;
use crate::network::{Host, Message, Network};
use crate::node::Node;
use crate::transactions::{Call, Producers};
use crate::zookeeper::Zookeeper;

/// The topic has one partition for records, and one that stands for `__consumer_offsets`.
pub const PARTITIONS: usize = 2;
pub const DATA: usize = 0;
pub const OFFSETS: usize = 1;

const TICK_MS: u64 = 50;
const HEALING_MS: u64 = 30_000;

pub fn topic() -> Topic {
    static TOPIC: LazyLock<Topic> = LazyLock::new(|| Topic::new("t").unwrap());
    TOPIC.clone()
}

pub fn partition(number: usize) -> TopicPartition {
    topic().partition(number as i32)
}

/// A mistake planted at the edge of a machine, to show that the checks have teeth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    TruncateToWatermark,
    UnfencedController,
    /// In `Partition`: a write counts as committed with the one before it.
    AcknowledgeOneEarly,
    /// In the fetcher: an answer from an earlier epoch is taken for one from this.
    StaleAnswer,
    SkippedTruncation,
    /// In the ISR writer: a smaller ISR counts before ZooKeeper has it.
    EagerShrink,
    BlindIsrWrite,
    DroppedProposal,
    /// In transactions: a request is taken for the current producer's, whatever its epoch.
    UnfencedProducer,
    /// A marker is taken whatever its coordinator's epoch.
    UnfencedCoordinator,
    /// A marker that got no answer counts as written.
    UnrepeatedMarker,
    UnverifiedWrite,
    /// A write is taken though a marker came while it was being verified.
    UnguardedWrite,
    /// A new coordinator acts on the end of its log at once.
    UnreplicatedOutcome,
}

#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub seed: u64,
    pub brokers: i32,
    pub replicas: i32,
    pub min_insync: usize,
    pub bug: Option<Bug>,
    pub has_transactions: bool,
    pub narrate: bool,
}

impl Setup {
    pub fn from_seed(seed: u64) -> Self {
        let shapes = [(3, 3, 2), (4, 3, 2), (3, 3, 2), (3, 2, 1), (4, 3, 1), (5, 4, 3), (3, 2, 2)];
        let (brokers, replicas, min_insync) = shapes[seed as usize % shapes.len()];
        Self { seed, brokers, replicas, min_insync, bug: None, has_transactions: false, narrate: false }
    }
}

/// What a host can touch during its step.
pub struct Surroundings<'a> {
    pub setup: &'a Setup,
    pub net: &'a mut Network,
    pub zookeeper: &'a mut Zookeeper,
    pub history: &'a mut History,
}

impl Surroundings<'_> {
    pub fn leader(&self, partition: usize) -> Option<BrokerId> {
        self.zookeeper.states[partition].as_ref()?.value.leader
    }
}

pub struct World {
    pub setup: Setup,
    pub net: Network,
    pub zookeeper: Zookeeper,
    pub history: History,
    pub clients: Clients,
    producers: Producers,
    /// Their ids are 0, 1 and so on.
    pub nodes: Vec<Node>,
    pub faults: u64,
}

impl World {
    /// Partition `p` prefers broker `p`.
    pub fn new(setup: Setup) -> Self {
        let placed =
            |p: i32| (p, (0..setup.replicas).map(|step| BrokerId((p + step) % setup.brokers)).collect());
        let assignment =
            Assignment { partitions: (0..PARTITIONS as i32).map(placed).collect(), ..Assignment::default() };
        let nodes: Vec<Node> =
            (0..setup.brokers).map(|id| Node::new(BrokerId(id), Default::default(), true, &setup)).collect();
        let mut net = Network::new(setup.seed);
        for host in nodes.iter().map(|node| Host::Broker(node.id)).chain([Host::Zookeeper, Host::Client]) {
            net.schedule(0, host, host, Message::Tick);
        }
        Self {
            setup,
            net,
            zookeeper: Zookeeper::new(assignment),
            history: History::default(),
            clients: Clients::default(),
            producers: Producers::default(),
            nodes,
            faults: 0,
        }
    }

    pub fn narrate(&self, what: impl FnOnce() -> String) {
        if self.setup.narrate {
            println!("{:>6} ms  {}", self.net.now, what());
        }
    }

    fn step(&mut self) -> Result<(), Violation> {
        let (from, to, message) = self.net.next();
        if let Host::Broker(id) = to
            && self.nodes[id.0 as usize].paused_until > self.net.now
        {
            self.net.schedule(self.nodes[id.0 as usize].paused_until, from, to, message);
            return Ok(());
        }
        if let Message::Tick = message {
            let at = self.net.now + self.net.random.u64(TICK_MS / 2..TICK_MS * 3 / 2);
            self.net.schedule(at, to, to, Message::Tick);
        }
        let states_before = self.setup.narrate.then(|| self.zookeeper.states.clone());
        let Self { setup, net, zookeeper, history, clients, producers, nodes, .. } = self;
        let around = &mut Surroundings { setup, net, zookeeper, history };
        match (to, message) {
            (Host::Broker(id), message) => {
                let node = &mut nodes[id.0 as usize];
                if node.is_up {
                    node.receive(from, message, around);
                    checks::check(node, &clients.commits, around)?;
                }
            }
            (Host::Zookeeper, Message::Zookeeper(request)) => {
                let token = request.token;
                zookeeper
                    .serve(request)
                    .into_iter()
                    .for_each(|reply| net.send(to, from, Message::Stored(token, reply)));
            }
            (Host::Zookeeper, _) => zookeeper.tick(net.now),
            (Host::Client, Message::Response(token, response)) => clients.receive(token, response, around)?,
            (Host::Client, Message::Transaction(token, Call::Reply(reply))) if !clients.resting => {
                producers.receive(token, reply, around)
            }
            (Host::Client, _) => {
                clients.tick(around);
                if setup.has_transactions && !clients.resting {
                    producers.tick(around);
                }
            }
        }
        if states_before.is_some_and(|before| before != self.zookeeper.states) {
            self.narrate(|| format!("{from:?} wrote: {}", self.summary()));
        }
        Ok(())
    }

    pub fn run_for(&mut self, millis: u64) -> Result<(), Violation> {
        let end = self.net.now + millis;
        self.run_until(|world| world.net.now >= end)
    }

    pub fn run_until(&mut self, mut done: impl FnMut(&Self) -> bool) -> Result<(), Violation> {
        let deadline = self.net.now + HEALING_MS;
        while !done(self) {
            if self.net.now > deadline {
                return Err(Violation::NotHealed(self.summary()));
            }
            self.step()?;
        }
        Ok(())
    }

    /// Ends every fault, and waits for new writes to succeed and every replica to hold the same log.
    pub fn heal(&mut self) -> Result<(), Violation> {
        self.narrate(|| "the faults end".into());
        self.net.cuts.clear();
        self.net.unreliability = 0;
        self.nodes.iter_mut().for_each(|node| node.is_up = true);
        self.clients.resting = false;
        let (records, commits) = (self.clients.acknowledged, self.clients.commits.len());
        let transactions = self.history.transactions.count(true);
        self.run_until(|world| {
            world.clients.acknowledged > records + 1
                && world.clients.commits.len() > commits + 1
                && (!world.setup.has_transactions
                    || world.history.transactions.count(true) > transactions + 1)
        })?;
        self.clients.resting = true;
        self.run_until(|world| {
            world.zookeeper.marks.is_empty()
                && (0..PARTITIONS).all(|p| world.is_whole(p))
                && world.history.transactions.are_settled()
        })
    }

    fn is_whole(&self, p: usize) -> bool {
        let (assignment, state) = (&self.zookeeper.assignment.value, self.state(p));
        let replicas = &assignment.partitions[&(p as i32)];
        let is_level = |id: &BrokerId| {
            let replica = &self.nodes[id.0 as usize].partitions[p];
            let lengths = [replica.log.records.len(), replica.log.high_watermark];
            state.isr.contains(id)
                && replica.replica.epoch() == Some(state.leader_epoch)
                && lengths == [self.history.committed[p].len(); 2]
        };
        assignment.adding.is_empty() && assignment.removing.is_empty() && replicas.iter().all(is_level)
    }

    pub fn state(&self, p: usize) -> &PartitionState {
        &self.zookeeper.states[p].as_ref().expect("a partition that has had a leader").value
    }

    /// The machine of any broker that takes itself for the controller and can be given a command.
    pub fn controller(&mut self) -> Option<&mut Controller> {
        let awake = self.nodes.iter_mut().filter(|node| node.paused_until <= self.net.now);
        awake.filter_map(|node| node.term.as_mut()).find_map(|term| term.idle_machine())
    }

    fn summary(&self) -> String {
        let describe = |p: usize| {
            let state = self.zookeeper.states[p].as_ref().map(|state| &state.value);
            let ids = |ids: &[BrokerId]| ids.iter().map(|id| id.0).collect::<Vec<_>>();
            let logs = self.nodes.iter().map(|node| &node.partitions[p]);
            let logs: Vec<String> = logs
                .map(|r| {
                    format!(
                        "{}/{}@{}",
                        r.log.high_watermark,
                        r.log.records.len(),
                        r.replica.epoch().unwrap_or_default()
                    )
                })
                .collect();
            format!(
                "[{p}] replicas {:?} leader, epoch, ISR {:?} logs {}",
                ids(&self.zookeeper.assignment.value.partitions[&(p as i32)]),
                state.map(|state| (BrokerId::to_wire(state.leader), state.leader_epoch.0, ids(&state.isr))),
                logs.join(" ")
            )
        };
        (0..PARTITIONS).map(describe).collect::<Vec<_>>().join("; ")
    }
}
