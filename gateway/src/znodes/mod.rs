//! The znodes that ZooKeeper-coordinated consumers, Storm and old tools read. One elected gateway keeps them.

pub(crate) mod plan;
mod publisher;
pub(crate) mod tree;

use anyhow::{Context, Result, bail};
use ottla_server::config::ZookeeperSettings;
use ottla_zk_schema::brokers;
use ottla_zk_schema::ottla::gateway;
use ottla_zk_schema::session::Zookeeper;
pub(crate) use publisher::{Publisher, Standing};

/// Removes the broker ids that gateways have written, and gives them.
pub async fn unpublish(settings: &ZookeeperSettings) -> Result<Vec<i32>> {
    let zookeeper = Zookeeper::connect(settings.ensemble.clone()).await?;
    let session = zookeeper.session().await;
    session.sync().await?;
    if let Some(holder) = session.get(&gateway::publisher()).await? {
        bail!(
            "the gateway at {:.200} would write them again. Stop every gateway first; one that was killed counts until its session expires",
            String::from_utf8_lossy(&holder.data)
        );
    }
    let mut removed = Vec::new();
    for (id, znode) in tree::ids(&session).await?.into_iter().filter(|(_, znode)| plan::is_published(znode)) {
        let deleted = session.delete(&brokers::registration(id), Some(znode.stat.version)).await;
        deleted.with_context(|| format!("after removing {removed:?}"))?;
        removed.push(id.0);
    }
    zookeeper.close().await;
    Ok(removed)
}
