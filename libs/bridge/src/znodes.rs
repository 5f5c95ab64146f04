//! Reading, watching and changing the znodes of one bridged group.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::Pin;
use std::sync::Arc;

use futures::FutureExt;
use futures::stream::{FuturesUnordered, StreamExt};
use ottla_wire::ids::{Timestamp, TopicPartition, ZnodeVersion};
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::consumers::{self, Group, Member};
use ottla_zk_schema::ottla::bridge::is_stand_in;
use ottla_zk_schema::rebalance::{self, PartitionCounts, Slot, Strategy, Threads};
use ottla_zk_schema::session::{Error, Fence, Session, Watch, Write};

use crate::{Change, OffsetZnode, Owner, Seen};

/// Watches, each set again only once it has fired. One that has not cannot be taken back, and would pile up.
#[derive(Default)]
struct Watches {
    set: BTreeSet<ZnodePath>,
    waiting: FuturesUnordered<Pin<Box<dyn Future<Output = ZnodePath> + Send + Sync>>>,
}

impl Watches {
    fn add(&mut self, path: &ZnodePath, watch: Watch) {
        let fired = path.clone();
        self.set.insert(path.clone());
        self.waiting.push(Box::pin(watch.map(|()| fired)));
    }

    /// Reads twice, as a watching read may come from another session, which can be behind our writes.
    async fn children(&mut self, session: &Session, path: &ZnodePath) -> Result<Vec<ZnodePath>, Error> {
        if !self.set.contains(path) {
            self.add(path, session.watch_children(path).await?.1);
        }
        Ok(session.children(path).await?.iter().flatten().filter_map(|name| path.child(name).ok()).collect())
    }

    async fn watch_all(&mut self, session: &Session, paths: &[ZnodePath]) -> Result<(), Error> {
        let unset: Vec<_> = paths.iter().filter(|path| !self.set.contains(path)).collect();
        let watches = session.watch_all(unset.clone()).await?;
        unset.into_iter().zip(watches).for_each(|(path, watch)| self.add(path, watch));
        Ok(())
    }

    async fn fired(&mut self) {
        match self.waiting.next().await {
            Some(path) => _ = self.set.remove(&path),
            None => std::future::pending().await,
        }
    }

    /// What has fired so far is covered by the reading that is about to start.
    fn forget_fired(&mut self) {
        while tokio::task::unconstrained(self.fired()).now_or_never().is_some() {}
    }
}

pub(super) struct Reading {
    pub seen: Seen,
    /// The children of `ids`, as they are stored. `None` for one that cannot be understood.
    registrations: BTreeMap<String, Option<Member>>,
}

fn members(
    registrations: &BTreeMap<String, Option<Member>>,
    counts: &PartitionCounts,
) -> BTreeMap<String, Option<Threads>> {
    let threads = |member: &Option<Member>| rebalance::threads(member.as_ref()?, counts).ok();
    registrations.iter().map(|(id, member)| (id.clone(), threads(member))).collect()
}

impl Reading {
    /// `None` if the group's own topics have changed, so that there are other znodes to read.
    pub fn with_counts(mut self, counts: Arc<PartitionCounts>) -> Option<Self> {
        let before = std::mem::replace(&mut self.seen.counts, counts);
        let Seen { counts, members: known, .. } = &self.seen;
        let mut topics = known.values().flatten().flat_map(Threads::keys);
        let holds = Arc::ptr_eq(&before, counts)
            || topics.all(|topic| before.get(topic) == counts.get(topic))
                && members(&self.registrations, counts) == *known;
        holds.then_some(self)
    }
}

pub(super) struct BridgeZnodes {
    paths: Group,
    /// On the members, the owners and the bridge's own znode.
    layout: Watches,
    offsets: Watches,
}

impl BridgeZnodes {
    pub fn new(paths: Group) -> Self {
        Self { paths, layout: Watches::default(), offsets: Watches::default() }
    }

    /// The waits for a change to the layout, and to an offset.
    pub fn changes(&mut self) -> (impl Future<Output = ()>, impl Future<Output = ()>) {
        (self.layout.fired(), self.offsets.fired())
    }

    /// A znode's version. Its next change counts as one to the layout.
    pub async fn version_of(
        &mut self,
        session: &Session,
        path: &ZnodePath,
    ) -> Result<Option<ZnodeVersion>, Error> {
        self.layout.watch_all(session, std::slice::from_ref(path)).await?;
        Ok(session.stat(path).await?.map(|stat| stat.version))
    }

    pub async fn read(
        &mut self,
        session: &Session,
        strategy: Strategy,
        counts: Arc<PartitionCounts>,
    ) -> Result<Reading, Error> {
        self.layout.forget_fired();
        self.offsets.forget_fired();
        let ids = self.layout.children(session, &self.paths.ids()).await?;
        // kafka-node fills its registration in after it has made it.
        self.layout.watch_all(session, &ids).await?;
        let mut registrations = BTreeMap::new();
        for (path, znode) in ids.iter().zip(session.get_all(&ids).await) {
            registrations
                .extend(znode?.map(|znode| (path.name().to_owned(), Member::decode(&znode.data).ok())));
        }
        let members = members(&registrations, &counts);
        let owners = self.read_owners(session).await?;
        let topics: BTreeSet<_> = members.values().flatten().flat_map(Threads::keys).collect();
        let all =
            topics.into_iter().flat_map(|topic| (0..counts[topic]).map(|number| topic.partition(number)));
        let offsets = self.read_offsets(session, all.chain(owners.keys().cloned()).collect()).await?;
        Ok(Reading { seen: Seen { strategy, counts, members, owners, offsets }, registrations })
    }

    async fn read_owners(&mut self, session: &Session) -> Result<BTreeMap<TopicPartition, Owner>, Error> {
        let mut owned = Vec::new();
        for topic in self.layout.children(session, &self.paths.owners()).await? {
            owned.extend(self.layout.children(session, &topic).await?);
        }
        let mut owners = BTreeMap::new();
        for (path, znode) in owned.iter().zip(session.get_all(&owned).await) {
            let (Ok(id), Some(znode)) = (consumers::partition_of(path), znode?) else { continue };
            let value = consumers::decode_owner(&znode.data);
            let stand_in =
                value.strip_suffix("-0").filter(|name| is_stand_in(name) && znode.stat.owner.is_none());
            let claim = |name: &str| Owner::Claim { stand_in: name.into(), version: znode.stat.version };
            owners.insert(id, stand_in.map_or(Owner::Old, claim));
        }
        Ok(owners)
    }

    async fn read_offsets(
        &mut self,
        session: &Session,
        partitions: BTreeSet<TopicPartition>,
    ) -> Result<BTreeMap<TopicPartition, OffsetZnode>, Error> {
        let paths: Vec<_> = partitions.iter().map(|id| self.paths.offset(id)).collect();
        self.offsets.watch_all(session, &paths).await?;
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
        Ok(offsets)
    }

    pub async fn apply(&self, session: &Session, changes: Vec<Change>, fence: &Fence) -> Result<(), Error> {
        let writes: Vec<Write> = changes.into_iter().filter_map(|change| self.write_for(change)).collect();
        let created = writes.iter().filter(|write| matches!(write, Write::Create { .. }));
        let parents: BTreeSet<ZnodePath> = created.filter_map(|write| write.path().parent()).collect();
        session.ensure_all(&parents.into_iter().collect::<Vec<_>>()).await?;
        // Losing a race with an old consumer is ordinary, and shows in the next reading.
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
