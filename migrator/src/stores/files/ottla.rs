//! Our own format: a JSON header, then one JSON object for each group, each on a line. An undo file grows by a
//! line before each write, so it is whole at every moment.

use std::collections::BTreeMap;
use std::time::SystemTime;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ottla_wire::ids::{Offset, Topic, TopicPartition};
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::ottla::migration::Declared;
use serde::{Deserialize, Serialize};

use super::{Cause, Contents, SavedFrom};
use crate::reconcile::{Baseline, Partition, Phase, Plan, Restore, Side, Wanted, WantedPartition};

const FORMAT: &str = "ottla-offsets";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Header {
    format: String,
    version: u32,
    /// `export`, or the command that the file undoes.
    command: String,
    created: String,
    /// In an export, so that a file that was cut short is noticed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    groups: Option<usize>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct GroupLine {
    group: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    zookeeper_path: Option<ZnodePath>,
    #[serde(default)]
    declared: Declared,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    phase: Option<PhaseChange>,
    partitions: Vec<PartitionEntry>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    znodes: Vec<ZnodeEntry>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct PhaseChange {
    was: Phase,
    became: Phase,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct PartitionEntry {
    topic: Topic,
    partition: i32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    zookeeper: Option<Value>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    kafka: Option<Value>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    metadata: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    baseline: Option<Baseline>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(untagged, expecting = "an offset must be a whole number from 0 up")]
enum Value {
    Saved(u64),
    /// Both must be there: a missing one would read as "no offset", and delete it.
    Undo {
        #[serde(deserialize_with = "Option::deserialize")]
        was: Option<u64>,
        #[serde(deserialize_with = "Option::deserialize")]
        became: Option<u64>,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "a znode must have a path, and text or base64")]
enum ZnodeEntry {
    Text { path: ZnodePath, text: String },
    Bytes { path: ZnodePath, base64: String },
}

/// A group as a file holds it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SavedGroup {
    pub name: String,
    pub zookeeper_path: Option<ZnodePath>,
    pub declared: Declared,
    pub wanted: Wanted,
    /// From `retire` or `discard`, parents first.
    pub znodes: Vec<(ZnodePath, Vec<u8>)>,
}

fn line(value: &impl Serialize) -> Result<Vec<u8>, Cause> {
    Ok([serde_json::to_vec(value)?, vec![b'\n']].concat())
}

fn number(offset: Offset) -> u64 {
    offset.0.unsigned_abs()
}

pub(super) fn header(command: &str, groups: Option<usize>) -> Result<Vec<u8>, Cause> {
    let created = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    line(&Header { format: FORMAT.into(), version: VERSION, command: command.into(), created, groups })
}

pub(super) fn export(groups: &[SavedFrom<'_>]) -> Result<Vec<u8>, Cause> {
    let mut text = header("export", Some(groups.len()))?;
    for saved in groups {
        let entry = |(id, partition): (&TopicPartition, &Partition)| {
            let [zookeeper, kafka] = [Side::Zookeeper, Side::Kafka]
                .map(|side| partition.offset(side).map(number).map(Value::Saved));
            let (topic, partition) = (id.topic.clone(), id.partition);
            zookeeper.or(kafka).map(|_| PartitionEntry {
                topic,
                partition,
                zookeeper,
                kafka,
                metadata: String::new(),
                baseline: None,
            })
        };
        let partitions = saved.group.partitions.iter().filter_map(entry).collect();
        let (group, declared) = (saved.group.name.clone(), saved.declared.clone());
        text.extend(line(&GroupLine {
            group,
            zookeeper_path: saved.group.zookeeper_path.clone(),
            declared,
            phase: None,
            partitions,
            znodes: Vec::new(),
        })?);
    }
    Ok(text)
}

/// The old values of what `plan` writes, or with `whole` of everything that the group has.
pub(super) fn undo(
    saved: SavedFrom<'_>,
    plan: &Plan,
    whole: bool,
    znodes: &[(ZnodePath, Vec<u8>)],
) -> Result<Vec<u8>, Cause> {
    let entry = |(id, partition): (&TopicPartition, &Partition)| {
        let value = |side, planned: Option<Option<Offset>>| {
            let was = partition.offset(side);
            let became = planned.or(Some(was).filter(|_| whole && !partition.bad_znode))?;
            Some(Value::Undo { was: was.map(number), became: became.map(number) })
        };
        let zookeeper = value(Side::Zookeeper, plan.zookeeper.get(id).copied());
        let kafka =
            value(Side::Kafka, plan.kafka.get(id).map(|commit| commit.as_ref().map(|commit| commit.offset)));
        zookeeper.or(kafka).map(|_| PartitionEntry {
            topic: id.topic.clone(),
            partition: id.partition,
            zookeeper,
            kafka,
            metadata: kafka
                .and(partition.kafka.as_ref())
                .map(|value| value.commit.metadata.clone())
                .unwrap_or_default(),
            baseline: partition.baseline,
        })
    };
    let znode = |(path, data): &(ZnodePath, Vec<u8>)| match str::from_utf8(data) {
        Ok(text) => ZnodeEntry::Text { path: path.clone(), text: text.into() },
        Err(_) => ZnodeEntry::Bytes { path: path.clone(), base64: BASE64_STANDARD.encode(data) },
    };
    line(&GroupLine {
        group: saved.group.name.clone(),
        zookeeper_path: saved.group.zookeeper_path.clone(),
        declared: saved.declared.clone(),
        phase: plan.phase.map(|became| PhaseChange { was: saved.group.phase, became }),
        partitions: saved.group.partitions.iter().filter_map(entry).collect(),
        znodes: znodes.iter().map(znode).collect(),
    })
}

pub(super) fn is_ours(text: &str) -> bool {
    let first = serde_json::Deserializer::from_str(text).into_iter::<serde_json::Value>().next();
    first.is_some_and(|value| value.is_ok_and(|value| value["format"] == FORMAT))
}

pub(super) fn parse(text: &str) -> Result<Contents, Cause> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Header>();
    let header = values.next().ok_or(Cause::Empty)??;
    if header.version > VERSION {
        return Err(Cause::Newer(header.version));
    }
    let undo = header.command != "export";
    // With the header blanked, errors keep their line numbers.
    let (head, rest) = text.split_at(values.byte_offset());
    let body = "\n".repeat(head.matches('\n').count()) + rest;
    let (mut groups, mut found) = (BTreeMap::<_, SavedGroup>::new(), 0);
    let mut lines = serde_json::Deserializer::from_str(&body).into_iter::<GroupLine>();
    while let Some(entry) = lines.next() {
        let entry = match entry {
            Err(error) if undo && error.is_eof() => {
                tracing::warn!(
                    "the file's last line is cut short and is passed over: its command was stopped before it wrote"
                );
                break;
            }
            entry => entry?,
        };
        found += 1;
        let group = groups.entry((entry.group.clone(), entry.zookeeper_path.clone())).or_default();
        add(group, entry)
            .map_err(|problem| Cause::Line { line: body[..lines.byte_offset()].lines().count(), problem })?;
    }
    match header.groups {
        Some(expected) if expected > found => Err(Cause::Incomplete { expected, found }),
        _ if groups.is_empty() => Err(Cause::Empty),
        _ => Ok(Contents::Ottla { undo, groups: groups.into_values().collect() }),
    }
}

/// A command that had to try again has several lines for a group: the first old value counts, and the last new.
fn add(group: &mut SavedGroup, entry: GroupLine) -> Result<(), String> {
    let offset = |number: Option<u64>| {
        number
            .map(|n| i64::try_from(n).map(Offset).map_err(|_| format!("{n} is too large for an offset")))
            .transpose()
    };
    (group.name, group.zookeeper_path, group.declared) = (entry.group, entry.zookeeper_path, entry.declared);
    if let Some(PhaseChange { was, became }) = entry.phase {
        group.wanted.phase = Some((group.wanted.phase.map_or(was, |(first, _)| first), became));
    }
    for found in entry.partitions {
        let id = found.topic.partition(found.partition);
        let WantedPartition { zookeeper, kafka, metadata, baseline } =
            group.wanted.partitions.entry(id.clone()).or_default();
        if kafka.is_none() {
            *metadata = found.metadata;
        }
        for (slot, value) in [(zookeeper, found.zookeeper), (kafka, found.kafka)] {
            *slot = match (value, slot.take()) {
                (None, earlier) => earlier,
                (Some(Value::Undo { became, .. }), Some(Restore::Undo { was, .. })) => {
                    Some(Restore::Undo { was, became: offset(became)? })
                }
                (Some(_), Some(_)) => return Err(format!("{id} is given twice")),
                (Some(Value::Saved(number)), None) => Some(Restore::Saved(offset(Some(number))?)),
                (Some(Value::Undo { was, became }), None) => {
                    baseline.get_or_insert(found.baseline);
                    Some(Restore::Undo { was: offset(was)?, became: offset(became)? })
                }
            };
        }
    }
    let mut znodes: BTreeMap<_, _> = std::mem::take(&mut group.znodes).into_iter().collect();
    for znode in entry.znodes {
        match znode {
            ZnodeEntry::Text { path, text } => znodes.insert(path, text.into_bytes()),
            ZnodeEntry::Bytes { path, base64 } => {
                let data = BASE64_STANDARD.decode(base64).map_err(|error| format!("{path}: {error}"))?;
                znodes.insert(path, data)
            }
        };
    }
    group.znodes = znodes.into_iter().collect();
    Ok(())
}
