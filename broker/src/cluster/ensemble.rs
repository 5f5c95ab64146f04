//! Opening the broker's ZooKeeper session.

use std::time::Duration;

use anyhow::{Result, anyhow};
use ottla_zk_schema::session::{Chroot, ConnectError, Settings, Zookeeper};

use crate::config::ZookeeperSettings;

pub async fn connect(settings: &ZookeeperSettings, chroot: Chroot) -> Result<Zookeeper> {
    let ensemble = Settings { chroot, ..settings.ensemble.clone() };
    // The session layer's own limit is the session timeout, and its error says more than ours.
    let patience = settings.connection_timeout + Duration::from_secs(1);
    let connected = tokio::time::timeout(patience, Zookeeper::connect(ensemble)).await;
    Ok(connected.map_err(|_| {
        anyhow!("cannot reach ZooKeeper at {}; check zookeeper.connect", settings.ensemble.connect)
    })??)
}

/// `None` if the chroot is missing.
pub async fn connect_if_exists(settings: &ZookeeperSettings) -> Result<Option<Zookeeper>> {
    match connect(settings, Chroot::MustExist).await {
        Err(error) if matches!(error.downcast_ref(), Some(ConnectError::NoChroot { .. })) => Ok(None),
        other => other.map(Some),
    }
}
