//! A consumer group as both stores hold it. Every offset here is the next to read.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use ottla_wire::ids::{Offset, Timestamp, TopicPartition, ZnodeVersion};
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::ottla::bridge::{Bridge, is_stand_in};
use ottla_zk_schema::ottla::migration::Intent;
pub use ottla_zk_schema::ottla::migration::{Baseline, Phase};
use serde::{Deserialize, Serialize};

use super::{Client, Finding, Kind};

/// The metadata of the migrator's commits starts with this.
const MARK: &str = "ottla:1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    Zookeeper,
    Kafka,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Zookeeper => "ZooKeeper",
            Self::Kafka => "Kafka",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ZookeeperValue {
    pub offset: Offset,
    pub mzxid: i64,
    pub version: ZnodeVersion,
    /// By ZooKeeper's clock.
    pub written: Timestamp,
}

/// What is committed to the topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    pub offset: Offset,
    pub metadata: String,
}

impl Commit {
    /// A copy of the znode that transaction `mzxid` wrote.
    pub fn stamped(offset: Offset, mzxid: i64) -> Self {
        Self { offset, metadata: format!("{MARK}:{offset}:{mzxid}") }
    }

    /// The user's own change, made through the migrator.
    pub fn deliberate(offset: Offset) -> Self {
        Self { offset, metadata: MARK.into() }
    }

    /// The mzxid in a stamp that is for this very offset. A client may carry old metadata forward.
    pub fn stamp(&self) -> Option<i64> {
        let (offset, mzxid) = self.metadata.strip_prefix(MARK)?.strip_prefix(':')?.split_once(':')?;
        (offset.parse() == Ok(self.offset.0)).then(|| mzxid.parse().ok())?
    }

    pub fn is_ours(&self) -> bool {
        self.metadata == MARK || self.stamp().is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KafkaValue {
    pub commit: Commit,
    /// Known only from reading the offsets topic, like `expires`.
    pub committed: Option<Timestamp>,
    /// Also `None` where the broker's own retention applies.
    pub expires: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Log {
    #[default]
    NotAsked,
    /// The cluster has no such partition.
    Missing,
    Unreadable(String),
    /// From the first record to the next one to be written.
    Range(RangeInclusive<Offset>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Partition {
    pub zookeeper: Option<ZookeeperValue>,
    /// The znode could not be understood, which is not "no offset". The group has a finding on it.
    pub bad_znode: bool,
    pub kafka: Option<KafkaValue>,
    pub baseline: Option<Baseline>,
    /// The baseline is known only from an intent.
    pub baseline_is_unsaved: bool,
    pub log: Log,
    /// What its owner znode holds.
    pub owner: Option<String>,
    /// The member to which the coordinator has assigned it.
    pub new_owner: Option<String>,
}

impl Partition {
    /// Gives the baseline that a command was about to save, if it got as far as writing the znode.
    pub fn complete(&mut self, Intent { offset, version }: Intent) {
        let Some(znode) = self.zookeeper else { return };
        let is_ours = (znode.offset, znode.version) == (offset, version);
        // Whoever wrote the version in between, the znode has moved since Kafka had this offset.
        if is_ours || znode.version > version {
            self.baseline =
                Some(Baseline { zookeeper: offset, kafka: offset, written: is_ours.then_some(version) });
            self.baseline_is_unsaved = true;
        }
    }

    /// Whether ZooKeeper has an offset for a partition that the cluster has not.
    pub fn is_orphan(&self) -> bool {
        self.log == Log::Missing && (self.zookeeper.is_some() || self.bad_znode)
    }

    /// Whether the bridge holds it for a new consumer.
    pub fn is_claimed(&self) -> bool {
        self.owner.as_deref().is_some_and(is_stand_in)
    }

    pub(super) fn old_owner(&self) -> Option<&String> {
        self.owner.as_ref().filter(|_| !self.is_claimed())
    }

    pub fn offset(&self, side: Side) -> Option<Offset> {
        match side {
            Side::Zookeeper => self.zookeeper.map(|value| value.offset),
            Side::Kafka => self.kafka.as_ref().map(|value| value.commit.offset),
        }
    }

    /// When a consumer wrote this side's offset, if one did and the time is known.
    pub fn written_by_consumer(&self, side: Side) -> Option<Timestamp> {
        match side {
            Side::Zookeeper => {
                self.zookeeper.filter(|_| self.our_version().is_none()).map(|value| value.written)
            }
            Side::Kafka => self.kafka.as_ref().filter(|value| !value.commit.is_ours())?.committed,
        }
    }

    /// The znode's version, if its last write was the migrator's.
    pub(super) fn our_version(&self) -> Option<ZnodeVersion> {
        let (value, baseline) = self.zookeeper.zip(self.baseline)?;
        baseline.written.filter(|version| *version == value.version && baseline.zookeeper == value.offset)
    }

    /// Why this offset should not be written, or a warning about it.
    pub(super) fn check(&self, id: &TopicPartition, offset: Offset) -> Option<Finding> {
        let (kind, detail) = match &self.log {
            Log::Range(log) if offset > *log.end() => {
                (Kind::PastEnd, format!("{offset}; the log ends at {}", log.end()))
            }
            Log::Range(log) if offset < *log.start() => {
                (Kind::BeforeStart, format!("{offset}; the log starts at {}", log.start()))
            }
            Log::Range(_) => return None,
            Log::Missing => (Kind::UnknownPartition, format!("offset {offset}")),
            Log::Unreadable(cause) => (Kind::LogUnreadable, cause.clone()),
            Log::NotAsked => (Kind::LogUnreadable, "its range was not read".into()),
        };
        Some(Finding::at(kind, id, detail))
    }

    pub(super) fn describe(&self) -> String {
        let shown = |side| self.offset(side).map_or("none".into(), |offset| offset.to_string());
        format!("ZooKeeper has {}, Kafka has {}", shown(Side::Zookeeper), shown(Side::Kafka))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group {
    /// In ZooKeeper.
    pub name: String,
    pub zookeeper_path: Option<ZnodePath>,
    pub kafka_name: String,
    pub phase: Phase,
    /// The transaction that recorded the phase.
    pub phase_zxid: i64,
    pub phase_time: Timestamp,
    pub has_znodes: bool,
    pub last_read: bool,
    pub is_storm: bool,
    /// It also has offsets for topics that were not selected.
    pub is_partial: bool,
    /// When a znode that could not be understood was last written.
    pub last_bad_write: Option<Timestamp>,
    /// Whether the user named it, and did not just match it.
    pub named: bool,
    pub old_members: Vec<String>,
    /// The kinds among them, each with one member. Read only where it is asked for, like `has_had_members`.
    pub clients: BTreeMap<Client, String>,
    pub has_had_members: bool,
    pub new_members: Vec<String>,
    pub dual_commit_running: bool,
    pub bridge: Option<Bridge>,
    /// `None` unless its bridge needs a holder.
    pub holder_running: Option<bool>,
    /// A holder stays a member for a session after it has stopped. It is none of `new_members`.
    pub holder_is_member: bool,
    /// Whether the bridge, or any stand-in or claim of one, is in ZooKeeper.
    pub has_bridge_znodes: bool,
    pub partitions: BTreeMap<TopicPartition, Partition>,
    /// What was wrong with the stores' contents.
    pub findings: Vec<Finding>,
}

impl Group {
    pub fn is_cut_over(&self) -> bool {
        self.phase >= Phase::Kafka
    }

    /// The phase to show. A group with no record is in the first one, but it may never have used ZooKeeper.
    pub fn shown_phase(&self) -> Phase {
        let in_kafka = !self.named || self.has_offsets(Side::Kafka) || !self.new_members.is_empty();
        if self.phase == Phase::Zookeeper && !self.has_znodes && in_kafka { Phase::Kafka } else { self.phase }
    }

    /// The last write to a znode, or by a consumer to Kafka.
    pub fn last_commit(&self) -> Option<Timestamp> {
        let times =
            |it: &Partition| [it.zookeeper.map(|znode| znode.written), it.written_by_consumer(Side::Kafka)];
        self.partitions.values().flat_map(times).chain([self.last_bad_write]).flatten().max()
    }

    pub fn has_offsets(&self, side: Side) -> bool {
        self.partitions.values().any(|partition| partition.offset(side).is_some())
    }

    /// What a znode reads as once `offset` is written to it: a last-read 0 is -1, which means "none".
    pub fn as_stored(&self, offset: Option<Offset>) -> Option<Offset> {
        offset.filter(|offset| !(self.last_read && offset.0 == 0))
    }

    pub(super) fn readable(&self) -> impl Iterator<Item = (&TopicPartition, &Partition)> {
        self.partitions.iter().filter(|(_, partition)| !partition.bad_znode)
    }

    /// Each registered member, and each owner.
    pub(super) fn old_consumers(&self) -> Vec<Finding> {
        let members =
            self.old_members.iter().map(|id| Finding::new(Kind::OldConsumers, format!("member {id}")));
        let owners = self.partitions.iter().filter_map(|(id, partition)| {
            Some(Finding::at(Kind::OldConsumers, id, format!("owned by {}", partition.old_owner()?)))
        });
        members.chain(owners).collect()
    }

    pub(super) fn new_consumers(&self) -> Vec<Finding> {
        self.new_members.iter().map(|id| Finding::new(Kind::NewConsumers, format!("member {id}"))).collect()
    }

    pub(super) fn both_live(&self) -> Option<Finding> {
        let (old, new) = (self.old_consumers().into_iter().next()?, self.new_members.first()?);
        Some(Finding::new(Kind::BothLive, format!("old: {}; new: member {new}", old.detail)))
    }

    /// The last write by a consumer to one side, and its age.
    pub(super) fn last_write(&self, side: Side, now: Timestamp) -> Option<(&TopicPartition, Duration)> {
        let writes = self.partitions.iter().filter_map(|(id, p)| Some((p.written_by_consumer(side)?, id)));
        writes.max().map(|(time, id)| (id, age(time, now)))
    }
}

/// Zero for a time ahead of ours: clocks differ.
pub fn age(time: Timestamp, now: Timestamp) -> Duration {
    Duration::from_millis(now.0.saturating_sub(time.0).try_into().unwrap_or(0))
}
