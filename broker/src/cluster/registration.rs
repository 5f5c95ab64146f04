//! Joining the cluster, and staying in it from one ZooKeeper session to the next.

use std::collections::BTreeSet;

use ottla_wire::ids::{BrokerEpoch, BrokerId, Timestamp};
use ottla_wire::since;
use ottla_wire::version::ClusterVersion;
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::brokers::{self, Registration};
use ottla_zk_schema::cluster::{self, ClusterId};
use ottla_zk_schema::ottla::brokers as ours;
use ottla_zk_schema::session::{Error, Mode, Session, Zookeeper};
use ottla_zk_schema::topics::id_to_text;
use tokio::sync::watch;

use super::BrokerInfo;
use super::znodes::{self, RETRY_PAUSE, ZnodeError};

/// Creates what is missing of the znodes that a broker of this version expects.
pub async fn ensure_persistent_paths(session: &Session, version: ClusterVersion) -> Result<(), Error> {
    let mut paths = cluster::persistent_paths(version.protocol);
    // Their few parents tell of them all, in a quarter of the requests.
    let parents = Vec::from_iter(BTreeSet::from_iter(paths.iter().filter_map(ZnodePath::parent)));
    for (parent, names) in parents.iter().zip(session.children_all(&parents).await) {
        // A parent may be closed to us where its children are not.
        let names = names.ok().flatten().unwrap_or_default();
        paths.retain(|path| !names.iter().any(|name| parent.child(name).is_ok_and(|it| it == *path)));
    }
    session.ensure_all(&paths).await
}

/// The cluster's id, which is made if it has none, and whether it is in Kafka's znode.
///
/// If it is not, it must not go on the disk: a Kafka that is upgraded after a hand-back makes another.
pub async fn cluster_id(session: &Session, version: ClusterVersion) -> Result<(String, bool), ZnodeError> {
    loop {
        if let Some((found, _)) = znodes::read(session, &cluster::id(), ClusterId::decode).await? {
            return Ok((found.id, true));
        }
        let own = znodes::read(session, &ours::cluster_id(), ClusterId::decode).await?.map(|(own, _)| own);
        let path = match &own {
            _ if version.protocol >= since::CLUSTER_ID => cluster::id(),
            Some(own) => return Ok((own.id.clone(), false)),
            None => ours::cluster_id(),
        };
        let id = own.unwrap_or_else(|| ClusterId { id: id_to_text(super::topics::new_id()) });
        match session.create_with_parents(&path, &id.encode(version), Mode::Persistent).await {
            Ok(_) | Err(Error::Exists(_) | Error::OutcomeUnknown(_)) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

pub async fn generate_broker_id(session: &Session, above: i32) -> Result<BrokerId, Error> {
    session.ensure(&brokers::sequence()).await?;
    let stat = session.set(&brokers::sequence(), &[], None).await?;
    Ok(BrokerId(above.saturating_add(stat.version.0)))
}

/// Says that this broker may have lost records. It must come before the registration.
pub async fn mark_lost_tail(session: &Session, broker: BrokerId) -> Result<(), Error> {
    let (path, data) = (ours::lost_tail(broker), ours::encode_lost_tail());
    loop {
        // A mark that is already there gets a new version, so that clearing the old one leaves it.
        let written = match session.set(&path, &data, None).await {
            Err(Error::NoNode(_)) => {
                session.create_with_parents(&path, &data, Mode::Persistent).await.map(drop)
            }
            set => set.map(drop),
        };
        if !matches!(written, Err(Error::Exists(_) | Error::OutcomeUnknown(_))) {
            return written;
        }
    }
}

/// This broker's registration.
#[derive(Clone, Debug)]
pub struct Membership {
    pub me: BrokerInfo,
    /// With the session that holds it.
    registered: watch::Sender<Option<(BrokerEpoch, Session)>>,
}

impl Membership {
    pub fn new(me: BrokerInfo) -> Self {
        Self { me, registered: watch::Sender::new(None) }
    }

    /// The epoch of the latest registration.
    pub fn epoch(&self) -> Option<BrokerEpoch> {
        self.registered.borrow().as_ref().map(|(epoch, _)| *epoch)
    }

    /// Whether the latest registration's session is not known to have ended.
    pub fn is_registered(&self) -> bool {
        self.registered.borrow().as_ref().is_some_and(|(_, session)| !session.has_ended())
    }

    /// Waits until the latest registration's session has ended, if there is one.
    pub async fn lost(&self) {
        let latest = self.registered.borrow().clone();
        if let Some((_, session)) = latest {
            session.ended().await;
        }
    }

    /// Waits for a registration whose session is not known to have ended.
    pub async fn registered(&self) -> (BrokerEpoch, Session) {
        let mut changes = self.registered.subscribe();
        loop {
            if let Some(live) =
                changes.borrow_and_update().clone().filter(|(_, session)| !session.has_ended())
            {
                return live;
            }
            // `self` holds a sender, so this cannot fail.
            let _ = changes.changed().await;
        }
    }

    /// Registers in each new session. It ends only if that is refused, as when the id is taken.
    pub async fn keep(&self, zookeeper: &Zookeeper, version: ClusterVersion) -> Error {
        let path = brokers::registration(self.me.id);
        let mut own_sessions = std::collections::HashSet::new();
        loop {
            let session = zookeeper.session().await;
            own_sessions.insert(session.id());
            let registration =
                Registration::of_ottla(self.me.endpoints.clone(), self.me.rack.clone(), Timestamp::now());
            match session.claim(&path, &registration.encode(version)).await {
                Ok(stat) => {
                    tracing::info!(
                        "registered as broker {} in ZooKeeper session {}",
                        self.me.id,
                        session.id()
                    );
                    self.registered.send_replace(Some((BrokerEpoch(stat.czxid), session.clone())));
                    session.ended().await;
                }
                // However long an ensemble in trouble keeps it, a session of this process is no rival.
                Err(Error::Taken { owner: Some(owner), .. }) if own_sessions.contains(&owner) => {}
                Err(error) if error.is_outage() => tokio::time::sleep(RETRY_PAUSE).await,
                Err(error) => return error,
            }
        }
    }
}
