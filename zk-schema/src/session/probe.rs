//! Whether the whole ensemble is ZooKeeper 3.6 or later.
//!
//! A 3.4 server drops the connection on a request that it does not know, so throw-away sessions ask. During a
//! rolling upgrade one server does not speak for the others: a write goes to the leader, and then to them all.

use std::time::Duration;

use futures::future::join_all;
use zookeeper_client as zk;

use super::Settings;

/// For a server that takes the connection and then says nothing.
const PATIENCE: Duration = Duration::from_secs(2);

/// A server that is down has no say. Any other failure counts as "old", whose ways work on every server.
pub(super) async fn is_modern(settings: &Settings) -> bool {
    let ask = async |host: &str| {
        let one = Settings { connect: host.into(), ..settings.clone() };
        let opening = one.open_with(zk::Client::connector().with_fail_eagerly());
        let client = tokio::time::timeout(PATIENCE, opening).await.ok()?.ok()?;
        Some(has_multi_read(&client).await && leader_takes_creates(&client).await)
    };
    let hosts = settings.hosts();
    let answers: Vec<_> = join_all(hosts.split(',').map(ask)).await.into_iter().flatten().collect();
    !answers.is_empty() && !answers.contains(&false)
}

async fn has_multi_read(client: &zk::Client) -> bool {
    let mut reader = client.new_multi_reader();
    reader.add_get_data("/").is_ok() && reader.commit().await.is_ok()
}

/// Changes nothing: the check is made to fail, which a leader finds only if it can read the create.
async fn leader_takes_creates(client: &zk::Client) -> bool {
    let options = zk::CreateMode::Ephemeral.with_acls(zk::Acls::anyone_all());
    let Ok(mut multi) = client.new_check_writer("/", Some(i32::MAX)) else { return false };
    multi.add_create("/zookeeper", &[], &options).is_ok()
        && matches!(
            multi.commit().await,
            Err(zk::CheckWriteError::CheckFailed { source: zk::Error::BadVersion | zk::Error::NoAuth })
        )
}
