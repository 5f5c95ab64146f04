//! Retention before the start, on a disk so full that the start would fail.

use std::collections::BTreeSet;

use anyhow::Result;
use ottla_wire::ids::{BrokerId, Timestamp};
use ottla_wire::version::ClusterVersion;
use ottla_zk_schema::session::Session;
use ottla_zk_schema::topics;
use tokio::task::spawn_blocking;

use crate::cluster::LiveSettings;
use crate::config::Config;
use crate::log::FullDisk;

/// The log directories must be locked, known to be this broker's, and not loaded yet.
pub async fn make_room(
    config: &Config,
    me: BrokerId,
    version: ClusterVersion,
    session: &Session,
) -> Result<()> {
    for dir in config.storage.dirs.clone() {
        let Some(disk) = spawn_blocking(move || FullDisk::at(&dir)).await? else { continue };
        // A topic that ZooKeeper does not know has no retention, and not the default one.
        let known: BTreeSet<_> = session.children(&topics::all()).await?.into_iter().flatten().collect();
        let settings = LiveSettings::new(me, config.topic_defaults.clone());
        settings.load_defaults(session).await?;
        settings
            .load(session, disk.topics().into_iter().filter(|topic| known.contains(topic.as_str())))
            .await?;
        spawn_blocking(move || disk.free_expired(|topic| settings.of(topic), version, Timestamp::now()))
            .await?;
    }
    Ok(())
}
