//! Whether brokers with these settings would let this one in, found by having it connect to itself in memory.
//!
//! The controller reaches its own broker as it reaches any other, so a broker that fails this is never ready.

use ottla_client::Mechanism;
use ottla_wire::ids::BrokerId;
use ottla_zk_schema::brokers;
use ottla_zk_schema::session::{Error, Session};

use super::{Findings, Level};
use crate::config::{Listeners, Route};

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
    let listener = listeners.named(&route.listener)?;
    let mut cause = None;
    if let Some((client, server)) = route.tls.as_ref().zip(listener.tls.as_ref()) {
        cause = server.admits(&client.get(), &listener.advertised_host()?).await.err();
    }
    if let Some((login, offered)) = route.sasl.as_ref().zip(listener.sasl.as_ref())
        && login.mechanism == Mechanism::Plain
        && offered.passwords.get(&login.user) != Some(&login.password)
    {
        cause.get_or_insert(format!("its JAAS entry has no user_{} with its own password", login.user));
    }
    cause.map(|cause| format!("brokers could not reach this one on the listener {}: {cause}", listener.name))
}
