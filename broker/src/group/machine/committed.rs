//! What the log says. Loading and live writes both come through [`Committed::apply`], and nothing else
//! changes it, so a coordinator always agrees with the one that will load the log after it.

use std::collections::{BTreeMap, BTreeSet};

use ottla_wire::ids::{ProducerId, ProducerIdAndEpoch, TopicPartition};
use ottla_wire::offsets_topic::{Commit, Entry, GroupRecord};
use ottla_wire::records::Marker;

/// One thing that the log holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Logged {
    Entry(Entry),
    /// Counts only once its transaction commits.
    InTransaction(ProducerIdAndEpoch, Entry),
    TransactionEnd(ProducerIdAndEpoch, Marker),
}

impl Logged {
    pub fn entry(&self) -> Option<&Entry> {
        match self {
            Self::Entry(entry) | Self::InTransaction(_, entry) => Some(entry),
            Self::TransactionEnd(..) => None,
        }
    }
}

#[derive(Debug, Default)]
pub struct Committed {
    /// No group here is without both a record and offsets.
    groups: BTreeMap<String, Stored>,
    transactions: BTreeMap<ProducerId, Vec<(Position, Entry)>>,
    applied: Position,
}

/// Orders what was applied, as offsets order the log.
type Position = u64;

#[derive(Debug, Default)]
struct Stored {
    record: Option<GroupRecord>,
    offsets: BTreeMap<TopicPartition, (Position, Commit)>,
}

impl Committed {
    pub fn apply(&mut self, logged: Logged) {
        self.applied += 1;
        match logged {
            Logged::Entry(entry) => {
                if let Entry::Offset { group, partition, commit: None } = &entry {
                    // Otherwise a transaction that ends later would bring the offset back.
                    for entries in self.transactions.values_mut() {
                        entries.retain(|(_, entry)| !is_offset_of(entry, group, partition));
                    }
                }
                self.store(self.applied, entry);
            }
            Logged::InTransaction(producer, entry) => {
                self.transactions.entry(producer.id).or_default().push((self.applied, entry));
            }
            Logged::TransactionEnd(producer, Marker { committed, .. }) => {
                for (position, entry) in
                    self.transactions.remove(&producer.id).filter(|_| committed).unwrap_or_default()
                {
                    self.store(position, entry);
                }
            }
        }
    }

    fn store(&mut self, position: Position, entry: Entry) {
        let (name, stored) = match entry {
            Entry::Group { group, record } => {
                let stored = self.groups.entry(group.clone()).or_default();
                stored.record = record;
                (group, stored)
            }
            Entry::Offset { group, partition, commit } => {
                let stored = self.groups.entry(group.clone()).or_default();
                // A transaction may end after a later plain commit, and compaction keeps the later one.
                if stored.offsets.get(&partition).is_none_or(|(held, _)| *held < position) {
                    match commit {
                        Some(commit) => stored.offsets.insert(partition, (position, commit)),
                        None => stored.offsets.remove(&partition),
                    };
                }
                (group, stored)
            }
        };
        if stored.record.is_none() && stored.offsets.is_empty() {
            self.groups.remove(&name);
        }
    }

    pub fn groups(&self) -> impl Iterator<Item = (&str, Option<&GroupRecord>)> {
        self.groups.iter().map(|(name, stored)| (name.as_str(), stored.record.as_ref()))
    }

    pub fn holds(&self, group: &str) -> bool {
        self.groups.contains_key(group)
    }

    pub fn offsets(&self, group: &str) -> impl Iterator<Item = (&TopicPartition, &Commit)> + use<'_> {
        let offsets = self.groups.get(group).into_iter().flat_map(|stored| &stored.offsets);
        offsets.map(|(partition, (_, commit))| (partition, commit))
    }

    pub fn offset(&self, group: &str, partition: &TopicPartition) -> Option<&Commit> {
        self.groups.get(group)?.offsets.get(partition).map(|(_, commit)| commit)
    }

    pub fn groups_in_transaction(&self, producer: ProducerId) -> BTreeSet<String> {
        self.transactions
            .get(&producer)
            .into_iter()
            .flatten()
            .map(|(_, entry)| entry.group().into())
            .collect()
    }

    /// The entries of transactions that have not ended.
    pub fn undecided(&self) -> impl Iterator<Item = &Entry> {
        self.transactions.values().flatten().map(|(_, entry)| entry)
    }
}

fn is_offset_of(entry: &Entry, name: &str, wanted: &TopicPartition) -> bool {
    matches!(entry, Entry::Offset { group, partition, .. } if group == name && partition == wanted)
}
