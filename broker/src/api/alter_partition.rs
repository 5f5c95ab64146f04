//! AlterPartition, v0 to v3. From a Kafka leader to the controller, to change an ISR.
//!
//! From v2 topics go by id, and from v3 each member of the ISR comes with its broker epoch.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_response::{PartitionData, TopicData};
use kafka_protocol::messages::{AlterPartitionRequest, AlterPartitionResponse, alter_partition_request};
use ottla_wire::ids::{BrokerEpoch, BrokerId, LeaderEpoch, Topic, ZnodeVersion};

use super::Call;
use super::services::ControlServices;
use crate::controller::machine::{INELIGIBLE_REPLICA, Proposal};

pub const VERSIONS: RangeInclusive<i16> = 0..=3;

pub async fn handle(
    call: &Call<'_, ControlServices>,
    request: AlterPartitionRequest,
) -> AlterPartitionResponse {
    if let Err(error) = call.as_broker() {
        return refusal(error);
    }
    let mut proposals = Vec::new();
    for topic in &request.topics {
        let name = if call.version < 2 {
            Topic::new(&topic.topic_name).map_err(|_| ResponseError::UnknownTopicOrPartition)
        } else {
            call.services
                .metadata
                .view()
                .names
                .get(&topic.topic_id)
                .cloned()
                .ok_or(ResponseError::UnknownTopicId)
        };
        let each = topic.partitions.iter();
        proposals
            .extend(each.map(|asked| Ok((name.clone()?.partition(asked.partition_index), proposal(asked)))));
    }
    let (leader, epoch) = (BrokerId(request.broker_id.0), BrokerEpoch::from_wire(request.broker_epoch));
    let mut results =
        match call.services.controller.alter_isrs(leader, epoch, proposals, call.services.version).await {
            Ok(results) => results.into_iter(),
            Err(ResponseError::BrokerIdNotRegistered) => return refusal(ResponseError::StaleBrokerEpoch),
            Err(error) => return refusal(error),
        };
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut results).map(|(asked, result)| {
            let answer = PartitionData::default().with_partition_index(asked.partition_index);
            match result {
                Ok(stored) => answer
                    .with_leader_id(BrokerId::to_wire(stored.value.leader).into())
                    .with_leader_epoch(stored.value.leader_epoch.0)
                    .with_isr(stored.value.isr.iter().map(|broker| broker.0.into()).collect())
                    .with_partition_epoch(stored.version.0),
                Err(INELIGIBLE_REPLICA) if call.version < 2 => {
                    answer.with_error_code(ResponseError::OperationNotAttempted.code())
                }
                Err(error) => answer.with_error_code(error.code()),
            }
        });
        let answer = TopicData::default().with_partitions(partitions.collect());
        answer.with_topic_name(topic.topic_name).with_topic_id(topic.topic_id)
    });
    AlterPartitionResponse::default().with_topics(topics.collect())
}

fn refusal(error: ResponseError) -> AlterPartitionResponse {
    AlterPartitionResponse::default().with_error_code(error.code())
}

fn proposal(asked: &alter_partition_request::PartitionData) -> Proposal {
    let members = asked.new_isr_with_epochs.iter();
    Proposal {
        leader_epoch: LeaderEpoch(asked.leader_epoch),
        version: ZnodeVersion(asked.partition_epoch),
        isr: asked
            .new_isr
            .iter()
            .chain(members.clone().map(|m| &m.broker_id))
            .map(|id| BrokerId(id.0))
            .collect(),
        epochs: members
            .filter_map(|member| {
                Some((BrokerId(member.broker_id.0), BrokerEpoch::from_wire(member.broker_epoch)?))
            })
            .collect(),
    }
}
