//! Whether brokers with these settings would let this one in, found by having it connect to itself in memory.
//!
//! The controller reaches its own broker as it reaches any other, so a broker that fails this is never ready.

use ottla_client::{Mechanism, Rejection, Tls};
use ottla_wire::ids::BrokerId;
use ottla_zk_schema::brokers;
use ottla_zk_schema::session::{Error, Session};
use tokio_rustls::TlsAcceptor;

use super::{Findings, Level};
use crate::config::{Listeners, Route, TlsSettings};

/// More than either side sends before it reads.
const BUFFER_BYTES: usize = 1 << 20;

pub(super) async fn review(
    findings: &mut Findings,
    listeners: &Listeners,
    me: Option<BrokerId>,
    session: Option<&Session>,
) -> Result<(), Error> {
    if let Some(fault) = fault(listeners, &listeners.control_plane).await {
        findings.add(Level::Refused, "security", fault);
    }
    if listeners.inter_broker.listener != listeners.control_plane.listener
        && let Some(fault) = fault(listeners, &listeners.inter_broker).await
    {
        // A broker that is alone has no use for this listener.
        let registered = match session {
            Some(session) => session.children(&brokers::ids()).await?.unwrap_or_default(),
            None => Vec::new(),
        };
        let is_alone = registered.iter().all(|id| me.is_some_and(|me| me.to_string() == *id));
        findings.add(if is_alone { Level::Warning } else { Level::Refused }, "security", fault);
    }
    Ok(())
}

async fn fault(listeners: &Listeners, route: &Route) -> Option<String> {
    let listener = listeners.all.iter().find(|listener| listener.name == route.listener)?;
    let mut cause = None;
    if let Some((client, server)) = route.tls.as_ref().zip(listener.tls.as_ref()) {
        cause = handshake(client, server, &listener.advertised_host()?).await;
    }
    if let Some((login, offered)) = route.sasl.as_ref().zip(listener.sasl.as_ref())
        && login.mechanism == Mechanism::Plain
        && offered.passwords.get(&login.user) != Some(&login.password)
    {
        cause.get_or_insert(format!("its JAAS entry has no user_{} with its own password", login.user));
    }
    cause.map(|cause| format!("brokers could not reach this one on the listener {}: {cause}", listener.name))
}

/// Why it fails, if it does.
async fn handshake(client: &Tls, server: &TlsSettings, host: &str) -> Option<String> {
    let (near, far) = tokio::io::duplex(BUFFER_BYTES);
    let (address, acceptor) = (format!("{host}:0"), TlsAcceptor::from(server.server.clone()));
    match tokio::join!(client.connect(&address, near), acceptor.accept(far)) {
        (_, Err(error)) if Rejection(&error).is_of_certificate() => {
            Some(format!("as a client's, which ssl.client.auth asks for, {}", Rejection(&error)))
        }
        (Err(error), _) | (_, Err(error)) => Some(Rejection(&error).to_string()),
        (Ok(_), Ok(_)) => None,
    }
}
