//! The names of a log's files, and the few ways in which files are read, replaced and synced.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use ottla_wire::ids::{Offset, Topic, TopicPartition};

use super::error::{Doing, LogError};

pub(super) const LOG: &str = "log";
pub(super) const INDEX: &str = "index";
pub(super) const TIME_INDEX: &str = "timeindex";
pub(super) const TXN_INDEX: &str = "txnindex";
pub(super) const SNAPSHOT: &str = "snapshot";
/// The log comes first: Kafka's recovery from a half-done swap counts on that order.
pub(super) const SEGMENT_KINDS: [&str; 4] = [LOG, INDEX, TIME_INDEX, TXN_INDEX];

/// A compacted segment is written as `.cleaned`, and is whole once all its files are `.swap`.
pub(super) const CLEANED: &str = ".cleaned";
pub(super) const SWAP: &str = ".swap";

pub(super) fn numbered(dir: &Path, offset: Offset, kind: &str, stage: &str) -> PathBuf {
    dir.join(format!("{:020}.{kind}{stage}", offset.0))
}

/// The offset in a file's name, and all that follows its first dot.
pub(super) fn parse_numbered(name: &str) -> Option<(Offset, &str)> {
    let (digits, kind) = name.split_once('.').filter(|(digits, _)| digits.len() == 20)?;
    Some((Offset::from_wire(digits.parse().ok()?)?, kind))
}

pub(super) fn parse_partition(name: &str) -> Option<TopicPartition> {
    let (topic, number) = name.rsplit_once('-')?;
    Some(Topic::new(topic).ok()?.partition(number.parse().ok()?)).filter(|found| found.to_string() == name)
}

pub(super) fn names_in(dir: &Path) -> Result<Vec<String>, LogError> {
    let names =
        |entries: fs::ReadDir| entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect();
    fs::read_dir(dir).and_then(names).doing("list", dir)
}

/// Turns "not found" into `None`.
pub(super) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

pub(super) fn read(path: &Path) -> Result<Option<Vec<u8>>, LogError> {
    if_present(fs::read(path)).doing("read", path)
}

pub(super) fn remove(path: &Path) -> Result<(), LogError> {
    if_present(fs::remove_file(path)).map(drop).doing("delete", path)
}

/// Opens a file for reading and writing, and makes it if need be.
pub(super) fn open_or_create(path: &Path) -> Result<File, LogError> {
    File::options().read(true).write(true).create(true).truncate(false).open(path).doing("open", path)
}

/// Fails unless a few more files could be opened now, for work that must not fail half way.
pub(super) fn check_descriptors(dir: &Path) -> Result<(), LogError> {
    (0..4).map(|_| File::open(dir)).collect::<io::Result<Vec<_>>>().map(drop).doing("open", dir)
}

/// Syncs a file or a folder, if it is there.
pub(super) fn sync(path: &Path) -> Result<(), LogError> {
    if_present(File::open(path).and_then(|file| file.sync_all())).map(drop).doing("sync", path)
}

/// After a crash the file holds all the old bytes or all the new.
pub(super) fn replace(path: &Path, bytes: &[u8]) -> Result<(), LogError> {
    let draft = path.with_added_extension("tmp");
    let write = |mut file: File| file.write_all(bytes).and_then(|()| file.sync_all());
    File::create(&draft).and_then(write).doing("write", &draft)?;
    fs::rename(&draft, path).doing("replace", path)?;
    path.parent().map_or(Ok(()), sync)
}
