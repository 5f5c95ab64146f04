//! Kafka's brokers as they become known, and the address that clients are given for each.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use ottla_operations::Address;
use ottla_wire::ids::BrokerId;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use crate::config::{Listener, Mapping};

/// A socket to be served, with the index of its listener. With no broker it is for bootstrapping.
pub type Opened = (TcpListener, usize, Option<BrokerId>);

#[derive(Clone, Default)]
struct Known {
    /// As Kafka advertises it.
    address: String,
    /// For each listener, the address for clients or why there is none.
    served: Vec<Result<Address, String>>,
}

pub struct Brokers {
    bootstrap: Vec<String>,
    listeners: Vec<Listener>,
    /// A broker that leaves keeps its ports, since most come back.
    known: Mutex<BTreeMap<BrokerId, Known>>,
    /// Held while ports are opened.
    opened: tokio::sync::Mutex<mpsc::UnboundedSender<Opened>>,
    turn: AtomicUsize,
}

impl Brokers {
    pub fn new(
        bootstrap: Vec<String>,
        listeners: Vec<Listener>,
        opened: mpsc::UnboundedSender<Opened>,
    ) -> Self {
        Self { bootstrap, listeners, known: Mutex::default(), opened: opened.into(), turn: 0.into() }
    }

    /// Notes what Kafka has said of a broker, and returns once its ports are open or have failed to open.
    pub async fn learn(&self, id: BrokerId, address: &str) {
        if self.known.lock().get(&id).is_none_or(|known| known.address != address) {
            self.open(id, address).await;
        }
    }

    /// Tries again to open the ports that could not be.
    pub async fn retry(&self) {
        for (id, _) in self.unserved() {
            if let Some(address) = self.address_of(id) {
                self.open(id, &address).await;
            }
        }
    }

    async fn open(&self, id: BrokerId, address: &str) {
        let opened = self.opened.lock().await;
        let before = self.known.lock().get(&id).cloned().unwrap_or_default();
        let (mut served, mut sockets) = (Vec::new(), Vec::new());
        for (index, listener) in self.listeners.iter().enumerate() {
            let earlier = before.served.get(index);
            let outcome = match earlier {
                Some(Ok(open)) => Ok(open.clone()),
                _ => bind(listener, id, address).await.map(|(socket, advertised)| {
                    sockets.extend(socket.map(|socket| (socket, index, Some(id))));
                    advertised
                }),
            };
            match &outcome {
                _ if earlier == Some(&outcome) && before.address == address => {}
                Ok(ours) => {
                    tracing::info!("broker {id} at {address} is served as {}://{ours}", listener.name)
                }
                Err(why) => tracing::error!("clients of {} cannot reach broker {id}: {why}", listener.name),
            }
            served.push(outcome);
        }
        self.known.lock().insert(id, Known { address: address.into(), served });
        // Nobody listens only while the gateway stops.
        sockets.into_iter().for_each(|socket| drop(opened.send(socket)));
    }

    pub fn address_of(&self, id: BrokerId) -> Option<String> {
        self.known.lock().get(&id).map(|known| known.address.clone())
    }

    /// `None` if the broker is not served on that listener.
    pub fn advertised(&self, id: BrokerId, listener: usize) -> Option<Address> {
        self.known.lock().get(&id)?.served.get(listener)?.clone().ok()
    }

    pub fn count(&self) -> usize {
        self.known.lock().len()
    }

    /// Each with the reason.
    pub fn unserved(&self) -> Vec<(BrokerId, String)> {
        let why = |known: &Known| known.served.iter().find_map(|served| served.clone().err());
        self.known.lock().iter().filter_map(|(id, known)| Some((*id, why(known)?))).collect()
    }

    /// Every address that may lead to the cluster, from another one at each call.
    pub fn any(&self) -> Vec<String> {
        let mut all = self.bootstrap.clone();
        all.rotate_left(self.turn.fetch_add(1, Ordering::Relaxed) % self.bootstrap.len());
        let known = self.known.lock();
        all.extend(
            known.values().map(|known| known.address.clone()).filter(|it| !self.bootstrap.contains(it)),
        );
        all
    }
}

/// The broker's mapping, unless the gateway would be connecting to itself.
pub fn mapping(listener: &Listener, id: BrokerId, address: &str) -> Result<Mapping, String> {
    let mapping = listener.mapping(id)?;
    if mapping.advertised.to_string() == address {
        return Err(format!(
            "Kafka itself advertises {address}; give its listener another address than the gateway's"
        ));
    }
    Ok(mapping)
}

async fn bind(
    listener: &Listener,
    id: BrokerId,
    address: &str,
) -> Result<(Option<TcpListener>, Address), String> {
    let Mapping { bind, advertised } = mapping(listener, id, address)?;
    let Some(bind) = bind else { return Ok((None, advertised)) };
    let (socket, _) = ottla_server::bind(&bind).await.map_err(|error| error.to_string())?;
    Ok((Some(socket), advertised))
}
