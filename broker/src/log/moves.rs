//! Moving logs between log directories, one at a time, while they are written and read.
//!
//! As in Kafka, the copy is made in a folder that ends in `-future`, which is also the only record that a move
//! was asked for. When it has caught up it takes the partition's name, and then the old folder is deleted.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kafka_protocol::ResponseError;
use ottla_wire::ids::TopicPartition;
use ottla_wire::since;
use parking_lot::Mutex;
use tracing::{error, info, warn};

use super::checkpoint::Mark;
use super::copy::{Copy, Progress};
use super::error::Doing;
use super::log_dir::{FUTURE_SUFFIX, LogDir, STRAY_SUFFIX, TRASH_SUFFIX};
use super::scheduler::{Agenda, Chore};
use super::{Log, LogError, files};
use crate::rate::Throttle;

/// In the new folder from when it is whole until the old one is gone. It says which to keep after a crash.
const ARRIVAL_FILE: &str = "ottla-arrival.json";
/// A round of copying that has no more than this to do has caught up.
const CAUGHT_UP_BYTES: u64 = 256 << 10;
/// Rounds that try for that while the log's syncs wait, and so with no throttle.
const LAST_ROUNDS: usize = 4;
/// The name of a future folder holds the partition's, a dot, 32 digits and the suffix.
const LONGEST_PARTITION_NAME: usize = 255 - 33 - FUTURE_SUFFIX.len();

#[derive(Debug, thiserror::Error)]
pub enum MoveError {
    #[error("that is not one of log.dirs")]
    NoSuchDir,
    #[error("this broker has no replica of it")]
    NoReplica,
    #[error("its topic's name is too long")]
    LongName,
    #[error(
        "Kafka before {} could not start beside the copy; raise inter.broker.protocol.version first",
        since::FUTURE_DIRECTORIES
    )]
    OldCluster,
    #[error("it has {size} bytes, and that disk has room for {free}")]
    NoRoom { size: u64, free: u64 },
    #[error(transparent)]
    Log(#[from] LogError),
}

impl MoveError {
    pub fn code(&self) -> ResponseError {
        match self {
            Self::NoSuchDir => ResponseError::LogDirNotFound,
            Self::NoReplica => ResponseError::ReplicaNotAvailable,
            Self::LongName => ResponseError::InvalidTopicException,
            Self::OldCluster => ResponseError::UnsupportedVersion,
            Self::NoRoom { .. } | Self::Log(_) => ResponseError::KafkaStorageError,
        }
    }
}

#[derive(Debug)]
pub struct MoveReport {
    pub partition: TopicPartition,
    pub bytes_copied: u64,
    pub bytes_left: u64,
    /// Counted from the start of the segment that is being copied.
    pub offsets_left: i64,
}

struct Move {
    log: Arc<Log>,
    to: Arc<LogDir>,
    future: PathBuf,
    progress: Progress,
    is_cancelled: AtomicBool,
}

#[derive(Default)]
pub(super) struct Placing {
    /// Where to make the logs that were asked to move before this broker had them.
    pub preferred: BTreeMap<TopicPartition, Arc<LogDir>>,
}

#[derive(Default)]
pub(super) struct Moves {
    /// Held while a log is made, deleted or put in another folder, and while a move is begun or cancelled.
    /// It comes after a log's `files` and before its `state`.
    pub placing: Mutex<Placing>,
    pub throttle: Throttle,
    pub agenda: Agenda,
    pending: Mutex<BTreeMap<TopicPartition, Arc<Move>>>,
}

/// Of two folders of one partition, the one that a move had just left.
pub(super) fn left_behind<'a>(one: &'a Path, other: &'a Path) -> Option<&'a Path> {
    match [one, other].map(|dir| dir.join(ARRIVAL_FILE).exists()) {
        [true, false] => Some(other),
        [false, true] => Some(one),
        _ => None,
    }
}

impl Moves {
    /// Starts again the moves that the last run left, Kafka's or ours. What they had copied cannot be trusted.
    pub fn take_up(&self, folders: &[Arc<LogDir>]) {
        if folders.iter().all(|folder| folder.check().is_ok()) {
            for log in folders.iter().flat_map(|folder| folder.logs()) {
                let marker = log.state.lock().dir.join(ARRIVAL_FILE);
                // The old folder's renaming must be on its disk first.
                let forget = || {
                    folders
                        .iter()
                        .try_for_each(|it| files::sync(&it.path))
                        .and_then(|()| files::remove(&marker))
                };
                marker.exists().then(forget).and_then(Result::err).inspect(|error| warn!("{error}"));
            }
        }
        for folder in folders {
            for name in folder.guarded(|| files::names_in(&folder.path)).unwrap_or_default() {
                let named = name
                    .strip_suffix(FUTURE_SUFFIX)
                    .and_then(|rest| files::parse_partition(rest.rsplit_once('.')?.0));
                let Some(partition) = named else { continue };
                let (log, future) =
                    (folders.iter().find_map(|it| it.get(&partition)?.ok()), folder.path.join(&name));
                if let Err(error) = self.take_up_one(log, folder, &partition, &future) {
                    warn!("the move of {partition} to {} is given up: {error}", folder.path.display());
                }
            }
        }
    }

    fn take_up_one(
        &self,
        log: Option<Arc<Log>>,
        to: &Arc<LogDir>,
        partition: &TopicPartition,
        future: &Path,
    ) -> Result<(), MoveError> {
        let Some(log) = log else {
            // With the original gone, what Kafka had copied may be all that is left.
            let has_records = files::names_in(future)?.iter().any(|name| name.ends_with(".log"));
            to.put_away(future, partition, if has_records { STRAY_SUFFIX } else { TRASH_SUFFIX })?;
            return Err(MoveError::NoReplica);
        };
        to.put_away(future, partition, TRASH_SUFFIX)?;
        // Now, or it would count against the room that the new copy needs.
        to.empty_trash()?;
        self.begin(log, to)
    }

    /// The caller holds `placing`, unless no thread runs yet.
    pub fn begin(&self, log: Arc<Log>, to: &Arc<LogDir>) -> Result<(), MoveError> {
        let partition = log.partition().clone();
        if self.pending.lock().get(&partition).is_some_and(|it| Arc::ptr_eq(&it.to, to)) {
            return Ok(());
        } else if log.folder().is_some_and(|from| Arc::ptr_eq(&from, to)) {
            self.cancel(&partition);
            return Ok(());
        } else if partition.to_string().len() > LONGEST_PARTITION_NAME {
            return Err(MoveError::LongName);
        } else if log.state.lock().version.protocol < since::FUTURE_DIRECTORIES {
            return Err(MoveError::OldCluster);
        }
        check_room(&log, to)?;
        self.cancel(&partition);
        let future = to.unique_path(&partition, FUTURE_SUFFIX);
        fs::create_dir(&future).doing("create", &future)?;
        info!("{partition}: moving it to {}", to.path.display());
        let (progress, is_cancelled) = Default::default();
        self.pending
            .lock()
            .insert(partition, Arc::new(Move { log, to: to.clone(), future, progress, is_cancelled }));
        Ok(())
    }

    /// The caller holds `placing`.
    pub fn cancel(&self, partition: &TopicPartition) {
        let Some(it) = self.pending.lock().remove(partition) else { return };
        it.is_cancelled.store(true, Ordering::SeqCst);
        if let Err(error) = it.to.put_away(&it.future, partition, TRASH_SUFFIX) {
            warn!("{error}");
        }
    }

    pub fn wake(&self) {
        self.agenda.plan(Duration::ZERO, Chore::Move);
    }

    pub fn reports(&self, is_wanted: impl Fn(&Arc<LogDir>) -> bool) -> Vec<MoveReport> {
        let wanted: Vec<_> = self.pending.lock().values().filter(|it| is_wanted(&it.to)).cloned().collect();
        let report = |it: Arc<Move>| {
            let bytes_copied = it.progress.bytes.load(Ordering::Relaxed);
            let (reached, offsets) = (it.progress.reached.load(Ordering::Relaxed), it.log.offsets());
            MoveReport {
                partition: it.log.partition().clone(),
                bytes_copied,
                bytes_left: it.log.size().saturating_sub(bytes_copied),
                offsets_left: (offsets.end.0 - reached.max(offsets.start.0)).max(0),
            }
        };
        wanted.into_iter().map(report).collect()
    }

    /// The thread that moves.
    pub fn run(&self) {
        let first = || self.pending.lock().values().next().cloned().filter(|_| !self.agenda.is_stopped());
        while self.agenda.next().is_some() {
            for it in std::iter::from_fn(first) {
                it.log.moves.fetch_add(1, Ordering::SeqCst);
                let outcome = self.carry_out(&it);
                it.to.expect(None);
                it.log.moves.fetch_add(1, Ordering::SeqCst);
                let (_placing, partition) = (self.placing.lock(), it.log.partition());
                match outcome {
                    Ok(()) => info!("{partition}: moved to {}", it.to.path.display()),
                    Err(_) if self.check(&it).is_err() => {}
                    Err(error) => {
                        error!(
                            "{partition} stays where it is, as it cannot be moved to {}: {error}",
                            it.to.path.display()
                        );
                        self.cancel(partition);
                    }
                }
            }
        }
    }

    fn check(&self, it: &Move) -> Result<(), LogError> {
        if self.agenda.is_stopped() || it.is_cancelled.load(Ordering::SeqCst) {
            Err(LogError::Closed)
        } else {
            Ok(())
        }
    }

    /// Waits for the throttle, after so many bytes.
    fn pace(&self, it: &Move, bytes: usize) -> Result<(), LogError> {
        self.throttle.charge(bytes, 0);
        while self.check(it).map(|()| self.throttle.balance())? <= 0.0 {
            std::thread::sleep(self.throttle.hold());
        }
        it.to.check()
    }

    fn carry_out(&self, it: &Move) -> Result<(), MoveError> {
        let (log, partition) = (&it.log, it.log.partition());
        // Earlier moves may have taken it.
        check_room(log, &it.to)?;
        files::sync(&it.to.path)?;
        let mut copy = Copy::new(log, &it.future, &it.progress);
        // What is written during the first sync can be much, and so there is a second.
        for _ in 0..2 {
            while copy.round(&|bytes| self.pace(it, bytes))? > CAUGHT_UP_BYTES {}
            copy.sync()?;
        }

        // From here on the log only grows, and its recovery point stands still.
        let _files = log.files.lock();
        let from = log.folder().ok_or(LogError::Closed)?;
        let (old, new) = (from.path.join(partition.to_string()), it.to.path.join(partition.to_string()));
        files::remove(&old.join(ARRIVAL_FILE))?;
        copy.make_whole()?;
        files::replace(&it.future.join(ARRIVAL_FILE), br#"{"version":1}"#)?;
        it.to.expect(Some(log));
        it.to.checkpoint(&Mark::ALL)?;
        for _ in 0..LAST_ROUNDS {
            if copy.round(&|_| Ok(()))? <= CAUGHT_UP_BYTES {
                break;
            }
        }

        let placing = self.placing.lock();
        self.check(it).and(it.to.check()).and(it.to.check_vacant(partition, Some(log)))?;
        copy.take_over(&new, || {
            it.to.adopt(log);
            from.release_slot(partition);
        })?;
        self.pending.lock().remove(partition);
        drop(placing);

        // The move is made. A disk that fails now goes offline, and the next start finishes the rest.
        let _ = it.to.guarded(|| files::sync(&it.to.path));
        // Should the new disk have lost its copy, the old one is better set aside than deleted.
        let ending = if it.to.check().is_ok() { TRASH_SUFFIX } else { STRAY_SUFFIX };
        if from
            .guarded(|| from.put_away(&old, partition, ending).and_then(|()| files::sync(&from.path)))
            .is_ok()
        {
            let _ = it.to.guarded(|| files::remove(&new.join(ARRIVAL_FILE)));
        }
        Ok(())
    }
}

fn check_room(log: &Log, to: &LogDir) -> Result<(), MoveError> {
    let disk = rustix::fs::statvfs(&to.path).map_err(std::io::Error::from).doing("measure", &to.path)?;
    let (size, free) = (log.size(), disk.f_bavail.saturating_mul(disk.f_frsize));
    if size < free { Ok(()) } else { Err(MoveError::NoRoom { size, free }) }
}
