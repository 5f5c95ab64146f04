//! Requests at the oldest versions that have them, so that each release takes the same.

use bytes::Bytes;
use kafka_protocol::messages::alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    AlterConfigsRequest, CreateAclsRequest, MetadataRequest, OffsetCommitRequest, ProduceRequest,
};
use ottla_tests::{Broker, Cluster, text, until};
use ottla_wire::records::{BatchBuilder, Codec, Record};
use ottla_wire::version::Format;
use ottla_zk_schema::acls::{Kind, Operation, Pattern, Permission};

pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;

/// The error that Metadata gives for a topic, which it creates if it may.
pub fn ask_for(broker: &Broker, topic: &str) -> i16 {
    let topic = MetadataRequestTopic::default().with_name(Some(text(topic)));
    broker.connect().call(&MetadataRequest::default().with_topics(Some(vec![topic])), 0).topics[0].error_code
}

pub fn one_record(mut batch: BatchBuilder) -> Bytes {
    batch.push(&Record { value: Some(b"value"), ..Record::default() });
    batch.finish().unwrap()
}

pub fn produce(topic: &str, records: Bytes) -> ProduceRequest {
    let data = PartitionProduceData::default().with_records(Some(records));
    let topic = TopicProduceData::default().with_name(text(topic)).with_partition_data(vec![data]);
    ProduceRequest::default().with_acks(-1).with_timeout_ms(5000).with_topic_data(vec![topic])
}

/// Writes a record to partition 0, as soon as all its in-sync replicas take it.
pub fn write(broker: &Broker, topic: &str) {
    let request = produce(topic, one_record(BatchBuilder::new(Format::V0, Codec::None)));
    until("a write", || {
        broker.connect().call(&request, 0).responses[0].partition_responses[0].error_code == 0
    });
}

/// Commits an offset of partition 0: to a znode at v0, and to the topic at v1.
pub fn commit(cluster: &Cluster, group: &str, topic: &str, offset: i64, version: i16) {
    let partition =
        OffsetCommitRequestPartition::default().with_committed_offset(offset).with_commit_timestamp(-1);
    let topic = OffsetCommitRequestTopic::default().with_name(text(topic)).with_partitions(vec![partition]);
    let request = OffsetCommitRequest::default().with_group_id(text(group)).with_topics(vec![topic]);
    until("a commit", || {
        cluster.coordinator(group).1.call(&request, version).topics[0].partitions[0].error_code == 0
    });
}

/// Denies `principal` an operation, and gives the error. A name that ends in `*` is a prefix.
pub fn deny(broker: &Broker, principal: &str, operation: Operation, kind: Kind, name: &str) -> i16 {
    let pattern = if name.ends_with('*') { Pattern::Prefixed } else { Pattern::Literal };
    let acl = AclCreation::default()
        .with_resource_type(kind as i8)
        .with_resource_name(text(name.trim_end_matches('*')))
        .with_resource_pattern_type(pattern as i8)
        .with_principal(text(principal))
        .with_host(text("*"))
        .with_operation(operation as i8)
        .with_permission_type(Permission::Deny as i8);
    let request = CreateAclsRequest::default().with_creations(vec![acl]);
    broker.connect().call(&request, (pattern == Pattern::Prefixed).into()).results[0].error_code
}

/// Makes one setting all that a topic or a broker has, and gives the error.
pub fn configure(broker: &Broker, resource_type: i8, name: &str, key: &str, value: &str) -> i16 {
    let resource = AlterConfigsResource::default()
        .with_resource_type(resource_type)
        .with_resource_name(text(name))
        .with_configs(vec![AlterableConfig::default().with_name(text(key)).with_value(Some(text(value)))]);
    broker.connect().call(&AlterConfigsRequest::default().with_resources(vec![resource]), 0).responses[0]
        .error_code
}
