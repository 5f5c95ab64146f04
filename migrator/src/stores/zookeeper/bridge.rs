//! Putting a group's bridge up, and taking it down.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use ottla_wire::ids::{BrokerId, Topic, offsets_partition};
use ottla_zk_schema::brokers::{self, Registration};
use ottla_zk_schema::consumers::Group;
use ottla_zk_schema::ottla::bridge::{self, Bridge, is_stand_in};
use ottla_zk_schema::rebalance::Strategy;
use ottla_zk_schema::session::{Error, Mode, Session, Write};
use ottla_zk_schema::topics::{self, Assignment};
use ottla_zk_schema::{PayloadError, ZnodePath};

use super::{members, owners, registrations};
use crate::stores::StoreError;

async fn read<T>(
    session: &Session,
    path: ZnodePath,
    decode: fn(&[u8]) -> Result<T, PayloadError>,
) -> Result<Option<T>, StoreError> {
    let found = session.get(&path).await?.map(|znode| decode(&znode.data));
    found.transpose().map_err(|cause| StoreError::Payload { path, cause })
}

/// The znodes of one group's bridge.
pub struct BridgeZnodes {
    name: String,
    switch: ZnodePath,
    group: Group,
}

impl BridgeZnodes {
    pub fn new(name: &str) -> Option<Self> {
        Some(Self { name: name.into(), switch: bridge::path(name).ok()?, group: Group::new(name).ok()? })
    }

    pub async fn read(&self, session: &Session) -> Result<Option<Bridge>, StoreError> {
        read(session, self.switch.clone(), Bridge::decode).await
    }

    /// The brokers that could come to coordinate the group and are not known to be Ottla, with the
    /// reason. `None` if this ZooKeeper has no brokers.
    pub async fn unfit_brokers(
        &self,
        session: &Session,
    ) -> Result<Option<Vec<(BrokerId, &'static str)>>, StoreError> {
        let assignment = read(session, topics::assignment(&Topic::offsets()), Assignment::decode).await?;
        let replicas = assignment.and_then(|mut assignment| {
            let count = NonZeroU32::new(assignment.partitions.len().try_into().ok()?)?;
            assignment.partitions.remove(&offsets_partition(&self.name, count))
        });
        let replicas = match replicas {
            Some(replicas) => replicas,
            // The topic is yet to be made, and may go to any.
            None => {
                let ids = session.children(&brokers::ids()).await?.unwrap_or_default();
                ids.iter().filter_map(|id| id.parse().ok().map(BrokerId)).collect()
            }
        };
        if replicas.is_empty() {
            return Ok(None);
        }
        let mut unfit = Vec::new();
        for id in replicas {
            match read(session, brokers::registration(id), Registration::decode).await? {
                Some(registration) if registration.is_ottla() => {}
                Some(_) => unfit.push((id, "is Apache Kafka")),
                None => unfit.push((id, "is down")),
            }
        }
        Ok(Some(unfit))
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

    pub async fn put_up(&self, session: &Session, strategy: Strategy) -> Result<(), Error> {
        let bridge = Bridge { strategy, coordinator_epoch: None, unknown: Default::default() };
        session.create_with_parents(&self.switch, &bridge.encode(), Mode::Persistent).await.map(drop)
    }

    /// The switch goes first, which fences the coordinator. Stand-ins go last: that is what makes the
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
