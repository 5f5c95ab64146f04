//! The election among gateways, and the winner's rounds: look at Kafka, look at ZooKeeper, write the difference.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::FutureExt;
use kafka_protocol::ResponseError;
use ottla_client::ConnectionOptions;
use ottla_server::Live;
use ottla_wire::ids::{BrokerId, Timestamp, Topic};
use ottla_zk_schema::brokers::Endpoint;
use ottla_zk_schema::ottla::gateway;
use ottla_zk_schema::session::{Error, Mode, Session, Watch, Zookeeper};
use ottla_zk_schema::{admin, consumers, topics};

use super::plan::{self, Cluster, Plan};
use super::tree::{self, Tree};
use crate::config::Config;
use crate::kafka::{self, Kafka};
use crate::shared::Shared;

/// A broker may be behind the one that was asked before, so a topic must be missing this often in a row.
const ROUNDS_BEFORE_DELETION: u32 = 3;
/// Longer than a restart takes.
const BROKER_ABSENCE: Duration = Duration::from_secs(600);
/// Changes inside a topic's znodes are not watched, as that would take a watch for each.
const REREAD: Duration = Duration::from_secs(60);

/// How publishing stands, for the metrics.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Standing {
    pub is_publisher: bool,
    pub held_back: Option<String>,
    pub unheeded: Vec<String>,
}

pub struct Publisher {
    pub config: Config,
    pub options: Live<ConnectionOptions>,
    pub shared: Arc<Shared>,
    pub standing: Live<Standing>,
}

/// What one gateway remembers for as long as it is the publisher.
#[derive(Default)]
struct Term {
    tree: Option<(Tree, Instant)>,
    watches: [Option<Watch>; 6],
    /// Topics that had znodes and were in Kafka. A controller may have written those.
    seen: BTreeSet<Topic>,
    topics_absent: BTreeMap<Topic, u32>,
    brokers_absent: BTreeMap<BrokerId, Instant>,
}

impl Publisher {
    /// Runs for ever.
    pub async fn run(self, zookeeper: Zookeeper) {
        let mut last_failure = String::new();
        loop {
            let session = zookeeper.session().await;
            let Err(error) = self.stand(&session, &mut last_failure).await;
            // Another gateway may be able to do what this one cannot.
            let held = session.stat(&gateway::publisher()).await.ok().flatten();
            if let Some(held) = held.filter(|held| held.owner == Some(session.id())) {
                _ = session.delete(&gateway::publisher(), Some(held.version)).await;
            }
            let failure = format!("cannot publish znodes, and will try again: {error}");
            if failure != last_failure {
                tracing::warn!("{failure}");
            }
            self.standing.set(Standing { held_back: Some(failure.clone()), ..Standing::default() });
            last_failure = failure;
            tokio::time::sleep(self.config.refresh).await;
        }
    }

    async fn stand(&self, session: &Session, last_failure: &mut String) -> Result<std::convert::Infallible> {
        let connect = async || Kafka::connect(self.shared.brokers.any(), &self.options.get()).await;
        connect().await?;
        self.win(session).await?;
        if last_failure.is_empty() {
            tracing::info!("this gateway publishes the znodes");
        }
        let (kafka, mut term) = (connect().await?, Term::default());
        loop {
            self.round(session, &kafka, &mut term).await?;
            last_failure.clear();
            tokio::time::sleep(self.config.refresh).await;
        }
    }

    async fn win(&self, session: &Session) -> Result<(), Error> {
        let (path, me) = (gateway::publisher(), self.config.listeners[0].advertised.to_string());
        loop {
            match session.watch_stat(&path).await? {
                (Some(held), _) if held.owner == Some(session.id()) => return Ok(()),
                (Some(_), changed) => {
                    self.standing.set(Standing::default());
                    changed.await;
                }
                (None, _) => match session.create_with_parents(&path, me.as_bytes(), Mode::Ephemeral).await {
                    Ok(_) => return Ok(()),
                    Err(Error::Exists(_)) => {}
                    Err(error) => return Err(error),
                },
            }
        }
    }

    async fn round(&self, session: &Session, kafka: &Kafka, term: &mut Term) -> Result<()> {
        let cluster = self.look(kafka).await?;
        let (tree, _) = term.tree(session).await?;
        let mut plan = plan::plan(tree, &cluster, self.config.replaces_cluster, Timestamp::now());
        // While the ZooKeeper is not known to be this cluster's, no topic in it has been seen.
        let stored = tree.topics.keys().filter(|_| plan.held_back.is_none()).cloned().collect();
        term.remove_absent(&mut plan, stored, kafka).await?;

        if !plan.writes.is_empty() || !plan.prune.is_empty() {
            term.tree = None;
            plan.ensure.extend([consumers::all(), topics::all(), admin::delete_topics()]);
            session.ensure_all(&plan.ensure).await?;
            for written in session.write_all(&plan.writes, None).await {
                match written {
                    // Someone else has changed it, and the next round will see how.
                    Ok(_) | Err(Error::Exists(_) | Error::BadVersion(_) | Error::NoNode(_)) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            for path in &plan.prune {
                session.delete_tree(path, None).await?;
            }
            tracing::debug!("wrote {} znodes, and deleted {}", plan.writes.len(), plan.prune.len());
        }
        let (before, now) = (
            self.standing.get(),
            Standing { is_publisher: true, held_back: plan.held_back, unheeded: plan.unheeded },
        );
        let known: BTreeSet<&String> = before.held_back.iter().chain(&before.unheeded).collect();
        let new = now.held_back.iter().chain(&now.unheeded).filter(|finding| !known.contains(finding));
        new.for_each(|finding| tracing::warn!("{finding}"));
        self.standing.set(now);
        Ok(())
    }

    async fn look(&self, kafka: &Kafka) -> Result<Cluster> {
        let (metadata, brokers) = (kafka.metadata(None).await?, &self.shared.brokers);
        let mut endpoints = BTreeMap::new();
        for broker in &metadata.brokers {
            let id = BrokerId(broker.node_id.0);
            brokers.learn(id, &kafka::address(&broker.host, broker.port)).await;
            let served = self.config.listeners.iter().enumerate().filter_map(|(index, listener)| {
                let ours = brokers.advertised(id, index)?;
                Some(Endpoint {
                    listener: listener.name.clone(),
                    host: ours.host,
                    port: ours.port,
                    protocol: listener.protocol,
                })
            });
            endpoints.extend(Some((id, served.collect::<Vec<_>>())).filter(|(_, served)| !served.is_empty()));
        }
        Ok(Cluster { metadata, uses_zookeeper: kafka.uses_zookeeper, endpoints })
    }
}

impl Term {
    /// Reads it again only if it may have changed.
    async fn tree(&mut self, session: &Session) -> Result<&(Tree, Instant), Error> {
        let (by_data, by_children) = tree::watched();
        for (index, (path, watch)) in by_data.iter().chain(&by_children).zip(&mut self.watches).enumerate() {
            if watch.as_mut().is_none_or(|watch| watch.now_or_never().is_some()) {
                self.tree = None;
                *watch = Some(match index < by_data.len() {
                    true => session.watch_stat(path).await?.1,
                    false => session.watch_children(path).await?.1,
                });
            }
        }
        let known = match self.tree.take().filter(|(_, read_at)| read_at.elapsed() < REREAD) {
            Some(known) => known,
            None => (Tree::read(session).await?, Instant::now()),
        };
        Ok(self.tree.insert(known))
    }

    /// Adds to the plan the removal of what has left Kafka. A znode that may be an old tool's is only reported.
    async fn remove_absent(
        &mut self,
        plan: &mut Plan,
        mut stored: BTreeSet<Topic>,
        kafka: &Kafka,
    ) -> Result<()> {
        let before = std::mem::take(&mut self.brokers_absent);
        for (id, delete) in std::mem::take(&mut plan.absent_brokers) {
            let since = *self
                .brokers_absent
                .entry(id)
                .or_insert(before.get(&id).copied().unwrap_or_else(Instant::now));
            plan.writes.extend((since.elapsed() > BROKER_ABSENCE).then_some(delete));
        }
        let (before, mut overdue) = (std::mem::take(&mut self.topics_absent), Vec::new());
        for (topic, is_ours) in std::mem::take(&mut plan.absent_topics) {
            if !is_ours && !self.seen.contains(&topic) {
                stored.remove(&topic);
                plan.unheeded.push(format!(
                    "{} is for a topic that Kafka does not have, or hides from the gateway; create it in Kafka, or delete that znode",
                    topics::assignment(&topic)
                ));
                continue;
            }
            let rounds = before.get(&topic).map_or(1, |rounds| rounds + 1);
            overdue.extend((rounds == ROUNDS_BEFORE_DELETION).then(|| topic.clone()));
            self.topics_absent.insert(topic, rounds % ROUNDS_BEFORE_DELETION);
        }
        self.seen = stored;
        if !overdue.is_empty() {
            // By name, a topic that ACLs hide is told from one that is gone.
            let answers = kafka.metadata(Some(&overdue)).await?.topics;
            let gone =
                answers.iter().filter(|it| it.error_code == ResponseError::UnknownTopicOrPartition.code());
            for topic in
                gone.filter_map(|it| Topic::new(it.name.as_ref()?).ok()).filter(|it| overdue.contains(it))
            {
                tracing::info!("topic {topic} has been deleted in Kafka; deleting its znodes");
                plan.prune.push(topics::assignment(&topic));
                self.seen.remove(&topic);
            }
        }
        Ok(())
    }
}
