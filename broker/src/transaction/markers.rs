//! Writing the markers that end a transaction: here, and at its other partitions' leaders.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::WriteTxnMarkersRequest;
use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use ottla_wire::ids::{BrokerId, ProducerIdAndEpoch, Timestamp, Topic, TopicPartition};
use ottla_wire::records::{self, Marker};
use ottla_zk_schema::admin;
use ottla_zk_schema::session::Zookeeper;
use ottla_zk_schema::topics::{self, Assignment};
use tokio::time::Instant;

use super::machine::{Attempt, Outcome};
use super::peers::{PeerError, Peers};
use crate::cluster::{Metadata, View, znodes};
use crate::group;
use crate::replica::{Acks, Replicas};

/// For a marker to be replicated. It is below the time for which Kafka and [`Peers`] wait for an answer.
const PATIENCE: Duration = Duration::from_secs(25);
/// Before a partition's other markers are tried again.
const SLOWEST_ATTEMPT: Duration = Duration::from_secs(30);

type Outcomes = Vec<(TopicPartition, Outcome)>;

pub struct Markers {
    pub me: BrokerId,
    pub replicas: Arc<Replicas>,
    pub groups: Arc<group::Coordinator>,
    pub metadata: Metadata,
    pub zookeeper: Zookeeper,
    pub peers: Peers,
}

impl Markers {
    /// As the partition's leader. Returns once the marker is replicated.
    pub async fn write(
        &self,
        topic: &str,
        number: i32,
        producer: ProducerIdAndEpoch,
        marker: Marker,
    ) -> Outcome {
        let partition = self.replicas.get(topic, number)?;
        let (rules, now) = (partition.produce_rules()?, Timestamp::now());
        let prepared =
            records::marker(producer, marker, now).and_then(|it| records::prepare_own(it, &rules, now));
        let prepared = prepared.map_err(|error| error.code())?;
        if partition.id.topic.is_offsets() {
            // Kafka's coordinator expects no other error of a partition.
            return self.groups.end_transaction(number, producer, marker).await.map_err(
                |error| match error {
                    NotCoordinator | CoordinatorLoadInProgress | CoordinatorNotAvailable => {
                        NotLeaderOrFollower
                    }
                    other => other,
                },
            );
        }
        if partition.id.topic.is_internal() {
            return Err(InvalidTopicException);
        }
        let (_, commit) =
            partition.append(prepared, None, None, Acks::All).map_err(|refusal| refusal.code())?;
        commit.wait(Instant::now() + PATIENCE).await
    }

    /// As the coordinator.
    pub(super) async fn send(&self, attempt: &Attempt) -> Outcomes {
        let mut by_leader = BTreeMap::<_, Vec<_>>::new();
        for id in &attempt.partitions {
            by_leader.entry(leader_of(&self.metadata.view(), id)).or_default().push(id.clone());
        }
        let to_leader = |(leader, partitions): (Option<Option<BrokerId>>, Vec<TopicPartition>)| async move {
            let sending = async {
                match leader {
                    None => self.unless_deleted(&partitions).await,
                    Some(None) => alike(&partitions, Err(LeaderNotAvailable)),
                    Some(Some(leader)) if leader == self.me => self.send_here(attempt, &partitions).await,
                    Some(Some(leader)) => self.send_to(leader, attempt, &partitions).await,
                }
            };
            // A broker that has hung is not waited for once it no longer leads.
            let has_moved = |view: &View| partitions.iter().any(|id| leader_of(view, id) != leader);
            tokio::select! {
                biased;
                outcomes = sending => outcomes,
                _ = self.metadata.wait_for(SLOWEST_ATTEMPT, has_moved) => alike(&partitions, Err(RequestTimedOut)),
            }
        };
        join_all(by_leader.into_iter().map(to_leader)).await.concat()
    }

    async fn send_here(
        &self,
        &Attempt { producer, marker, .. }: &Attempt,
        partitions: &[TopicPartition],
    ) -> Outcomes {
        let writes =
            partitions.iter().map(|id| self.write(id.topic.as_str(), id.partition, producer, marker));
        partitions.iter().cloned().zip(join_all(writes).await).collect()
    }

    async fn send_to(&self, leader: BrokerId, attempt: &Attempt, partitions: &[TopicPartition]) -> Outcomes {
        let topics = TopicPartition::by_topic(partitions).into_iter().map(|(topic, numbers)| {
            WritableTxnMarkerTopic::default().with_name(topic.to_wire()).with_partition_indexes(numbers)
        });
        let marker = WritableTxnMarker::default()
            .with_producer_id(attempt.producer.id.0.into())
            .with_producer_epoch(attempt.producer.epoch)
            .with_transaction_result(attempt.marker.committed)
            .with_coordinator_epoch(attempt.marker.coordinator_epoch)
            .with_topics(topics.collect());
        let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
        let answer = match self.peers.call(leader, &request, 0..=1).await {
            Ok(answer) => answer,
            Err(PeerError::Unsupported) => return alike(partitions, Err(UnsupportedVersion)),
            Err(error) => {
                tracing::debug!("markers cannot be sent to broker {leader}: {error}");
                return alike(partitions, Err(NetworkException));
            }
        };
        let mut outcomes = Vec::new();
        for found in answer.markers.iter().flat_map(|marker| &marker.topics) {
            let Ok(topic) = Topic::new(&found.name) else { continue };
            outcomes.extend(found.partitions.iter().map(|it| {
                (
                    topic.partition(it.partition_index),
                    ResponseError::try_from_code(it.error_code).map_or(Ok(()), Err),
                )
            }));
        }
        outcomes
    }

    /// A deleted partition needs no marker. The controller may only not have told of one yet, so ZooKeeper is asked.
    async fn unless_deleted(&self, partitions: &[TopicPartition]) -> Outcomes {
        let session = self.zookeeper.session().await;
        let mut outcomes = Vec::new();
        for (topic, numbers) in TopicPartition::by_topic(partitions) {
            let remaining = async {
                session.sync().await.ok()?;
                let is_doomed = session.stat(&admin::delete_topic(topic)).await.ok()?.is_some();
                let found =
                    znodes::read(&session, &topics::assignment(topic), Assignment::decode).await.ok()?;
                Some(found.filter(|_| !is_doomed).map(|(found, _)| found.partitions).unwrap_or_default())
            };
            let remaining = remaining.await;
            for number in numbers {
                let is_gone = remaining.as_ref().is_some_and(|remaining| !remaining.contains_key(&number));
                outcomes
                    .push((topic.partition(number), is_gone.then_some(()).ok_or(UnknownTopicOrPartition)));
            }
        }
        outcomes
    }
}

/// `None` for a partition that is not known.
fn leader_of(view: &View, id: &TopicPartition) -> Option<Option<BrokerId>> {
    view.partition(id.topic.as_str(), id.partition).map(|info| info.leader)
}

fn alike(partitions: &[TopicPartition], outcome: Outcome) -> Outcomes {
    partitions.iter().map(|id| (id.clone(), outcome)).collect()
}
