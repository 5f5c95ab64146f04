//! Every connection from this broker to another is made here, so that each is secured alike.

use ottla_client::{ClientError, Connection, ConnectionOptions};

use super::BrokerInfo;
use crate::config::{Listeners, Route};

#[derive(Debug, thiserror::Error)]
pub enum DialError {
    #[error("it has no listener named {0}")]
    NoListener(String),
    #[error(transparent)]
    Client(#[from] ClientError),
}

#[derive(Clone, Debug)]
pub struct Dialer {
    inter_broker: Route,
    control_plane: Route,
}

impl Dialer {
    pub fn new(listeners: &Listeners) -> Self {
        Self { inter_broker: listeners.inter_broker.clone(), control_plane: listeners.control_plane.clone() }
    }

    /// The name of the listener on which brokers reach each other.
    pub fn listener(&self) -> &str {
        &self.inter_broker.listener
    }

    /// The listener's TLS and SASL take the place of any in `options`.
    pub async fn dial(
        &self,
        broker: &BrokerInfo,
        options: ConnectionOptions,
    ) -> Result<Connection, DialError> {
        open(&self.inter_broker, broker, options).await
    }

    /// Like [`Self::dial`], for traffic with the controller, which may have a listener of their own.
    pub async fn dial_as_controller(
        &self,
        broker: &BrokerInfo,
        options: ConnectionOptions,
    ) -> Result<Connection, DialError> {
        open(&self.control_plane, broker, options).await
    }
}

async fn open(
    route: &Route,
    broker: &BrokerInfo,
    options: ConnectionOptions,
) -> Result<Connection, DialError> {
    let Route { listener, tls, sasl } = route.clone();
    let tls = tls.map(|tls| ottla_client::Tls::clone(&tls.get()));
    let endpoint = broker.endpoint(&listener).ok_or(DialError::NoListener(listener))?;
    Ok(Connection::open(&endpoint.address(), &ConnectionOptions { tls, sasl, ..options }).await?)
}
