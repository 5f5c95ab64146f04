//! What ZooKeeper says is in use in the cluster.

use ottla_wire::ids::{TRANSACTIONS_TOPIC, Topic};
use ottla_zk_schema::configs::{self, Config as Stored, Entity};
use ottla_zk_schema::session::{Error, Session};
use ottla_zk_schema::topics::{self, Assignment};
use ottla_zk_schema::{ZnodePath, admin, cluster};

use crate::cluster::znodes;
use crate::config::{Config, Overrides, TopicSettings};

#[derive(Debug, Default)]
pub(super) struct Estate {
    pub topics: usize,
    pub marked_for_deletion: Vec<String>,
    /// Topics that fall below `min.insync.replicas` as soon as one replica stops.
    pub without_a_spare: Vec<String>,
    pub has_transactions: bool,
    /// The znodes that set one.
    pub quotas: Vec<String>,
    pub is_moving_to_kraft: bool,
}

impl Estate {
    pub async fn read(config: &Config, session: &Session) -> Result<Self, Error> {
        let names = session.children(&topics::all()).await?.unwrap_or_default();
        let mut marked = session.children(&admin::delete_topics()).await?.unwrap_or_default();
        marked.retain(|name| names.binary_search(name).is_ok());
        Ok(Self {
            topics: names.len(),
            marked_for_deletion: marked,
            without_a_spare: without_a_spare(config, session, &names).await?,
            has_transactions: names.iter().any(|name| name == TRANSACTIONS_TOPIC),
            quotas: quotas(session).await?,
            is_moving_to_kraft: session.stat(&cluster::kraft_migration()).await?.is_some(),
        })
    }
}

/// A znode that cannot be read counts as empty. The broker reports it when it comes to use it.
async fn settings(session: &Session, paths: &[ZnodePath]) -> Result<Vec<Overrides>, Error> {
    let found = znodes::read_all(session, paths, Stored::decode).await?.into_iter();
    Ok(found.map(|read| read.ok().flatten().map(|(stored, _)| stored.settings).unwrap_or_default()).collect())
}

async fn without_a_spare(config: &Config, session: &Session, names: &[String]) -> Result<Vec<String>, Error> {
    let all: Vec<Topic> = names.iter().filter_map(|name| Topic::new(name).ok()).collect();
    let assignments: Vec<_> = all.iter().map(topics::assignment).collect();
    let assignments = znodes::read_all(session, &assignments, Assignment::decode).await?;
    let own: Vec<_> = all.iter().map(|topic| Entity::Topic(topic.clone()).path()).collect();
    let own = settings(session, &own).await?;
    let shared = settings(session, &[Entity::AllBrokers.path()]).await?;
    let layers: Vec<&Overrides> = shared.iter().chain([&config.topic_defaults]).collect();
    let tight = all.iter().zip(assignments).zip(own).filter_map(|((topic, assignment), own)| {
        let needed = TopicSettings::resolve(&own, &layers).0.min_insync_replicas;
        let (assignment, _) = assignment.ok()??;
        let is_tight = assignment.partitions.values().any(|replicas| (2..=needed).contains(&replicas.len()));
        is_tight.then(|| topic.to_string())
    });
    Ok(tight.collect())
}

async fn quotas(session: &Session) -> Result<Vec<String>, Error> {
    let mut paths = Vec::new();
    for top in [configs::clients(), configs::users(), configs::addresses()] {
        paths.extend(session.tree(&top).await?);
    }
    let is_quota = |key: &String| key.ends_with("_rate") || key == "request_percentage";
    let found = paths.iter().zip(settings(session, &paths).await?);
    Ok(found.filter(|(_, set)| set.keys().any(is_quota)).map(|(path, _)| path.to_string()).collect())
}
