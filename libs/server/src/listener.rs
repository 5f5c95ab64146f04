//! Binding sockets, and accepting connections on them.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ottla_operations::Address;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::config::{NetworkSettings, SaslSettings, TlsSettings};
use crate::handler::Service;
use crate::handshake::{self, Shared};
use crate::inbox::Budget;
use crate::limits::{ConnectionLimits, check_descriptor};

/// The usual cause of a failed accept is too many open files, which a moment's wait may cure.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}")]
pub struct BindError {
    address: Address,
    cause: io::Error,
}

/// The socket, and the address that it has.
pub async fn bind(address: &Address) -> Result<(TcpListener, SocketAddr), BindError> {
    let error = |cause| BindError { address: address.clone(), cause };
    let socket = address.listen().await.map_err(error)?;
    let local = socket.local_addr().map_err(error)?;
    Ok((socket, local))
}

/// What a connection meets on one listening socket.
#[derive(Clone, Debug)]
pub struct Port {
    /// The listener's.
    pub name: String,
    pub tls: Option<TlsSettings>,
    pub sasl: Option<SaslSettings>,
    /// From `max.connections`, as it is for brokers alone.
    pub is_protected: bool,
}

/// The limits and the memory that all of a program's ports share.
#[derive(Clone)]
pub struct Acceptor {
    settings: NetworkSettings,
    limits: ConnectionLimits,
    budget: Arc<Budget>,
}

impl Acceptor {
    /// `limits` start from those in `settings`, and can be [set](ConnectionLimits::set) again later.
    pub fn new(settings: NetworkSettings, limits: ConnectionLimits) -> Self {
        limits.set(&settings.limits);
        Self { budget: Arc::new(Budget::new(settings.max_queued_bytes)), settings, limits }
    }

    /// Serves for ever. Dropping the future closes every connection.
    pub async fn serve<H: Service>(self, socket: TcpListener, listener: Port, handler: Arc<H>) {
        let Self { settings, limits, budget } = self;
        accept(socket, Arc::new(Shared { handler, listener, settings, budget }), &limits).await;
    }
}

async fn accept<H: Service>(socket: TcpListener, shared: Arc<Shared<H>>, limits: &ConnectionLimits) {
    let is_protected = shared.listener.is_protected;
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
        let admitted = check_descriptor(&stream, shared.handler.files_needed(), is_protected)
            .and_then(|()| limits.admit(address.ip().to_canonical(), &shared.listener));
        let (place, wait) = match admitted {
            Ok(admitted) => admitted,
            Err(limit) => {
                if shared.handler.count_refusal(false) {
                    tracing::warn!("closing the connection from {address}: {limit} is reached");
                }
                continue;
            }
        };
        if !wait.is_zero() {
            // Those behind it wait in the kernel's queue.
            tokio::time::sleep(wait).await;
        }
        tracing::debug!("accepted {address} on {}", shared.listener.name);
        let shared = shared.clone();
        connections.spawn(async move {
            handshake::serve(stream, address, &shared).await;
            drop(place);
        });
    }
}
