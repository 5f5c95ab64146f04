//! Where a group's task should look next. Prompts for one partition merge, so it cannot outgrow the group.

use std::collections::{BTreeMap, BTreeSet};

use ottla_wire::ids::{Offset, TopicPartition};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::stores::zookeeper::Change;

#[derive(Debug, Default)]
pub(super) struct Mail {
    /// When the first of it came.
    pub since: Option<Instant>,
    pub everything: bool,
    pub members: bool,
    pub znodes: BTreeSet<TopicPartition>,
    /// What the offsets topic has just been given.
    pub commits: BTreeMap<TopicPartition, Option<Offset>>,
}

impl Mail {
    fn has_commit(&self) -> bool {
        !self.znodes.is_empty() || !self.commits.is_empty()
    }
}

#[derive(Default)]
pub(super) struct Inbox {
    mail: Mutex<Mail>,
    arrived: Notify,
    committed: Notify,
}

impl Inbox {
    pub fn post(&self, write: impl FnOnce(&mut Mail)) {
        let mut mail = self.mail.lock();
        mail.since.get_or_insert_with(Instant::now);
        write(&mut mail);
        self.arrived.notify_one();
        if mail.has_commit() {
            self.committed.notify_one();
        }
    }

    pub fn tell(&self, change: Change) {
        self.post(|mail| match change {
            Change::Offset(id) => drop(mail.znodes.insert(id)),
            Change::Members => mail.members = true,
            Change::Other => mail.everything = true,
        });
    }

    /// Waits until it holds news of a commit, and leaves that there.
    pub async fn commit(&self) {
        while !self.mail.lock().has_commit() {
            self.committed.notified().await;
        }
    }

    pub async fn arrival(&self) {
        self.arrived.notified().await;
    }

    pub fn take(&self) -> Mail {
        std::mem::take(&mut self.mail.lock())
    }
}
