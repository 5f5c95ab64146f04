//! The sequential znodes by which Kafka says that something has changed.

use std::collections::BTreeSet;
use std::time::Duration;

use ottla_wire::ids::{BrokerId, Timestamp};
use ottla_zk_schema::configs::{self, Entity};
use ottla_zk_schema::session::{Error, Mode, Session, Write, Zookeeper};
use ottla_zk_schema::{ZnodePath, disk_events};

use super::Watches;
use super::znodes::{self, RETRY_PAUSE};

/// Kafka keeps a notice for this long, so that every broker can see it.
const LIFE: Duration = Duration::from_secs(15 * 60);

/// For ever: runs `reload` in each session, and again after any notice under `parents`.
pub async fn follow<F: Future<Output = Result<(), Error>>>(
    zookeeper: &Zookeeper,
    parents: &[ZnodePath],
    reload: impl Fn(Session) -> F,
) {
    loop {
        let session = zookeeper.session().await;
        let Err(error) = follow_in(&session, parents, &reload).await;
        tracing::warn!("cannot follow changes to users and ACLs for now: {error}");
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

async fn follow_in<F: Future<Output = Result<(), Error>>>(
    session: &Session,
    parents: &[ZnodePath],
    reload: &impl Fn(Session) -> F,
) -> Result<std::convert::Infallible, Error> {
    let mut watches = Watches::default();
    loop {
        let mut notices = Vec::new();
        for parent in parents {
            let names = watches.children(session, parent).await?;
            notices.extend(names.iter().filter_map(|name| parent.child(name).ok()));
        }
        reload(session.clone()).await?;
        delete_expired(session, notices).await;
        watches.fired().await;
    }
}

/// What becomes of old notices. One reader in each broker is enough to delete them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Expired {
    Delete,
    Leave,
}

/// For ever: gives `reload` the entities that new notices under `/config/changes` name. After a gap, or a
/// notice that cannot be read, it gives `None`, as anything may have changed.
pub async fn follow_configs<F: Future<Output = Result<(), Error>>>(
    zookeeper: &Zookeeper,
    expired: Expired,
    reload: impl Fn(Session, Option<Vec<Entity>>) -> F,
) {
    loop {
        let Err(error) = follow_configs_in(&zookeeper.session().await, expired, &reload).await;
        tracing::warn!("cannot follow changes to settings for now: {error}");
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

async fn follow_configs_in<F: Future<Output = Result<(), Error>>>(
    session: &Session,
    expired: Expired,
    reload: &impl Fn(Session, Option<Vec<Entity>>) -> F,
) -> Result<std::convert::Infallible, Error> {
    let mut seen: Option<BTreeSet<ZnodePath>> = None;
    loop {
        let (names, changed) = session.watch_children(&configs::changes()).await?;
        let paths: BTreeSet<_> =
            names.iter().flatten().filter_map(|name| configs::changes().child(name).ok()).collect();
        let entities = match &seen {
            Some(seen) => {
                let fresh: Vec<_> = paths.difference(seen).cloned().collect();
                let notices = znodes::read_all(session, &fresh, Entity::decode_change).await?;
                notices.into_iter().map(|notice| Some(notice.ok()??.0)).collect()
            }
            None => None,
        };
        reload(session.clone(), entities).await?;
        if expired == Expired::Delete {
            delete_expired(session, paths.iter().cloned().collect()).await;
        }
        seen = Some(paths);
        changed.await;
    }
}

/// Every broker tries, so most of these find the notice gone.
pub async fn delete_expired(session: &Session, notices: Vec<ZnodePath>) {
    let cutoff = Timestamp(Timestamp::now().0 - LIFE.as_millis() as i64);
    let stats = session.stat_all(&notices).await;
    let expired =
        notices.into_iter().zip(stats).filter(|(_, stat)| matches!(stat, Ok(Some(s)) if s.mtime < cutoff));
    let deletes: Vec<_> = expired.map(|(path, _)| Write::Delete { path, version: None }).collect();
    session.write_all(&deletes, None).await;
}

/// Tells the controller that some of a broker's logs are offline.
pub async fn report_offline_logs(session: &Session, broker: BrokerId) -> Result<(), Error> {
    let event = disk_events::encode(broker);
    match session.create(&disk_events::new_event(&disk_events::all()), &event, Mode::Sequential).await {
        Err(Error::NoNode(_)) => {
            let ours = disk_events::new_event(&disk_events::ours());
            session.create_with_parents(&ours, &event, Mode::Sequential).await.map(drop)
        }
        created => created.map(drop),
    }
}
