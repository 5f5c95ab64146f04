//! A look at log directories that changes nothing and takes no lock, so their broker may be running.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use ottla_wire::ids::{BrokerId, Offset, TopicPartition};
use ottla_wire::records::{BatchHeader, HEADER_BYTES};
use ottla_wire::since;
use ottla_wire::version::{Format, Release};
use rustix::fs::Access;
use rustix::process::{Flock, FlockType, fcntl_getlk};

use super::checkpoint::Mark;
use super::error::Doing;
use super::log_dir::{FUTURE_SUFFIX, LOCK_FILE, STRAY_SUFFIX, TRASH_SUFFIX};
use super::meta::{self, BROKER_ID, CLUSTER_ID, Properties};
use super::moves;
use super::{LogError, OpenError, files};

#[derive(Debug, Default)]
pub struct Survey {
    /// With the directory of each.
    pub partitions: BTreeMap<TopicPartition, PathBuf>,
    /// Log directories that are missing, or show no sign of any broker.
    pub blank: Vec<PathBuf>,
    /// Log directories on which Kafka has run since Ottla did, if Ottla ever did.
    pub last_run_by_kafka: Vec<PathBuf>,
    /// Whether a `meta.properties` has it.
    pub has_cluster_id: bool,
    /// Those with which a segment starts. See [`Self::with_formats`].
    pub formats: BTreeSet<Format>,
    pub faults: Vec<LogError>,
    /// Both copies of a log whose move was all but over. Ottla knows which to keep, and Kafka does not.
    pub half_moved: Option<(PathBuf, PathBuf)>,
    /// Directories that are no partition's.
    others: Vec<PathBuf>,
    properties: Vec<(PathBuf, Properties)>,
    twice: Option<(PathBuf, PathBuf)>,
}

impl Survey {
    /// Lists the log directories, and opens no log.
    pub fn of(dirs: &[PathBuf]) -> Self {
        let mut survey = Self::default();
        for dir in dirs {
            if !dir.exists() {
                survey.blank.push(dir.clone());
            } else if let Err(fault) = survey.add(dir) {
                survey.faults.push(fault);
            }
        }
        survey
    }

    fn add(&mut self, dir: &Path) -> Result<(), LogError> {
        self.has_cluster_id |= meta::read_kafkas_properties(dir)?.contains_key(CLUSTER_ID);
        let properties = meta::read_properties(dir)?;
        let mut has_logs = false;
        for name in files::names_in(dir)? {
            let path = dir.join(&name);
            match files::parse_partition(&name) {
                _ if !path.is_dir() => {}
                Some(partition) => {
                    has_logs = true;
                    if let Some(other) = self.partitions.insert(partition, path.clone()) {
                        let is_settled = moves::left_behind(&other, &path).is_some();
                        *if is_settled { &mut self.half_moved } else { &mut self.twice } =
                            Some((other, path));
                    }
                }
                None => self.others.push(path),
            }
        }
        if has_logs && meta::kafka_ran_last(dir) {
            self.last_run_by_kafka.push(dir.into());
        }
        if !has_logs && properties.is_empty() && !dir.join(Mark::RecoveryPoint.file()).exists() {
            self.blank.push(dir.into());
        }
        self.properties.push((dir.into(), properties));
        Ok(())
    }

    /// The broker whose id the directories carry.
    pub fn owner(&self) -> Option<BrokerId> {
        self.properties.iter().find_map(|(_, all)| BrokerId::from_wire(all.get(BROKER_ID)?.parse().ok()?))
    }

    /// Whether this broker of this cluster could open the directories.
    pub fn check(&self, broker: Option<BrokerId>, cluster: Option<&str>) -> Result<(), OpenError> {
        if let Some((one, other)) = self.twice.clone() {
            return Err(OpenError::Twice(one, other));
        }
        let ours = meta::identity(broker, cluster);
        self.properties.iter().try_for_each(|(dir, found)| meta::check_identity(dir, found, &ours))
    }

    /// The copies that were being made, to move partitions from one log directory to another.
    pub fn moving(&self) -> impl Iterator<Item = &PathBuf> {
        self.others.iter().filter(|path| ends_with(path, FUTURE_SUFFIX))
    }

    /// Kafka takes every directory for a log, and stops at a name that it cannot parse.
    pub fn unreadable_by(&self, release: Release) -> impl Iterator<Item = &PathBuf> {
        let known = [
            (TRASH_SUFFIX, since::DELETE_DIRECTORIES),
            (FUTURE_SUFFIX, since::FUTURE_DIRECTORIES),
            (STRAY_SUFFIX, since::STRAY_DIRECTORIES),
            ("remote-log-index-cache", Release::new(3, 6)),
        ];
        self.others
            .iter()
            .filter(move |path| !known.iter().any(|(end, since)| release >= *since && ends_with(path, end)))
    }

    /// Reads the start of every segment.
    #[must_use]
    pub fn with_formats(mut self) -> Self {
        for dir in self.partitions.values() {
            match formats_in(dir) {
                Ok(formats) => self.formats.extend(formats),
                Err(fault) => self.faults.push(fault),
            }
        }
        self
    }
}

fn ends_with(path: &Path, end: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().ends_with(end.as_bytes()))
}

fn offsets_of(names: &[String], wanted: &str) -> BTreeSet<Offset> {
    let numbered = names.iter().filter_map(|name| files::parse_numbered(name));
    numbered.filter(|(_, kind)| *kind == wanted).map(|(offset, _)| offset).collect()
}

fn formats_in(dir: &Path) -> Result<BTreeSet<Format>, LogError> {
    let mut formats = BTreeSet::new();
    for base in offsets_of(&files::names_in(dir)?, files::LOG) {
        let (path, mut start) = (files::numbered(dir, base, files::LOG, ""), Vec::new());
        let read = File::open(&path).and_then(|file| file.take(HEADER_BYTES as u64).read_to_end(&mut start));
        // Retention may have taken the segment by now. Damage is for recovery to judge.
        files::if_present(read).doing("read", &path)?;
        formats.extend(BatchHeader::parse(&start).ok().flatten().map(|header| header.format));
    }
    Ok(formats)
}

/// Whether a broker is running on it. Never call this in a broker: closing the file drops its own lock.
pub fn is_locked(dir: &Path) -> bool {
    let holder = |file: File| fcntl_getlk(&file, &Flock::from(FlockType::WriteLock)).ok()?;
    File::open(dir.join(LOCK_FILE)).ok().and_then(holder).is_some()
}

/// Whether this user could make the log directory if need be, and write to it and to the logs in it.
pub fn check_usable(dir: &Path) -> Result<(), LogError> {
    let dir = std::path::absolute(dir).doing("find", dir)?;
    let nearest = dir.ancestors().find(|path| path.exists()).unwrap_or(&dir);
    let mut paths = vec![nearest.to_path_buf()];
    if nearest == dir {
        let names = files::names_in(&dir)?.into_iter();
        let written = names.filter(|name| name == LOCK_FILE || files::parse_partition(name).is_some());
        paths.extend(written.map(|name| dir.join(name)));
    } else if !nearest.is_dir() {
        return Err(io::Error::from(io::ErrorKind::NotADirectory)).doing("create", &dir);
    }
    let may_write = |path: &PathBuf| rustix::fs::access(path, Access::WRITE_OK).map_err(io::Error::from);
    paths.iter().try_for_each(|path| may_write(path).doing("write to", path))
}
