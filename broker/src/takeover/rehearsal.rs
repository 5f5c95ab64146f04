//! What a start finds out by trying, foretold for `--check`.

use std::net::IpAddr;
use std::time::Duration;

use ottla_operations::Address;
use ottla_zk_schema::acls::{CLUSTER, Kind, Operation};
use ottla_zk_schema::session::{Error, Session};
use ottla_zk_schema::{brokers, ottla};
use tokio::net::TcpStream;

use super::own_handshake::own_user;
use super::version::Evidence;
use super::{Findings, Level};
use crate::config::Config;
use crate::log;
use crate::security::{ANONYMOUS, Asker, Policy, read_policy};

const PATIENCE: Duration = Duration::from_secs(3);

pub(super) async fn rehearse(
    findings: &mut Findings,
    config: &Config,
    evidence: &Evidence,
    session: Option<&Session>,
) -> Result<(), Error> {
    let dirs = &config.storage.dirs;
    let is_running = dirs.iter().any(|dir| log::is_locked(dir));

    let unusable: Vec<_> = dirs.iter().filter_map(|dir| log::check_usable(dir).err()).collect();
    let level = if unusable.len() == dirs.len() { Level::Refused } else { Level::Warning };
    findings.add_list(level, "data", "log directories would be offline", &unusable);

    for address in config.listeners.all.iter().map(|listener| &listener.bind).chain(&config.metrics) {
        // The broker that is to be replaced still has its ports.
        let port = if is_running { 0 } else { address.port };
        if let Err(cause) = (Address { port, ..address.clone() }).listen().await {
            findings.add(Level::Refused, "listeners", format!("cannot listen on {address}: {cause}"));
        }
    }

    // A registration that nobody answers for is that of a crashed broker, and a start waits for it to go.
    if let Some((id, registration)) = evidence.me.zip(evidence.registered.as_ref()).filter(|_| !is_running)
        && let Some(endpoint) = registration.endpoints.first()
        && let Ok(Ok(_)) = tokio::time::timeout(PATIENCE, TcpStream::connect(endpoint.address())).await
    {
        let text = format!(
            "broker {id} is running at {endpoint}, but not on these log directories; check broker.id and log.dirs"
        );
        findings.add(Level::Refused, "identity", text);
    }

    if let Some(session) = session {
        for path in [brokers::ids(), ottla::root()] {
            if !session.may_write(&path).await? {
                findings.add(Level::Refused, "zookeeper", Error::Denied(path));
            }
        }
    }
    own_rights(findings, config, session).await
}

/// The controller's requests are judged by the ACLs like any others, its own broker's too.
async fn own_rights(
    findings: &mut Findings,
    config: &Config,
    session: Option<&Session>,
) -> Result<(), Error> {
    let (Some(settings), route) = (&config.authorizer, &config.listeners.inter_broker) else { return Ok(()) };
    let principal = &match (own_user(&config.listeners, route).await, &route.tls) {
        (Some(Ok(user)), _) => format!("User:{user}"),
        (None, None) => ANONYMOUS.into(),
        // A login that fails is a finding already. Each peer's own settings say what it makes of a certificate.
        _ => return Ok(()),
    };
    let policy = match session {
        Some(session) => read_policy(session).await?,
        None => Policy::default(),
    };
    // The address that peers will see is not known, so any that an ACL names will do.
    let named = policy.all().flat_map(|(_, entries)| entries).filter_map(|entry| entry.host.parse().ok());
    let may_act = |address| {
        policy.allows(
            settings,
            Asker { principal, address },
            Operation::ClusterAction,
            Kind::Cluster,
            CLUSTER,
        )
    };
    if !named.chain([IpAddr::from([0; 4])]).any(may_act) {
        let text = format!(
            "brokers know each other as {principal}; add it to super.users, or allow it ClusterAction"
        );
        findings.add(Level::Refused, "security", text);
    }
    Ok(())
}
