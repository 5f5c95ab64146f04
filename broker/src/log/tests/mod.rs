//! Logs in real folders. Dropping a `Storage` without closing it stands for kill -9.

mod adoption;
mod appends;
mod compaction;
mod conversions;
mod crashes;
mod folders;
mod moves;
mod random;
mod retention;
mod stalls;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ottla_wire::ids::{BrokerId, LeaderEpoch, Offset, ProducerId, Timestamp, Topic, TopicPartition};
use ottla_wire::records::{BatchBuilder, Codec, DownConverter, Producer, Record, batches, prepare};
use ottla_wire::version::{ClusterVersion, Format, Release};
use tempfile::TempDir;

use super::*;
use crate::config::{StorageSettings, TopicSettings};

const NEVER: Duration = Duration::from_secs(1 << 20);
const END: Offset = Offset(i64::MAX);

/// An offset, a key and a value.
type Row = (i64, Option<String>, Option<String>);

fn storage_settings(dirs: &[&Path]) -> StorageSettings {
    StorageSettings {
        dirs: dirs.iter().map(PathBuf::from).collect(),
        retention_check_interval: NEVER,
        recovery_checkpoint_interval: NEVER,
        high_watermark_checkpoint_interval: NEVER,
        cleaner_enabled: false,
        cleaner_backoff: NEVER,
        cleaner_map_bytes: 1 << 20,
        producer_expiration: NEVER,
    }
}

fn open(dirs: &[&Path]) -> Arc<Storage> {
    let storage = Storage::open(&storage_settings(dirs)).unwrap();
    storage.claim(BrokerId(1), None, Release::CURRENT).unwrap();
    storage.load(ClusterVersion::CURRENT).unwrap();
    storage
}

fn partition(number: i32) -> TopicPartition {
    Topic::new("t").unwrap().partition(number)
}

/// Segments of 21 records, with many index entries.
fn small() -> TopicSettings {
    TopicSettings { segment_bytes: 720, index_interval_bytes: 150, ..TopicSettings::default() }
}

/// One log in a folder of its own.
struct Rig {
    log: Arc<Log>,
    storage: Arc<Storage>,
    dir: TempDir,
}

impl Rig {
    fn new(settings: TopicSettings) -> Self {
        Self::at(tempfile::tempdir().unwrap(), settings.into())
    }

    fn at(dir: TempDir, settings: Arc<TopicSettings>) -> Self {
        let storage = open(&[dir.path()]);
        let log = storage.get_or_create(&partition(0), true).unwrap();
        log.configure(settings, ClusterVersion::CURRENT);
        Self { log, storage, dir }
    }

    fn kill(self) -> TempDir {
        self.dir
    }

    fn restart(self, cleanly: bool) -> Self {
        if cleanly {
            self.storage.close().unwrap();
        }
        let settings = self.log.settings();
        Self::at(self.kill(), settings)
    }

    fn files(&self, extension: &str) -> Vec<PathBuf> {
        files_in(&self.dir.path().join("t-0"), extension)
    }
}

fn files_in(dir: &Path, extension: &str) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    paths
}

fn record<'a>(offset: i64, key: &'a str, value: Option<&'a str>) -> Record<'a> {
    let (key, value) = (Some(key.as_bytes()), value.map(str::as_bytes));
    Record {
        offset: Offset(offset),
        timestamp: Some(Timestamp(1000 + offset)),
        key,
        value,
        ..Record::default()
    }
}

/// Records whose key and value name their offset.
fn numbered(mut builder: BatchBuilder, offsets: impl IntoIterator<Item = i64>) -> Bytes {
    offsets.into_iter().for_each(|at| builder.push(&record(at, &format!("k{at}"), Some(&format!("v{at}")))));
    builder.finish().unwrap()
}

fn plain() -> BatchBuilder {
    BatchBuilder::new(Format::V2, Codec::None)
}

fn by(id: i64, first_sequence: i32) -> BatchBuilder {
    plain().with_producer(Some(Producer { id: ProducerId(id), epoch: 0, first_sequence }))
}

/// Appends `offsets`, which must be the log's next, as one batch from a client.
fn produce(
    log: &Log,
    builder: BatchBuilder,
    offsets: std::ops::Range<i64>,
    epoch: i32,
) -> Result<Appended, LogError> {
    let mut bytes = numbered(builder, offsets).to_vec();
    bytes[..8].fill(0);
    log.append(prepare(bytes.into(), 7, &log.produce_rules(), Timestamp::now())?, LeaderEpoch(epoch))
}

/// Appends batches of three until the log ends at `end`, and commits them.
fn fill(log: &Log, end: i64, epoch: i32) {
    for first in (log.offsets().end.0..end).step_by(3) {
        produce(log, plain(), first..end.min(first + 3), epoch).unwrap();
    }
    log.set_high_watermark(END);
}

fn rows_of(bytes: &[u8]) -> Vec<Row> {
    let text = |bytes: Option<&[u8]>| bytes.map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    let mut rows = Vec::new();
    for batch in batches(bytes).map(Result::unwrap).filter(|batch| !batch.header.control) {
        batch.verify().unwrap();
        let records = batch.records().unwrap();
        rows.extend(records.iter().map(Result::unwrap).map(|r| (r.offset.0, text(r.key), text(r.value))));
    }
    rows
}

/// The whole batches from `from` on, fetched a few at a time.
fn bytes_from(log: &Log, mut from: Offset) -> Vec<u8> {
    let mut all = Vec::new();
    while let Some(slice) = log.read(from, END, 700, Oversize::Whole).unwrap() {
        for batch in batches(&slice.to_bytes().unwrap()).map(Result::unwrap) {
            all.extend(batch.bytes());
            from = batch.header.next_offset();
        }
    }
    all
}

fn rows(log: &Log) -> Vec<Row> {
    rows_of(&bytes_from(log, log.offsets().start))
}

fn offsets(log: &Log) -> Vec<i64> {
    rows(log).iter().map(|row| row.0).collect()
}

fn expected(offsets: impl IntoIterator<Item = i64>) -> Vec<Row> {
    offsets.into_iter().map(|at| (at, Some(format!("k{at}")), Some(format!("v{at}")))).collect()
}

fn edit(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

/// Makes the next start take the machine for rebooted.
fn reboot(dir: &Path) {
    let run = meta::Run::read(dir).unwrap();
    let mut rebooted = run.clone();
    rebooted.boot_id = Some("another".into());
    rebooted.write(dir).unwrap();
}

fn checkpoint(log: &Log) {
    log.folder().unwrap().checkpoint(&checkpoint::Mark::ALL).unwrap();
}

fn compact(log: &Log, now: i64) -> bool {
    log.compact(Timestamp(now), 1 << 20, &|| false)
}

/// Ends the last segment, so that all of the log can be compacted.
fn roll(log: &Log) {
    log.with_state(|state| state.roll(state.end, Timestamp::now())).unwrap();
    log.set_high_watermark(END);
}

fn eventually(what: &str, holds: impl Fn() -> bool) {
    let deadline = std::time::Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(std::time::Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
