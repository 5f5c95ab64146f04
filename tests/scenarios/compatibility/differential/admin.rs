//! Topics, settings and the cluster.

use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::create_topics_request::*;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::*;
use ottla_tests::{text, until};

use super::records::fill;
use super::side::Side;

const TOPIC: i8 = 2;
const BROKER: i8 = 4;
const TIMEOUT_MS: i32 = 60_000;

pub fn run(side: &mut Side) {
    for script in
        [creations, growth, settings, alterations, increments, trimming, cluster, leaders, deletions]
    {
        script(side);
    }
}

fn creations(side: &mut Side) {
    for version in side.versions::<CreateTopicsRequest>() {
        let named = |name: &str| {
            CreatableTopic::default().with_name(text(name)).with_num_partitions(1).with_replication_factor(1)
        };
        let setting = |key: &str, value: Option<&str>| {
            vec![CreatableTopicConfig::default().with_name(text(key)).with_value(value.map(text))]
        };
        let placed = |name: &str, index: i32, brokers: &[i32]| {
            let brokers = brokers.iter().map(|id| (*id).into()).collect();
            let assignment =
                CreatableReplicaAssignment::default().with_partition_index(index).with_broker_ids(brokers);
            named(name).with_num_partitions(-1).with_replication_factor(-1).with_assignments(vec![assignment])
        };
        let request = |topics| CreateTopicsRequest::default().with_topics(topics).with_timeout_ms(TIMEOUT_MS);
        let right = vec![
            named(&format!("new-{version}")).with_configs(setting("retention.ms", Some("1000000"))),
            placed(&format!("placed-{version}"), 0, &[1]),
        ];
        if version >= 1 {
            side.ask("only to check", &request(right.clone()).with_validate_only(true), version);
        }
        side.ask("right", &request(right), version);
        let wrong = vec![
            named("logs"),
            named("a/b"),
            named("twice"),
            named("twice"),
            named("no-partitions").with_num_partitions(0),
            named("no-replicas").with_replication_factor(0),
            named("two-replicas").with_replication_factor(2),
            named("unknown-setting").with_configs(setting("colour", Some("red"))),
            named("wrong-setting").with_configs(setting("retention.ms", Some("soon"))),
            named("null-setting").with_configs(setting("retention.ms", None)),
            placed("placed-and-counted", 0, &[1]).with_num_partitions(1),
            placed("one-broker-twice", 0, &[1, 1]),
            placed("no-partition-0", 1, &[1]),
        ];
        side.ask("wrong", &request(wrong), version);
        if version >= 4 {
            let defaults = named("defaults").with_num_partitions(-1).with_replication_factor(-1);
            side.ask("the broker's defaults", &request(vec![defaults]).with_validate_only(true), version);
        }
    }
}

fn growth(side: &mut Side) {
    for version in side.versions::<CreatePartitionsRequest>() {
        let to = |name: &str, count| {
            CreatePartitionsTopic::default().with_name(text(name)).with_count(count).with_assignments(None)
        };
        let on = |id: i32| Some(vec![CreatePartitionsAssignment::default().with_broker_ids(vec![id.into()])]);
        let request =
            |topics| CreatePartitionsRequest::default().with_topics(topics).with_timeout_ms(TIMEOUT_MS);
        let (new, placed) = (format!("new-{version}"), format!("placed-{version}"));
        let right = vec![to(&new, 2), to(&placed, 2).with_assignments(on(1))];
        side.ask("only to check", &request(right.clone()).with_validate_only(true), version);
        side.ask("right", &request(right), version);
        side.ask("as many, and fewer", &request(vec![to(&new, 2), to(&placed, 1)]), version);
        side.ask("unknown, and twice", &request(vec![to("unknown", 2), to(&new, 3), to(&new, 3)]), version);
        let misplaced = vec![to(&new, 3).with_assignments(on(9)), to(&placed, 4).with_assignments(on(1))];
        side.ask("placed wrongly", &request(misplaced), version);
    }
}

fn describe(kind: i8, name: &str, keys: Option<&[&str]>) -> DescribeConfigsRequest {
    let keys = keys.map(|keys| keys.iter().map(|key| text(key)).collect());
    let resource = DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    DescribeConfigsRequest::default().with_resources(vec![resource.with_configuration_keys(keys)])
}

fn settings(side: &mut Side) {
    let some = Some(&["cleanup.policy", "retention.ms", "segment.bytes", "colour"][..]);
    for version in side.versions::<DescribeConfigsRequest>() {
        side.ask("all of a topic", &describe(TOPIC, "compacted", None), version);
        side.ask(
            "some of a topic",
            &describe(TOPIC, "compacted", some).with_include_synonyms(version >= 1),
            version,
        );
        side.ask("an unknown topic", &describe(TOPIC, "unknown", None), version);
        side.ask("an illegal topic", &describe(TOPIC, "a/b", None), version);
        let keys = ["broker.id", "log.dirs", "num.partitions", "offsets.topic.num.partitions"];
        side.ask("some of the broker", &describe(BROKER, "1", Some(&keys)), version);
        side.ask("all brokers' defaults", &describe(BROKER, "", None), version);
        side.ask("another broker", &describe(BROKER, "9", None), version);
        side.ask("no broker id", &describe(BROKER, "one", None), version);
        side.ask("an unknown kind", &describe(99, "x", None), version);
    }
}

/// A change takes effect some time after it is answered.
fn note_setting(side: &mut Side, topic: &str, key: &str, value: &str) {
    let request = describe(TOPIC, topic, Some(&[key]));
    until(key, || side.wire.call(&request, 1).results[0].configs[0].value.as_deref() == Some(value));
    side.ask(
        "after a change",
        &describe(TOPIC, topic, Some(&["retention.ms", "segment.ms", "cleanup.policy"])),
        1,
    );
}

fn alterations(side: &mut Side) {
    use alter_configs_request::{AlterConfigsResource, AlterableConfig};
    for version in side.versions::<AlterConfigsRequest>() {
        let set = |kind, name: &str, key: &str, value: Option<&str>| {
            let setting = AlterableConfig::default().with_name(text(key)).with_value(value.map(text));
            let resource =
                AlterConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
            AlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![setting])])
        };
        let topic = format!("new-{version}");
        side.ask(
            "only to check",
            &set(TOPIC, &topic, "segment.ms", Some("1")).with_validate_only(true),
            version,
        );
        side.ask("an unknown key", &set(TOPIC, &topic, "colour", Some("red")), version);
        side.ask("a wrong value", &set(TOPIC, &topic, "segment.ms", Some("0")), version);
        side.ask("a null value", &set(TOPIC, &topic, "segment.ms", None), version);
        side.ask("an unknown topic", &set(TOPIC, "unknown", "segment.ms", Some("1")), version);
        side.ask("a key that cannot change", &set(BROKER, "1", "broker.id", Some("2")), version);
        side.ask("an unknown kind", &set(99, "x", "segment.ms", Some("1")), version);
        side.ask("right", &set(TOPIC, &topic, "segment.ms", Some("7000000")), version);
        note_setting(side, &topic, "segment.ms", "7000000");
    }
}

fn increments(side: &mut Side) {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    const SET: i8 = 0;
    const DELETE: i8 = 1;
    const APPEND: i8 = 2;
    const SUBTRACT: i8 = 3;
    for version in side.versions::<IncrementalAlterConfigsRequest>() {
        let change = |name: &str, changes: &[(i8, &str, &str)]| {
            let setting = |(operation, key, value): &(i8, &str, &str)| {
                AlterableConfig::default()
                    .with_config_operation(*operation)
                    .with_name(text(key))
                    .with_value(Some(text(value)))
            };
            let resource =
                AlterConfigsResource::default().with_resource_type(TOPIC).with_resource_name(text(name));
            IncrementalAlterConfigsRequest::default()
                .with_resources(vec![resource.with_configs(changes.iter().map(setting).collect())])
        };
        let topic = format!("new-{}", 4 + version);
        side.ask("an unknown key", &change(&topic, &[(SET, "colour", "red")]), version);
        side.ask("a wrong value", &change(&topic, &[(SET, "segment.ms", "0")]), version);
        side.ask(
            "a key twice",
            &change(&topic, &[(SET, "segment.ms", "1"), (DELETE, "segment.ms", "")]),
            version,
        );
        side.ask("appending to a number", &change(&topic, &[(APPEND, "segment.ms", "1")]), version);
        side.ask("an unknown operation", &change(&topic, &[(9, "segment.ms", "1")]), version);
        side.ask("an unknown topic", &change("unknown", &[(SET, "segment.ms", "1")]), version);
        side.ask(
            "set and append",
            &change(&topic, &[(SET, "segment.ms", "7000000"), (APPEND, "cleanup.policy", "compact")]),
            version,
        );
        note_setting(side, &topic, "segment.ms", "7000000");
        side.ask(
            "delete and subtract",
            &change(&topic, &[(DELETE, "retention.ms", ""), (SUBTRACT, "cleanup.policy", "delete")]),
            version,
        );
        note_setting(side, &topic, "cleanup.policy", "compact");
    }
}

fn trimming(side: &mut Side) {
    for version in side.versions::<DeleteRecordsRequest>() {
        let topic = format!("placed-{version}");
        fill(side, &topic, None);
        for (case, name, partition, offset) in [
            ("one record", &*topic, 0, 1),
            ("what is gone already", &topic, 0, 0),
            ("past the end", &topic, 0, 9),
            ("a negative offset", &topic, 0, -5),
            ("up to the watermark", &topic, 0, -1),
            ("an unknown partition", &topic, 9, 0),
            ("an unknown topic", "unknown", 0, 0),
            ("a compacted topic", "compacted", 0, 1),
            ("the offsets topic", "__consumer_offsets", 0, 1),
        ] {
            let partition =
                DeleteRecordsPartition::default().with_partition_index(partition).with_offset(offset);
            let topic = DeleteRecordsTopic::default().with_name(text(name)).with_partitions(vec![partition]);
            side.ask(
                case,
                &DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(TIMEOUT_MS),
                version,
            );
        }
    }
}

fn cluster(side: &mut Side) {
    for version in side.versions::<DescribeClusterRequest>() {
        let request = DescribeClusterRequest::default();
        side.ask("brokers", &request, version);
        side.ask(
            "with what is allowed",
            &request.clone().with_include_cluster_authorized_operations(true),
            version,
        );
        if version >= 1 {
            side.ask("controllers", &request.clone().with_endpoint_type(2), version);
            side.ask("an unknown kind", &request.with_endpoint_type(9), version);
        }
    }
    for version in side.versions::<DescribeLogDirsRequest>() {
        let topics = ["logs", "unknown"].map(|name| {
            DescribableLogDirTopic::default().with_topic(text(name)).with_partitions(vec![0, 1, 9])
        });
        side.ask("some", &DescribeLogDirsRequest::default().with_topics(Some(topics.into())), version);
        side.ask("none", &DescribeLogDirsRequest::default().with_topics(Some(Vec::new())), version);
    }
}

fn leaders(side: &mut Side) {
    use alter_partition_reassignments_request::{ReassignablePartition, ReassignableTopic};
    use list_partition_reassignments_request::ListPartitionReassignmentsTopics;
    for version in side.versions::<ElectLeadersRequest>() {
        let topics = ["logs", "unknown"].map(|name| {
            elect_leaders_request::TopicPartitions::default()
                .with_topic(text(name))
                .with_partitions(vec![0, 9])
        });
        let request = ElectLeadersRequest::default().with_topic_partitions(Some(topics.into()));
        side.ask("preferred", &request, version);
        side.ask("all", &request.clone().with_topic_partitions(None), version);
        if version >= 1 {
            side.ask("unclean", &request.with_election_type(1), version);
        }
    }
    for version in side.versions::<AlterPartitionReassignmentsRequest>() {
        for (case, topic, replicas) in [
            ("to where it is", "made", Some(&[1][..])),
            ("to an unknown broker", "logs", Some(&[9])),
            ("to one broker twice", "logs", Some(&[1, 1])),
            ("to no broker", "logs", Some(&[])),
            ("cancelling what is not moving", "logs", None),
            ("an unknown topic", "unknown", Some(&[1])),
        ] {
            let replicas = replicas.map(|ids| ids.iter().map(|id| BrokerId(*id)).collect());
            let partitions = vec![ReassignablePartition::default().with_replicas(replicas)];
            let topic = ReassignableTopic::default().with_name(text(topic)).with_partitions(partitions);
            side.ask(case, &AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]), version);
        }
    }
    for version in side.versions::<ListPartitionReassignmentsRequest>() {
        let all = ListPartitionReassignmentsRequest::default();
        until("no reassignment", || side.wire.call(&all, version).topics.is_empty());
        side.ask("all", &all, version);
        let topics = ["logs", "unknown"].map(|name| {
            ListPartitionReassignmentsTopics::default().with_name(text(name)).with_partition_indexes(vec![0])
        });
        side.ask("some", &all.with_topics(Some(topics.into())), version);
    }
}

fn deletions(side: &mut Side) {
    for version in side.versions::<DeleteTopicsRequest>() {
        let empty = DeleteTopicsRequest::default().with_timeout_ms(TIMEOUT_MS);
        let by_name = |names: &[&str]| match version {
            ..6 => empty.clone().with_topic_names(names.iter().map(|name| text(name)).collect()),
            _ => empty.clone().with_topics(
                names.iter().map(|name| DeleteTopicState::default().with_name(Some(text(name)))).collect(),
            ),
        };
        side.ask("right", &by_name(&[&format!("new-{version}")]), version);
        side.ask("unknown and illegal", &by_name(&["unknown", "a/b"]), version);
        if version >= 6 {
            for (case, topic) in [("by id", "placed-6"), ("by an unknown id", "unknown")] {
                let state = DeleteTopicState::default().with_topic_id(side.topic_id(topic));
                side.ask(case, &empty.clone().with_topics(vec![state]), version);
            }
        }
    }
}
