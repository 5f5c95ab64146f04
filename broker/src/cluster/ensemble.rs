//! Opening the broker's ZooKeeper session.

use std::time::Duration;

use anyhow::{Result, anyhow};
use ottla_zk_schema::session::{Chroot, ConnectError, Settings, Zookeeper};
use tokio::time::Instant;

use super::znodes::RETRY_PAUSE;
use crate::config::ZookeeperSettings;

pub async fn connect(settings: &ZookeeperSettings, chroot: Chroot) -> Result<Zookeeper> {
    let ensemble = Settings { chroot, ..settings.ensemble.clone() };
    let deadline = Instant::now() + settings.connection_timeout;
    // One attempt lasts for the session timeout, and its error says more than ours.
    let attempts = async {
        loop {
            match Zookeeper::connect(ensemble.clone()).await {
                Err(error) if error.may_pass() && Instant::now() + RETRY_PAUSE < deadline => {
                    tracing::warn!("{error}; trying again");
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                other => return other,
            }
        }
    };
    let connected = tokio::time::timeout_at(deadline + Duration::from_secs(1), attempts).await;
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
