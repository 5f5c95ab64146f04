//! Whether brokers with these settings would let this one in, found by having it connect to itself in memory.
//!
//! The controller reaches its own broker as it reaches any other, so a broker that fails this is never ready.

use ottla_client::{Credential, Next, Sasl};
use ottla_wire::ids::BrokerId;
use ottla_zk_schema::brokers;
use ottla_zk_schema::session::{Error, Session};

use super::{Findings, Level};
use crate::config::{Listeners, Route, SaslSettings};
use crate::security::{Exchange, Step, Users};

pub(super) async fn review(
    findings: &mut Findings,
    listeners: &Listeners,
    me: Option<BrokerId>,
    session: Option<&Session>,
) -> Result<(), Error> {
    for (name, offered) in listeners.all.iter().filter_map(|it| Some((&it.name, it.sasl.as_ref()?))) {
        if let Some((identity, _)) = offered.kerberos.as_deref()
            && let Err(cause) = identity.check_key().await
        {
            findings.add(
                Level::Refused,
                "security",
                format!("no Kerberos ticket would pass on {name}: {cause}"),
            );
            return Ok(());
        }
        // The key server may be back in a moment, and other clients need not wait for it.
        if let Some(tokens) = &offered.tokens
            && let Err(cause) = tokens.check_keys().await
        {
            findings.add(Level::Warning, "security", format!("no token passes on {name} for now: {cause}"));
        }
    }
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
    if cause.is_none() {
        cause = own_user(listeners, route).await.and_then(Result::err);
    }
    cause.map(|cause| format!("brokers could not reach this one on the listener {}: {cause}", listener.name))
}

/// As whom this broker is known there, if it logs in.
pub(super) async fn own_user(listeners: &Listeners, route: &Route) -> Option<Result<String, String>> {
    let listener = listeners.named(&route.listener)?;
    let (login, offered) = route.sasl.as_ref().zip(listener.sasl.as_ref())?;
    Some(match &login.credential {
        // SCRAM's credentials are in ZooKeeper, and may be made later.
        Credential::Password { user, password }
            if login.mechanism.hash().is_some() || offered.passwords.get(user) == Some(password) =>
        {
            Ok(user.clone())
        }
        Credential::Password { user, .. } => {
            Err(format!("its JAAS entry has no user_{user} with its own password"))
        }
        _ => log_in(login, offered, &listener.advertised_host()?).await,
    })
}

async fn log_in(login: &Sasl, offered: &SaslSettings, host: &str) -> Result<String, String> {
    let (mut steps, mut token) = login.begin(host).await.map_err(|error| error.to_string())?;
    let (mut exchange, users) = (Exchange::Chosen(login.mechanism), Users::default());
    loop {
        let challenge;
        (exchange, challenge) = match exchange.step(&token, offered, &users).await.map_err(|it| it.cause)? {
            Step::Challenge(next, challenge) => (next, challenge),
            Step::Welcome(welcome) => return Ok(welcome.user),
        };
        token = match steps.next(&challenge).map_err(|error| error.to_string())? {
            Next::Token(token) | Next::Last(token) => token,
            Next::Done => Vec::new(),
        };
    }
}
