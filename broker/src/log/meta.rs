//! The files that describe a log directory: Kafka's `meta.properties`, and ours, which Kafka ignores.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ottla_settings::text_file::{self, TextError};
use ottla_wire::ids::{BrokerId, TopicPartition};
use ottla_wire::since;
use ottla_wire::version::Release;
use serde::{Deserialize, Serialize};

use super::checkpoint::Mark;
use super::error::Doing;
use super::{LogError, OpenError, files};

const PROPERTIES_FILE: &str = "meta.properties";
/// Holds the keys that the cluster's release does not have in its own file.
const OWN_PROPERTIES_FILE: &str = "ottla-meta.properties";
pub(super) const RUN_FILE: &str = "ottla-run.json";
const VERSION: &str = "version";
pub(super) const BROKER_ID: &str = "broker.id";
pub(super) const CLUSTER_ID: &str = "cluster.id";

pub(super) type Properties = BTreeMap<String, String>;

/// Empty for a new folder, and for one of Kafka 0.8.
pub(super) fn read_properties(folder: &Path) -> Result<Properties, LogError> {
    let mut all = read_file(folder.join(OWN_PROPERTIES_FILE))?;
    all.extend(read_kafkas_properties(folder)?);
    Ok(all)
}

pub(super) fn read_kafkas_properties(folder: &Path) -> Result<Properties, LogError> {
    read_file(folder.join(PROPERTIES_FILE))
}

fn read_file(path: PathBuf) -> Result<Properties, LogError> {
    let text = match text_file::read_latin1(&path, 1) {
        Err(TextError::Io(error)) => files::if_present(Err(error)).doing("read", &path)?.unwrap_or_default(),
        other => other.map_err(|_| LogError::layout(&path))?,
    };
    let all = ottla_settings::properties::parse(&text).map_err(|_| LogError::layout(&path))?;
    let all: Properties = all.into_iter().map(|property| (property.key, property.value)).collect();
    let sound = all.get(BROKER_ID).is_none_or(|id| id.parse::<i32>().is_ok());
    if sound { Ok(all) } else { Err(LogError::layout(&path)) }
}

/// The keys that mark a log directory as one broker's.
pub(super) fn identity(broker: Option<BrokerId>, cluster: Option<&str>) -> Vec<(&'static str, String)> {
    let all = [
        (VERSION, Some("0".into())),
        (BROKER_ID, broker.map(|id| id.to_string())),
        (CLUSTER_ID, cluster.map(Into::into)),
    ];
    all.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

pub(super) fn check_identity(
    folder: &Path,
    properties: &Properties,
    identity: &[(&'static str, String)],
) -> Result<(), OpenError> {
    for (key, expected) in identity.iter().cloned() {
        let Some(found) = properties.get(key).filter(|found| **found != expected).cloned() else { continue };
        let is_kafkas = read_kafkas_properties(folder).is_ok_and(|all| all.contains_key(key));
        let file = folder.join(if is_kafkas { PROPERTIES_FILE } else { OWN_PROPERTIES_FILE });
        return Err(match key {
            VERSION => OpenError::Kraft(folder.into()),
            _ => OpenError::Foreign { file, key, found, expected },
        });
    }
    Ok(())
}

/// Each key goes into Kafka's file if it is there already, or if `release` would put it there.
pub(super) fn write_properties(
    folder: &Path,
    properties: &Properties,
    release: Release,
) -> Result<(), LogError> {
    let before = read_kafkas_properties(folder)?;
    let (kafkas, own): (Properties, Properties) = properties.clone().into_iter().partition(|(key, _)| {
        let since = if key == CLUSTER_ID { since::CLUSTER_ID_ON_DISK } else { since::META_PROPERTIES };
        release >= since || before.contains_key(key)
    });
    write_file(folder.join(PROPERTIES_FILE), &kafkas)?;
    write_file(folder.join(OWN_PROPERTIES_FILE), &own)
}

fn write_file(path: PathBuf, properties: &Properties) -> Result<(), LogError> {
    if read_file(path.clone())? == *properties {
        return Ok(());
    } else if properties.is_empty() {
        return files::remove(&path);
    }
    let mut bytes = Vec::new();
    let mut writer = java_properties::PropertiesWriter::new(&mut bytes);
    let written = properties.iter().try_for_each(|(key, value)| writer.write(key, value));
    written.and_then(|()| writer.finish()).map_err(|_| LogError::layout(&path))?;
    drop(writer);
    files::replace(&path, &bytes)
}

/// What the next start must know of this run, however it ends.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Run {
    version: u32,
    /// While the machine's boot id stays the same, the page cache has kept every write.
    pub boot_id: Option<String>,
    /// Records may be gone, and the cluster has not been told yet.
    pub lost_tail: bool,
    /// Logs that went offline. They are checked in full before they serve again.
    pub offline: BTreeSet<TopicPartition>,
}

impl Run {
    const VERSION: u32 = 1;

    /// A file that is missing or not understood has no boot id, which is the cautious reading.
    pub fn read(folder: &Path) -> Result<Self, LogError> {
        let run = files::read(&folder.join(RUN_FILE))?.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        Ok(run.filter(|run: &Self| run.version == Self::VERSION).unwrap_or_default())
    }

    pub fn write(&self, folder: &Path) -> Result<(), LogError> {
        let path = folder.join(RUN_FILE);
        let run = Self { version: Self::VERSION, ..self.clone() };
        files::replace(&path, &serde_json::to_vec(&run).map_err(|_| LogError::layout(&path))?)
    }
}

/// Ottla touches its file after each checkpoint. Kafka leaves it alone, and writes these every few seconds.
pub(super) fn kafka_ran_last(folder: &Path) -> bool {
    let marks = [Mark::RecoveryPoint, Mark::HighWatermark];
    !folder.join(RUN_FILE).exists() || marks.iter().any(|mark| is_newer_than_run(folder, mark.file()))
}

pub(super) fn is_newer_than_run(folder: &Path, name: &str) -> bool {
    let modified = |name: &str| folder.join(name).metadata().and_then(|it| it.modified()).ok();
    modified(name) > modified(RUN_FILE)
}

/// See [`kafka_ran_last`]. The time is the checkpoint's own, since a file server may keep another clock.
pub(super) fn touch_run(folder: &Path, checkpoint: &Path) -> Result<(), LogError> {
    let path = folder.join(RUN_FILE);
    let touch = |time: SystemTime| File::options().write(true).open(&path)?.set_modified(time);
    files::if_present(checkpoint.metadata().and_then(|it| it.modified()).and_then(touch))
        .map(drop)
        .doing("touch", &path)
}

/// `None` where the system has none, and every crash then counts as the machine's.
pub(super) fn boot_id() -> Option<String> {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok().map(|id| id.trim().into())
}
