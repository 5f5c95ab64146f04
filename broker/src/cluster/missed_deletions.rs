//! Topics that were deleted while this broker was not listening.
//!
//! A controller tells of a deletion once, to the brokers that are registered then. So after a new
//! registration or a new controller, what has not been told again is checked against ZooKeeper.

use std::collections::{BTreeMap, BTreeSet};

use ottla_wire::ids::{BrokerEpoch, ControllerEpoch, Topic, TopicPartition};
use ottla_zk_schema::session::{Error, Session, Zookeeper};
use ottla_zk_schema::topics::{self, Assignment};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::znodes::{self, RETRY_PAUSE};
use super::{Membership, Metadata, PartitionInfo};

#[derive(Clone, Default)]
struct Doubts {
    /// That of the last UpdateMetadata's controller, and this broker's.
    epochs: (Option<ControllerEpoch>, Option<BrokerEpoch>),
    /// What the view holds from before those epochs.
    partitions: BTreeSet<TopicPartition>,
}

pub struct MissedDeletions {
    membership: Membership,
    metadata: Metadata,
    doubts: Mutex<Doubts>,
    raised: Notify,
}

impl MissedDeletions {
    pub fn new(membership: Membership, metadata: Metadata) -> Self {
        Self { membership, metadata, doubts: Mutex::default(), raised: Notify::new() }
    }

    /// Call it with each UpdateMetadata, before the view takes that in.
    pub fn note(&self, controller_epoch: ControllerEpoch, told: &[PartitionInfo]) {
        let mut doubts = self.doubts.lock();
        self.renew(&mut doubts, Some(controller_epoch));
        told.iter().for_each(|info| _ = doubts.partitions.remove(&info.id));
    }

    fn renew(&self, doubts: &mut Doubts, controller_epoch: Option<ControllerEpoch>) {
        let epochs = (controller_epoch, self.membership.epoch());
        if doubts.epochs != epochs {
            let view = self.metadata.view();
            let all = view.topics.values().flat_map(BTreeMap::values).map(|info| info.id.clone());
            *doubts = Doubts { epochs, partitions: all.collect() };
            self.raised.notify_one();
        }
    }

    pub async fn run(&self, zookeeper: &Zookeeper) {
        tokio::join!(self.follow_registrations(), self.settle_doubts(zookeeper));
    }

    /// The controller may hear of a registration, and give its whole account, before this broker has heard of it.
    async fn follow_registrations(&self) {
        loop {
            let (_, session) = self.membership.registered().await;
            {
                let mut doubts = self.doubts.lock();
                let controller_epoch = doubts.epochs.0;
                self.renew(&mut doubts, controller_epoch);
            }
            session.ended().await;
        }
    }

    async fn settle_doubts(&self, zookeeper: &Zookeeper) {
        loop {
            self.raised.notified().await;
            // The controller's whole account is on its way, and leaves little to check.
            tokio::time::sleep(RETRY_PAUSE).await;
            while let Err(error) = self.check(&zookeeper.session().await).await {
                tracing::debug!("cannot yet check for deleted topics: {error}");
                tokio::time::sleep(RETRY_PAUSE).await;
            }
        }
    }

    async fn check(&self, session: &Session) -> Result<(), Error> {
        let Doubts { epochs, partitions } = self.doubts.lock().clone();
        let names: BTreeSet<&Topic> = partitions.iter().map(|id| &id.topic).collect();
        if names.is_empty() {
            return Ok(());
        }
        session.sync().await?;
        let paths: Vec<_> = names.iter().map(|topic| topics::assignment(topic)).collect();
        let found: BTreeMap<_, _> =
            names.into_iter().zip(znodes::read_all(session, &paths, Assignment::decode).await?).collect();
        let is_gone = |id: &TopicPartition| match found.get(&id.topic) {
            Some(Ok(None)) => true,
            Some(Ok(Some((assignment, _)))) => !assignment.partitions.contains_key(&id.partition),
            Some(Err(_)) | None => false,
        };
        let mut doubts = self.doubts.lock();
        if doubts.epochs == epochs {
            let gone: Vec<_> = std::mem::take(&mut doubts.partitions).into_iter().filter(is_gone).collect();
            self.metadata.forget(&gone);
        }
        Ok(())
    }
}
