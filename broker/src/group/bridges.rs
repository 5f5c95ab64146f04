//! The bridge's shell: which groups are bridged, and for those coordinated here, their znodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ottla_wire::ids::{LeaderEpoch, Timestamp, TopicPartition};
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::consumers::{self, Group, Member};
use ottla_zk_schema::ottla::bridge::{self, Bridge, is_stand_in};
use ottla_zk_schema::rebalance::{self, PartitionCounts, Slot, Strategy};
use ottla_zk_schema::session::{Error, Fence, Session, Write};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Coordinator;
use super::machine::bridge::{Change, OffsetZnode, Owner, Seen};
use super::machine::{Answer, Request};
use crate::cluster::Watches;
use crate::cluster::znodes::{self, RETRY_PAUSE, ZnodeError};

/// Between looks at a group in which a partition is changing hands, and at one that is at rest.
const BUSY_PAUSE: Duration = Duration::from_millis(25);
const IDLE_PAUSE: Duration = Duration::from_secs(1);
/// Between checks of whether this broker has become a bridged group's coordinator.
const STANDBY_PAUSE: Duration = Duration::from_millis(200);

/// One bridged group, whichever broker coordinates it.
pub(super) struct Crossing {
    name: String,
    paths: Group,
    znode: ZnodePath,
    /// Told when a member comes or goes.
    pub stirred: Notify,
    /// How many of its partitions lack their owner. `None` unless this broker coordinates it.
    pub stranded: Mutex<Option<usize>>,
}

impl Crossing {
    pub fn new(name: &str) -> Option<Self> {
        let (paths, znode) = (Group::new(name).ok()?, bridge::path(name).ok()?);
        Some(Self { name: name.into(), paths, znode, stirred: Notify::new(), stranded: Mutex::new(None) })
    }

    /// Until a look succeeds the members keep what they have, and are given nothing new.
    pub async fn run(self: Arc<Self>, coordinator: Arc<Coordinator>) {
        let mut last_failure = String::new();
        loop {
            let mut pause = STANDBY_PAUSE;
            if let Some(epoch) = coordinator.epoch_of(&self.name).await {
                let session = coordinator.zookeeper.session().await;
                if let Err(error) = self.serve(&coordinator, &session, epoch).await {
                    if std::mem::replace(&mut last_failure, error.to_string()) != last_failure {
                        tracing::warn!("the bridge of group {:?} is waiting: {error}", self.name);
                    }
                    pause = RETRY_PAUSE;
                }
            }
            *self.stranded.lock() = None;
            tokio::time::sleep(pause).await;
        }
    }

    /// Returns when this broker's epoch as coordinator is over, or the bridge's znode has changed.
    async fn serve(
        &self,
        coordinator: &Coordinator,
        session: &Session,
        epoch: LeaderEpoch,
    ) -> Result<(), ZnodeError> {
        session.sync().await?;
        let Some((settings, stat)) = znodes::read(session, &self.znode, Bridge::decode).await? else {
            return Ok(());
        };
        if settings.coordinator_epoch > Some(epoch) {
            // This broker is deposed, and has yet to hear of it.
            return Ok(());
        }
        let taken = Bridge { coordinator_epoch: Some(epoch), ..settings };
        let fence = Fence {
            path: self.znode.clone(),
            version: session.set(&self.znode, &taken.encode(), Some(stat.version)).await?.version,
        };
        let mut watches = Watches::default();
        loop {
            let counts = coordinator.partition_counts();
            let seen = self.look(session, taken.strategy, counts, &mut watches).await?;
            let is_ours = session.stat(&fence.path).await?.is_some_and(|stat| stat.version == fence.version);
            if !is_ours || coordinator.epoch_of(&self.name).await != Some(epoch) {
                return Ok(());
            }
            let unreadable: Vec<String> = seen
                .members
                .iter()
                .filter(|(_, threads)| threads.is_none())
                .map(|(id, _)| id.clone())
                .collect();
            // Any other answer says that the group is still loading, or has moved.
            let Ok(Answer::Bridge(plan)) = coordinator.ask(&self.name, Request::Bridge(Box::new(seen))).await
            else {
                return Ok(());
            };
            *self.stranded.lock() = Some(plan.stranded.len());
            if plan.prompted {
                let shown: Vec<String> = plan.stranded.iter().take(10).map(ToString::to_string).collect();
                tracing::warn!(
                    "group {:?}: {} partitions lack their owner ({}), so the old consumers are prompted to rebalance; if this \
                     repeats, check the bridge's strategy ({:?}) and the offset znodes. Members that cannot be read: {unreadable:?}",
                    self.name,
                    plan.stranded.len(),
                    shown.join(", "),
                    taken.strategy
                );
            }
            self.apply(session, plan.changes, &fence).await?;
            tokio::select! {
                () = watches.fired() => {}
                () = self.stirred.notified() => {}
                () = tokio::time::sleep(if plan.is_busy { BUSY_PAUSE } else { IDLE_PAUSE }) => {}
            }
        }
    }

    async fn look(
        &self,
        session: &Session,
        strategy: Strategy,
        counts: PartitionCounts,
        watches: &mut Watches,
    ) -> Result<Seen, Error> {
        let below = |parent: &ZnodePath, names: Vec<String>| -> Vec<ZnodePath> {
            names.iter().filter_map(|name| parent.child(name).ok()).collect()
        };
        let ids = below(&self.paths.ids(), watches.children(session, &self.paths.ids()).await?);
        let mut members = BTreeMap::new();
        for (path, found) in ids.iter().zip(znodes::read_all(session, &ids, Member::decode).await?) {
            let threads = |(member, _)| rebalance::threads(&member, &counts).ok();
            members.extend(
                found.transpose().map(|found| (path.name().to_owned(), found.ok().and_then(threads))),
            );
        }

        let mut owned = Vec::new();
        for topic in below(&self.paths.owners(), watches.children(session, &self.paths.owners()).await?) {
            owned.extend(below(&topic, watches.children(session, &topic).await?));
        }
        let mut owners = BTreeMap::new();
        for (path, znode) in owned.iter().zip(session.get_all(&owned).await) {
            let (Ok(id), Some(znode)) = (consumers::partition_of(path), znode?) else { continue };
            let value = consumers::decode_owner(&znode.data);
            let stand_in =
                value.strip_suffix("-0").filter(|name| is_stand_in(name) && znode.stat.owner.is_none());
            owners.insert(
                id,
                stand_in.map_or(Owner::Old, |name| Owner::Claim {
                    stand_in: name.into(),
                    version: znode.stat.version,
                }),
            );
        }

        let read: BTreeSet<_> = members.values().flatten().flat_map(|threads| threads.keys()).collect();
        let all = read.into_iter().flat_map(|topic| (0..counts[topic]).map(|number| topic.partition(number)));
        let partitions: BTreeSet<TopicPartition> = all.chain(owners.keys().cloned()).collect();
        let paths: Vec<_> = partitions.iter().map(|id| self.paths.offset(id)).collect();
        let mut offsets = BTreeMap::new();
        for (id, znode) in partitions.into_iter().zip(session.get_all(&paths).await) {
            let found = znode?.map(|znode| {
                let offset = consumers::decode_offset(&znode.data);
                OffsetZnode {
                    version: Some(znode.stat.version),
                    damaged: offset.is_err(),
                    offset: offset.ok().flatten(),
                }
            });
            offsets.insert(id, found.unwrap_or_default());
        }
        Ok(Seen { strategy, counts, members, owners, offsets })
    }

    async fn apply(&self, session: &Session, changes: Vec<Change>, fence: &Fence) -> Result<(), Error> {
        let writes: Vec<Write> = changes.into_iter().filter_map(|change| self.write_for(change)).collect();
        let created = writes.iter().filter(|write| matches!(write, Write::Create { .. }));
        let parents: BTreeSet<ZnodePath> = created.filter_map(|write| write.path().parent()).collect();
        session.ensure_all(&parents.into_iter().collect::<Vec<_>>()).await?;
        // Losing a race with an old consumer is ordinary, and shows at the next look.
        let is_race = |error: &Error| {
            matches!(error, Error::Exists(_) | Error::NoNode(_) | Error::BadVersion(_) | Error::Fenced(_))
        };
        session
            .write_all(&writes, Some(fence))
            .await
            .into_iter()
            .filter_map(Result::err)
            .find(|error| !is_race(error))
            .map_or(Ok(()), Err)
    }

    fn write_for(&self, change: Change) -> Option<Write> {
        let owner = |member: String| Slot { member, thread: 0 }.to_string().into_bytes();
        Some(match change {
            Change::AddStandIn(name, threads) => {
                let subscription =
                    threads.into_iter().map(|(topic, threads)| (topic.to_string(), threads)).collect();
                Write::create(
                    self.paths.ids().child(&name).ok()?,
                    Member { subscription, timestamp: Timestamp::now(), ..Member::default() }.encode(),
                )
            }
            Change::RemoveStandIn(name) => {
                Write::Delete { path: self.paths.ids().child(&name).ok()?, version: None }
            }
            Change::Claim(id, stand_in) => Write::create(self.paths.owner(&id), owner(stand_in)),
            Change::Confirm(id, stand_in, version) => {
                Write::Set { path: self.paths.owner(&id), data: owner(stand_in), version: Some(version) }
            }
            Change::Release(id, version) => {
                Write::Delete { path: self.paths.owner(&id), version: Some(version) }
            }
            Change::SetOffset(id, offset, None) => {
                Write::create(self.paths.offset(&id), consumers::encode_offset(Some(offset)))
            }
            Change::SetOffset(id, offset, version) => Write::Set {
                path: self.paths.offset(&id),
                data: consumers::encode_offset(Some(offset)),
                version,
            },
        })
    }
}
