//! A look at data folders that changes nothing and takes no lock, so their broker may be running.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use ottla_wire::ids::BrokerId;
use ottla_wire::records::{BatchHeader, HEADER_BYTES};
use ottla_wire::version::Format;

use super::error::Doing;
use super::meta::{self, BROKER_ID, CLUSTER_ID, RUN_FILE};
use super::{LogError, files};

const MOVING_SUFFIX: &str = "-future";

#[derive(Debug, Default)]
pub struct Survey {
    pub partitions: usize,
    /// Those with which a segment starts.
    pub formats: BTreeSet<Format>,
    pub has_cluster_id: bool,
    /// The copies that Kafka was making, to move partitions from one folder to another.
    pub moving: Vec<String>,
    pub faults: Vec<LogError>,
}

impl Survey {
    pub fn of(dirs: &[PathBuf]) -> Self {
        let mut survey = Self::default();
        for dir in dirs.iter().filter(|dir| dir.exists()) {
            if let Err(fault) = survey.add_folder(dir) {
                survey.faults.push(fault);
            }
        }
        survey
    }

    fn add_folder(&mut self, dir: &Path) -> Result<(), LogError> {
        self.has_cluster_id |= meta::read_properties(dir)?.contains_key(CLUSTER_ID);
        for name in files::names_in(dir)?.into_iter().filter(|name| dir.join(name).is_dir()) {
            if files::parse_partition(&name).is_some() {
                self.partitions += 1;
                if let Err(fault) = self.add_log(&dir.join(name)) {
                    self.faults.push(fault);
                }
            } else if name.ends_with(MOVING_SUFFIX) {
                self.moving.push(name);
            }
        }
        Ok(())
    }

    fn add_log(&mut self, dir: &Path) -> Result<(), LogError> {
        let is_segment =
            |name: &String| files::parse_numbered(name).is_some_and(|(_, kind)| kind == files::LOG);
        for path in files::names_in(dir)?.into_iter().filter(is_segment).map(|name| dir.join(name)) {
            let mut start = Vec::new();
            let read =
                File::open(&path).and_then(|file| file.take(HEADER_BYTES as u64).read_to_end(&mut start));
            // Retention may have taken the segment by now. Damage is for recovery to judge.
            files::if_present(read).doing("read", &path)?;
            self.formats.extend(BatchHeader::parse(&start).ok().flatten().map(|header| header.format));
        }
        Ok(())
    }
}

/// The broker whose id the folders carry.
pub fn owner(dirs: &[PathBuf]) -> Option<BrokerId> {
    let id_in =
        |dir: &PathBuf| BrokerId::from_wire(meta::read_properties(dir).ok()?.get(BROKER_ID)?.parse().ok()?);
    dirs.iter().find_map(id_in)
}

/// Whether a folder holds partitions that Ottla has not run on.
pub fn last_run_by_kafka(dirs: &[PathBuf]) -> bool {
    let has_logs = |names: Vec<String>| names.iter().any(|name| files::parse_partition(name).is_some());
    dirs.iter().any(|dir| !dir.join(RUN_FILE).exists() && files::names_in(dir).is_ok_and(has_logs))
}
