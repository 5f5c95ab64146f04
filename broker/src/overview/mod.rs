//! The cluster as ZooKeeper holds it, for `--describe` and `--safe-to-stop`.
//!
//! A broker's own view would not do: with old protocols it hears of a change to an ISR up to a minute late.

pub mod describe;
pub mod safe_to_stop;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use ottla_wire::ids::{BrokerId, Topic, TopicPartition};
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::brokers::{self, Registration};
use ottla_zk_schema::configs::{Config as Stored, Entity};
use ottla_zk_schema::session::{Error, Session};
use ottla_zk_schema::topics::{self, Assignment, PartitionState};

use crate::cluster::znodes::{self, Decode};
use crate::config::{Overrides, TopicKey};

const MIN_IN_SYNC: &str = "min.insync.replicas";

/// Partitions, with their replicas.
type Placed = Vec<(TopicPartition, Vec<BrokerId>)>;

struct Partition {
    id: TopicPartition,
    replicas: Vec<BrokerId>,
    /// `None` until a controller has seen it.
    state: Option<PartitionState>,
    /// The most that any of its replicas would ask for as the leader. `None` if that cannot be read.
    min_in_sync: Option<usize>,
}

impl Partition {
    fn in_sync(&self) -> impl Iterator<Item = BrokerId> {
        let is_in_sync = |id: &BrokerId| self.state.as_ref().is_some_and(|state| state.isr.contains(id));
        self.replicas.iter().copied().filter(is_in_sync)
    }

    fn leader(&self) -> Option<BrokerId> {
        self.state.as_ref()?.leader
    }
}

struct Overview {
    /// Those that are registered. `None` if the registration cannot be read.
    brokers: BTreeMap<BrokerId, Option<Registration>>,
    partitions: Vec<Partition>,
    /// What is wrong with each znode that was passed over.
    unreadable: Vec<String>,
}

impl Overview {
    /// `file` has this broker's defaults for topics, which stand in for those in the others' files. Only
    /// the partitions in `placed` are read.
    async fn read(session: &Session, file: &Overrides, placed: Placed) -> Result<Self> {
        let mut overview = Self { brokers: BTreeMap::new(), partitions: Vec::new(), unreadable: Vec::new() };
        let topics: BTreeSet<_> = placed.iter().map(|(id, _)| &id.topic).collect();
        let holders: BTreeSet<_> = placed.iter().flat_map(|(_, replicas)| replicas).collect();
        let entities: Vec<_> = (topics.into_iter().cloned().map(Entity::Topic))
            .chain(holders.into_iter().copied().map(Entity::Broker))
            .chain([Entity::AllBrokers])
            .collect();
        let paths: Vec<_> = entities.iter().map(Entity::path).collect();
        let stored: BTreeMap<_, _> =
            entities.into_iter().zip(overview.tolerate(session, &paths, Stored::decode).await?).collect();
        let default = TopicKey::named(MIN_IN_SYNC).map(|key| key.inherited(&[file]));
        let min_in_sync = |topic: &Topic, leader: BrokerId| -> Option<usize> {
            for entity in [Entity::Topic(topic.clone()), Entity::Broker(leader), Entity::AllBrokers] {
                if let Some(value) = stored[&entity].as_ref()?.settings.get(MIN_IN_SYNC) {
                    return value.trim().parse().ok();
                }
            }
            default.as_ref()?.parse().ok()
        };

        let paths: Vec<_> = placed.iter().map(|(id, _)| topics::state(id)).collect();
        let states = znodes::read_all(session, &paths, PartitionState::decode).await?;
        for ((id, replicas), state) in placed.into_iter().zip(states) {
            let min_in_sync =
                replicas.iter().try_fold(1, |most, it| Some(min_in_sync(&id.topic, *it)?.max(most)));
            overview.partitions.push(Partition {
                state: state?.map(|(it, _)| it),
                id,
                replicas,
                min_in_sync,
            });
        }

        let names = session.children(&brokers::ids()).await?.unwrap_or_default();
        let ids: Vec<_> = names.iter().filter_map(|name| BrokerId::from_wire(name.parse().ok()?)).collect();
        let paths: Vec<_> = ids.iter().copied().map(brokers::registration).collect();
        let found = overview.tolerate(session, &paths, Registration::decode).await?;
        // One that has gone since the listing reads as the default.
        let is_there = |(_, found): &(_, Option<Registration>)| *found != Some(Registration::default());
        overview.brokers = ids.into_iter().zip(found).filter(is_there).collect();
        Ok(overview)
    }

    /// A missing znode gives the default. One that is damaged or forbidden is noted, and gives `None`.
    async fn tolerate<T: Default>(
        &mut self,
        session: &Session,
        paths: &[ZnodePath],
        decode: Decode<T>,
    ) -> Result<Vec<Option<T>>, Error> {
        let mut all = Vec::with_capacity(paths.len());
        for (znode, path) in session.get_all(paths).await.into_iter().zip(paths) {
            let found = match znode {
                Err(error) if error.is_outage() => return Err(error),
                znode => znode.map_err(Into::into).and_then(|znode| znodes::decoded(path, znode, decode)),
            };
            let found = found.map_err(|error| self.unreadable.push(error.to_string())).ok();
            all.push(found.map(|found| found.map(|(payload, _)| payload).unwrap_or_default()));
        }
        Ok(all)
    }
}

/// Every partition, as of now.
async fn placed(session: &Session) -> Result<Placed> {
    session.sync().await?;
    let names = session.children(&topics::all()).await?;
    let names = names.with_context(|| {
        format!("there is no {} here; check the chroot in zookeeper.connect", topics::all())
    })?;
    let all: Vec<Topic> = names
        .iter()
        .map(|name| Topic::new(name).with_context(|| format!("topic {name:?}")))
        .collect::<Result<_>>()?;
    let paths: Vec<_> = all.iter().map(topics::assignment).collect();
    let mut partitions = Vec::new();
    for (topic, assignment) in all.iter().zip(znodes::read_all(session, &paths, Assignment::decode).await?) {
        let placed = assignment?.into_iter().flat_map(|(assignment, _)| assignment.partitions);
        partitions.extend(placed.map(|(number, replicas)| (topic.partition(number), replicas)));
    }
    Ok(partitions)
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "-".into() } else { items.join(",") }
}
