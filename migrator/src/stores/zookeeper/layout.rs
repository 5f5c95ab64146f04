//! Where each kind of old consumer keeps its offsets, and how they are read and written there.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ottla_wire::ids::{Offset, Timestamp, Topic, TopicPartition};
use ottla_zk_schema::ottla::migration::{Declared, OffsetsZnode};
use ottla_zk_schema::session::{Error, Session, Write, Znode};
use ottla_zk_schema::{InvalidName, ZnodePath, consumers, storm};

use super::Archive;
use super::spouts::two_sources;
use crate::reconcile::{Finding, Kind, Partition, ZookeeperValue};

#[derive(Clone, Debug)]
pub struct Layout {
    place: Place,
    last_read: bool,
}

#[derive(Clone, Debug)]
enum Place {
    Consumers(consumers::Group, Option<OffsetsZnode>),
    /// One spout's znode.
    Storm(ZnodePath),
}

/// A group's offset znodes as they were read.
#[derive(Debug, Default)]
pub struct Offsets {
    pub partitions: BTreeMap<TopicPartition, Partition>,
    pub findings: Vec<Finding>,
    /// Topics that have offsets and were not asked for.
    pub left_out: BTreeSet<Topic>,
    paths: BTreeMap<TopicPartition, ZnodePath>,
    znodes: HashMap<ZnodePath, Znode>,
    bad: BTreeSet<ZnodePath>,
    last_disputed_write: Option<Timestamp>,
    /// For what Storm keeps beside each offset.
    storm: BTreeMap<ZnodePath, storm::Commit>,
}

impl Layout {
    pub fn new(group: &str, declared: &Declared) -> Result<Self, InvalidName> {
        let place = match &declared.storm_root {
            Some(root) => Place::Storm(root.child(group)?),
            None => Place::Consumers(consumers::Group::new(group)?, declared.offsets_znode),
        };
        Ok(Self { place, last_read: declared.last_read == Some(true) })
    }

    /// The znode that everything of the group's is under.
    pub fn top(&self) -> ZnodePath {
        match &self.place {
            Place::Consumers(group, _) => group.path(),
            Place::Storm(spout) => spout.clone(),
        }
    }

    /// Storm registers no members and no owners.
    pub fn registry(&self) -> Option<&consumers::Group> {
        match &self.place {
            Place::Consumers(group, _) => Some(group),
            Place::Storm(_) => None,
        }
    }

    /// The znodes that offsets are found under. New ones are made under the first.
    pub(super) fn roots(&self) -> Vec<ZnodePath> {
        match &self.place {
            Place::Consumers(group, None) => vec![group.offsets(), group.misplaced_offsets()],
            Place::Consumers(group, Some(OffsetsZnode::Offsets)) => vec![group.offsets()],
            Place::Consumers(group, Some(OffsetsZnode::Offset)) => vec![group.misplaced_offsets()],
            Place::Storm(spout) => vec![spout.clone()],
        }
    }

    /// Whether a znode this far below a root holds an offset, and not a list of more.
    pub(super) fn is_leaf(&self, path: &ZnodePath, depth: usize) -> bool {
        depth == 2 || depth == 1 && self.registry().is_none() && storm::is_commit(path)
    }

    /// Reads every offset of these topics, or just some partitions if the layout lets them be found.
    pub async fn read(
        &self,
        session: &Session,
        topics: Option<&BTreeSet<Topic>>,
        only: Option<&BTreeSet<TopicPartition>>,
    ) -> Result<Offsets, Error> {
        let mut offsets = Offsets::default();
        let paths = match only.filter(|_| self.registry().is_some()) {
            Some(only) => self
                .roots()
                .iter()
                .flat_map(|root| only.iter().map(|id| consumers::partition_under(root, id)))
                .collect(),
            None => self.list(session, &mut offsets).await?,
        };
        let wanted = |id: &TopicPartition| topics.is_none_or(|topics| topics.contains(&id.topic));
        for (path, znode) in paths.iter().zip(session.get_all(&paths).await) {
            let (id, value) = match znode {
                Ok(None) => continue,
                Err(error) if error.is_outage() => return Err(error),
                Err(error) => (self.partition_of(path), Err(error.to_string())),
                Ok(Some(znode)) => {
                    let decoded = self.decode(path, &znode, &mut offsets.storm);
                    offsets.znodes.insert(path.clone(), znode);
                    decoded
                }
            };
            match (id, value) {
                (Some(id), _) if !wanted(&id) => drop(offsets.left_out.insert(id.topic)),
                (id, Err(cause)) => offsets.note_bad(path, id, &cause),
                (Some(id), Ok(value)) => self.note(&mut offsets, id, path, value),
                (None, Ok(_)) => {}
            }
        }
        if let Place::Storm(spout) = &self.place {
            let deeper = offsets.znodes.iter().filter(|(_, znode)| znode.stat.children > 0);
            if let Some(detail) = two_sources(spout, &offsets.storm, deeper.map(|(path, _)| path).min()) {
                let unknown = Partition { bad_znode: true, ..Partition::default() };
                offsets.partitions.values_mut().for_each(|partition| partition.clone_from(&unknown));
                offsets.findings.push(Finding::new(Kind::TwoSources, detail));
                offsets.last_disputed_write = offsets.znodes.values().map(|znode| znode.stat.mtime).max();
            }
        }
        Ok(offsets)
    }

    async fn list(&self, session: &Session, offsets: &mut Offsets) -> Result<Vec<ZnodePath>, Error> {
        let (mut leaves, mut level) = (Vec::new(), self.roots());
        for depth in 1..=2 {
            let listed = session.children_all(&level).await;
            for (parent, names) in std::mem::take(&mut level).iter().zip(listed) {
                match names {
                    Err(error) if error.is_outage() => return Err(error),
                    Err(error) => offsets.note_bad(parent, None, &error.to_string()),
                    Ok(names) => {
                        for path in names.iter().flatten().filter_map(|name| parent.child(name).ok()) {
                            if self.is_leaf(&path, depth) { &mut leaves } else { &mut level }.push(path);
                        }
                    }
                }
            }
        }
        leaves.retain(|path| path.name() != consumers::SECOR_LAST_SEEN);
        Ok(leaves)
    }

    /// Storm's flat layout names the topic only inside the znode.
    pub(super) fn partition_of(&self, path: &ZnodePath) -> Option<TopicPartition> {
        self.registry().and_then(|_| consumers::partition_of(path).ok())
    }

    fn decode(
        &self,
        path: &ZnodePath,
        znode: &Znode,
        extras: &mut BTreeMap<ZnodePath, storm::Commit>,
    ) -> (Option<TopicPartition>, Result<Option<ZookeeperValue>, String>) {
        let (id, number) = match self.place {
            Place::Consumers(..) => match consumers::partition_of(path) {
                Ok(id) => (Some(id), consumers::decode_offset(&znode.data)),
                Err(error) => (None, Err(error)),
            },
            Place::Storm(_) => match storm::Commit::decode(&znode.data) {
                Ok(Some(commit)) => {
                    extras.insert(path.clone(), commit.clone());
                    (Some(commit.partition), Ok(commit.offset))
                }
                other => (None, other.map(|_| None)),
            },
        };
        let value = |number: Offset| ZookeeperValue {
            offset: if self.last_read { number.next() } else { number },
            mzxid: znode.stat.mzxid,
            version: znode.stat.version,
            written: znode.stat.mtime,
        };
        (id, number.map(|number| number.map(value)).map_err(|error| error.to_string()))
    }

    /// A partition can have two znodes: after Kafka 1.1.0's slip, or after Storm changed its layout.
    fn note(
        &self,
        offsets: &mut Offsets,
        id: TopicPartition,
        path: &ZnodePath,
        value: Option<ZookeeperValue>,
    ) {
        let misplaced = matches!(&self.place, Place::Consumers(group, None) if path.is_within(&group.misplaced_offsets()));
        let partition = offsets.partitions.entry(id.clone()).or_default();
        let newer = value.map(|value| value.mzxid) > partition.zookeeper.map(|first| first.mzxid);
        if let Some(value) = value.filter(|_| misplaced) {
            let first = partition.zookeeper.map_or("none".into(), |first| first.offset.to_string());
            let clash = newer && partition.zookeeper.is_some_and(|first| first.offset != value.offset);
            let kind = if clash { Kind::TwoZnodes } else { Kind::Misplaced };
            offsets.findings.push(Finding::at(
                kind,
                &id,
                format!("offsets/ has {first}, offset/ has {}", value.offset),
            ));
            partition.bad_znode |= clash;
            offsets.last_disputed_write = offsets.last_disputed_write.max(clash.then_some(value.written));
        }
        if partition.bad_znode {
            partition.zookeeper = None;
        } else if newer || !offsets.paths.contains_key(&id) {
            partition.zookeeper = value;
            offsets.paths.insert(id, path.clone());
        }
    }

    /// The partition's znode, or where it would be made.
    fn path(&self, offsets: &Offsets, id: &TopicPartition) -> ZnodePath {
        offsets.paths.get(id).cloned().unwrap_or_else(|| match &self.place {
            Place::Consumers(group, Some(OffsetsZnode::Offset)) => {
                consumers::partition_under(&group.misplaced_offsets(), id)
            }
            Place::Consumers(group, _) => group.offset(id),
            Place::Storm(spout) => {
                let mut siblings = offsets.paths.iter().filter(|(other, _)| other.topic == id.topic);
                storm::commit_path(
                    spout,
                    id,
                    !siblings.any(|(_, path)| path.parent().as_ref() == Some(spout)),
                )
            }
        })
    }

    /// Whether the znode that would be written holds something that could not be understood.
    pub fn is_bad(&self, offsets: &Offsets, id: &TopicPartition) -> bool {
        !offsets.bad.is_empty() && offsets.bad.contains(&self.path(offsets, id))
    }

    /// The topic that a znode belongs to by its path, and the partition if it holds an offset.
    pub fn subject(&self, path: &ZnodePath, data: &[u8]) -> (Option<Topic>, Option<TopicPartition>) {
        let roots = self.roots();
        let Some(below) = roots.iter().find_map(|root| path.as_str().strip_prefix(&format!("{root}/")))
        else {
            return (None, None);
        };
        let commit = || Some(storm::Commit::decode(data).ok()??.partition);
        let id = if self.registry().is_some() { self.partition_of(path) } else { commit() };
        let by_path = || Topic::new(below.split('/').next()?).ok();
        (id.as_ref().map(|id| id.topic.clone()).or_else(by_path), id)
    }

    /// A znode that shows that the tree is not this group's alone, and so must not be deleted as the group's.
    pub fn foreign<'a>(&self, offsets: &Offsets, archive: &'a Archive) -> Option<&'a ZnodePath> {
        let top = self.top();
        let is_foreign = |path: &ZnodePath, data: &[u8]| match storm::is_commit(path) {
            true => !offsets.znodes.contains_key(path) && matches!(storm::Commit::decode(data), Ok(Some(_))),
            false => self.registry().is_none() && *path != top && path.parent().as_ref() != Some(&top),
        };
        archive.iter().find(|(path, data, _)| is_foreign(path, data)).map(|(path, ..)| path)
    }

    /// Conditional on what was read. A new znode is made with its value, so no consumer sees it empty.
    pub fn write(&self, offsets: &Offsets, id: &TopicPartition, offset: Option<Offset>) -> Write {
        let path = self.path(offsets, id);
        let version = offsets.znodes.get(&path).map(|znode| znode.stat.version);
        let Some(offset) = offset else { return Write::Delete { path, version } };
        let number = Offset::from_wire(offset.0 - i64::from(self.last_read));
        let data = match self.place {
            Place::Consumers(..) => consumers::encode_offset(number),
            Place::Storm(_) => {
                let model = offsets.storm.get(&path).or(offsets.storm.values().next());
                let unknown = model.map(|commit| commit.unknown.clone()).unwrap_or_default();
                storm::Commit { partition: id.clone(), offset: number, unknown }.encode()
            }
        };
        if version.is_some() { Write::Set { path, data, version } } else { Write::create(path, data) }
    }
}

impl Offsets {
    /// When a znode was last written that could not be understood, or that is one of two for a partition.
    pub fn last_bad_write(&self) -> Option<Timestamp> {
        let bad = self.bad.iter().filter_map(|path| Some(self.znodes.get(path)?.stat.mtime));
        bad.chain(self.last_disputed_write).max()
    }

    /// Whether the archive has each offset as it was read here.
    pub fn agree_with(&self, archive: &Archive) -> bool {
        archive
            .iter()
            .all(|(path, _, stat)| self.znodes.get(path).is_none_or(|it| it.stat.mzxid == stat.mzxid))
    }

    fn note_bad(&mut self, path: &ZnodePath, id: Option<TopicPartition>, cause: &str) {
        if let Some(id) = &id {
            self.partitions.insert(id.clone(), Partition { bad_znode: true, ..Partition::default() });
        }
        self.bad.insert(path.clone());
        self.findings.push(Finding {
            kind: Kind::BadZnode,
            partition: id,
            detail: format!("{path}: {cause}"),
        });
    }
}
