//! The background threads: one for each log directory, and one that compacts. `moves` has one more.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ottla_server::Live;
use ottla_wire::ids::Timestamp;
use parking_lot::{Condvar, Mutex};

use super::checkpoint::Mark;
use super::error::Reach;
use super::log_dir::LogDir;
use super::{Log, LogError};
use crate::config::StorageSettings;

/// As in Kafka, so that a broker which restarts often, or on a nearly full disk, still makes room.
const FIRST_RETENTION_CHECK: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) enum Chore {
    Flush(Weak<Log>),
    HighWatermarks,
    Checkpoints,
    Retention,
    EmptyTrash,
    SaveRun,
    Compact,
    Move,
}

/// What a thread has to do, and when. It sleeps in between.
#[derive(Debug, Default)]
pub(super) struct Agenda {
    chores: Mutex<BTreeMap<Instant, Vec<Chore>>>,
    changed: Condvar,
    stopped: AtomicBool,
}

impl Agenda {
    pub fn plan(&self, delay: Duration, chore: Chore) {
        // A delay beyond the clock's range is "never".
        if let Some(due) = Instant::now().checked_add(delay) {
            self.chores.lock().entry(due).or_default().push(chore);
            self.changed.notify_one();
        }
    }

    /// Like [`Self::plan`], in place of all that was planned.
    pub fn plan_only(&self, delay: Duration, chore: Chore) {
        self.chores.lock().clear();
        self.plan(delay, chore);
    }

    pub fn stop(&self) {
        let _chores = self.chores.lock();
        self.stopped.store(true, Ordering::Relaxed);
        self.changed.notify_one();
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.load(Ordering::Relaxed)
    }

    pub fn next(&self) -> Option<Vec<Chore>> {
        let mut chores = self.chores.lock();
        while !self.is_stopped() {
            match chores.first_key_value().map(|(&due, _)| due) {
                Some(due) if due <= Instant::now() => return chores.pop_first().map(|(_, chores)| chores),
                Some(due) => drop(self.changed.wait_until(&mut chores, due)),
                None => self.changed.wait(&mut chores),
            }
        }
        None
    }
}

/// An error that took something offline has been reported already, and a closed log is none.
fn note(result: Result<(), LogError>) {
    if let Err(error @ LogError::Io { .. }) = result
        && error.reach() == Reach::Call
    {
        tracing::warn!("{error}; this will be tried again");
    }
}

pub(super) fn run(folder: &LogDir, live: &Live<StorageSettings>) {
    let settings = live.get();
    let plan_again = |chore: Chore| {
        let interval = match chore {
            Chore::HighWatermarks => settings.high_watermark_checkpoint_interval,
            Chore::Checkpoints => settings.recovery_checkpoint_interval,
            Chore::Retention => settings.retention_check_interval,
            Chore::Flush(_) | Chore::EmptyTrash | Chore::SaveRun | Chore::Compact | Chore::Move => return,
        };
        folder.agenda.plan(interval, chore);
    };
    [Chore::HighWatermarks, Chore::Checkpoints].into_iter().for_each(plan_again);
    folder.agenda.plan(settings.retention_check_interval.min(FIRST_RETENTION_CHECK), Chore::Retention);
    let each_log = |act: &dyn Fn(&Log) -> Result<(), LogError>| {
        folder.logs().iter().take_while(|_| !folder.agenda.is_stopped()).for_each(|log| note(act(log)));
    };
    for chore in std::iter::from_fn(|| folder.agenda.next()).flatten() {
        match &chore {
            Chore::Flush(log) => note(log.upgrade().map_or(Ok(()), |log| log.flush())),
            Chore::HighWatermarks => note(folder.checkpoint(&[Mark::HighWatermark])),
            Chore::Checkpoints => {
                each_log(&Log::save_epochs);
                note(folder.checkpoint(&Mark::ALL));
            }
            Chore::Retention => each_log(&|log| log.trim(Timestamp::now(), live.get().producer_expiration)),
            Chore::EmptyTrash => note(folder.empty_trash()),
            Chore::SaveRun => note(folder.save_run()),
            Chore::Compact | Chore::Move => {}
        }
        plan_again(chore);
    }
}

pub(super) fn compact(folders: &[Arc<LogDir>], agenda: &Agenda, settings: &Live<StorageSettings>) {
    agenda.plan(settings.get().cleaner_backoff, Chore::Compact);
    while agenda.next().is_some() {
        let mut worked = false;
        for log in folders.iter().flat_map(|folder| folder.logs()) {
            worked |=
                log.compact(Timestamp::now(), settings.get().cleaner_map_bytes, &|| agenda.is_stopped());
        }
        agenda
            .plan_only(if worked { Duration::ZERO } else { settings.get().cleaner_backoff }, Chore::Compact);
    }
}

pub(super) fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let threads = threads.min(items.len());
    let (queue, done) = (Mutex::new(items.iter().enumerate()), Mutex::new(BTreeMap::new()));
    let worker = || {
        for (index, item) in std::iter::from_fn(|| queue.lock().next()) {
            let result = work(item);
            done.lock().insert(index, result);
        }
    };
    std::thread::scope(|scope| {
        // If no thread can be had, this one does it all.
        (1..threads).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, worker)));
        worker();
    });
    done.into_inner().into_values().collect()
}
