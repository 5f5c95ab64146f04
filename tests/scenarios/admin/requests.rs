//! Admin requests in few words.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::*;
use ottla_tests::text;

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const LOGGERS: i8 = 8;
const TIMEOUT_MS: i32 = 60_000;

fn ids(brokers: &[i32]) -> Vec<BrokerId> {
    brokers.iter().copied().map(BrokerId).collect()
}

pub fn topic(name: &str, partitions: i32, replicas: i16) -> CreatableTopic {
    CreatableTopic::default()
        .with_name(text(name))
        .with_num_partitions(partitions)
        .with_replication_factor(replicas)
}

pub fn assigned(name: &str, partitions: &[(i32, &[i32])]) -> CreatableTopic {
    let one = |&(number, brokers): &(i32, &[i32])| {
        CreatableReplicaAssignment::default().with_partition_index(number).with_broker_ids(ids(brokers))
    };
    topic(name, -1, -1).with_assignments(partitions.iter().map(one).collect())
}

pub fn create(topics: impl Into<Vec<CreatableTopic>>) -> CreateTopicsRequest {
    CreateTopicsRequest::default().with_topics(topics.into()).with_timeout_ms(TIMEOUT_MS)
}

pub fn grow(name: &str, count: i32) -> CreatePartitionsRequest {
    let topic =
        CreatePartitionsTopic::default().with_name(text(name)).with_count(count).with_assignments(None);
    CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS)
}

pub fn delete(topic: DeleteTopicState) -> DeleteTopicsRequest {
    DeleteTopicsRequest::default().with_timeout_ms(TIMEOUT_MS).with_topics(vec![topic.with_name(None)])
}

pub fn delete_records(name: &str, offset: i64) -> DeleteRecordsRequest {
    let partition = DeleteRecordsPartition::default().with_offset(offset);
    let topic = DeleteRecordsTopic::default().with_name(text(name)).with_partitions(vec![partition]);
    DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS)
}

pub fn describe(kind: i8, name: &str) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    DescribeConfigsRequest::default().with_resources(vec![resource])
}

pub fn set(kind: i8, name: &str, key: &str, value: &str) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let step = AlterableConfig::default().with_name(text(key)).with_value(Some(text(value)));
    let resource = AlterConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![step])])
}

pub fn unset(kind: i8, name: &str, key: &str) -> IncrementalAlterConfigsRequest {
    let mut request = set(kind, name, key, "");
    request.resources[0].configs[0].config_operation = 1;
    request
}
