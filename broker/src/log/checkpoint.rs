//! Kafka's small text files: offsets by partition, leader epochs, and a partition's topic id.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicI64, Ordering};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ottla_wire::ids::{LeaderEpoch, Offset, Topic, TopicPartition};
use uuid::Uuid;

use super::{EpochHistory, LogError, files};

pub(super) const EPOCHS_FILE: &str = "leader-epoch-checkpoint";
pub(super) const TOPIC_ID_FILE: &str = "partition.metadata";

/// An offset that a log directory keeps for each of its logs, in one file for all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mark {
    /// All below it is synced.
    RecoveryPoint,
    HighWatermark,
    Start,
    /// All below it has been compacted.
    Cleaned,
}

impl Mark {
    pub const ALL: [Self; 4] = [Self::RecoveryPoint, Self::HighWatermark, Self::Start, Self::Cleaned];

    pub fn file(self) -> &'static str {
        match self {
            Self::RecoveryPoint => "recovery-point-offset-checkpoint",
            Self::HighWatermark => "replication-offset-checkpoint",
            Self::Start => "log-start-offset-checkpoint",
            Self::Cleaned => "cleaner-offset-checkpoint",
        }
    }
}

/// One log's marks, which a checkpoint reads without the log's lock.
#[derive(Debug, Default)]
pub(super) struct Marks([AtomicI64; 4]);

impl Marks {
    pub fn get(&self, mark: Mark) -> Offset {
        Offset(self.0[mark as usize].load(Ordering::SeqCst))
    }

    /// Returns whether that changed it.
    pub fn set(&self, mark: Mark, offset: Offset) -> bool {
        self.0[mark as usize].swap(offset.0, Ordering::SeqCst) != offset.0
    }
}

/// A version, a count, and that many lines. A file that is missing or empty has none.
fn read_lines<T>(path: &Path, parse: impl Fn(&[&str]) -> Option<T>) -> Result<Vec<T>, LogError> {
    let Some(bytes) = files::read(path)?.filter(|bytes| !bytes.is_empty()) else { return Ok(Vec::new()) };
    let parse_all = || {
        let mut lines =
            std::str::from_utf8(&bytes).ok()?.lines().map(str::trim).filter(|line| !line.is_empty());
        let count: usize = lines.next().filter(|version| *version == "0").and(lines.next())?.parse().ok()?;
        let entries = lines.map(|line| parse(&line.split_whitespace().collect::<Vec<_>>()));
        entries.collect::<Option<Vec<T>>>().filter(|entries| entries.len() == count)
    };
    parse_all().ok_or_else(|| LogError::layout(path))
}

fn write_lines(path: &Path, lines: impl Iterator<Item = String>) -> Result<(), LogError> {
    let lines: Vec<String> = lines.collect();
    files::replace(path, format!("0\n{}\n{}", lines.len(), lines.concat()).as_bytes())
}

pub(super) fn read_offsets(path: &Path) -> Result<BTreeMap<TopicPartition, Offset>, LogError> {
    let entries = read_lines(path, |fields| {
        let [topic, partition, offset] = fields else { return None };
        Some((Topic::new(topic).ok()?.partition(partition.parse().ok()?), Offset(offset.parse().ok()?)))
    })?;
    Ok(entries.into_iter().collect())
}

pub(super) fn write_offsets(path: &Path, offsets: &[(TopicPartition, Offset)]) -> Result<(), LogError> {
    write_lines(path, offsets.iter().map(|(at, offset)| format!("{} {} {offset}\n", at.topic, at.partition)))
}

pub(super) fn read_epochs(dir: &Path) -> Result<EpochHistory, LogError> {
    let starts = read_lines(&dir.join(EPOCHS_FILE), |fields| {
        let [epoch, start] = fields else { return None };
        Some((LeaderEpoch::from_wire(epoch.parse().ok()?)?, Offset::from_wire(start.parse().ok()?)?))
    })?;
    let mut history = EpochHistory::default();
    starts.into_iter().for_each(|(epoch, start)| history.assign(epoch, start));
    Ok(history)
}

pub(super) fn write_epochs(dir: &Path, history: &EpochHistory) -> Result<(), LogError> {
    write_lines(
        &dir.join(EPOCHS_FILE),
        history.starts().iter().map(|(epoch, start)| format!("{epoch} {start}\n")),
    )
}

/// A crash can leave the file empty, and the controller then names the id again.
pub(super) fn read_topic_id(dir: &Path) -> Result<Option<Uuid>, LogError> {
    let path = dir.join(TOPIC_ID_FILE);
    let Some(bytes) = files::read(&path)?.filter(|bytes| bytes.iter().any(|&byte| byte != 0)) else {
        return Ok(None);
    };
    let parse = || match std::str::from_utf8(&bytes).ok()?.split_whitespace().collect::<Vec<_>>()[..] {
        ["version:", "0", "topic_id:", id] => Uuid::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(id).ok()?).ok(),
        _ => None,
    };
    parse().map(Some).ok_or_else(|| LogError::layout(&path))
}

pub(super) fn topic_id_text(id: Uuid) -> String {
    format!("version: 0\ntopic_id: {}", BASE64_URL_SAFE_NO_PAD.encode(id))
}
