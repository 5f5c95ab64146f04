//! Two watches for all groups, where there are many and ZooKeeper is 3.6 or later.
//!
//! They cost no memory for each znode, and tell of a commit before its group has had its first turn.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ottla_zk_schema::ottla::migration;
use ottla_zk_schema::session::TreeWatch;
use ottla_zk_schema::{ZnodePath, consumers};
use parking_lot::Mutex;
use tokio::sync::SetOnce;

use super::inbox::Inbox;
use crate::stores::zookeeper::{Change, Layout};
use crate::stores::{Stores, Target};

/// Fewer groups watch their own znodes, and so hear nothing of the groups that are not selected.
const MANY_GROUPS: usize = 500;
/// While there are no watches, every group is read this often.
const POLL_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Feed {
    /// By their names in ZooKeeper.
    groups: Mutex<HashMap<String, (Layout, Arc<Inbox>)>>,
    /// Decided by the first listing of the groups.
    is_used: SetOnce<bool>,
}

impl Feed {
    /// To be called before the groups are listed, which takes a while.
    pub async fn open(stores: &Stores) -> Option<TreeWatch> {
        let all = stores.session().await.ok()?.stat(&consumers::all()).await.ok()??;
        (all.children as usize >= MANY_GROUPS).then_some(())?;
        watch(stores).await
    }

    pub fn unused() -> Self {
        Self { is_used: SetOnce::new_with(Some(false)), ..Self::default() }
    }

    pub fn add(&self, target: &Target, inbox: &Arc<Inbox>) {
        if self.is_used.get() != Some(&false)
            && target.settings.zookeeper_path.is_none()
            && let Ok(layout) = Layout::new(&target.name, &target.declared)
            && layout.registry().is_some()
        {
            self.groups.lock().insert(target.name.clone(), (layout, inbox.clone()));
        }
    }

    pub fn remove(&self, name: &str) {
        self.groups.lock().remove(name);
    }

    /// To be called once every group of a listing has been added.
    pub fn listed(&self) {
        _ = self.is_used.set(self.groups.lock().len() >= MANY_GROUPS);
    }

    pub async fn serves(&self, name: &str, inbox: &Arc<Inbox>) -> bool {
        *self.is_used.wait().await
            && self.groups.lock().get(name).is_some_and(|(_, it)| Arc::ptr_eq(it, inbox))
    }

    /// Ends if the groups turn out to be few.
    pub async fn follow(&self, stores: &Stores, mut changes: Option<TreeWatch>) {
        while *self.is_used.wait().await {
            if let Some(changes) = &mut changes {
                while let Some(path) = changes.next().await {
                    self.prompt(&path);
                }
            }
            changes = watch(stores).await;
            self.groups.lock().values().for_each(|(_, inbox)| inbox.tell(Change::Other));
            if changes.is_none() {
                tracing::warn!(
                    "cannot watch /consumers; reading every group each {POLL_INTERVAL:?} meanwhile"
                );
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }
    }

    fn prompt(&self, path: &ZnodePath) -> Option<()> {
        let is_record = path.parent() == Some(migration::all());
        let name = match is_record {
            true => path.name(),
            false => path.as_str().strip_prefix(consumers::all().as_str())?.split('/').nth(1)?,
        };
        let groups = self.groups.lock();
        let (layout, inbox) = groups.get(name)?;
        inbox.tell(if is_record { Change::Other } else { Change::at(path, layout)? });
        Some(())
    }
}

async fn watch(stores: &Stores) -> Option<TreeWatch> {
    stores.zookeeper.session().await.watch_trees(&[consumers::all(), migration::all()]).await
}
