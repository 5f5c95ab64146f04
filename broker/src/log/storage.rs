//! The broker's log directories, taken together.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;

use ottla_server::Live;
use ottla_wire::ids::{BrokerId, TopicPartition};
use ottla_wire::version::{ClusterVersion, Release};
use parking_lot::Mutex;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::checkpoint::Mark;
use super::log_dir::{Listener, LogDir, STRAY_SUFFIX, TRASH_SUFFIX};
use super::meta::{self, BROKER_ID, CLUSTER_ID};
use super::moves::{self, MoveError, MoveReport, Moves};
use super::scheduler::{self, Agenda, in_parallel};
use super::{Log, LogError, OpenError};
use crate::config::StorageSettings;
use crate::rate::Throttle;

/// One log directory, for DescribeLogDirs and the metrics.
#[derive(Debug)]
pub struct LogDirReport {
    pub path: PathBuf,
    /// Why the folder is offline, if it is.
    pub fault: Option<LogError>,
    /// The file system's size and free space.
    pub total_and_usable_bytes: Option<(u64, u64)>,
    pub logs: Vec<Arc<Log>>,
    /// The logs that are being moved here.
    pub arriving: Vec<MoveReport>,
}

/// To start: [`Self::open`], [`Self::claim`], [`Self::load`]. Calls that change files wait for the disk.
pub struct Storage {
    settings: Live<StorageSettings>,
    folders: Vec<Arc<LogDir>>,
    listener: Listener,
    version: OnceLock<ClusterVersion>,
    moves: Arc<Moves>,
    compactions: Arc<Agenda>,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Storage {
    /// Locks the folders and reads whose they are. One usable folder is enough.
    pub fn open(settings: &StorageSettings) -> Result<Arc<Self>, OpenError> {
        // Every busy partition holds a descriptor, and the JVM raises its limit in the same way.
        let most = getrlimit(Resource::Nofile).maximum;
        if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }) {
            tracing::debug!("cannot raise the limit on open files: {error}");
        }
        let listener = Listener::default();
        let mut folders: Vec<Arc<LogDir>> = Vec::new();
        for dir in &settings.dirs {
            // A process is not kept out by its own lock.
            if dir
                .canonicalize()
                .is_ok_and(|real| folders.iter().any(|f| f.path.canonicalize().is_ok_and(|p| p == real)))
            {
                return Err(OpenError::Locked(dir.clone()));
            }
            let folder = LogDir::open(dir, listener.clone())?;
            meta::check_identity(dir, &folder.properties.lock(), &meta::identity(None, None))?;
            folders.push(folder);
        }
        let storage = Self {
            settings: Live::new(settings.clone()),
            folders,
            listener,
            version: OnceLock::new(),
            moves: Arc::default(),
            compactions: Arc::default(),
            threads: Mutex::default(),
        };
        storage.check().map_err(OpenError::NoLogDir)?;
        Ok(Arc::new(storage))
    }

    /// Takes new settings for the cleaner and for the expiry of producers. Whether they differ from those before.
    pub fn reconfigure(&self, settings: StorageSettings) -> bool {
        let differs = *self.settings.get() != settings;
        if differs {
            self.settings.set(settings);
            // It may be in a much longer pause than the new one.
            self.compactions.plan_only(std::time::Duration::ZERO, scheduler::Chore::Compact);
        }
        differs
    }

    /// Fails if every folder is offline.
    pub fn check(&self) -> Result<(), LogError> {
        self.folders.iter().map(|folder| folder.check()).reduce(Result::or).unwrap_or(Err(LogError::Closed))
    }

    /// The broker id and the cluster id that the folders carry.
    pub fn identity(&self) -> (Option<BrokerId>, Option<String>) {
        let first =
            |key: &str| self.folders.iter().find_map(|folder| folder.properties.lock().get(key).cloned());
        (first(BROKER_ID).and_then(|id| BrokerId::from_wire(id.parse().ok()?)), first(CLUSTER_ID))
    }

    /// Marks the folders as this broker's, unless any is another's. Clusters before 0.10.1 have no id.
    pub fn claim(&self, broker: BrokerId, cluster: Option<&str>, release: Release) -> Result<(), OpenError> {
        let ours = meta::identity(Some(broker), cluster);
        for folder in &self.folders {
            meta::check_identity(&folder.path, &folder.properties.lock(), &ours)?;
        }
        self.in_each_folder(|folder| {
            let mut properties = folder.properties.lock();
            properties.extend(ours.iter().map(|(key, value)| ((*key).into(), value.clone())));
            meta::write_properties(&folder.path, &properties, release)
        })
    }

    /// Opens every log, recovering it if need be, and starts the background threads.
    pub fn load(&self, version: ClusterVersion) -> Result<(), OpenError> {
        self.version.get_or_init(|| version);
        let mut homes = BTreeMap::<TopicPartition, &Arc<LogDir>>::new();
        for folder in &self.folders {
            for partition in folder.guarded(|| folder.list()).unwrap_or_default() {
                let name = partition.to_string();
                let Some(other) = homes.insert(partition.clone(), folder) else { continue };
                let (first, second) = (other.path.join(&name), folder.path.join(name));
                let Some(stale) = moves::left_behind(&first, &second) else {
                    return Err(OpenError::Twice(first, second));
                };
                let (from, to) = if stale == first { (other, folder) } else { (folder, other) };
                tracing::info!("finishing the interrupted move of {partition} to {}", to.path.display());
                // A folder that fails is not loaded, and has said why.
                let _ = from.guarded(|| from.put_away(stale, &partition, TRASH_SUFFIX));
                homes.insert(partition, to);
            }
        }
        self.in_each_folder(|folder| {
            let own = homes
                .iter()
                .filter(|(_, home)| Arc::ptr_eq(home, folder))
                .map(|(partition, _)| partition.clone());
            folder.load(own.collect(), &|partition| homes.contains_key(partition), version)
        })?;

        self.moves.take_up(&self.folders);
        let moves = self.moves.clone();
        self.spawn("log-moves", move || moves.run())?;
        for folder in self.folders.iter().filter(|folder| folder.check().is_ok()) {
            let (folder, settings) = (folder.clone(), self.settings.clone());
            self.spawn("log-scheduler", move || scheduler::run(&folder, &settings))?;
        }
        if self.settings.get().cleaner_enabled {
            let (folders, agenda, settings) =
                (self.folders.clone(), self.compactions.clone(), self.settings.clone());
            self.spawn("log-compaction", move || scheduler::compact(&folders, &agenda, &settings))?;
        }
        Ok(())
    }

    /// A folder where `work` fails goes offline, and the start goes on if another is left.
    fn in_each_folder(
        &self,
        work: impl Fn(&Arc<LogDir>) -> Result<(), LogError> + Sync,
    ) -> Result<(), OpenError> {
        in_parallel(&self.folders, usize::MAX, |folder| {
            folder.check().and_then(|()| work(folder)).inspect_err(|error| folder.fail(error))
        });
        self.check().map_err(OpenError::NoLogDir)
    }

    fn spawn(&self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), OpenError> {
        let thread = std::thread::Builder::new().name(name.into()).spawn(work).map_err(OpenError::Thread)?;
        self.threads.lock().push(thread);
        Ok(())
    }

    /// Whether records that this broker acknowledged may be gone: the machine went down under it, a
    /// folder is new, or a log is shorter than it was. Ask after [`Self::load`]. It stays true, over
    /// restarts too, until [`Self::lost_tail_recorded`].
    pub fn may_have_lost_tail(&self) -> bool {
        self.folders.iter().any(|folder| folder.may_have_lost_tail())
    }

    pub fn lost_tail_recorded(&self) -> Result<(), LogError> {
        self.online().try_for_each(|folder| folder.lost_tail_recorded())
    }

    /// Sets the one listener for partitions that go offline from now on; see also [`Self::offline`]
    /// and [`Self::check`]. It is called with locks held, so it must only pass the news on.
    pub fn on_failure(&self, listener: impl Fn(Vec<TopicPartition>) + Send + Sync + 'static) {
        self.listener.get_or_init(|| Box::new(listener));
    }

    pub fn offline(&self) -> Vec<TopicPartition> {
        self.folders.iter().flat_map(|folder| folder.offline()).collect()
    }

    /// The logs that are in service.
    pub fn logs(&self) -> Vec<Arc<Log>> {
        self.folders.iter().flat_map(|folder| folder.logs()).collect()
    }

    /// An offline log is an error, and not `None`.
    pub fn get(&self, partition: &TopicPartition) -> Result<Option<Arc<Log>>, LogError> {
        self.folders.iter().find_map(|folder| folder.get(partition)).transpose()
    }

    /// A new log goes where it was asked for, or to the folder with the fewest. While a folder could not even be listed, only a
    /// partition that `is_new` is made: any other may be in there, and an empty log would pass for it.
    pub fn get_or_create(&self, partition: &TopicPartition, is_new: bool) -> Result<Arc<Log>, LogError> {
        let mut placing = self.moves.placing.lock();
        if let Some(log) = self.get(partition)? {
            return Ok(log);
        }
        self.folders
            .iter()
            .filter(|folder| !is_new && !folder.is_listed())
            .try_for_each(|folder| folder.check())?;
        self.check()?;
        let version = self.version.get().filter(|_| !self.compactions.is_stopped());
        let preferred = placing.preferred.get(partition).filter(|folder| folder.check().is_ok());
        let folder = preferred.or_else(|| self.online().min_by_key(|folder| folder.log_count()));
        let (folder, version) = folder.zip(version).ok_or(LogError::Closed)?;
        folder.create(partition, *version).inspect(|_| _ = placing.preferred.remove(partition))
    }

    /// Does nothing if there is no such log.
    pub fn delete(&self, partition: &TopicPartition) -> Result<(), LogError> {
        self.remove(partition, TRASH_SUFFIX)
    }

    /// Like [`Self::delete`], but the files stay for the operator, in a folder that ends in `-stray`.
    pub fn set_aside(&self, partition: &TopicPartition) -> Result<(), LogError> {
        self.remove(partition, STRAY_SUFFIX)
    }

    fn remove(&self, partition: &TopicPartition, ending: &str) -> Result<(), LogError> {
        let mut placing = self.moves.placing.lock();
        placing.preferred.remove(partition);
        self.moves.cancel(partition);
        self.folders.iter().try_for_each(|folder| folder.remove(partition, ending))
    }

    fn destination(&self, dir: &Path) -> Result<&Arc<LogDir>, MoveError> {
        let is_it = |folder: &&Arc<LogDir>| std::path::absolute(&folder.path).is_ok_and(|path| path == dir);
        let folder = self.folders.iter().find(is_it).ok_or(MoveError::NoSuchDir)?;
        Ok(folder.check().map(|()| folder)?)
    }

    pub fn check_destination(&self, dir: &Path) -> Result<(), MoveError> {
        self.destination(dir).map(drop)
    }

    /// Begins to move a log to another of the folders, in place of any earlier move of it.
    pub fn move_log(&self, partition: &TopicPartition, dir: &Path) -> Result<(), MoveError> {
        let to = self.destination(dir)?;
        let mut placing = self.moves.placing.lock();
        let Some(log) = self.get(partition)? else {
            placing.preferred.insert(partition.clone(), to.clone());
            return Err(MoveError::NoReplica);
        };
        self.moves.begin(log, to).inspect(|()| self.resume_moves())
    }

    /// The moves that a start has found wait for this, so that their throttle can be set first.
    pub fn resume_moves(&self) {
        self.moves.wake();
    }

    pub fn move_throttle(&self) -> &Throttle {
        &self.moves.throttle
    }

    pub fn moves(&self) -> Vec<MoveReport> {
        self.moves.reports(|_| true)
    }

    /// Makes every [`Log::advance_start`] so far outlast a crash.
    pub fn save_starts(&self) -> Result<(), LogError> {
        self.online().try_for_each(|folder| folder.checkpoint(&[Mark::Start]))
    }

    pub fn folders(&self) -> Vec<LogDirReport> {
        let report = |folder: &Arc<LogDir>| LogDirReport {
            path: std::path::absolute(&folder.path).unwrap_or_else(|_| folder.path.clone()),
            fault: folder.check().err(),
            total_and_usable_bytes: folder
                .check()
                .ok()
                .and_then(|()| rustix::fs::statvfs(&folder.path).ok())
                .map(|disk| {
                    (disk.f_blocks.saturating_mul(disk.f_frsize), disk.f_bavail.saturating_mul(disk.f_frsize))
                }),
            logs: folder.logs(),
            arriving: self.moves.reports(|to| Arc::ptr_eq(to, folder)),
        };
        self.folders.iter().map(report).collect()
    }

    /// Syncs everything and marks the stop as clean. Dropping the storage instead is like a crash.
    pub fn close(&self) -> Result<(), LogError> {
        self.stop_threads();
        // This is before each log's `files`, the wrong order, and sound only because the mover has ended.
        let _placing = self.moves.placing.lock();
        in_parallel(&self.online().collect::<Vec<_>>(), usize::MAX, |folder| folder.close())
            .into_iter()
            .collect()
    }

    fn online(&self) -> impl Iterator<Item = &Arc<LogDir>> {
        self.folders.iter().filter(|folder| folder.check().is_ok())
    }

    fn stop_threads(&self) {
        self.compactions.stop();
        self.moves.agenda.stop();
        self.folders.iter().for_each(|folder| folder.agenda.stop());
        for thread in self.threads.lock().drain(..) {
            if thread.join().is_err() {
                tracing::error!("a background thread of the logs had panicked");
            }
        }
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        self.stop_threads();
    }
}
