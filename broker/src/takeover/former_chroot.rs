//! A chroot that Ottla 0.1.0 read as UTF-8, where Kafka reads Latin-1.

use anyhow::Result;
use ottla_zk_schema::ottla;

use super::{Findings, Level};
use crate::cluster::connect_if_exists;
use crate::config::ZookeeperSettings;

/// Refuses to leave a cluster that was made under the other reading.
pub(super) async fn review(findings: &mut Findings, settings: &ZookeeperSettings) -> Result<()> {
    let Some((connect, choice)) = &settings.former_reading else { return Ok(()) };
    let mut former = settings.clone();
    former.ensemble.connect = connect.clone();
    let Some(zookeeper) = connect_if_exists(&former).await? else { return Ok(()) };
    let ours = zookeeper.session().await.stat(&ottla::root()).await;
    zookeeper.close().await;
    if ours?.is_some() {
        findings.add(Level::Refused, "zookeeper", format_args!("{connect} holds a cluster, {choice}"));
    }
    Ok(())
}
