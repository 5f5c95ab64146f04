//! What is kept under `/ottla` for a group: its phase, what was declared about it, and its baselines.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ottla_wire::ids::{Timestamp, TopicPartition, ZnodeVersion};
use ottla_zk_schema::ZnodePath;
use ottla_zk_schema::ottla::migration::{self, Baseline, Declared, Intent, Page, Paths, Phase, Record};
use ottla_zk_schema::session::{Error, Fence, Mode, Session, Stat, Write};

use crate::stores::StoreError;

#[derive(Debug)]
pub struct MigrationZnodes {
    paths: Paths,
    pub record: Record,
    /// `None` until the record has been written.
    pub stat: Option<Stat>,
    pub dual_commit_running: bool,
    pages: HashMap<ZnodePath, (ZnodeVersion, Page)>,
}

impl MigrationZnodes {
    /// Reads every baseline, or those near some partitions.
    pub async fn read(
        session: &Session,
        paths: Paths,
        only: Option<&BTreeSet<TopicPartition>>,
    ) -> Result<Self, StoreError> {
        let (top, record_path, lock) = (paths.pages(), paths.record(), paths.lock());
        let (znode, lock) = tokio::try_join!(session.get(&record_path), session.stat(&lock))?;
        let record = znode.as_ref().map(|znode| Record::decode(&znode.data)).transpose();
        let record =
            record.map_err(|cause| StoreError::Payload { path: record_path, cause })?.unwrap_or_default();
        let wanted: Vec<ZnodePath> = match only {
            _ if znode.is_none() => Vec::new(),
            Some(only) => only.iter().map(|id| paths.page(id)).collect::<BTreeSet<_>>().into_iter().collect(),
            None => session
                .children(&top)
                .await?
                .iter()
                .flatten()
                .filter_map(|name| top.child(name).ok())
                .collect(),
        };
        let mut pages = HashMap::new();
        for (path, znode) in wanted.iter().zip(session.get_all(&wanted).await) {
            let Some(znode) = znode? else { continue };
            let page = Page::decode(&znode.data)
                .map_err(|cause| StoreError::Payload { path: path.clone(), cause })?;
            pages.insert(path.clone(), (znode.stat.version, page));
        }
        Ok(Self {
            paths,
            record,
            stat: znode.map(|znode| znode.stat),
            dual_commit_running: lock.is_some(),
            pages,
        })
    }

    pub fn baseline(&self, id: &TopicPartition) -> Option<Baseline> {
        self.pages.get(&self.paths.page(id))?.1.partitions.get(&id.partition).copied()
    }

    pub fn intent(&self, id: &TopicPartition) -> Option<Intent> {
        self.pages.get(&self.paths.page(id))?.1.intents.get(&id.partition).copied()
    }

    pub fn path(&self) -> ZnodePath {
        self.paths.record()
    }

    /// Fails if another command has changed the record since it was read.
    pub async fn confirm(&self, session: &Session) -> Result<(), Error> {
        let path = self.paths.record();
        let now = session.stat(&path).await?.map(|stat| stat.mzxid);
        if now == self.stat.map(|stat| stat.mzxid) { Ok(()) } else { Err(Error::Fenced(path)) }
    }

    /// Stores what was declared, and gives the fence for the writes that rest on this reading.
    pub async fn open(&mut self, session: &Session, declared: &Declared) -> Result<Fence, Error> {
        let path = self.paths.record();
        if self.stat.is_none() || self.record.declared != *declared {
            self.record.declared = declared.clone();
            self.store(session).await?;
        }
        Ok(Fence { path, version: self.stat.unwrap_or_default().version })
    }

    pub async fn forget_baselines(&mut self, session: &Session) -> Result<(), Error> {
        self.pages.clear();
        let fence = Fence { path: self.paths.record(), version: self.stat.unwrap_or_default().version };
        session.delete_tree(&self.paths.pages(), Some(&fence)).await
    }

    pub async fn set_phase(&mut self, session: &Session, phase: Phase) -> Result<(), Error> {
        self.record.phase = phase;
        self.store(session).await
    }

    async fn store(&mut self, session: &Session) -> Result<(), Error> {
        let (path, data) = (self.paths.record(), self.record.encode());
        self.stat = Some(match self.stat {
            Some(stat) => session.set(&path, &data, Some(stat.version)).await?,
            None => {
                session.create_with_parents(&path, &data, Mode::Persistent).await.map(|_| Stat::default())?
            }
        });
        Ok(())
    }

    pub async fn intend(
        &mut self,
        session: &Session,
        fence: &Fence,
        intents: &BTreeMap<TopicPartition, Intent>,
    ) -> Result<(), Error> {
        self.edit(session, fence, intents, |page, number, intent| _ = page.intents.insert(number, *intent))
            .await
    }

    pub async fn save(
        &mut self,
        session: &Session,
        fence: &Fence,
        baselines: &BTreeMap<TopicPartition, Option<Baseline>>,
    ) -> Result<(), Error> {
        let put = |page: &mut Page, number, baseline: &Option<Baseline>| {
            page.intents.remove(&number);
            match baseline {
                Some(baseline) => page.partitions.insert(number, *baseline),
                None => page.partitions.remove(&number),
            };
        };
        self.edit(session, fence, baselines, put).await
    }

    async fn edit<T>(
        &mut self,
        session: &Session,
        fence: &Fence,
        values: &BTreeMap<TopicPartition, T>,
        put: impl Fn(&mut Page, i32, &T),
    ) -> Result<(), Error> {
        let mut changed = BTreeMap::<ZnodePath, Page>::new();
        for (id, value) in values {
            let page =
                changed.entry(self.paths.page(id)).or_insert_with_key(|path| match self.pages.get(path) {
                    Some((_, page)) => page.clone(),
                    None => Page {
                        topic: id.topic.clone(),
                        partitions: BTreeMap::new(),
                        intents: BTreeMap::new(),
                    },
                });
            put(page, id.partition, value);
        }
        let write = |(path, page): (&ZnodePath, &Page)| match self.pages.get(path) {
            Some((version, _)) => {
                Write::Set { path: path.clone(), data: page.encode(), version: Some(*version) }
            }
            None => Write::create(path.clone(), page.encode()),
        };
        let writes: Vec<Write> = changed.iter().map(write).collect();
        if self.pages.is_empty() && !writes.is_empty() {
            session.ensure(&self.paths.pages()).await?;
        }
        for ((path, page), written) in changed.into_iter().zip(session.write_all(&writes, Some(fence)).await)
        {
            self.pages.insert(path, (written?.version().unwrap_or_default(), page));
        }
        Ok(())
    }
}

/// The time by the clock that dates znodes, which ZooKeeper tells only to one who writes.
pub async fn server_time(session: &Session) -> Result<Timestamp, Error> {
    session.ensure(&migration::all()).await?;
    Ok(session.set(&migration::all(), &[], None).await?.mtime)
}
