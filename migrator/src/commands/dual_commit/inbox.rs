//! Where a group's task should look next. Prompts for one partition merge, so it cannot outgrow the group.

use std::collections::{BTreeMap, BTreeSet};

use ottla_wire::ids::{Offset, TopicPartition};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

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

#[derive(Default)]
pub(super) struct Inbox {
    mail: Mutex<Mail>,
    arrived: Notify,
}

impl Inbox {
    pub fn post(&self, write: impl FnOnce(&mut Mail)) {
        let mut mail = self.mail.lock();
        mail.since.get_or_insert_with(Instant::now);
        write(&mut mail);
        self.arrived.notify_one();
    }

    pub async fn arrival(&self) {
        self.arrived.notified().await;
    }

    pub fn take(&self) -> Mail {
        std::mem::take(&mut self.mail.lock())
    }
}
