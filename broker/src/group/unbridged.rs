//! Noticing a new consumer that joins a group which old consumers are reading, with no bridge between.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ottla_zk_schema::consumers::Group;
use ottla_zk_schema::ottla::bridge;
use ottla_zk_schema::session::{Error, Session, Zookeeper};
use parking_lot::Mutex;
use tokio::sync::Notify;

/// Groups that wait to be looked at. Any more go unchecked, as they do while ZooKeeper is away.
const MAX_WAITING: usize = 10_000;
/// So that the members of a group which start together cost one look and one warning.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Lookout {
    waiting: Mutex<BTreeSet<String>>,
    filled: Notify,
    pub clashes: AtomicU64,
}

impl Lookout {
    /// The join itself does not wait for ZooKeeper.
    pub fn joined(&self, group: &str) {
        let mut waiting = self.waiting.lock();
        if waiting.len() < MAX_WAITING && waiting.insert(group.into()) {
            self.filled.notify_one();
        }
    }

    pub async fn run(&self, zookeeper: &Zookeeper) {
        loop {
            self.filled.notified().await;
            let session = zookeeper.session().await;
            let groups = std::mem::take(&mut *self.waiting.lock());
            for group in groups {
                if has_unbridged_owners(&session, &group).await == Ok(true) {
                    self.clashes.fetch_add(1, Ordering::Relaxed);
                    tracing::warn!(
                        "a consumer has joined group {group:?} while old consumers own its partitions in ZooKeeper, so both \
                         will read every record; stop the new ones, run `ottla-migrator bridge`, and start them again"
                    );
                }
            }
            tokio::time::sleep(PAUSE).await;
        }
    }
}

async fn has_unbridged_owners(session: &Session, group: &str) -> Result<bool, Error> {
    let (Ok(owners), Ok(bridge)) = (Group::new(group).map(|group| group.owners()), bridge::path(group))
    else {
        return Ok(false);
    };
    // A holder's bridge is not this coordinator's, and is a bridge all the same.
    if session.stat(&bridge).await?.is_some() {
        return Ok(false);
    }
    let topics: Vec<_> = session
        .children(&owners)
        .await?
        .iter()
        .flatten()
        .filter_map(|name| owners.child(name).ok())
        .collect();
    Ok(session.stat_all(&topics).await.into_iter().flatten().flatten().any(|stat| stat.children > 0))
}
