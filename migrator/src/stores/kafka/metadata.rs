//! Which brokers and partitions the cluster has.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use ottla_wire::ids::{BrokerId, Topic, TopicPartition};
use tokio::time::Instant;

use super::{Kafka, KafkaError};

/// How long what is known of a topic is trusted.
const FRESH: Duration = Duration::from_secs(30);
/// And how long its absence, or that of a partition or leader, is.
const DOUBT: Duration = Duration::from_millis(500);

/// A topic's leaders by partition. A topic that does not exist has none.
pub(super) type Leaders = Result<BTreeMap<i32, Option<BrokerId>>, KafkaError>;

#[derive(Default)]
pub(super) struct View {
    identity: Identity,
    topics: HashMap<Topic, (Instant, Leaders)>,
    /// When every topic was last asked for.
    all_read: Option<Instant>,
}

#[derive(Clone, Debug, Default)]
pub struct Identity {
    /// From 0.10.1 on.
    pub cluster_id: Option<String>,
    /// As `host:port`.
    pub brokers: BTreeMap<BrokerId, String>,
}

impl View {
    pub fn addresses(&self) -> Vec<String> {
        self.identity.brokers.values().cloned().collect()
    }

    /// `None` if the cluster has no such partition.
    pub fn leader(&self, id: &TopicPartition) -> Option<Result<String, KafkaError>> {
        match &self.topics.get(&id.topic)?.1 {
            Ok(leaders) => {
                let address =
                    leaders.get(&id.partition)?.and_then(|leader| self.identity.brokers.get(&leader));
                Some(address.cloned().ok_or_else(|| KafkaError::NoLeader(id.clone())))
            }
            Err(error) => Some(Err(error.clone())),
        }
    }

    fn is_stale(&self, id: &TopicPartition, doubt: bool) -> bool {
        let limit = if !doubt && matches!(self.leader(id), Some(Ok(_))) { FRESH } else { DOUBT };
        self.topics.get(&id.topic).is_none_or(|(read, _)| read.elapsed() >= limit)
    }
}

pub(super) fn address(host: &str, port: i32) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

impl Kafka {
    /// Fails at once if no bootstrap server can be reached.
    pub async fn identity(&self) -> Result<Identity, KafkaError> {
        self.any_broker().await?;
        self.refresh(Some(&BTreeSet::new())).await?;
        Ok(self.view.lock().identity.clone())
    }

    /// Every partition of these topics, or with `None` of every topic that is not internal.
    pub async fn partitions(
        &self,
        topics: Option<&BTreeSet<Topic>>,
    ) -> Result<Vec<TopicPartition>, KafkaError> {
        match topics {
            Some(topics) => {
                self.learn(&Vec::from_iter(topics.iter().map(|topic| topic.partition(0))), false).await?
            }
            None if self.view.lock().all_read.is_some_and(|read| read.elapsed() < DOUBT) => {}
            None => self.refresh(None).await?,
        }
        let view = self.view.lock();
        let all = || view.topics.keys().filter(|topic| !topic.is_internal()).cloned().collect();
        let of = |topic: Topic| {
            let leaders = view.topics.get(&topic).and_then(|(_, leaders)| leaders.as_ref().ok());
            leaders.into_iter().flat_map(BTreeMap::keys).map(move |number| topic.partition(*number))
        };
        Ok(topics.cloned().unwrap_or_else(all).into_iter().flat_map(of).collect())
    }

    /// Whether the brokers say that there is no such topic.
    pub async fn lacks(&self, topic: &Topic) -> Result<bool, KafkaError> {
        let first = topic.partition(0);
        self.learn(std::slice::from_ref(&first), false).await?;
        Ok(self.view.lock().leader(&first).is_none())
    }

    /// Brings the view up to date for these partitions. `doubt` says that a leader has just failed us.
    pub(super) async fn learn(&self, partitions: &[TopicPartition], doubt: bool) -> Result<(), KafkaError> {
        let stale = || -> BTreeSet<Topic> {
            let view = self.view.lock();
            partitions.iter().filter(|id| view.is_stale(id, doubt)).map(|id| id.topic.clone()).collect()
        };
        let mut retry = self.retry();
        while !stale().is_empty() {
            let refreshing = self.refreshing.lock().await;
            let topics = stale();
            let result = if topics.is_empty() { Ok(()) } else { self.refresh_once(Some(&topics)).await };
            drop(refreshing);
            match result {
                Ok(()) => break,
                Err(error) => retry.after(error).await?,
            }
        }
        Ok(())
    }

    async fn refresh(&self, topics: Option<&BTreeSet<Topic>>) -> Result<(), KafkaError> {
        let mut retry = self.retry();
        while let Err(error) = self.refresh_once(topics).await {
            retry.after(error).await?;
        }
        Ok(())
    }

    async fn refresh_once(&self, topics: Option<&BTreeSet<Topic>>) -> Result<(), KafkaError> {
        let broker = self.any_broker().await?;
        let version = broker.version::<MetadataRequest>(0..=8)?;
        let named = |topic: &Topic| MetadataRequestTopic::default().with_name(Some(topic.to_wire()));
        let mut request = MetadataRequest::default();
        // Before v4 naming a topic may create it, so ask for all: with an empty list at v0, and later with none.
        request.topics = match topics {
            Some(topics) if version >= 4 => Some(topics.iter().map(named).collect()),
            _ => (version == 0).then(Vec::new),
        };
        request.allow_auto_topic_creation = version < 4;
        let answer = broker.call(&request, version).await?;
        if answer.brokers.is_empty() {
            return Err(KafkaError::NoBrokers);
        }

        let (mut view, now) = (self.view.lock(), Instant::now());
        view.identity = Identity {
            cluster_id: answer.cluster_id.map(|id| id.to_string()),
            brokers: answer
                .brokers
                .iter()
                .map(|b| (BrokerId(b.node_id.0), address(&b.host, b.port)))
                .collect(),
        };
        if topics.is_none() || version < 4 {
            view.all_read = Some(now);
            view.topics.values_mut().for_each(|known| *known = (now, Ok(BTreeMap::new())));
        }
        view.topics
            .extend(topics.into_iter().flatten().map(|topic| (topic.clone(), (now, Ok(BTreeMap::new())))));
        for topic in answer.topics {
            let Some(Ok(name)) = topic.name.map(|name| Topic::new(&name)) else { continue };
            let exists = topic.error_code != ResponseError::UnknownTopicOrPartition.code();
            let leaders = match KafkaError::check("Metadata", topic.error_code) {
                Err(error) if exists && topic.partitions.is_empty() => Err(error),
                _ => Ok(topic
                    .partitions
                    .iter()
                    .map(|p| (p.partition_index, BrokerId::from_wire(p.leader_id.0)))
                    .collect()),
            };
            view.topics.insert(name, (now, leaders));
        }
        Ok(())
    }
}
