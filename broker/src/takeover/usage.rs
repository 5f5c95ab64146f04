//! What ZooKeeper says is in use in the cluster.

use ottla_wire::ids::{BrokerId, Topic, TopicPartition};
use ottla_zk_schema::configs::{Config as Stored, Entity};
use ottla_zk_schema::session::{Error, Session};
use ottla_zk_schema::topics::{self, Assignment};
use ottla_zk_schema::{ZnodePath, admin, cluster};

use crate::cluster::znodes;
use crate::config::{Config, Overrides, TopicSettings};
use crate::quota;

#[derive(Debug, Default)]
pub(super) struct Usage {
    pub topics: usize,
    /// The replicas that this broker should have, each with whether it is the only one.
    pub own_replicas: Vec<(TopicPartition, bool)>,
    pub marked_for_deletion: Vec<String>,
    /// Topics that fall below `min.insync.replicas` as soon as one replica stops.
    pub without_a_spare: Vec<String>,
    /// Each key with its znode.
    pub unenforced_quotas: Vec<String>,
    pub is_moving_to_kraft: bool,
}

impl Usage {
    pub async fn read(config: &Config, me: Option<BrokerId>, session: &Session) -> Result<Self, Error> {
        let names = session.children(&topics::all()).await?.unwrap_or_default();
        let mut marked = session.children(&admin::delete_topics()).await?.unwrap_or_default();
        marked.retain(|name| names.binary_search(name).is_ok());
        let assignments = assignments(session, &names).await?;
        let kept = assignments.iter().filter(|(topic, _)| marked.binary_search(&topic.to_string()).is_err());
        Ok(Self {
            topics: names.len(),
            own_replicas: kept.flat_map(|(topic, assignment)| own_replicas(topic, assignment, me)).collect(),
            marked_for_deletion: marked,
            without_a_spare: without_a_spare(config, session, &assignments).await?,
            unenforced_quotas: unenforced_quotas(session).await?,
            is_moving_to_kraft: session.stat(&cluster::kraft_migration()).await?.is_some(),
        })
    }
}

/// A znode that cannot be read counts as empty. The broker reports it when it comes to use it.
async fn settings(session: &Session, paths: &[ZnodePath]) -> Result<Vec<Overrides>, Error> {
    let found = znodes::read_all(session, paths, Stored::decode).await?.into_iter();
    Ok(found.map(|read| read.ok().flatten().map(|(stored, _)| stored.settings).unwrap_or_default()).collect())
}

async fn assignments(session: &Session, names: &[String]) -> Result<Vec<(Topic, Assignment)>, Error> {
    let all: Vec<Topic> = names.iter().filter_map(|name| Topic::new(name).ok()).collect();
    let paths: Vec<_> = all.iter().map(topics::assignment).collect();
    let found = all.into_iter().zip(znodes::read_all(session, &paths, Assignment::decode).await?);
    Ok(found.filter_map(|(topic, read)| Some((topic, read.ok()??.0))).collect())
}

fn own_replicas(topic: &Topic, assignment: &Assignment, me: Option<BrokerId>) -> Vec<(TopicPartition, bool)> {
    let has_me = |brokers: &Vec<BrokerId>| me.is_some_and(|me| brokers.contains(&me));
    let held = assignment
        .partitions
        .iter()
        .filter(|(number, replicas)| has_me(replicas) && !assignment.adding.get(number).is_some_and(has_me));
    held.map(|(number, replicas)| (topic.partition(*number), replicas.len() == 1)).collect()
}

async fn without_a_spare(
    config: &Config,
    session: &Session,
    all: &[(Topic, Assignment)],
) -> Result<Vec<String>, Error> {
    let own: Vec<_> = all.iter().map(|(topic, _)| Entity::Topic(topic.clone()).path()).collect();
    let own = settings(session, &own).await?;
    let shared = settings(session, &[Entity::AllBrokers.path()]).await?;
    let layers: Vec<&Overrides> = shared.iter().chain([&config.topic_defaults]).collect();
    let tight = all.iter().zip(own).filter_map(|((topic, assignment), own)| {
        let needed = TopicSettings::resolve(&own, &layers).0.min_insync_replicas;
        let is_tight = assignment.partitions.values().any(|replicas| (2..=needed).contains(&replicas.len()));
        is_tight.then(|| topic.to_string())
    });
    Ok(tight.collect())
}

async fn unenforced_quotas(session: &Session) -> Result<Vec<String>, Error> {
    let mut found = Vec::new();
    for quota::Stored { path, settings, .. } in quota::read_all(session).await? {
        let keys =
            quota::UNENFORCED.iter().filter(|key| settings.as_ref().is_some_and(|it| it.contains_key(**key)));
        found.extend(keys.map(|key| format!("{key} in {path}")));
    }
    Ok(found)
}
