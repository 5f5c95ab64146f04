//! Binding the listeners, and accepting connections on them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use ottla_zk_schema::brokers::{Endpoint, SecurityProtocol};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::connection;
use crate::api::{Peer, Services};
use crate::config::{Address, Listener};

const BACKLOG: u32 = 4096;
/// The usual cause of a failed accept is too many open files, which a moment's wait may cure.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}")]
pub struct BindError {
    address: Address,
    cause: io::Error,
}

/// The broker's sockets, each with the address that it advertises.
pub struct Bound(Vec<(TcpListener, Endpoint)>);

impl Bound {
    pub async fn bind(listeners: &[Listener]) -> Result<Self, BindError> {
        let mut bound = Vec::new();
        for Listener { name, bind, advertised } in listeners {
            let error = |cause| BindError { address: bind.clone(), cause };
            let socket = listen(bind).await.map_err(error)?;
            let local = socket.local_addr().map_err(error)?;
            let host = match advertised.host.as_str() {
                "" => rustix::system::uname().nodename().to_string_lossy().into_owned(),
                host => host.into(),
            };
            let port = if advertised.port == 0 { local.port() } else { advertised.port };
            let endpoint =
                Endpoint { listener: name.clone(), host, port, protocol: SecurityProtocol::Plaintext };
            tracing::info!("listening on {local}, advertised as {endpoint}");
            bound.push((socket, endpoint));
        }
        Ok(Self(bound))
    }

    pub fn endpoints(&self) -> Vec<Endpoint> {
        self.0.iter().map(|(_, endpoint)| endpoint.clone()).collect()
    }

    /// Serves for ever. Dropping the future closes every connection.
    pub async fn serve(self, services: Arc<Services>) {
        let limits = &services.config.network;
        let places = Arc::new(Semaphore::new(limits.max_connections.min(Semaphore::MAX_PERMITS)));
        let memory = Arc::new(Semaphore::new(limits.max_queued_bytes.min(Semaphore::MAX_PERMITS)));
        join_all(
            self.0
                .into_iter()
                .map(|(socket, endpoint)| accept(socket, endpoint, &services, &places, &memory)),
        )
        .await;
    }
}

pub async fn listen(address: &Address) -> io::Result<TcpListener> {
    // "Every interface" is IPv6 and IPv4 where the machine has both.
    let hosts = if address.host.is_empty() { vec!["::", "0.0.0.0"] } else { vec![address.host.as_str()] };
    let mut failure = io::Error::from(io::ErrorKind::AddrNotAvailable);
    for host in hosts {
        let mut candidates: Vec<_> = tokio::net::lookup_host((host, address.port)).await?.collect();
        // Java takes a name's IPv4 address first, and clients will look there.
        candidates.sort_by_key(|candidate| candidate.is_ipv6());
        let Some(candidate) = candidates.first() else { continue };
        let attempt =
            if candidate.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }.and_then(|socket| {
                socket.set_reuseaddr(true)?;
                socket.bind(*candidate)?;
                socket.listen(BACKLOG)
            });
        match attempt {
            Ok(listener) => return Ok(listener),
            Err(cause) => failure = cause,
        }
    }
    Err(failure)
}

async fn accept(
    socket: TcpListener,
    endpoint: Endpoint,
    services: &Arc<Services>,
    places: &Arc<Semaphore>,
    memory: &Arc<Semaphore>,
) {
    let listener: Arc<str> = endpoint.listener.into();
    let mut connections = JoinSet::new();
    loop {
        let (stream, address) = tokio::select! {
            Some(_) = connections.join_next() => continue,
            accepted = socket.accept() => match accepted {
                Ok(accepted) => accepted,
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            },
        };
        let Ok(place) = places.clone().try_acquire_owned() else {
            tracing::warn!("closing the connection from {address}: max.connections is reached");
            continue;
        };
        let (services, memory, peer) = (
            services.clone(),
            memory.clone(),
            Peer { address, listener: listener.clone(), fetch_session: None.into() },
        );
        connections.spawn(async move {
            connection::serve(stream, &peer, &services, &memory).await;
            drop(place);
        });
    }
}
