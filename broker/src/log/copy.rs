//! Copying a log's files to another folder in rounds, each of which adds what is new since the last.
//!
//! Until the copy is whole its files end in `.cleaned`. Kafka deletes those when it starts, so it never takes
//! a copy with gaps for a log.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

use ottla_wire::ids::Offset;
use uuid::Uuid;

use super::checkpoint::{self, TOPIC_ID_FILE};
use super::error::Doing;
use super::files::{self, CLEANED, LOG, SEGMENT_KINDS, SNAPSHOT};
use super::segment::{Edition, Segment};
use super::state::State;
use super::{Log, LogError};

/// The throttle is asked after each piece.
const PIECE_BYTES: u64 = 256 << 10;

/// It has no lock, as it is written under the log's, and read by those who take the log's next.
#[derive(Default)]
pub(super) struct Progress {
    /// Of records that have been copied.
    pub bytes: AtomicU64,
    /// The offset below which that is all of them.
    pub reached: AtomicI64,
}

/// A file by the offset and the kind in its name.
type Name = (Offset, &'static str);
type Pace<'a> = &'a dyn Fn(usize) -> Result<(), LogError>;

/// While this stays the same, a file only grows.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Version {
    Segment(Edition),
    /// By the log's count of truncations.
    Snapshot(u64),
}

/// One of the log's files, of which the copy may lack something.
struct Source {
    name: Name,
    version: Version,
    path: PathBuf,
    /// Known for a `.log` file, which may have part of a failed write behind it.
    size: Option<u64>,
    is_finished: bool,
}

struct Copied {
    version: Version,
    bytes: u64,
    is_finished: bool,
}

pub(super) struct Copy<'a> {
    log: &'a Log,
    dir: &'a Path,
    stage: &'static str,
    progress: &'a Progress,
    copied: BTreeMap<Name, Copied>,
    unsynced: BTreeSet<Name>,
    topic_id: Option<Uuid>,
}

impl<'a> Copy<'a> {
    pub fn new(log: &'a Log, dir: &'a Path, progress: &'a Progress) -> Self {
        let (copied, unsynced, topic_id) = Default::default();
        Self { log, dir, stage: CLEANED, progress, copied, unsynced, topic_id }
    }

    fn path(&self, (offset, kind): Name) -> PathBuf {
        files::numbered(self.dir, offset, kind, self.stage)
    }

    /// What is left to copy, and what the log no longer has.
    fn survey(&self, state: &State) -> (Vec<Source>, Vec<Name>) {
        let (mut sources, mut gone) = (Vec::new(), BTreeSet::from_iter(self.copied.keys().copied()));
        let mut add = |name: Name, version, size, is_finished, path: &dyn Fn() -> PathBuf| {
            gone.remove(&name);
            if !self.copied.get(&name).is_some_and(|it| it.version == version && it.is_finished) {
                sources.push(Source { name, version, path: path(), size, is_finished });
            }
        };
        for (index, segment) in state.segments.iter().enumerate() {
            let (version, is_finished) =
                (Version::Segment(segment.edition), index + 1 < state.segments.len());
            for kind in SEGMENT_KINDS {
                add(
                    (segment.base, kind),
                    version,
                    (kind == LOG).then_some(segment.size),
                    is_finished,
                    &|| segment.path(kind),
                );
            }
        }
        let version = Version::Snapshot(self.log.truncations.load(Ordering::SeqCst));
        for &at in &state.snapshots {
            add((at, SNAPSHOT), version, None, true, &|| files::numbered(&state.dir, at, SNAPSHOT, ""));
        }
        (sources, gone.into_iter().collect())
    }

    /// Gives the number of bytes that it copied.
    pub fn round(&mut self, pace: Pace) -> Result<u64, LogError> {
        let work = loop {
            self.log.check().and_then(|()| pace(0))?;
            let state = self.log.state.lock();
            if !state.is_outdated {
                break self.survey(&state);
            }
            drop(state);
            // Until the truncation is over.
            drop(self.log.files.lock());
        };
        self.apply(work, pace)
    }

    fn apply(&mut self, (sources, gone): (Vec<Source>, Vec<Name>), pace: Pace) -> Result<u64, LogError> {
        gone.into_iter().try_for_each(|name| self.discard(name))?;
        sources.iter().map(|source| self.extend(source, pace)).sum()
    }

    fn discard(&mut self, name: Name) -> Result<(), LogError> {
        let Some(copied) = self.copied.remove(&name) else { return Ok(()) };
        self.progress.bytes.fetch_sub(if name.1 == LOG { copied.bytes } else { 0 }, Ordering::Relaxed);
        files::remove(&self.path(name))
    }

    fn extend(&mut self, source: &Source, pace: Pace) -> Result<u64, LogError> {
        let &Source { name, version, ref path, .. } = source;
        if self.copied.get(&name).is_some_and(|it| it.version != version) {
            self.discard(name)?;
        }
        let (is_new, target) = (!self.copied.contains_key(&name), self.path(name));
        let Some(mut from) = files::if_present(File::open(path)).doing("open", path)? else {
            // A segment may have no such index. Any other file has just been deleted, as the next round will see.
            if source.is_finished && name.1 != LOG {
                self.copied.entry(name).or_insert(Copied { version, bytes: 0, is_finished: true });
            }
            return Ok(0);
        };
        let metadata = from.metadata().doing("read", path)?;
        let size = source.size.unwrap_or(metadata.len());
        let copied = self.copied.entry(name).or_insert(Copied { version, bytes: 0, is_finished: false });
        let before = copied.bytes;
        if is_new || before < size {
            let mut to = files::open_or_create(&target)?;
            self.unsynced.insert(name);
            from.seek(SeekFrom::Start(before))
                .and_then(|at| to.seek(SeekFrom::Start(at)))
                .doing("copy", path)?;
            while copied.bytes < size {
                let mut piece = (&from).take(PIECE_BYTES.min(size - copied.bytes));
                // It ends early if it is being truncated.
                let bytes @ 1.. = io::copy(&mut piece, &mut to).doing("copy", path)? else { break };
                copied.bytes += bytes;
                if name.1 == LOG {
                    self.progress.bytes.fetch_add(bytes, Ordering::Relaxed);
                    self.progress.reached.store(name.0.0, Ordering::Relaxed);
                }
                pace(bytes as usize)?;
            }
            // Retention goes by this for records that have no timestamps.
            metadata.modified().and_then(|time| to.set_modified(time)).doing("write", &target)?;
        }
        copied.is_finished = source.is_finished && copied.bytes == size;
        Ok(copied.bytes - before)
    }

    pub fn sync(&mut self) -> Result<(), LogError> {
        std::mem::take(&mut self.unsynced).into_iter().try_for_each(|name| files::sync(&self.path(name)))
    }

    /// Makes the copy a log that has all that the original has synced. The caller holds the log's `files`.
    pub fn make_whole(&mut self) -> Result<(), LogError> {
        self.round(&|_| Ok(()))?;
        self.sync()?;
        // Oldest first, so that a crash leaves no hole.
        for &name in self.copied.keys() {
            let staged = self.path(name);
            files::if_present(fs::rename(&staged, staged.with_extension(""))).doing("rename", &staged)?;
        }
        self.stage = "";
        let state = self.log.state.lock();
        let (epochs, topic_id) = (state.saved_epochs.clone(), state.topic_id);
        drop(state);
        if epochs.latest().is_some() {
            checkpoint::write_epochs(self.dir, &epochs)?;
        }
        self.write_topic_id(topic_id)?;
        files::sync(&self.dir.join(TOPIC_ID_FILE))
    }

    fn write_topic_id(&mut self, id: Option<Uuid>) -> Result<(), LogError> {
        let (path, before) = (self.dir.join(TOPIC_ID_FILE), std::mem::replace(&mut self.topic_id, id));
        let changed = id.filter(|_| id != before);
        changed.map_or(Ok(()), |id| fs::write(&path, checkpoint::topic_id_text(id)).doing("write", &path))
    }

    /// With appends shut out, copies the last few, renames the copy to `new`, and makes it the log. Nothing is
    /// synced.
    pub fn take_over(mut self, new: &Path, then: impl FnOnce()) -> Result<(), LogError> {
        let state = &mut *self.log.state.lock();
        self.log.check()?;
        self.apply(self.survey(state), &|_| Ok(()))?;
        let is_short =
            |it: &&Segment| self.copied.get(&(it.base, LOG)).is_none_or(|copied| copied.bytes != it.size);
        if let Some(segment) = state.segments.iter().find(is_short) {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof)).doing("copy", &segment.path(LOG));
        }
        self.write_topic_id(state.topic_id)?;
        fs::rename(self.dir, new).doing("rename", self.dir)?;

        let dir = Arc::<Path>::from(new);
        state.segments.iter_mut().for_each(|segment| segment.note_place(&dir, ""));
        state.unsynced =
            self.unsynced.iter().map(|&(offset, kind)| files::numbered(new, offset, kind, "")).collect();
        state.unsynced.extend([new.join(TOPIC_ID_FILE), new.into()]);
        state.dir = dir;
        self.log.resident_from.store(i64::MAX, Ordering::Relaxed);
        then();
        Ok(())
    }
}
