//! The broker's sockets, and the addresses that it advertises for them.

use std::sync::Arc;

use futures::future::join_all;
use ottla_server::{Acceptor, BindError, Port, Service};
use ottla_zk_schema::brokers::Endpoint;
use tokio::net::TcpListener;

use crate::config::{Listener, Listeners};

/// The broker's sockets, each with the address that it advertises, if any.
pub struct Bound(Vec<(TcpListener, Option<Endpoint>)>);

impl Bound {
    pub async fn bind(listeners: &[Listener]) -> Result<Self, BindError> {
        let mut bound = Vec::new();
        for listener @ Listener { name, bind, advertised, protocol, .. } in listeners {
            let (socket, local) = ottla_server::bind(bind).await?;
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
    pub async fn serve<H: Service>(self, listeners: Listeners, acceptor: Acceptor, handler: Arc<H>) {
        let accepting = self.0.into_iter().zip(&listeners.all).map(|((socket, _), listener)| {
            let Listener { name, tls, sasl, .. } = listener.clone();
            let port = Port { is_protected: listeners.is_for_brokers(&name), name, tls, sasl };
            acceptor.clone().serve(socket, port, handler.clone())
        });
        join_all(accepting).await;
    }
}
