//! Sessions that log in with Kerberos.
//!
//! The library may wait for the KDC inside the session's task, at every reconnect, so each has a thread of its own.

use ottla_kerberos::Login;
use tokio::sync::oneshot;
use zookeeper_client as zk;

use super::{ConnectError, settings};

/// The inner result is the library's.
pub(super) async fn connect(
    login: &Login,
    connector: zk::Connector,
    hosts: &str,
    is_secure: bool,
) -> Result<Result<zk::Client, zk::Error>, ConnectError> {
    let name = |host: &str| host.rsplit_once(':').map_or(host, |(name, _)| name).to_owned();
    login.make_default(hosts.split(',').map(name).collect()).await.map_err(ConnectError::Kerberos)?;
    let mut options = zk::SaslOptions::gssapi().with_username(login.service.clone());
    if let Some(host) = login.host.clone() {
        options = options.with_hostname(host);
    }
    let (connector, hosts, (tell, told)) =
        (connector.with_sasl(options), hosts.to_owned(), oneshot::channel());
    let session = async move {
        let connected = settings::connect(connector, &hosts, is_secure).await;
        let state = connected.as_ref().ok().map(zk::Client::state_watcher);
        drop(tell.send(connected));
        if let Some(state) = state {
            super::ended(state).await;
        }
    };
    let no_thread = |cause: &dyn std::error::Error| ConnectError::NoThread(cause.to_string());
    let run = || tokio::runtime::Builder::new_current_thread().build().map(|it| it.block_on(session));
    std::thread::Builder::new().spawn(run).map_err(|error| no_thread(&error))?;
    told.await.map_err(|error| no_thread(&error))
}
