//! Whether every partition that this broker shares with others keeps a leader and its `min.insync.replicas`
//! without it.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;
use kafka_protocol::messages::ApiVersionsRequest;
use ottla_client::ConnectionOptions;
use ottla_operations::{first_few, printable};
use ottla_wire::ids::{BrokerId, TopicPartition};
use ottla_zk_schema::admin;
use ottla_zk_schema::brokers::Registration;
use ottla_zk_schema::session::{Chroot, Session};

use super::{Overview, list, placed};
use crate::cluster::{BrokerInfo, DialError, Dialer, connect};
use crate::config::{Config, Overrides};
use crate::log::Survey;

const PEER_PATIENCE: Duration = Duration::from_secs(3);

pub struct Verdict {
    me: BrokerId,
    /// A line for each partition that would suffer.
    at_risk: Vec<String>,
    /// Why brokers and znodes did not count.
    causes: Vec<String>,
    /// Partitions with no other replica. No wait would help them, so they do not count.
    alone: Vec<TopicPartition>,
}

impl Verdict {
    pub fn is_safe(&self) -> bool {
        self.at_risk.is_empty()
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.is_safe() {
            write!(f, "Broker {} is not safe to stop.", self.me)?;
            let mut lines = self.causes.iter().chain(&self.at_risk);
            return lines.try_for_each(|line| write!(f, "\n{}", printable(line)));
        }
        write!(f, "Broker {} is safe to stop.", self.me)?;
        if !self.alone.is_empty() {
            let alone = first_few(&self.alone);
            write!(f, "\nThese have no other replica, and are offline while it is stopped: {alone}")?;
        }
        Ok(())
    }
}

/// For the broker whose file this is, whether or not it runs.
pub async fn of_file(config: &Config) -> Result<Verdict> {
    let me = config.identity.resolve(Survey::of(&config.storage.dirs).owner());
    let me = me.context("broker.id is not set, and no log directory has an id")?;
    let zookeeper = connect(&config.zookeeper, Chroot::MustExist).await?;
    let session = zookeeper.session().await;
    let verdict = async {
        let config = crate::takeover::with_stored_settings(config, me, &session).await?;
        judge(me, &config.topic_defaults, &Dialer::new(&config.listeners), &session).await
    };
    let verdict = verdict.await;
    zookeeper.close().await;
    verdict
}

/// `file` has the broker's defaults for topics.
pub async fn judge(me: BrokerId, file: &Overrides, dialer: &Dialer, session: &Session) -> Result<Verdict> {
    let mine = placed(session).await?.into_iter().filter(|(_, replicas)| replicas.contains(&me));
    let (shared, alone): (Vec<_>, Vec<_>) = mine.partition(|(_, replicas)| replicas.len() > 1);
    let Overview { brokers, mut partitions, unreadable: mut causes } =
        Overview::read(session, file, shared).await?;
    // A deletion that waits for a broker leaves its topic with no leader, for as long as that one is away.
    let marked = session.children(&admin::delete_topics()).await?.unwrap_or_default();
    partitions.retain(|it| it.leader().is_some() || marked.binary_search(&it.id.topic.to_string()).is_err());
    let others: BTreeSet<_> = partitions.iter().flat_map(|it| &it.replicas).filter(|id| **id != me).collect();
    // A broker that has died stays registered, and in every ISR, until its session expires.
    let brokers = &brokers;
    let asked = others.into_iter().map(|id| async move {
        let Some(Some(registration)) = brokers.get(id) else { return Err(format!("broker {id} is down")) };
        let answered = greet(dialer, *id, registration).await;
        answered.map(|()| *id).map_err(|error| format!("broker {id} does not answer: {error}"))
    });
    let mut alive = BTreeSet::new();
    for answer in join_all(asked).await {
        match answer {
            Ok(id) => _ = alive.insert(id),
            Err(cause) => causes.push(cause),
        }
    }
    let at_risk = partitions.iter().filter_map(|partition| {
        let left: Vec<_> = partition.in_sync().filter(|id| alive.contains(id)).collect();
        let harm = match partition.min_in_sync {
            _ if left.is_empty() => "would have no leader".into(),
            None => "has a min.insync.replicas that cannot be read".into(),
            Some(least) if left.len() >= least => return None,
            Some(least) => {
                let always =
                    if least >= partition.replicas.len() { ", so it can never spare a replica" } else { "" };
                let brokers = if left.len() == 1 { "broker" } else { "brokers" };
                format!(
                    "would have only {brokers} {} in sync, and min.insync.replicas is {least}{always}",
                    list(left)
                )
            }
        };
        Some(format!("{} {harm}", partition.id))
    });
    Ok(Verdict {
        me,
        at_risk: at_risk.collect(),
        causes,
        alone: alone.into_iter().map(|(id, _)| id).collect(),
    })
}

async fn greet(dialer: &Dialer, id: BrokerId, registration: &Registration) -> Result<(), DialError> {
    let broker = BrokerInfo { id, endpoints: registration.endpoints.clone(), rack: None };
    let options =
        ConnectionOptions { timeout: PEER_PATIENCE, ..ConnectionOptions::new("ottla-safe-to-stop") };
    let connection = dialer.dial(&broker, options).await?;
    // Kafka before 0.10 is sent no request: one that it cannot parse makes it drop those that it read with it.
    if registration.is_ottla() || registration.version > 2 {
        connection.call(&ApiVersionsRequest::default(), 0).await?;
    }
    Ok(())
}
