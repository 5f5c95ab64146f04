//! What a Produce with transactional records must pass before any is appended.

use std::collections::HashMap;

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::ProduceRequest;
use ottla_wire::records;
use ottla_zk_schema::acls::Kind;

use super::access::Operation;
use super::call::Call;
use super::services::RecordServices;
use crate::replica::Guard;
use crate::transaction::machine::TRANSACTION_ABORTABLE;

/// By the place of the topic in the request, and of the partition in the topic.
pub(super) type Guards = HashMap<(usize, usize), Result<Guard, ResponseError>>;

pub(super) fn are_needed(request: &ProduceRequest) -> bool {
    let mut partitions = request.topic_data.iter().flat_map(|topic| &topic.partition_data);
    partitions.any(|data| data.records.as_deref().and_then(records::transactional_producer).is_some())
}

/// Has one for each transactional batch. The error is for the whole request.
pub(super) async fn take(
    call: &Call<'_, RecordServices>,
    request: &ProduceRequest,
) -> Result<Guards, ResponseError> {
    let id = request.transactional_id.as_ref().ok_or(TransactionalIdAuthorizationFailed)?;
    call.on_transaction(Operation::Write, id)?;
    let (mut guards, mut producer, mut places, mut partitions) =
        (Guards::new(), None, Vec::new(), Vec::new());
    for (t, topic) in request.topic_data.iter().enumerate() {
        for (p, data) in topic.partition_data.iter().enumerate() {
            let Some(own) = data.records.as_deref().and_then(records::transactional_producer) else {
                continue;
            };
            if *producer.get_or_insert(own.id_and_epoch()) != own.id_and_epoch() {
                return Err(InvalidProducerIdMapping);
            }
            let may_write = call.allows(Operation::Write, Kind::Topic, &topic.name);
            let found = may_write.then_some(()).ok_or(TopicAuthorizationFailed);
            match found.and_then(|()| call.services.replicas.get(&topic.name, data.index)) {
                Ok(partition) => {
                    places.push((t, p));
                    partitions.push((partition, own.first_sequence));
                }
                Err(error) => _ = guards.insert((t, p), Err(error)),
            }
        }
    }
    let Some(producer) = producer else { return Ok(guards) };
    let verified = call.services.verifier.verify(id, producer, &partitions).await.into_iter().map(|guard| {
        guard.map_err(|error| match error {
            TRANSACTION_ABORTABLE if call.version < 11 => InvalidTxnState,
            // Every producer retries this one, and with no new look at the cluster.
            ConcurrentTransactions
            | NetworkException
            | CoordinatorLoadInProgress
            | CoordinatorNotAvailable
            | NotCoordinator => NotEnoughReplicas,
            other => other,
        })
    });
    guards.extend(places.into_iter().zip(verified));
    Ok(guards)
}
