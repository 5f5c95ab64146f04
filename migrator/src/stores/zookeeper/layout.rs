//! Where each kind of old consumer keeps its offsets, and how they are read and written there.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ottla_wire::ids::{Offset, Topic, TopicPartition};
use ottla_zk_schema::ottla::migration::{Declared, OffsetsZnode};
use ottla_zk_schema::session::{Error, Session, Write, Znode};
use ottla_zk_schema::{InvalidName, Unknown, ZnodePath, consumers, storm};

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
    /// What Storm keeps beside each offset.
    storm: BTreeMap<TopicPartition, Unknown>,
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
        extras: &mut BTreeMap<TopicPartition, Unknown>,
    ) -> (Option<TopicPartition>, Result<Option<ZookeeperValue>, String>) {
        let (id, number) = match self.place {
            Place::Consumers(..) => match consumers::partition_of(path) {
                Ok(id) => (Some(id), consumers::decode_offset(&znode.data)),
                Err(error) => (None, Err(error)),
            },
            Place::Storm(_) => match storm::Commit::decode(&znode.data) {
                Ok(Some(commit)) => {
                    extras.insert(commit.partition.clone(), commit.unknown);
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

    /// Conditional on what was read. A new znode is made with its value, so no consumer sees it empty.
    pub fn write(&self, offsets: &Offsets, id: &TopicPartition, offset: Option<Offset>) -> Write {
        let path = self.path(offsets, id);
        let version = offsets.znodes.get(&path).map(|znode| znode.stat.version);
        let Some(offset) = offset else { return Write::Delete { path, version } };
        let number = Offset::from_wire(offset.0 - i64::from(self.last_read));
        let data = match self.place {
            Place::Consumers(..) => consumers::encode_offset(number),
            Place::Storm(_) => {
                let unknown =
                    offsets.storm.get(id).or(offsets.storm.values().next()).cloned().unwrap_or_default();
                storm::Commit { partition: id.clone(), offset: number, unknown }.encode()
            }
        };
        if version.is_some() { Write::Set { path, data, version } } else { Write::create(path, data) }
    }
}

impl Offsets {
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
