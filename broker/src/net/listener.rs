//! Binding the listeners, and accepting connections on them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use ottla_operations::Address;
use ottla_zk_schema::brokers::Endpoint;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::inbox::Budget;
use super::welcome;
use crate::api::Services;
use crate::config::Listener;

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

    /// Serves for ever. Dropping the future closes every connection.
    pub async fn serve(self, services: Arc<Services>) {
        let budget = Arc::new(Budget::new(services.config.network.max_queued_bytes));
        let sockets = self.0.into_iter().enumerate();
        join_all(sockets.map(|(index, (socket, _))| accept(socket, index, &services, &budget))).await;
    }
}

/// `index` is the listener's place in the configuration.
async fn accept(socket: TcpListener, index: usize, services: &Arc<Services>, budget: &Arc<Budget>) {
    let config = &services.config;
    let is_protected = config.listeners.is_for_brokers(&config.listeners.all[index].name);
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
        let place = match services.doorman.admit(address.ip().to_canonical(), &config.network, is_protected) {
            Ok(place) => place,
            Err(key) => {
                if services.traffic.refused_connection(false) {
                    tracing::warn!("closing the connection from {address}: {key} is reached");
                }
                continue;
            }
        };
        let (services, budget) = (services.clone(), budget.clone());
        connections.spawn(async move {
            welcome::serve(stream, address, &services.config.listeners.all[index], &services, &budget).await;
            drop(place);
        });
    }
}
