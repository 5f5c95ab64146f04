//! Offsets in files: our own format, which undo files are in too, and those that operators already have.

mod cells;
mod csv;
mod kafka_utils;
mod ottla;
mod table;
mod undo;
mod zk_offsets;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use ottla_settings::text_file::{self, TextError};
use ottla_wire::ids::{Offset, TopicPartition};

pub use ottla::SavedGroup;
pub use undo::UndoFile;

use crate::reconcile::{Group, Side};

const MAX_FILE_MEBIBYTES: u64 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Both stores' offsets, as JSON lines
    Ottla,
    /// The lines of Kafka's ExportZkOffsets
    ZkOffsets,
    /// The JSON of kafka-utils, for one group
    KafkaUtils,
    /// The CSV of kafka-consumer-groups --reset-offsets
    Csv,
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", file.display())]
pub struct FileError {
    pub file: PathBuf,
    pub cause: Cause,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error(transparent)]
    Text(#[from] TextError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("line {line}: {problem}")]
    Line { line: usize, problem: String },
    #[error("{0} is given twice, with different offsets")]
    Twice(TopicPartition),
    #[error("it holds no offsets")]
    Empty,
    #[error("it has version {0} of the format, which this release cannot read; upgrade Ottla")]
    Newer(u32),
    #[error("it should hold {expected} groups and holds {found}; was it cut short?")]
    Incomplete { expected: usize, found: usize },
    #[error("it exists already, and is not overwritten; choose another name")]
    Exists,
}

pub enum Contents {
    Ottla {
        undo: bool,
        groups: Vec<SavedGroup>,
    },
    /// One number a partition. `None` is the group of a file that names none.
    Plain {
        format: Format,
        groups: BTreeMap<Option<String>, BTreeMap<TopicPartition, Option<Offset>>>,
    },
}

/// One offset in a file of another tool's.
struct Row {
    /// Unless the format is JSON.
    line: Option<usize>,
    group: Option<String>,
    partition: TopicPartition,
    offset: Option<Offset>,
}

/// Tells the format by what the file holds. `named` is the group that the user gave, if just one.
pub fn read(file: &Path, named: Option<&str>) -> Result<Contents, FileError> {
    let text = text_file::read(file, MAX_FILE_MEBIBYTES).map_err(Cause::from);
    text.and_then(|text| parse_for(&text, named)).map_err(|cause| FileError { file: file.into(), cause })
}

pub fn parse(text: &str) -> Result<Contents, Cause> {
    parse_for(text, None)
}

fn parse_for(text: &str, named: Option<&str>) -> Result<Contents, Cause> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let (format, rows) = match text.trim_start() {
        start if is_json(start) && ottla::is_ours(&text) => return ottla::parse(&text),
        start if is_json(start) => (Format::KafkaUtils, kafka_utils::parse(&text)?),
        _ if text.lines().any(zk_offsets::is_line) => (Format::ZkOffsets, zk_offsets::parse(&text)?),
        _ => (Format::Csv, table::parse(&text, named)?),
    };
    let mut groups = BTreeMap::<_, BTreeMap<_, _>>::new();
    for Row { line, group, partition, offset } in rows {
        if groups
            .entry(group)
            .or_default()
            .insert(partition.clone(), offset)
            .is_some_and(|first| first != offset)
        {
            let twice = Cause::Twice(partition);
            return Err(match line {
                Some(line) => Cause::Line { line, problem: twice.to_string() },
                None => twice,
            });
        }
    }
    if groups.is_empty() { Err(Cause::Empty) } else { Ok(Contents::Plain { format, groups }) }
}

/// A line of a tool's log starts with a bracket too, and then the year.
fn is_json(start: &str) -> bool {
    start.starts_with('{') || start.strip_prefix('[').is_some_and(|rest| !rest.starts_with(char::is_numeric))
}

/// As in a znode, nothing and -1 mean "no offset".
fn offset(text: &str) -> Result<Option<Offset>, String> {
    ottla_zk_schema::consumers::decode_offset(text.as_bytes())
        .map_err(|error| format!("{error}; write it in digits alone, with no separators or exponent"))
}

impl Format {
    /// Why a group cannot be written in this format, in a file of one group or of `several`.
    pub fn objection(self, group: &Group, several: bool) -> Option<&'static str> {
        match self {
            Self::Csv if several => csv::objection(&group.name),
            Self::ZkOffsets => zk_offsets::objection(&group.name),
            _ => None,
        }
    }
}

/// Every format but ours holds one `side`.
pub fn write(
    file: &Path,
    format: Format,
    side: Side,
    groups: &[SavedFrom<'_>],
    several: bool,
) -> Result<(), FileError> {
    let rows = |saved: &SavedFrom<'_>| -> Vec<(TopicPartition, Offset)> {
        saved
            .group
            .partitions
            .iter()
            .filter_map(|(id, partition)| Some((id.clone(), partition.offset(side)?)))
            .collect()
    };
    let groups_rows: Vec<_> = groups.iter().map(|saved| (saved.group, rows(saved))).collect();
    let text = match format {
        Format::Ottla => ottla::export(groups),
        Format::ZkOffsets => Ok(zk_offsets::write(&groups_rows)),
        Format::KafkaUtils => Ok(kafka_utils::write(&groups_rows)),
        Format::Csv => csv::write(&groups_rows, several),
    };
    text.map_err(|cause| FileError { file: file.into(), cause }).and_then(|text| create(file, &text))
}

fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The file appears whole or not at all, and never in place of another.
pub fn create(file: &Path, text: &[u8]) -> Result<(), FileError> {
    let save = || {
        let mut temporary = tempfile::NamedTempFile::new_in(folder_of(file))?;
        temporary.write_all(text)?;
        temporary.as_file().sync_all()?;
        temporary.persist_noclobber(file).map_err(|failure| match failure.error.kind() {
            std::io::ErrorKind::AlreadyExists => Cause::Exists,
            _ => failure.error.into(),
        })?;
        Ok(std::fs::File::open(folder_of(file))?.sync_all()?)
    };
    save().map_err(|cause| FileError { file: file.into(), cause })
}

/// Fails where [`create`] would, and leaves nothing.
pub fn check_new(file: &Path) -> Result<(), FileError> {
    let checked = match file.symlink_metadata() {
        Ok(_) => Err(Cause::Exists),
        Err(_) => tempfile::tempfile_in(folder_of(file)).map(drop).map_err(Cause::from),
    };
    checked.map_err(|cause| FileError { file: file.into(), cause })
}

/// A group to be saved, with what was declared about it.
#[derive(Clone, Copy)]
pub struct SavedFrom<'a> {
    pub group: &'a Group,
    pub declared: &'a ottla_zk_schema::ottla::migration::Declared,
}

/// Groups with their offsets in one store.
type Rows<'a> = [(&'a Group, Vec<(TopicPartition, Offset)>)];

#[cfg(test)]
mod tests;
