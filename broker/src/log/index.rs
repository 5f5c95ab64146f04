//! A segment's sparse indexes. `.index` maps a relative offset to a position, and `.timeindex` the
//! largest timestamp so far to a relative offset.
//!
//! Only the newest entries are in memory, and no file stays open. Recovery rebuilds what a crash loses.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut};

use super::error::{Doing, LogError};
use super::files;

/// Entries are written, and the last step of a search is read, this many at a time.
const PAGE_ENTRIES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub key: i64,
    pub value: u32,
}

#[derive(Clone, Debug)]
pub(super) struct Index {
    key_bytes: usize,
    written: usize,
    pending: Vec<Entry>,
    last: Option<Entry>,
}

impl Index {
    pub const OF_OFFSETS: Self = Self::empty(4);
    pub const OF_TIMES: Self = Self::empty(8);

    const fn empty(key_bytes: usize) -> Self {
        Self { key_bytes, written: 0, pending: Vec::new(), last: None }
    }

    /// Takes up the file's entries. Returns false if it is missing, torn, or padded with zeros, as
    /// Kafka's is while it writes to it.
    pub fn load(&mut self, path: &Path) -> Result<bool, LogError> {
        let Some(file) = files::if_present(File::open(path)).doing("open", path)? else { return Ok(false) };
        let size = file.metadata().doing("read", path)?.len() as usize;
        let count = size / (self.key_bytes + 4);
        let stored = Stored { file, path: path.into(), key_bytes: self.key_bytes, count };
        let tail = stored.read(count.saturating_sub(2), count)?;
        let sound = match tail[..] {
            _ if !size.is_multiple_of(self.key_bytes + 4) => false,
            [before, last] => before.key < last.key && before.value <= last.value,
            _ => true,
        };
        if sound {
            (self.written, self.last) = (count, tail.last().copied());
        }
        Ok(sound)
    }

    pub fn last(&self) -> Option<Entry> {
        self.last
    }

    pub fn size(&self) -> usize {
        (self.written + self.pending.len()) * (self.key_bytes + 4)
    }

    /// Ignores a key that does not rise.
    pub fn push(&mut self, entry: Entry) {
        if self.last.is_none_or(|last| last.key < entry.key) {
            self.pending.push(entry);
            self.last = Some(entry);
        }
    }

    pub fn has_page_pending(&self) -> bool {
        self.pending.len() >= PAGE_ENTRIES
    }

    pub fn write_pending(&mut self, path: &Path) -> Result<(), LogError> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let mut bytes = Vec::with_capacity(self.pending.len() * (self.key_bytes + 4));
        for entry in &self.pending {
            bytes.put_int(entry.key, self.key_bytes);
            bytes.put_u32(entry.value);
        }
        let position = (self.written * (self.key_bytes + 4)) as u64;
        files::open_or_create(path)?.write_all_at(&bytes, position).doing("write", path)?;
        self.written += std::mem::take(&mut self.pending).len();
        Ok(())
    }

    /// Drops the first entry that `keep` refuses, and all after it.
    pub fn truncate(&mut self, path: &Path, keep: impl Fn(Entry) -> bool) -> Result<(), LogError> {
        self.write_pending(path)?;
        let stored = self.stored(path, files::open_or_create(path)?);
        (self.written, self.last) = stored.search(keep)?;
        stored.file.set_len(self.size() as u64).doing("truncate", path)
    }

    /// Starts the search for the last entry whose key is at most `key`.
    pub fn floor(&self, path: &Path, key: i64) -> Result<Floor, LogError> {
        let in_memory = self.last.iter().chain(self.pending.iter().rev()).find(|entry| entry.key <= key);
        if in_memory.is_some() || self.written == 0 {
            return Ok(Floor::Known(in_memory.copied()));
        }
        // Without its index a segment is only slower to read.
        let file = files::if_present(File::open(path)).doing("open", path)?;
        Ok(file.map_or(Floor::Known(None), |file| Floor::OnDisk(self.stored(path, file), key)))
    }

    fn stored(&self, path: &Path, file: File) -> Stored {
        Stored { file, path: path.into(), key_bytes: self.key_bytes, count: self.written }
    }
}

/// A search that is finished outside the log's lock, since it may wait for the disk.
pub(super) enum Floor {
    Known(Option<Entry>),
    OnDisk(Stored, i64),
}

impl Floor {
    pub fn finish(self) -> Result<Option<Entry>, LogError> {
        match self {
            Self::Known(entry) => Ok(entry),
            Self::OnDisk(stored, key) => Ok(stored.search(|entry| entry.key <= key)?.1),
        }
    }
}

pub(super) struct Stored {
    file: File,
    path: PathBuf,
    key_bytes: usize,
    count: usize,
}

impl Stored {
    fn read(&self, from: usize, to: usize) -> Result<Vec<Entry>, LogError> {
        let width = self.key_bytes + 4;
        let mut bytes = vec![0; (to - from) * width];
        self.file.read_exact_at(&mut bytes, (from * width) as u64).doing("read", &self.path)?;
        let entry = |mut bytes: &[u8]| Entry { key: bytes.get_int(self.key_bytes), value: bytes.get_u32() };
        Ok(bytes.chunks_exact(width).map(entry).collect())
    }

    /// How many entries at the start satisfy `holds`, and the last of them.
    fn search(&self, holds: impl Fn(Entry) -> bool) -> Result<(usize, Option<Entry>), LogError> {
        let (mut low, mut high) = (0, self.count);
        while high - low > PAGE_ENTRIES {
            let middle = low.midpoint(high);
            if self.read(middle, middle + 1)?.into_iter().all(&holds) {
                low = middle;
            } else {
                high = middle;
            }
        }
        let page = self.read(low, high)?;
        let holding = &page[..page.partition_point(|&entry| holds(entry))];
        Ok((low + holding.len(), holding.last().copied()))
    }
}
