//! Time, and the messages on their way.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ottla_wire::ids::BrokerId;

use crate::faults::STORM_MS;
use crate::{clients, controller, replica, transactions, zookeeper};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Host {
    Zookeeper,
    Client,
    Broker(BrokerId),
}

/// Pairs an answer with its question. A process that has given up, or restarted, knows it no more.
pub type Token = u64;

#[derive(Clone, Debug)]
pub enum Message {
    Tick,
    Zookeeper(zookeeper::Request),
    Stored(Token, zookeeper::Reply),
    ControllerRequest(controller::Envelope),
    Obeyed(Token, Vec<ottla_broker::controller::machine::Event>),
    Ask(replica::Ask),
    Answer(usize, Token, replica::Answer),
    Transaction(Token, transactions::Call),
    Request(Token, clients::Request),
    Response(Token, Result<clients::Response, kafka_protocol::ResponseError>),
}

/// A question that is asked again if its answer does not come.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pending(Option<(Token, u64)>);

impl Pending {
    const PATIENCE_MS: u64 = 250;

    pub fn is_waiting(&self, net: &Network) -> bool {
        self.0.is_some_and(|(_, since)| net.now < since + Self::PATIENCE_MS)
    }

    pub fn begin(&mut self, net: &mut Network) -> Token {
        self.0 = Some((net.token(), net.now));
        net.tokens
    }

    pub fn is_answered_by(&mut self, token: Token) -> bool {
        self.0.take_if(|(expected, _)| *expected == token).is_some()
    }
}

pub struct Network {
    /// In milliseconds.
    pub now: u64,
    pub random: fastrand::Rng,
    pub sent: u64,
    /// One way each: from, to.
    pub cuts: BTreeSet<(Host, Host)>,
    /// Of each hundred messages, about this many are lost and as many are slow.
    pub unreliability: u32,
    tokens: Token,
    queue: BTreeMap<(u64, u64), (Host, Host, Message)>,
    /// A session's requests reach ZooKeeper in order.
    last_arrival: BTreeMap<Host, u64>,
}

impl Network {
    pub fn new(seed: u64) -> Self {
        let (cuts, queue, last_arrival) = Default::default();
        Self {
            now: 0,
            random: fastrand::Rng::with_seed(seed),
            sent: 0,
            cuts,
            unreliability: 0,
            tokens: 0,
            queue,
            last_arrival,
        }
    }

    pub fn token(&mut self) -> Token {
        self.tokens += 1;
        self.tokens
    }

    pub fn uptime(&self) -> Duration {
        Duration::from_millis(self.now)
    }

    pub fn connects(&self, a: Host, b: Host) -> bool {
        !self.cuts.contains(&(a, b)) && !self.cuts.contains(&(b, a))
    }

    pub fn send(&mut self, from: Host, to: Host, message: Message) {
        if self.cuts.contains(&(from, to)) || self.random.u32(..100) < self.unreliability {
            return;
        }
        let slowest = if self.random.u32(..100) < self.unreliability { 600 } else { 15 };
        let mut at = self.now + self.random.u64(1..slowest);
        if to == Host::Zookeeper {
            let last = self.last_arrival.entry(from).or_default();
            at = at.max(*last);
            *last = at;
        }
        self.schedule(at, from, to, message);
    }

    /// While the faults last, one in six takes long enough for a whole transaction to pass it.
    pub fn send_or_delay(&mut self, from: Host, to: Host, message: Message) {
        if self.now < STORM_MS && self.random.u8(..6) == 0 {
            let at = self.now + self.random.u64(..1500);
            self.schedule(at, from, to, message);
        } else {
            self.send(from, to, message);
        }
    }

    pub fn schedule(&mut self, at: u64, from: Host, to: Host, message: Message) {
        self.sent += 1;
        self.queue.insert((at, self.sent), (from, to, message));
    }

    pub fn lose_all_in_flight(&mut self, sender: Host) {
        self.queue.retain(|_, (from, _, message)| *from != sender || matches!(message, Message::Tick));
    }

    pub fn next(&mut self) -> (Host, Host, Message) {
        let ((at, _), delivery) = self.queue.pop_first().expect("every host always has a tick to come");
        self.now = at;
        delivery
    }
}
