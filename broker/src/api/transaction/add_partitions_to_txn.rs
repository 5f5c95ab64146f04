//! AddPartitionsToTxn, v0 to v5.
//!
//! Up to v3 it is a producer's, for one transaction. From v4 it is a broker's, for several, and may only ask whether
//! the partitions have been added. If one partition is refused, none is added.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTransaction;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{AddPartitionsToTxnRequest, AddPartitionsToTxnResponse};
use ottla_wire::ids::{Topic, TopicPartition};

use super::producer;
use crate::api::Call;
use crate::api::access::Operation;
use crate::api::call::code;
use crate::api::services::TransactionServices;
use crate::transaction::machine::{Answer, Outcome, Request};

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

const FIRST_OF_BROKERS: i16 = 4;

pub async fn handle(
    call: &Call<'_, TransactionServices>,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let mut response = AddPartitionsToTxnResponse::default();
    if call.version < FIRST_OF_BROKERS {
        let transaction = AddPartitionsToTxnTransaction::default()
            .with_transactional_id(request.v3_and_below_transactional_id)
            .with_producer_id(request.v3_and_below_producer_id)
            .with_producer_epoch(request.v3_and_below_producer_epoch)
            .with_topics(request.v3_and_below_topics);
        return response.with_results_by_topic_v3_and_below(serve(call, transaction).await.topic_results);
    }
    if let Err(error) = call.as_broker() {
        return response.with_error_code(error.code());
    }
    for transaction in request.transactions {
        response.results_by_transaction.push(serve(call, transaction).await);
    }
    response
}

async fn serve(
    call: &Call<'_, TransactionServices>,
    asked: AddPartitionsToTxnTransaction,
) -> AddPartitionsToTxnResult {
    let count = asked.topics.iter().map(|topic| topic.partitions.len()).sum();
    let mut outcomes =
        outcomes(call, &asked).await.unwrap_or_else(|error| vec![Err(error); count]).into_iter();
    let topics = asked.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().zip(&mut outcomes).map(|(number, outcome)| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(number)
                .with_partition_error_code(code(&outcome))
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name)
            .with_results_by_partition(partitions.collect())
    });
    AddPartitionsToTxnResult::default()
        .with_transactional_id(asked.transactional_id)
        .with_topic_results(topics.collect())
}

async fn outcomes(
    call: &Call<'_, TransactionServices>,
    asked: &AddPartitionsToTxnTransaction,
) -> Result<Vec<Outcome>, ResponseError> {
    let is_clients = call.version < FIRST_OF_BROKERS;
    if is_clients {
        call.on_transaction(Operation::Write, &asked.transactional_id)?;
    }
    let mut checks: Vec<Result<TopicPartition, ResponseError>> = Vec::new();
    for topic in &asked.topics {
        let allowed = match Topic::new(&topic.name) {
            _ if !is_clients => Ok(()),
            Ok(topic) if topic.is_internal() => Err(ResponseError::TopicAuthorizationFailed),
            _ => call.on_topic(Operation::Write, &topic.name),
        };
        let view = call.services.metadata.view();
        checks.extend(
            topic.partitions.iter().map(|number| allowed.and_then(|()| view.existing(&topic.name, *number))),
        );
    }
    if checks.iter().any(Result::is_err) {
        return Ok(checks
            .into_iter()
            .map(|check| check.and(Err(ResponseError::OperationNotAttempted)))
            .collect());
    }
    let (count, partitions) = (checks.len(), checks.into_iter().flatten());
    let producer = producer(asked.producer_id, asked.producer_epoch);
    let request = match asked.verify_only {
        true => Request::Verify(producer, partitions.collect()),
        false => Request::Add(producer, partitions.collect()),
    };
    Ok(match call.ask_coordinator(&asked.transactional_id, request, 2).await? {
        Answer::Each(outcomes) => outcomes,
        _ => vec![Ok(()); count],
    })
}
