//! What ZooKeeper holds of the cluster.

use std::collections::BTreeMap;

use ottla_wire::ids::{BrokerId, Topic};
use ottla_zk_schema::session::{Error, Session, Znode};
use ottla_zk_schema::{ZnodePath, admin, brokers, cluster, controller, topics};

#[derive(Clone, Debug, Default)]
pub struct StoredTopic {
    pub assignment: Znode,
    /// By partition. `None` where it has a znode and no state.
    pub states: BTreeMap<i32, Option<Znode>>,
}

#[derive(Clone, Debug, Default)]
pub struct Tree {
    pub cluster_id: Option<Znode>,
    /// Whether a controller has ever worked in this ZooKeeper.
    pub has_had_controller: bool,
    pub has_controller: bool,
    pub migration: Option<Znode>,
    pub ids: BTreeMap<BrokerId, Znode>,
    /// Not read while there is a controller.
    pub topics: BTreeMap<Topic, StoredTopic>,
    /// The topics whose deletion an old tool has asked for.
    pub deletions: Vec<String>,
}

/// The znodes whose data, and those whose children, a [`Tree`] depends on.
pub fn watched() -> ([ZnodePath; 3], [ZnodePath; 3]) {
    (
        [controller::path(), cluster::kraft_migration(), cluster::id()],
        [brokers::ids(), topics::all(), admin::delete_topics()],
    )
}

/// The children whose names parse.
async fn names<T: std::str::FromStr>(session: &Session, parent: &ZnodePath) -> Result<Vec<T>, Error> {
    Ok(session.children(parent).await?.iter().flatten().filter_map(|name| name.parse().ok()).collect())
}

async fn get_all(session: &Session, paths: Vec<ZnodePath>) -> Result<Vec<Option<Znode>>, Error> {
    session.get_all(&paths).await.into_iter().collect()
}

pub async fn ids(session: &Session) -> Result<BTreeMap<BrokerId, Znode>, Error> {
    let ids: Vec<BrokerId> = names(session, &brokers::ids()).await?.into_iter().map(BrokerId).collect();
    let znodes = get_all(session, ids.iter().copied().map(brokers::registration).collect()).await?;
    Ok(ids.into_iter().zip(znodes).filter_map(|(id, znode)| Some((id, znode?))).collect())
}

impl Tree {
    pub async fn read(session: &Session) -> Result<Self, Error> {
        session.sync().await?;
        let has_controller = session.stat(&controller::path()).await?.is_some();
        Ok(Self {
            cluster_id: session.get(&cluster::id()).await?,
            has_had_controller: session.stat(&controller::epoch()).await?.is_some(),
            has_controller,
            migration: session.get(&cluster::kraft_migration()).await?,
            ids: ids(session).await?,
            topics: if has_controller { BTreeMap::new() } else { read_topics(session).await? },
            deletions: names(session, &admin::delete_topics()).await?,
        })
    }
}

async fn read_topics(session: &Session) -> Result<BTreeMap<Topic, StoredTopic>, Error> {
    let all: Vec<Topic> = names(session, &topics::all()).await?;
    let assignments = get_all(session, all.iter().map(topics::assignment).collect()).await?;
    let children = session.children_all(&Vec::from_iter(all.iter().map(topics::partitions))).await;
    let (mut stored, mut partitions) = (BTreeMap::new(), Vec::new());
    for ((topic, assignment), children) in all.into_iter().zip(assignments).zip(children) {
        let Some(assignment) = assignment else { continue };
        partitions
            .extend(children?.iter().flatten().filter_map(|name| Some(topic.partition(name.parse().ok()?))));
        stored.insert(topic, StoredTopic { assignment, states: BTreeMap::new() });
    }
    let states = get_all(session, partitions.iter().map(topics::state).collect()).await?;
    for (partition, state) in partitions.into_iter().zip(states) {
        stored.entry(partition.topic).or_default().states.insert(partition.partition, state);
    }
    Ok(stored)
}
