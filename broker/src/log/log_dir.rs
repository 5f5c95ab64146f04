//! One of the `log.dirs`: its lock, its logs and its checkpoint files.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use ottla_wire::ids::{Offset, TopicPartition};
use ottla_wire::since;
use ottla_wire::version::{ClusterVersion, Release};
use parking_lot::{Mutex, RwLock};
use rustix::fs::FlockOperation;
use rustix::io::Errno;
use tracing::{error, warn};

use super::checkpoint::{self, Mark, Marks};
use super::error::{Doing, LogError, OpenError, Reach};
use super::meta::{self, Properties, RUN_FILE, Run};
use super::recover::{self, LastRun};
use super::scheduler::{Agenda, Chore, in_parallel};
use super::segment::Segment;
use super::state::State;
use super::{Log, files};

pub(super) const LOCK_FILE: &str = ".lock";
/// Takes the place of Kafka's file while the cluster's release has none, and would let it go stale.
const OWN_LOG_START_FILE: &str = "ottla-log-start-offset-checkpoint";
const CLEAN_STOP_FILE: &str = ".kafka_cleanshutdown";
const CLEAN_STOP_TEXT: &str = r#"{"version":0,"brokerEpoch":-1}"#;
pub(super) const TRASH_SUFFIX: &str = "-delete";
pub(super) const STRAY_SUFFIX: &str = "-stray";
pub(super) const FUTURE_SUFFIX: &str = "-future";
/// Lets the partitions of one topic share a round of checkpoints.
const TRASH_DELAY: Duration = Duration::from_millis(200);
/// Syncs that wait together share one commit of the file system's journal.
const CLOSED_AT_ONCE: usize = 32;

/// Is told of partitions that have gone offline.
pub(super) type Listener = Arc<OnceLock<Box<dyn Fn(Vec<TopicPartition>) + Send + Sync>>>;

/// A log that could not be opened keeps its place, and its marks for the next start.
struct Slot {
    marks: Arc<Marks>,
    log: Result<Arc<Log>, LogError>,
}

pub(super) struct LogDir {
    pub path: PathBuf,
    pub properties: Mutex<Properties>,
    pub agenda: Agenda,
    lock: Mutex<Option<File>>,
    slots: RwLock<BTreeMap<TopicPartition, Slot>>,
    run: Mutex<Run>,
    /// The cluster's, from the time of loading.
    release: OnceLock<Release>,
    /// Which checkpoint files are behind.
    stale: [AtomicBool; 4],
    /// Held while one of the folder's own files is written.
    checkpointing: Mutex<()>,
    /// Deleted partitions that checkpoint files may still name.
    deleted: Mutex<BTreeSet<TopicPartition>>,
    /// Logs that have left, and may still be at work on paths that a new log of their name would have.
    departed: Mutex<BTreeMap<TopicPartition, Weak<Log>>>,
    /// A log that is about to move in. The checkpoint files must know it before it does.
    arriving: Mutex<Option<(TopicPartition, Arc<Marks>)>>,
    trash_planned: AtomicBool,
    /// Whether `slots` names every log in the folder.
    listed: AtomicBool,
    fault: OnceLock<LogError>,
    listener: Listener,
}

impl std::fmt::Debug for LogDir {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.path.fmt(f)
    }
}

impl LogDir {
    /// Makes and locks the folder. One that cannot be used comes back offline.
    pub fn open(path: &Path, listener: Listener) -> Result<Arc<Self>, OpenError> {
        let folder = Self {
            path: path.into(),
            properties: Mutex::default(),
            agenda: Agenda::default(),
            lock: Mutex::default(),
            slots: RwLock::default(),
            run: Mutex::default(),
            release: OnceLock::new(),
            stale: [true; 4].map(AtomicBool::new),
            checkpointing: Mutex::default(),
            deleted: Mutex::default(),
            departed: Mutex::default(),
            arriving: Mutex::default(),
            trash_planned: AtomicBool::new(false),
            listed: AtomicBool::new(false),
            fault: OnceLock::new(),
            listener,
        };
        let locked = folder.guarded(|| {
            fs::create_dir_all(path).doing("create", path)?;
            let lock_path = path.join(LOCK_FILE);
            let file = files::open_or_create(&lock_path)?;
            // Java takes this kind of lock, so it keeps Kafka out too.
            match rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
                Err(Errno::AGAIN | Errno::ACCESS) => return Ok(false),
                other => other.map_err(std::io::Error::from).doing("lock", &lock_path)?,
            }
            *folder.lock.lock() = Some(file);
            *folder.properties.lock() = meta::read_properties(path)?;
            Ok(true)
        });
        if matches!(locked, Ok(false)) { Err(OpenError::Locked(path.into())) } else { Ok(Arc::new(folder)) }
    }

    pub fn check(&self) -> Result<(), LogError> {
        self.fault.get().map_or(Ok(()), |fault| Err(fault.clone()))
    }

    /// Runs work on the folder's own files, which takes the folder offline if it fails.
    pub fn guarded<T>(&self, work: impl FnOnce() -> Result<T, LogError>) -> Result<T, LogError> {
        self.check()?;
        work().inspect_err(|error| {
            if error.reach() != Reach::Call || !self.is_listed() {
                self.fail(error);
            }
        })
    }

    pub fn is_listed(&self) -> bool {
        self.listed.load(Ordering::Relaxed)
    }

    /// The partitions that have a folder here.
    pub fn list(&self) -> Result<BTreeSet<TopicPartition>, LogError> {
        let mut found = BTreeSet::new();
        for name in files::names_in(&self.path)?.iter().filter(|name| self.path.join(name).is_dir()) {
            match files::parse_partition(name) {
                Some(partition) => drop(found.insert(partition)),
                None if name.ends_with(TRASH_SUFFIX)
                    || name.ends_with(FUTURE_SUFFIX)
                    || name == "lost+found" => {}
                None => {
                    warn!("{} is not a partition's folder, and is left alone", self.path.join(name).display())
                }
            }
        }
        Ok(found)
    }

    /// Opens the logs. `everywhere` holds the partitions of all folders.
    pub fn load(
        self: &Arc<Self>,
        partitions: Vec<TopicPartition>,
        everywhere: &dyn Fn(&TopicPartition) -> bool,
        version: ClusterVersion,
    ) -> Result<(), LogError> {
        self.release.get_or_init(|| version.protocol);
        self.settle_log_start_file()?;
        let clean_stop = self.path.join(CLEAN_STOP_FILE);
        let stopped_cleanly = files::read(&clean_stop)?.is_some();
        let mut run = Run::read(&self.path)?;
        let rebooted = run.boot_id.is_none() || run.boot_id != meta::boot_id();
        run.lost_tail |= rebooted && !stopped_cleanly;
        let lost_cache = run.lost_tail;

        let saved = self.read_marks()?;
        let trash = self.trash()?;
        for (partition, _) in saved.iter().filter(|(_, marks)| marks.get(Mark::HighWatermark) > Offset(0)) {
            if !everywhere(partition) && !trash.iter().any(|name| name.starts_with(&format!("{partition}.")))
            {
                warn!("the folder of {partition} is gone from {}", self.path.display());
                run.lost_tail = true;
            }
        }
        // Recovery mostly waits for the disk.
        let threads = std::thread::available_parallelism().map_or(4, |cores| cores.get() * 2);
        let opened = in_parallel(&partitions, threads, |partition| {
            let marks = saved.get(partition).cloned().unwrap_or_default();
            let (failed, has_marks) = (run.offline.contains(partition), saved.contains_key(partition));
            let last_run = LastRun { stopped_cleanly, lost_cache, failed, has_marks };
            let recovered =
                recover::open(self.path.join(partition.to_string()).into(), &marks, last_run, version);
            let lost_records = recovered.as_ref().is_ok_and(|recovered| recovered.lost_records);
            let log =
                recovered.map(|recovered| Log::new(partition.clone(), self, marks.clone(), recovered.state));
            (Slot { marks, log }, lost_records)
        });

        run.offline.clear();
        let mut folder_fault = None;
        for (partition, (slot, lost_records)) in partitions.into_iter().zip(opened) {
            run.lost_tail |= lost_records;
            if let Err(error) = &slot.log {
                announce_offline(&partition, error);
                run.offline.insert(partition.clone());
                folder_fault = folder_fault.or((error.reach() == Reach::LogDir).then(|| error.clone()));
            }
            self.slots.write().insert(partition, slot);
        }
        self.listed.store(true, Ordering::Relaxed);
        folder_fault.map_or(Ok(()), Err)?;
        run.boot_id = meta::boot_id();
        *self.run.lock() = run.clone();
        run.write(&self.path)?;
        if stopped_cleanly {
            files::remove(&clean_stop)?;
            files::sync(&self.path)?;
        }
        // A log that came back shorter, or not at all, must not grow under its old marks.
        if run.lost_tail && !saved.is_empty() {
            self.checkpoint(&Mark::ALL)?;
        }
        self.deleted.lock().extend(saved.into_keys().filter(|partition| !everywhere(partition)));
        self.agenda.plan(Duration::ZERO, Chore::EmptyTrash);
        Ok(())
    }

    fn has(&self, since: Release) -> bool {
        self.release.get().is_some_and(|release| *release >= since)
    }

    /// Drops log start offsets that a Kafka without them has outlived: their topics may have been made anew.
    fn settle_log_start_file(&self) -> Result<(), LogError> {
        let (kafkas, own) = (self.path.join(Mark::Start.file()), self.path.join(OWN_LOG_START_FILE));
        let is_known = self.has(since::LOG_START_CHECKPOINT);
        if meta::kafka_ran_last(&self.path) {
            files::remove(&own)?;
            if !is_known && !meta::is_newer_than_run(&self.path, Mark::Start.file()) {
                files::remove(&kafkas)?;
            }
        }
        if is_known {
            files::if_present(fs::rename(&own, &kafkas)).doing("rename", &own)?;
        }
        Ok(())
    }

    fn file_of(&self, mark: Mark) -> PathBuf {
        let kafkas = self.path.join(mark.file());
        let is_own = mark == Mark::Start && !self.has(since::LOG_START_CHECKPOINT) && !kafkas.exists();
        if is_own { self.path.join(OWN_LOG_START_FILE) } else { kafkas }
    }

    fn read_marks(&self) -> Result<BTreeMap<TopicPartition, Arc<Marks>>, LogError> {
        let mut all = BTreeMap::<_, Arc<Marks>>::new();
        for mark in Mark::ALL {
            let offsets = match checkpoint::read_offsets(&self.file_of(mark)) {
                Err(damaged @ LogError::Damaged { .. }) => {
                    error!("{damaged}; each of its offsets is taken to be the start of the log");
                    BTreeMap::new()
                }
                other => other?,
            };
            for (partition, offset) in offsets {
                all.entry(partition).or_default().set(mark, offset.max(Offset(0)));
            }
        }
        Ok(all)
    }

    /// `None` if the partition is not in this folder.
    pub fn get(&self, partition: &TopicPartition) -> Option<Result<Arc<Log>, LogError>> {
        Some(self.slots.read().get(partition)?.log.clone().and_then(|log| log.check().map(|()| log)))
    }

    /// The logs that are in service.
    pub fn logs(&self) -> Vec<Arc<Log>> {
        self.slots
            .read()
            .values()
            .filter_map(|slot| slot.log.clone().ok())
            .filter(|log| log.check().is_ok())
            .collect()
    }

    pub fn offline(&self) -> Vec<TopicPartition> {
        let failed = |slot: &Slot| {
            !slot.log.as_ref().is_ok_and(|log| matches!(log.check(), Ok(()) | Err(LogError::Closed)))
        };
        self.slots
            .read()
            .iter()
            .filter(|(_, slot)| failed(slot))
            .map(|(partition, _)| partition.clone())
            .collect()
    }

    pub fn log_count(&self) -> usize {
        self.slots.read().len()
    }

    pub fn create(
        self: &Arc<Self>,
        partition: &TopicPartition,
        version: ClusterVersion,
    ) -> Result<Arc<Log>, LogError> {
        self.check_vacant(partition, None)?;
        // After a crash, the marks of an earlier topic of this name would be taken for this one's.
        if self.deleted.lock().contains(partition) {
            self.checkpoint(&Mark::ALL)?;
        }
        let dir: Arc<Path> = self.path.join(partition.to_string()).into();
        // Never its parents: a log directory that has vanished must not be made again on another disk.
        let made = if dir.is_dir() { Ok(()) } else { fs::create_dir(&dir).doing("create", &dir) };
        let first = made.and_then(|()| Segment::create(&dir, Offset(0), "", version.format()));
        let first = first.inspect_err(|error| {
            if error.reach() == Reach::LogDir || !self.path.is_dir() {
                self.fail(error);
            }
        })?;
        let mut state = State::new(dir.clone(), vec![first], version);
        state.unsynced.extend([dir.to_path_buf(), self.path.clone()]);
        let marks = Arc::<Marks>::default();
        let log = Log::new(partition.clone(), self, marks.clone(), state);
        self.slots.write().insert(partition.clone(), Slot { marks, log: Ok(log.clone()) });
        self.touch(Mark::RecoveryPoint);
        self.touch(Mark::HighWatermark);
        // The folder may have failed while the log was not yet listed in it.
        self.check().inspect_err(|fault| _ = log.retire(fault.clone()))?;
        Ok(log)
    }

    /// Fails while an earlier log of this name, other than `coming`, is still at work on its files.
    pub fn check_vacant(&self, partition: &TopicPartition, coming: Option<&Log>) -> Result<(), LogError> {
        let earlier = self.departed.lock().get(partition).and_then(Weak::upgrade);
        let is_busy =
            |log: Arc<Log>| !coming.is_some_and(|it| std::ptr::eq(it, &*log)) && log.files.is_locked();
        if earlier.is_some_and(is_busy) { Err(LogError::Busy) } else { Ok(()) }
    }

    /// Renames the partition's folder as Kafka does, and waits for no sync. Trash is deleted in the background.
    pub fn remove(&self, partition: &TopicPartition, ending: &str) -> Result<(), LogError> {
        let Some(log) = self.slots.read().get(partition).map(|slot| slot.log.clone()) else { return Ok(()) };
        self.check()?;
        log.iter().for_each(|log| log.abandon());
        if let Err(error) = self.put_away(&self.path.join(partition.to_string()), partition, ending) {
            self.slots.write().entry(partition.clone()).and_modify(|slot| slot.log = Err(error.clone()));
            self.report_offline(partition, &error);
            if error.reach() == Reach::LogDir {
                self.fail(&error);
            }
            return Err(error);
        }
        self.release_slot(partition);
        Ok(())
    }

    /// Forgets a log that has been deleted, or has moved.
    pub fn release_slot(&self, partition: &TopicPartition) {
        let log = self.slots.write().remove(partition).and_then(|slot| slot.log.ok());
        self.departed.lock().extend(log.map(|log| (partition.clone(), Arc::downgrade(&log))));
        self.run.lock().offline.remove(partition);
        // In this order, a checkpoint that finds it among the deleted also writes every file without it.
        Mark::ALL.into_iter().for_each(|mark| self.touch(mark));
        self.deleted.lock().insert(partition.clone());
    }

    /// A path for a folder of this partition's, with a name of Kafka's kind that no other has.
    pub fn unique_path(&self, partition: &TopicPartition, ending: &str) -> PathBuf {
        let suffix = format!("-{}.{}{ending}", partition.partition, uuid::Uuid::new_v4().simple());
        self.path.join(format!("{:.*}{suffix}", 255 - suffix.len(), partition.topic))
    }

    /// Renames a folder here to trash, or to a stray.
    pub fn put_away(&self, dir: &Path, partition: &TopicPartition, ending: &str) -> Result<(), LogError> {
        fs::rename(dir, self.unique_path(partition, ending)).doing("rename", dir)?;
        if !self.trash_planned.swap(true, Ordering::SeqCst) {
            self.agenda.plan(TRASH_DELAY, Chore::EmptyTrash);
        }
        Ok(())
    }

    /// Says which log is about to move in, or that none is.
    pub fn expect(&self, log: Option<&Log>) {
        *self.arriving.lock() = log.map(|log| (log.partition().clone(), log.marks.clone()));
        Mark::ALL.into_iter().for_each(|mark| self.touch(mark));
    }

    /// Takes in a log whose files are now here.
    pub fn adopt(self: &Arc<Self>, log: &Arc<Log>) {
        *log.folder.write() = Arc::downgrade(self);
        self.slots
            .write()
            .insert(log.partition().clone(), Slot { marks: log.marks.clone(), log: Ok(log.clone()) });
        // The folder may have failed while the log was not yet listed in it.
        if let Err(fault) = self.check()
            && log.retire(fault.clone())
        {
            self.report_offline(log.partition(), &fault);
        }
    }

    fn trash(&self) -> Result<Vec<String>, LogError> {
        Ok(files::names_in(&self.path)?
            .into_iter()
            .filter(|name| name.ends_with(TRASH_SUFFIX) && self.path.join(name).is_dir())
            .collect())
    }

    pub fn empty_trash(&self) -> Result<(), LogError> {
        self.trash_planned.store(false, Ordering::SeqCst);
        self.departed.lock().retain(|_, log| log.strong_count() > 0);
        self.guarded(|| {
            let trash = self.trash()?;
            // While a checkpoint names a partition, its trash shows that it was deleted and not lost.
            if !trash.is_empty() {
                self.checkpoint(&Mark::ALL)?;
            }
            for path in trash.iter().map(|name| self.path.join(name)) {
                if let Err(error) = fs::remove_dir_all(&path).doing("delete", &path) {
                    warn!("{error}");
                }
            }
            Ok(())
        })
    }

    pub fn touch(&self, mark: Mark) {
        let stale = &self.stale[mark as usize];
        // Reading first keeps the cache line shared among the threads that append.
        if !stale.load(Ordering::SeqCst) {
            stale.store(true, Ordering::SeqCst);
        }
    }

    /// Brings these checkpoint files up to date.
    pub fn checkpoint(&self, marks: &[Mark]) -> Result<(), LogError> {
        let _checkpointing = self.checkpointing.lock();
        let deleted = if marks == Mark::ALL { self.deleted.lock().clone() } else { BTreeSet::new() };
        for &mark in marks.iter().filter(|&&mark| self.stale[mark as usize].swap(false, Ordering::SeqCst)) {
            let (arriving, slots) = (self.arriving.lock().clone(), self.slots.read());
            let mut offsets: Vec<_> =
                slots.iter().map(|(at, slot)| (at.clone(), slot.marks.get(mark))).collect();
            offsets.extend(
                arriving.filter(|(at, _)| !slots.contains_key(at)).map(|(at, marks)| (at, marks.get(mark))),
            );
            drop(slots);
            offsets.retain(|&(_, offset)| {
                offset > Offset(0) || matches!(mark, Mark::RecoveryPoint | Mark::HighWatermark)
            });
            let path = self.file_of(mark);
            let write = || {
                checkpoint::write_offsets(&path, &offsets).and_then(|()| meta::touch_run(&self.path, &path))
            };
            self.guarded(write).inspect_err(|_| self.touch(mark))?;
        }
        self.deleted.lock().retain(|partition| !deleted.contains(partition));
        Ok(())
    }

    pub fn may_have_lost_tail(&self) -> bool {
        self.run.lock().lost_tail
    }

    pub fn lost_tail_recorded(&self) -> Result<(), LogError> {
        let was_lost = std::mem::take(&mut self.run.lock().lost_tail);
        if was_lost { self.save_run() } else { Ok(()) }
    }

    pub fn report_offline(&self, partition: &TopicPartition, error: &LogError) {
        announce_offline(partition, error);
        self.run.lock().offline.insert(partition.clone());
        self.agenda.plan(Duration::ZERO, Chore::SaveRun);
        self.notify(vec![partition.clone()]);
    }

    pub fn save_run(&self) -> Result<(), LogError> {
        let _checkpointing = self.checkpointing.lock();
        let run = self.run.lock().clone();
        self.guarded(|| run.write(&self.path))
    }

    pub fn fail(&self, error: &LogError) {
        if self.fault.set(error.clone()).is_err() {
            return;
        }
        let logs: Vec<_> = self.logs().into_iter().filter(|log| log.retire(error.clone())).collect();
        error!(
            "log directory {} is offline until a restart, with {} partition(s): {error}",
            self.path.display(),
            logs.len()
        );
        self.agenda.stop();
        // A disk that failed may have dropped writes, as a reboot does. Deleting works even on a full one.
        if self.is_listed()
            && let Err(error) = files::remove(&self.path.join(RUN_FILE))
        {
            warn!("{error}");
        }
        self.notify(logs.iter().map(|log| log.partition().clone()).collect());
    }

    fn notify(&self, partitions: Vec<TopicPartition>) {
        if let Some(listener) = self.listener.get() {
            listener(partitions);
        }
    }

    /// Syncs every log, leaves the mark of a clean stop if all went well, and unlocks the folder.
    pub fn close(&self) -> Result<(), LogError> {
        let closed = self.guarded(|| {
            if !self.is_listed() {
                return Ok(());
            }
            in_parallel(&self.logs(), CLOSED_AT_ONCE, |log| log.close())
                .into_iter()
                .collect::<Result<(), _>>()?;
            self.checkpoint(&Mark::ALL)?;
            // Kafka before 0.10.2 cannot start on a folder that holds any.
            self.empty_trash()?;
            self.save_run()?;
            // An offline log's tail is not synced, and Kafka would not look at it after a clean stop.
            if !self.offline().is_empty() {
                return Ok(());
            }
            let text = if self.has(since::CLEAN_SHUTDOWN_EPOCH) { CLEAN_STOP_TEXT } else { "" };
            files::replace(&self.path.join(CLEAN_STOP_FILE), text.as_bytes())
        });
        self.lock.lock().take();
        closed
    }
}

fn announce_offline(partition: &TopicPartition, error: &LogError) {
    error!(
        "{partition} is offline on this broker: {error}. Nothing was truncated. If another replica has the \
         partition, stop the broker and move this one's folder away, and it will be copied again"
    );
}
