//! A leader's check that a partition was added to a transaction, before it takes that transaction's first write.
//!
//! Nobody would send a marker for a write that came late or was never announced, and it would hang for ever.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::AddPartitionsToTxnRequest;
use kafka_protocol::messages::add_partitions_to_txn_request::{
    AddPartitionsToTxnTopic, AddPartitionsToTxnTransaction,
};
use kafka_protocol::protocol::StrBytes;
use ottla_wire::ids::{BrokerId, ProducerIdAndEpoch, TRANSACTIONS_TOPIC, TopicPartition};

use super::coordinator::Coordinator;
use super::machine::{Answer, Outcome, Request};
use super::peers::{PeerError, Peers};
use crate::cluster::Metadata;
use crate::replica::{Guard, Partition};

const PATIENCE: Duration = Duration::from_secs(5);

pub struct Verifier {
    pub me: BrokerId,
    pub is_enabled: bool,
    pub coordinator: Arc<Coordinator>,
    pub metadata: Metadata,
    pub peers: Peers,
}

impl Verifier {
    /// Each partition comes with the write's first sequence number, and gets the guard under which to append.
    pub async fn verify(
        &self,
        id: &str,
        producer: ProducerIdAndEpoch,
        partitions: &[(Arc<Partition>, i32)],
    ) -> Vec<Result<Guard, ResponseError>> {
        let mut guards: Vec<_> =
            partitions.iter().map(|(it, sequence)| it.guard(producer, *sequence)).collect();
        let (unproven, places): (Vec<_>, Vec<_>) = (partitions.iter().zip(&mut guards))
            .filter(|(_, guard)| self.is_enabled && guard.is_ok_and(|guard| !guard.is_open()))
            .map(|((partition, _), guard)| (partition.id.clone(), guard))
            .unzip();
        if unproven.is_empty() {
            return guards;
        }
        let answer = tokio::time::timeout(PATIENCE, self.ask(id, producer, unproven)).await;
        let outcomes =
            answer.unwrap_or(Err(NetworkException)).unwrap_or_else(|error| vec![Err(error); places.len()]);
        for (guard, outcome) in places.into_iter().zip(outcomes) {
            *guard = outcome.and(*guard).map_err(|error| match error {
                // The first would end the producer, and the second lets it abort and go on.
                ProducerFenced => InvalidProducerEpoch,
                ClusterAuthorizationFailed => InvalidTxnState,
                other => other,
            });
        }
        guards
    }

    async fn ask(
        &self,
        id: &str,
        producer: ProducerIdAndEpoch,
        partitions: Vec<TopicPartition>,
    ) -> Result<Vec<Outcome>, ResponseError> {
        let number = self.coordinator.partition_of(id).await.ok_or(CoordinatorNotAvailable)?;
        let leader = self.metadata.view().partition(TRANSACTIONS_TOPIC, number).and_then(|info| info.leader);
        let leader = leader.ok_or(CoordinatorNotAvailable)?;
        if leader == self.me {
            return match self.coordinator.ask(id, Request::Verify(producer, partitions)).await? {
                Answer::Each(outcomes) => Ok(outcomes),
                _ => Err(UnknownServerError),
            };
        }
        let topics = TopicPartition::by_topic(&partitions).into_iter().map(|(topic, numbers)| {
            AddPartitionsToTxnTopic::default().with_name(topic.to_wire()).with_partitions(numbers)
        });
        let transaction = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(StrBytes::from_string(id.into()).into())
            .with_producer_id(producer.id.0.into())
            .with_producer_epoch(producer.epoch)
            .with_verify_only(true)
            .with_topics(topics.collect());
        let request = AddPartitionsToTxnRequest::default().with_transactions(vec![transaction]);
        let answer = match self.peers.call(leader, &request, 4..=5).await {
            Ok(answer) => answer,
            // Kafka before 3.6 cannot be asked, and its own leaders do without.
            Err(PeerError::Unsupported) => return Ok(vec![Ok(()); partitions.len()]),
            Err(error) => {
                tracing::debug!("broker {leader} cannot be asked about the transaction of {id:?}: {error}");
                return Err(NetworkException);
            }
        };
        ResponseError::try_from_code(answer.error_code).map_or(Ok(()), Err)?;
        let topics = answer.results_by_transaction.iter().flat_map(|it| &it.topic_results);
        let codes: std::collections::HashMap<_, _> = topics
            .flat_map(|topic| {
                let found = topic.results_by_partition.iter();
                found.map(|it| ((topic.name.as_str(), it.partition_index), it.partition_error_code))
            })
            .collect();
        let outcome = |id: &TopicPartition| {
            let code = *codes.get(&(id.topic.as_str(), id.partition)).ok_or(UnknownServerError)?;
            match ResponseError::try_from_code(code) {
                None => Ok(()),
                // The coordinator has yet to hear of this partition, or of another in the request.
                Some(UnknownTopicOrPartition | OperationNotAttempted) => Err(CoordinatorNotAvailable),
                Some(error) => Err(error),
            }
        };
        Ok(partitions.iter().map(outcome).collect())
    }
}
