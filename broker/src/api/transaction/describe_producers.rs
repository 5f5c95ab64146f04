//! DescribeProducers, v0. Any replica answers, from its own log.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::{DescribeProducersRequest, DescribeProducersResponse};
use ottla_wire::ids::{Offset, Topic};

use crate::api::Call;
use crate::api::access::Operation;
use crate::api::call::code;
use crate::api::services::TransactionServices;
use crate::log::ActiveProducer;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(
    call: &Call<'_, TransactionServices>,
    request: DescribeProducersRequest,
) -> DescribeProducersResponse {
    // Answering a repeated partition again would let a small request ask for an answer of any size.
    let (mut seen, mut topics) = (HashSet::new(), Vec::new());
    for topic in &request.topics {
        let valid = Topic::new(&topic.name).map_err(|_| ResponseError::InvalidTopicException);
        let allowed = valid.and_then(|_| call.on_topic(Operation::Read, &topic.name));
        let numbers = topic.partition_indexes.iter().filter(|number| seen.insert((&topic.name, **number)));
        let partitions = numbers.map(|&number| {
            let found = allowed.and_then(|()| call.services.replicas.get(&topic.name, number));
            let producers = found.iter().flat_map(|partition| partition.log.active_producers());
            PartitionResponse::default()
                .with_partition_index(number)
                .with_error_code(code(&found))
                .with_active_producers(producers.map(describe).collect())
        });
        topics.push(
            TopicResponse::default().with_name(topic.name.clone()).with_partitions(partitions.collect()),
        );
    }
    DescribeProducersResponse::default().with_topics(topics)
}

fn describe(active: ActiveProducer) -> ProducerState {
    ProducerState::default()
        .with_producer_id(active.producer.id.0.into())
        .with_producer_epoch(active.producer.epoch.into())
        .with_last_sequence(active.last_sequence.unwrap_or(-1))
        .with_last_timestamp(active.last_seen.0)
        .with_coordinator_epoch(active.coordinator_epoch)
        .with_current_txn_start_offset(Offset::to_wire(active.transaction_start))
}
