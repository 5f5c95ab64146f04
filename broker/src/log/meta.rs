//! The two files that describe a data folder: Kafka's `meta.properties`, and ours, which Kafka ignores.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use ottla_settings::text_file::{self, TextError};
use ottla_wire::ids::TopicPartition;
use serde::{Deserialize, Serialize};

use super::error::Doing;
use super::{LogError, files};

pub(super) const PROPERTIES_FILE: &str = "meta.properties";
pub(super) const RUN_FILE: &str = "ottla-run.json";
pub(super) const BROKER_ID: &str = "broker.id";
pub(super) const CLUSTER_ID: &str = "cluster.id";

pub(super) type Properties = BTreeMap<String, String>;

/// Empty for a new folder, and for one of Kafka 0.8.
pub(super) fn read_properties(folder: &Path) -> Result<Properties, LogError> {
    let path = folder.join(PROPERTIES_FILE);
    let text = match text_file::read_latin1(&path, 1) {
        Err(TextError::Io(error)) => files::if_present(Err(error)).doing("read", &path)?.unwrap_or_default(),
        other => other.map_err(|_| LogError::layout(&path))?,
    };
    let all = ottla_settings::properties::parse(&text).map_err(|_| LogError::layout(&path))?;
    let all: Properties = all.into_iter().map(|property| (property.key, property.value)).collect();
    let sound = all.get(BROKER_ID).is_none_or(|id| id.parse::<i32>().is_ok());
    if sound { Ok(all) } else { Err(LogError::layout(&path)) }
}

pub(super) fn write_properties(folder: &Path, properties: &Properties) -> Result<(), LogError> {
    let path = folder.join(PROPERTIES_FILE);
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

/// `None` where the system has none, and every crash then counts as the machine's.
pub(super) fn boot_id() -> Option<String> {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok().map(|id| id.trim().into())
}
