//! Loopback proxies between brokers, from brokers to ZooKeeper, and between its servers, whose links can be cut.
//!
//! A cut link holds bytes back and tells no one, as a real partition does. What it held arrives late.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

use ottla_tests::Port;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    Broker(i32),
    /// Any of its servers, as brokers see them.
    ZooKeeper,
    /// One of them, as the others see it.
    Server(usize),
}

#[derive(Default)]
struct Links {
    cut: BTreeSet<(Node, Node)>,
    delays: BTreeMap<(Node, Node), Duration>,
    closed: bool,
}

#[derive(Default)]
struct Shared {
    links: Mutex<Links>,
    changed: Condvar,
    /// The proxies to ZooKeeper's election ports, by who calls whom.
    elections: Mutex<BTreeMap<(Node, Node), String>>,
}

#[derive(Default)]
pub struct Network {
    shared: Arc<Shared>,
    ports: Vec<Port>,
}

impl Network {
    /// An address that leads to `target`. With no `from`, the broker that calls is known by its client id.
    pub fn proxy(&mut self, from: Option<Node>, to: Node, target: String) -> String {
        let port = Port::reserve();
        let (address, shared) = (port.address(), self.shared.clone());
        let listener = TcpListener::bind(&address).unwrap();
        self.ports.push(port);
        thread::spawn(move || {
            for caller in listener.incoming().flatten().take_while(|_| !shared.links.lock().unwrap().closed) {
                let (shared, target) = (shared.clone(), target.clone());
                // An error ends the connection, which is how its two ends hear of it.
                thread::spawn(move || shared.relay(&caller, from, to, &target));
            }
        });
        address
    }

    /// For [`ottla_tests::ZooKeeper::routed_ensemble`].
    pub fn route(&mut self, from: usize, to: usize, ports: [u16; 2]) -> [u16; 2] {
        let (from, to) = (Node::Server(from), Node::Server(to));
        let proxies = ports.map(|port| self.proxy(Some(from), to, format!("127.0.0.1:{port}")));
        self.shared.elections.lock().unwrap().insert((from, to), proxies[1].clone());
        proxies.map(|address| address.rsplit_once(':').unwrap().1.parse().unwrap())
    }

    /// Stops what `from` sends to `to`.
    pub fn cut_one_way(&self, from: Node, to: Node) {
        self.change(|links| _ = links.cut.insert((from, to)));
    }

    pub fn cut(&self, one: Node, other: Node) {
        self.change(|links| links.cut.extend([(one, other), (other, one)]));
    }

    /// Makes late what `from` sends to `to`.
    pub fn delay(&self, from: Node, to: Node, by: Duration) {
        self.change(|links| _ = links.delays.insert((from, to), by));
    }

    pub fn heal(&self) {
        self.change(|links| links.cut.clear());
    }

    fn change(&self, change: impl FnOnce(&mut Links)) {
        change(&mut self.shared.links.lock().unwrap());
        self.shared.changed.notify_all();
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.change(|links| *links = Links { closed: true, ..Links::default() });
        // Wakes each listener, so that it ends.
        self.ports.iter().for_each(|port| drop(TcpStream::connect(port.address())));
    }
}

impl Shared {
    fn relay(&self, mut caller: &TcpStream, from: Option<Node>, to: Node, target: &str) -> io::Result<()> {
        let mut start = Vec::new();
        let from = match from {
            Some(from) => from,
            None => {
                // A length, a key, a version, a correlation id, and the client id's length.
                start.resize(14, 0);
                caller.read_exact(&mut start)?;
                caller.take(start[13].into()).read_to_end(&mut start)?;
                let digit = start[14..]
                    .iter()
                    .find(|byte| byte.is_ascii_digit())
                    .expect("a broker id in the client id");
                Node::Broker((digit - b'0').into())
            }
        };
        if let Some(way_back) = self.way_back(caller, from, to) {
            // A version, an id, and the address to call back, which must lead through a proxy too.
            start.resize(20, 0);
            caller.read_exact(&mut start)?;
            io::copy(&mut caller.take(start[19].into()), &mut io::sink())?;
            start[19] = way_back.len() as u8;
            start.extend(way_back.bytes());
        }
        self.await_link(from, to);
        let callee = TcpStream::connect(target)?;
        (&callee).write_all(&start)?;
        thread::scope(|scope| {
            scope.spawn(|| self.pump(&callee, caller, to, from));
            self.pump(caller, &callee, from, to)
        })
    }

    /// `None` unless the call is part of one of ZooKeeper's elections.
    fn way_back(&self, caller: &TcpStream, from: Node, to: Node) -> Option<String> {
        let elections = self.elections.lock().unwrap();
        let is_election = *elections.get(&(from, to))? == caller.local_addr().ok()?.to_string();
        is_election.then(|| elections[&(to, from)].clone())
    }

    fn pump(&self, mut source: &TcpStream, mut sink: &TcpStream, from: Node, to: Node) -> io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        sink.set_nodelay(true)?;
        loop {
            let length = source.read(&mut buffer).unwrap_or(0);
            self.await_link(from, to);
            if length == 0 || sink.write_all(&buffer[..length]).is_err() {
                return sink.shutdown(Shutdown::Both).and(source.shutdown(Shutdown::Both));
            }
        }
    }

    fn await_link(&self, from: Node, to: Node) {
        let links =
            self.changed.wait_while(self.links.lock().unwrap(), |links| links.cut.contains(&(from, to)));
        let delay = links.unwrap().delays.get(&(from, to)).copied();
        thread::sleep(delay.unwrap_or_default());
    }
}
