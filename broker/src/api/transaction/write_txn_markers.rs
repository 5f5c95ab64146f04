//! WriteTxnMarkers, v0 and v1. From a coordinator, or from an operator who aborts a hanging transaction.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use futures::StreamExt;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};
use ottla_wire::records::Marker;

use super::producer;
use crate::api::Call;
use crate::api::access::Operation;
use crate::api::call::code;
use crate::api::services::TransactionServices;

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

const MARKERS_AT_ONCE: usize = 1024;

pub async fn handle(
    call: &Call<'_, TransactionServices>,
    request: WriteTxnMarkersRequest,
) -> WriteTxnMarkersResponse {
    let allowed = if call.allows_on_cluster(Operation::Alter) { Ok(()) } else { call.as_broker() };
    let mut writes = Vec::new();
    for asked in &request.markers {
        let producer = producer(asked.producer_id, asked.producer_epoch);
        let marker =
            Marker { committed: asked.transaction_result, coordinator_epoch: asked.coordinator_epoch };
        for topic in &asked.topics {
            writes.extend(
                topic.partition_indexes.iter().map(|number| (producer, marker, &topic.name, *number)),
            );
        }
    }
    // Kafka's coordinator expects one result for each producer, however many markers named it.
    let mut results = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    let mut written = futures::stream::iter(0..writes.len())
        .map(|index| {
            let (producer, marker, topic, number) = writes[index];
            async move {
                allowed?;
                call.services.markers.write(topic, number, producer, marker).await
            }
        })
        .buffered(MARKERS_AT_ONCE);
    for &(producer, _, topic, number) in &writes {
        let Some(outcome) = written.next().await else { break };
        let result = WritableTxnMarkerPartitionResult::default().with_partition_index(number);
        results
            .entry(producer.id)
            .or_default()
            .entry(topic)
            .or_default()
            .push(result.with_error_code(code(&outcome)));
    }
    let markers = results.into_iter().map(|(producer, topics)| {
        let topics = topics.into_iter().map(|(name, partitions)| {
            WritableTxnMarkerTopicResult::default().with_name(name.clone()).with_partitions(partitions)
        });
        WritableTxnMarkerResult::default().with_producer_id(producer.0.into()).with_topics(topics.collect())
    });
    WriteTxnMarkersResponse::default().with_markers(markers.collect())
}
