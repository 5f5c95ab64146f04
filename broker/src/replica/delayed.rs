//! Delayed fetches: those that wait for something to read.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Wakes one reader of many partitions, and tells it which of them to look at.
#[derive(Default)]
pub struct Alarm {
    notify: Notify,
    rung: Mutex<Vec<usize>>,
}

impl Alarm {
    pub async fn rings(&self) {
        self.notify.notified().await;
    }

    /// Counts as a ring for the slot, and wakes nobody.
    pub fn mark(&self, slot: usize) {
        self.rung.lock().push(slot);
    }

    /// The slots for which it has rung since the last call.
    pub fn take_rung(&self) -> Vec<usize> {
        std::mem::take(&mut self.rung.lock())
    }
}

/// Those of one partition, each with the reader's own number for it. Each is woken once.
#[derive(Default)]
pub(super) struct DelayedFetches(Vec<(Weak<Alarm>, usize)>);

impl DelayedFetches {
    pub fn add(&mut self, alarm: &Arc<Alarm>, slot: usize) {
        if self.0.len() == self.0.capacity() {
            // On an idle partition nothing else clears out the fetches that gave up.
            self.0.retain(|(other, _)| other.strong_count() > 0 && other.as_ptr() != Arc::as_ptr(alarm));
        }
        self.0.push((Arc::downgrade(alarm), slot));
    }

    pub fn wake(&mut self) {
        for (alarm, slot) in self.0.drain(..).filter_map(|(alarm, slot)| Some((alarm.upgrade()?, slot))) {
            alarm.mark(slot);
            alarm.notify.notify_one();
        }
    }
}
