//! Loopback proxies between brokers, and from brokers to ZooKeeper, whose links can be cut.
//!
//! A cut link holds bytes back and tells no one, as a real partition does. What it held arrives late.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use ottla_tests::Port;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node {
    Broker(i32),
    ZooKeeper,
}

#[derive(Default)]
struct Links {
    cut: BTreeSet<(Node, Node)>,
    closed: bool,
}

#[derive(Default)]
struct Shared {
    links: Mutex<Links>,
    changed: Condvar,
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

    /// Stops what `from` sends to `to`.
    pub fn cut_one_way(&self, from: Node, to: Node) {
        self.change(|links| _ = links.cut.insert((from, to)));
    }

    pub fn cut(&self, one: Node, other: Node) {
        self.change(|links| links.cut.extend([(one, other), (other, one)]));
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
        self.await_link(from, to);
        let callee = TcpStream::connect(target)?;
        (&callee).write_all(&start)?;
        thread::scope(|scope| {
            scope.spawn(|| self.pump(&callee, caller, to, from));
            self.pump(caller, &callee, from, to)
        })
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
        drop(self.changed.wait_while(self.links.lock().unwrap(), |links| links.cut.contains(&(from, to))));
    }
}
