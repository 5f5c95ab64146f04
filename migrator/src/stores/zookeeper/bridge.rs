//! Putting a group's bridge up, and taking it down.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use ottla_wire::ids::{BrokerId, Topic, offsets_partition};
use ottla_zk_schema::brokers::{self, Registration};
use ottla_zk_schema::consumers::Group;
use ottla_zk_schema::ottla::bridge::{self, Bridge, is_stand_in};
use ottla_zk_schema::ottla::gateway::is_marked;
use ottla_zk_schema::session::{Error, Mode, Session, Stat, Write};
use ottla_zk_schema::topics::{self, Assignment};
use ottla_zk_schema::{PayloadError, ZnodePath};

use super::{members, owners, registrations};
use crate::stores::StoreError;

async fn read<T>(
    session: &Session,
    path: ZnodePath,
    decode: fn(&[u8]) -> Result<T, PayloadError>,
) -> Result<Option<(T, Stat)>, StoreError> {
    let found = session.get(&path).await?.map(|znode| Ok((decode(&znode.data)?, znode.stat)));
    found.transpose().map_err(|cause| StoreError::Payload { path, cause })
}

/// The brokers that could come to coordinate a group: the replicas of its partition of the offsets topic.
pub enum Brokers {
    /// None is registered in this ZooKeeper.
    None,
    Ottla,
    /// Every broker that runs is Ottla.
    Down(BrokerId),
    Kafka {
        /// One that is known to be Apache Kafka.
        replica: Option<BrokerId>,
        /// Whether old consumers reach every broker through a gateway that has this ZooKeeper.
        has_gateway: bool,
    },
}

/// The znodes of one group's bridge.
pub struct BridgeZnodes {
    name: String,
    switch: ZnodePath,
    lock: ZnodePath,
    group: Group,
}

impl BridgeZnodes {
    pub fn new(name: &str) -> Option<Self> {
        let (switch, lock) = (bridge::path(name).ok()?, bridge::lock(name).ok()?);
        Some(Self { name: name.into(), switch, lock, group: Group::new(name).ok()? })
    }

    pub fn switch(&self) -> &ZnodePath {
        &self.switch
    }

    pub fn lock(&self) -> ZnodePath {
        self.lock.clone()
    }

    pub fn group(&self) -> &Group {
        &self.group
    }

    pub async fn read(&self, session: &Session) -> Result<Option<Bridge>, StoreError> {
        Ok(self.read_with_stat(session).await?.map(|(bridge, _)| bridge))
    }

    pub async fn read_with_stat(&self, session: &Session) -> Result<Option<(Bridge, Stat)>, StoreError> {
        read(session, self.switch.clone(), Bridge::decode).await
    }

    pub async fn brokers(&self, session: &Session) -> Result<Brokers, StoreError> {
        let ids = session.children(&brokers::ids()).await?.unwrap_or_default();
        let mut live = BTreeMap::new();
        for id in ids.iter().filter_map(|id| id.parse().ok().map(BrokerId)) {
            live.extend(
                read(session, brokers::registration(id), Registration::decode).await?.map(|it| (id, it.0)),
            );
        }
        let assignment = read(session, topics::assignment(&Topic::offsets()), Assignment::decode).await?;
        let replicas = assignment.and_then(|(mut assignment, _)| {
            let count = NonZeroU32::new(assignment.partitions.len().try_into().ok()?)?;
            assignment.partitions.remove(&offsets_partition(&self.name, count))
        });
        // A topic that is yet to be made may go to any.
        let replicas = replicas.unwrap_or_else(|| live.keys().copied().collect());
        let replica = replicas.iter().copied().find(|id| live.get(id).is_some_and(|it| !it.is_ottla()));
        let down = replicas.iter().copied().find(|id| !live.contains_key(id));
        Ok(match (replica, down) {
            _ if live.is_empty() => Brokers::None,
            (None, None) => Brokers::Ottla,
            (None, Some(id)) if live.values().all(Registration::is_ottla) => Brokers::Down(id),
            _ => Brokers::Kafka { replica, has_gateway: live.values().all(|it| is_marked(&it.unknown)) },
        })
    }

    /// What each old consumer has registered.
    pub async fn registrations(&self, session: &Session) -> Result<BTreeMap<String, Vec<u8>>, Error> {
        let mut ids = members(session, &self.group).await?;
        ids.retain(|id| !is_stand_in(id));
        registrations(session, &self.group, &ids).await
    }

    pub async fn owners(
        &self,
        session: &Session,
    ) -> Result<BTreeMap<ottla_wire::ids::TopicPartition, String>, Error> {
        owners(session, &self.group).await
    }

    pub async fn put_up(&self, session: &Session, bridge: &Bridge) -> Result<(), Error> {
        session.create_with_parents(&self.switch, &bridge.encode(), Mode::Persistent).await.map(drop)
    }

    /// The switch goes first, which fences the host. Stand-ins go last: that is what makes the
    /// old consumers rebalance, and they must then find every partition free.
    pub async fn take_down(&self, session: &Session) -> Result<(), Error> {
        let delete = |path| Write::Delete { path, version: None };
        let unless_gone = |result| match result {
            Ok(_) | Err(Error::NoNode(_)) => Ok(()),
            Err(error) => Err(error),
        };
        unless_gone(session.write(&delete(self.switch.clone()), None).await)?;
        let claims = self.owners(session).await?.into_iter().filter(|(_, owner)| is_stand_in(owner));
        let stand_ins = members(session, &self.group).await?.into_iter().filter(|id| is_stand_in(id));
        let paths = claims
            .map(|(id, _)| self.group.owner(&id))
            .chain(stand_ins.filter_map(|id| self.group.ids().child(&id).ok()));
        session
            .write_all(&paths.map(delete).collect::<Vec<_>>(), None)
            .await
            .into_iter()
            .try_for_each(unless_gone)
    }
}
