//! Binding the listeners, and accepting connections on them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use ottla_operations::Address;
use ottla_zk_schema::brokers::Endpoint;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::handler::Handler;
use super::handshake::{self, Shared};
use super::inbox::Budget;
use super::limits::{ConnectionLimits, check_descriptor};
use crate::config::{Listener, Listeners, NetworkSettings};

/// The usual cause of a failed accept is too many open files, which a moment's wait may cure.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}")]
pub struct BindError {
    address: Address,
    cause: io::Error,
}

/// The broker's sockets, each with the address that it advertises, if any.
pub struct Bound(Vec<(TcpListener, Option<Endpoint>)>);

impl Bound {
    pub async fn bind(listeners: &[Listener]) -> Result<Self, BindError> {
        let mut bound = Vec::new();
        for listener @ Listener { name, bind, advertised, protocol, .. } in listeners {
            let error = |cause| BindError { address: bind.clone(), cause };
            let socket = bind.listen().await.map_err(error)?;
            let local = socket.local_addr().map_err(error)?;
            let Some((host, advertised)) = listener.advertised_host().zip(advertised.as_ref()) else {
                tracing::info!("listening on {local} as {name}, which is not advertised");
                bound.push((socket, None));
                continue;
            };
            let port = if advertised.port == 0 { local.port() } else { advertised.port };
            let endpoint = Endpoint { listener: name.clone(), host, port, protocol: *protocol };
            tracing::info!("listening on {local}, advertised as {endpoint}");
            bound.push((socket, Some(endpoint)));
        }
        Ok(Self(bound))
    }

    pub fn endpoints(&self) -> Vec<Endpoint> {
        self.0.iter().filter_map(|(_, endpoint)| endpoint.clone()).collect()
    }

    /// Serves for ever. Dropping the future closes every connection. `listeners` are those that were bound.
    pub async fn serve<H: Handler>(
        self,
        listeners: Listeners,
        settings: NetworkSettings,
        limits: ConnectionLimits,
        handler: Arc<H>,
    ) {
        let budget = Arc::new(Budget::new(settings.max_queued_bytes));
        let accepting = self.0.into_iter().zip(&listeners.all).map(|((socket, _), listener)| {
            let shared = Shared {
                handler: handler.clone(),
                listener: listener.clone(),
                settings: settings.clone(),
                budget: budget.clone(),
            };
            accept(socket, Arc::new(shared), &limits, listeners.is_for_brokers(&listener.name))
        });
        join_all(accepting).await;
    }
}

async fn accept<H: Handler>(
    socket: TcpListener,
    shared: Arc<Shared<H>>,
    limits: &ConnectionLimits,
    is_protected: bool,
) {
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
            .and_then(|()| limits.admit(address.ip().to_canonical(), &shared.settings, is_protected));
        let place = match admitted {
            Ok(place) => place,
            Err(limit) => {
                if shared.handler.count_refusal(false) {
                    tracing::warn!("closing the connection from {address}: {limit} is reached");
                }
                continue;
            }
        };
        let shared = shared.clone();
        connections.spawn(async move {
            handshake::serve(stream, address, &shared).await;
            drop(place);
        });
    }
}
