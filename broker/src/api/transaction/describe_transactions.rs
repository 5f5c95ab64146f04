//! DescribeTransactions, v0. It leaves out the topics that the client may not describe.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::{DescribeTransactionsRequest, DescribeTransactionsResponse};
use ottla_wire::ids::{Timestamp, TopicPartition};
use ottla_zk_schema::acls::Kind;

use crate::api::Call;
use crate::api::access::Operation;
use crate::api::services::TransactionServices;
use crate::transaction::machine::{Answer, Request};

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(
    call: &Call<'_, TransactionServices>,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    // Answering a repeated id again would let a small request ask for an answer of any size.
    let (mut seen, mut states) = (HashSet::new(), Vec::new());
    for id in request.transactional_ids {
        if seen.insert(id.clone()) {
            let refusal = |error: ResponseError| TransactionState::default().with_error_code(error.code());
            states.push(describe(call, &id).await.unwrap_or_else(refusal).with_transactional_id(id));
        }
    }
    DescribeTransactionsResponse::default().with_transaction_states(states)
}

async fn describe(call: &Call<'_, TransactionServices>, id: &str) -> Result<TransactionState, ResponseError> {
    call.on_transaction(Operation::Describe, id)?;
    if id.is_empty() {
        return Err(ResponseError::InvalidRequest);
    }
    let Answer::Description(found) = call.services.coordinator.ask(id, Request::Describe).await? else {
        return Err(ResponseError::UnknownServerError);
    };
    let topics = TopicPartition::by_topic(&found.partitions)
        .into_iter()
        .filter(|(topic, _)| call.allows(Operation::Describe, Kind::Topic, topic.as_str()))
        .map(|(topic, numbers)| TopicData::default().with_topic(topic.to_wire()).with_partitions(numbers));
    Ok(TransactionState::default()
        .with_transaction_state(found.state.to_string().into())
        .with_transaction_timeout_ms(found.timeout_ms)
        .with_transaction_start_time_ms(Timestamp::to_wire(found.started_at))
        .with_producer_id(found.producer.id.0.into())
        .with_producer_epoch(found.producer.epoch)
        .with_topics(topics.collect()))
}
