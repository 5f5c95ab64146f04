//! Every request that is served, from a client that has not logged in, and from one that may do nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use ottla_tests::{
    Broker, Cluster, Identity, Kafka, Port, Program, Transactor, Wire, ZooKeeper, ZooKeeperRelease, text,
    until,
};

use super::{AUTHORIZER, PLAIN, allow, await_log, begin_login};
use crate::operating::limits_with_kafka::move_to;
use crate::operating::quotas::quota;
use crate::storage::requests::{fetch_request, list_offset, records};

const TOPIC: i16 = 29;
const GROUP: i16 = 30;
const CLUSTER: i16 = 31;
const TRANSACTION: i16 = 53;
/// These tell a client no more than where the brokers are.
const OPEN_TO_ALL: [ApiKey; 4] =
    [ApiKey::ApiVersions, ApiKey::SaslHandshake, ApiKey::SaslAuthenticate, ApiKey::DescribeCluster];

/// Topic `t` and group `g` exist. Clients of the plaintext listener may do everything until [`revoke`].
fn guarded(program: Program) -> (Cluster, Port) {
    let (zookeeper, port) = (ZooKeeper::start(ZooKeeperRelease::V3_8), Port::reserve());
    ["Topic/t", "Group/g"].iter().for_each(|it| allow(&zookeeper.znodes(), it, "User:ANONYMOUS", &["All"]));
    // The harness finds a coordinator by asking about this topic.
    allow(&zookeeper.znodes(), "Topic/any", "User:ANONYMOUS", &["Describe"]);
    let settings = [
        AUTHORIZER,
        ("super.users", "User:broker"),
        ("security.inter.broker.protocol", "SASL_PLAINTEXT"),
        ("sasl.enabled.mechanisms", "PLAIN"),
        ("sasl.mechanism.inter.broker.protocol", "PLAIN"),
        (
            "listener.name.sasl_plaintext.plain.sasl.jaas.config",
            &format!("{PLAIN} username=broker password=p user_broker=p;"),
        ),
    ];
    let mut broker = Broker::configure(program, 1, &zookeeper, &settings);
    broker.set("listeners", format!("PLAINTEXT://{},SASL_PLAINTEXT://{}", broker.address(), port.address()));
    broker.restart();
    let cluster = Cluster { brokers: vec![broker], zookeeper };
    cluster.create_topic("t", 1, 1, &[]);
    until("a commit", || codes(&cluster.coordinator("g").1.call(&commit(), 2)).is_empty());
    (cluster, port)
}

fn revoke(cluster: &Cluster) {
    let znodes = cluster.zookeeper.znodes();
    for (number, (kind, name)) in [("Group", "g"), ("Topic", "t")].into_iter().enumerate() {
        znodes.delete(&format!("/kafka-acl/{kind}/{name}"));
        znodes.set(&format!("/kafka-acl-changes/acl_changes_{number:010}"), format!("{kind}:{name}"));
    }
    until("the topic to be hidden", || cluster.brokers[0].metadata().unwrap().topics.is_empty());
}

fn commit() -> OffsetCommitRequest {
    let topic = offset_commit_request::OffsetCommitRequestTopic::default().with_name(text("t"));
    OffsetCommitRequest::default()
        .with_group_id(text("g"))
        .with_topics(vec![topic.with_partitions(vec![Default::default()])])
}

/// The errors anywhere in an answer.
fn codes(answer: &impl Debug) -> BTreeSet<i16> {
    let text = format!("{answer:?}");
    let numbers =
        text.split("error_code: ").skip(1).map(|rest| rest.split(',').next().unwrap().parse().unwrap());
    numbers.filter(|code| *code != 0).collect()
}

struct Table {
    wire: Wire,
    advertised: BTreeMap<i16, std::ops::RangeInclusive<i16>>,
    asked: BTreeSet<i16>,
    wrong: Vec<String>,
}

impl Table {
    fn of(broker: &Broker) -> Self {
        let mut wire = broker.connect();
        let keys = wire.call(&ApiVersionsRequest::default(), 0).api_keys.into_iter();
        Self {
            wire,
            advertised: keys.map(|it| (it.api_key, it.min_version..=it.max_version)).collect(),
            asked: BTreeSet::new(),
            wrong: Vec::new(),
        }
    }

    /// At each of the versions whose layout the request has.
    fn refuses<R: Request<Response: Debug>>(
        &mut self,
        code: i16,
        versions: impl std::ops::RangeBounds<i16>,
        request: R,
    ) {
        for version in self.advertised[&R::KEY].clone().filter(|version| versions.contains(version)) {
            let answer = self.wire.call(&request, version);
            self.wrong.extend(
                (codes(&answer) != [code].into()).then(|| format!("v{version}, not {code}: {answer:?}")),
            );
            self.asked.insert(R::KEY);
        }
    }
}

/// A request with these fields, and defaults for the rest.
macro_rules! with {
    ($($type:ident)::+ { $($field:ident: $value:expr),* $(,)? }) => {{
        let mut message = $($type)::+::default();
        $(message.$field = $value;)*
        message
    }};
}

fn ask_everything(table: &mut Table, program: Program) {
    let (t, g) = (|| text::<TopicName>("t"), || text::<GroupId>("g"));
    let partition = with!(produce_request::PartitionProduceData { records: Some(records(0..1)) });
    let topic = with!(produce_request::TopicProduceData { name: t(), partition_data: vec![partition] });
    table.refuses(TOPIC, 3.., with!(ProduceRequest { acks: 1, topic_data: vec![topic] }));
    table.refuses(TOPIC, ..13, fetch_request("t", 0, 1000));
    table.refuses(TOPIC, ..13, fetch_request("t", 0, 1000).with_replica_id(BrokerId(2)));
    let topic =
        with!(list_offsets_request::ListOffsetsTopic { name: t(), partitions: vec![Default::default()] });
    table.refuses(TOPIC, .., with!(ListOffsetsRequest { topics: vec![topic] }));
    for name in ["t", "absent"] {
        let topic = with!(metadata_request::MetadataRequestTopic { name: Some(text(name)) });
        table.refuses(TOPIC, .., with!(MetadataRequest { topics: Some(vec![topic]) }));
    }
    let topic = with!(offset_for_leader_epoch_request::OffsetForLeaderTopic {
        topic: t(),
        partitions: vec![Default::default()]
    });
    table.refuses(TOPIC, .., with!(OffsetForLeaderEpochRequest { topics: vec![topic] }));
    table.refuses(CLUSTER, .., with!(InitProducerIdRequest { transactional_id: None }));

    let it = Identity { id: "x".into(), producer: 1, epoch: 0 };
    table.refuses(TRANSACTION, 1..4, with!(FindCoordinatorRequest { key: text("x"), key_type: 1 }));
    table.refuses(TRANSACTION, .., Identity::init("x", 1000));
    table.refuses(TRANSACTION, ..4, it.add(&[("t", 0)]));
    table.refuses(CLUSTER, 4.., AddPartitionsToTxnRequest::default());
    table.refuses(TRANSACTION, 3.., it.produce(("t", 0), 0, 0));
    table.refuses(TRANSACTION, .., it.add_offsets("g"));
    table.refuses(TRANSACTION, .., it.commit_offset("g", ("t", 0), 0));
    table.refuses(TRANSACTION, .., it.end(true));
    table.refuses(TRANSACTION, .., with!(DescribeTransactionsRequest { transactional_ids: vec![text("x")] }));
    let topic = with!(describe_producers_request::TopicRequest { name: t(), partition_indexes: vec![0] });
    table.refuses(TOPIC, .., with!(DescribeProducersRequest { topics: vec![topic] }));
    let topic =
        with!(write_txn_markers_request::WritableTxnMarkerTopic { name: t(), partition_indexes: vec![0] });
    let marker = with!(write_txn_markers_request::WritableTxnMarker { topics: vec![topic] });
    table.refuses(CLUSTER, .., with!(WriteTxnMarkersRequest { markers: vec![marker] }));
    assert_eq!(table.wire.call(&ListTransactionsRequest::default(), 0).transaction_states, []);
    table.asked.insert(ListTransactionsRequest::KEY);

    table.refuses(GROUP, ..4, with!(FindCoordinatorRequest { key: text("g") }));
    table.refuses(GROUP, 4.., with!(FindCoordinatorRequest { coordinator_keys: vec![text("g")] }));
    table.refuses(GROUP, .., with!(JoinGroupRequest { group_id: g(), session_timeout_ms: 10_000 }));
    table.refuses(GROUP, ..5, with!(SyncGroupRequest { group_id: g() }));
    table.refuses(GROUP, .., with!(HeartbeatRequest { group_id: g() }));
    table.refuses(GROUP, .., with!(LeaveGroupRequest { group_id: g() }));
    table.refuses(GROUP, .., commit());
    let topic =
        with!(offset_fetch_request::OffsetFetchRequestTopic { name: t(), partition_indexes: vec![0] });
    let fetch = with!(OffsetFetchRequest { group_id: g(), topics: Some(vec![topic]) });
    // At v1 Kafka answers with nothing, and no error.
    table.refuses(GROUP, ..if program == Program::Ottla { 2 } else { 1 }, fetch.clone());
    table.refuses(GROUP, 2..8, fetch);
    let group = with!(offset_fetch_request::OffsetFetchRequestGroup { group_id: g(), topics: None });
    table.refuses(GROUP, 8.., with!(OffsetFetchRequest { groups: vec![group] }));
    table.refuses(GROUP, .., with!(OffsetDeleteRequest { group_id: g() }));
    table.refuses(GROUP, .., with!(DescribeGroupsRequest { groups: vec![g()] }));
    table.refuses(GROUP, .., with!(DeleteGroupsRequest { groups_names: vec![g()] }));
    assert_eq!(table.wire.call(&ListGroupsRequest::default(), 0).groups, []);
    table.asked.insert(ListGroupsRequest::KEY);

    let topic = with!(create_topics_request::CreatableTopic {
        name: text("new"),
        num_partitions: 1,
        replication_factor: 1
    });
    table.refuses(TOPIC, .., with!(CreateTopicsRequest { topics: vec![topic] }));
    table.refuses(TOPIC, ..6, with!(DeleteTopicsRequest { topic_names: vec![t()] }));
    table.refuses(
        TOPIC,
        6..,
        with!(DeleteTopicsRequest {
            topics: vec![with!(delete_topics_request::DeleteTopicState { name: Some(t()) })]
        }),
    );
    let topic =
        with!(create_partitions_request::CreatePartitionsTopic { name: t(), count: 2, assignments: None });
    table.refuses(TOPIC, .., with!(CreatePartitionsRequest { topics: vec![topic] }));
    let topic =
        with!(delete_records_request::DeleteRecordsTopic { name: t(), partitions: vec![Default::default()] });
    table.refuses(TOPIC, .., with!(DeleteRecordsRequest { topics: vec![topic] }));
    for (code, kind, name) in [(TOPIC, 2, "t"), (CLUSTER, 4, "1")] {
        let it = with!(describe_configs_request::DescribeConfigsResource {
            resource_type: kind,
            resource_name: text(name)
        });
        table.refuses(code, .., with!(DescribeConfigsRequest { resources: vec![it] }));
        let it = with!(alter_configs_request::AlterConfigsResource {
            resource_type: kind,
            resource_name: text(name)
        });
        table.refuses(code, .., with!(AlterConfigsRequest { resources: vec![it] }));
        let it = with!(incremental_alter_configs_request::AlterConfigsResource {
            resource_type: kind,
            resource_name: text(name)
        });
        table.refuses(code, .., with!(IncrementalAlterConfigsRequest { resources: vec![it] }));
    }
    table.refuses(CLUSTER, .., crate::admin::requests::describe(crate::admin::requests::LOGGERS, "1"));
    table.refuses(
        CLUSTER,
        ..,
        crate::admin::requests::set(crate::admin::requests::LOGGERS, "1", "root", "TRACE"),
    );
    table.refuses(CLUSTER, .., DescribeClientQuotasRequest::default());
    table.refuses(CLUSTER, .., quota(&[("user", None)], &[("producer_byte_rate", Some(1.0))]));
    table.refuses(CLUSTER, .., move_to("/", "t", 0));
    table.refuses(CLUSTER, 3.., DescribeLogDirsRequest::default());
    table.refuses(CLUSTER, 1.., ElectLeadersRequest::default());
    table.refuses(CLUSTER, .., AlterPartitionReassignmentsRequest::default());
    table.refuses(CLUSTER, .., ListPartitionReassignmentsRequest::default());

    table.refuses(
        CLUSTER,
        ..,
        with!(DescribeAclsRequest { resource_type_filter: 1, operation: 1, permission_type: 1 }),
    );
    let acl = with!(create_acls_request::AclCreation {
        resource_type: 2,
        resource_name: text("t"),
        principal: text("User:*"),
        host: text("*"),
        operation: 2,
        permission_type: 3,
    });
    table.refuses(CLUSTER, .., with!(CreateAclsRequest { creations: vec![acl] }));
    let filter = with!(delete_acls_request::DeleteAclsFilter {
        resource_type_filter: 1,
        operation: 1,
        permission_type: 1
    });
    table.refuses(CLUSTER, .., with!(DeleteAclsRequest { filters: vec![filter] }));
    table.refuses(CLUSTER, .., DescribeUserScramCredentialsRequest::default());
    let deletion = with!(alter_user_scram_credentials_request::ScramCredentialDeletion {
        name: text("u"),
        mechanism: 1
    });
    table.refuses(CLUSTER, .., with!(AlterUserScramCredentialsRequest { deletions: vec![deletion] }));

    table.refuses(CLUSTER, .., LeaderAndIsrRequest::default());
    table.refuses(CLUSTER, .., StopReplicaRequest::default());
    table.refuses(CLUSTER, .., UpdateMetadataRequest::default());
    table.refuses(CLUSTER, 1.., with!(ControlledShutdownRequest { broker_id: BrokerId(1) }));
    table.refuses(CLUSTER, .., AlterPartitionRequest::default());
    table.refuses(CLUSTER, .., AllocateProducerIdsRequest::default());
}

#[test]
fn every_request_is_refused_to_a_client_with_no_acl_as_kafka_refuses_it() {
    for program in [Program::Kafka(Kafka::V3_9), Program::Ottla] {
        let (cluster, _port) = guarded(program);
        revoke(&cluster);
        let mut table = Table::of(&cluster.brokers[0]);
        ask_everything(&mut table, program);
        assert!(table.wrong.is_empty(), "{program:?}: {:#?}", table.wrong);
        if program == Program::Ottla {
            table.asked.extend(OPEN_TO_ALL.map(|key| key as i16));
            assert_eq!(
                table.asked,
                table.advertised.into_keys().collect(),
                "a request is missing from the table"
            );
            assert_eq!(cluster.zookeeper.znodes().children("/brokers/topics"), ["__consumer_offsets", "t"]);
        }
    }
}

#[test]
fn a_group_gives_no_way_to_a_topic_and_an_unreadable_acl_denies() {
    let (cluster, _port) = guarded(Program::Ottla);
    let (znodes, mut wire) = (cluster.zookeeper.znodes(), cluster.brokers[0].connect());
    assert_eq!(list_offset(&mut wire, "t", -1), 0);
    allow(&znodes, "Topic/*", "User:*", &["All"]);
    znodes.set("/kafka-acl/Topic/t", r#"{"version":1,"acls":[{"principal":"User:*","permissionType":"Den"#);
    znodes.set("/kafka-acl-changes/acl_changes_0000000000", "Topic:t");
    until("the denial", || codes(&wire.call(&commit(), 2)) == [TOPIC].into());
    assert_eq!(codes(&wire.call(&commit(), 0)), [TOPIC].into());
    assert_eq!(wire.call(&with!(OffsetFetchRequest { group_id: text("g"), topics: None }), 2).topics, []);
    assert!(cluster.brokers[0].log().contains("/kafka-acl/Topic/t"));
}

#[test]
fn a_transactional_id_gives_no_way_to_a_topic_a_group_or_another_id() {
    let (cluster, _port) = guarded(Program::Ottla);
    let (znodes, mut wire) = (cluster.zookeeper.znodes(), cluster.brokers[0].connect());
    allow(&znodes, "TransactionalId/x", "User:ANONYMOUS", &["Write"]);
    znodes.set("/kafka-acl-changes/acl_changes_0000000000", "TransactionalId:x");
    let mut producer = Transactor::start(&cluster, "x", 60_000);
    assert_eq!(
        [producer.add(&[("t", 0)]), producer.write(("t", 0), 0), producer.commit_offset("g", ("t", 0), 1)],
        [0; 3]
    );
    let it = producer.identity;
    assert_eq!(codes(&wire.call(&it.add(&[("other", 0)]), 3)), [TOPIC].into());
    assert_eq!(codes(&wire.call(&it.commit_offset("g", ("other", 0), 1), 3)), [TOPIC].into());
    assert_eq!(codes(&wire.call(&it.add_offsets("other"), 3)), [GROUP].into());
    let listed = |wire: &mut Wire| wire.call(&ListTransactionsRequest::default(), 0).transaction_states.len();
    until("its own id to be listed", || listed(&mut wire) == 1);
    znodes.delete("/kafka-acl/TransactionalId/x");
    znodes.set("/kafka-acl-changes/acl_changes_0000000001", "TransactionalId:x");
    until("the id to be hidden", || listed(&mut wire) == 0);
}

#[test]
fn every_request_costs_a_client_that_has_not_logged_in_its_connection() {
    let (cluster, port) = guarded(Program::Ottla);
    let table = Table::of(&cluster.brokers[0]);
    let mut closed = 0;
    for (key, versions) in table.advertised {
        for (version, has_shaken_hands) in versions.flat_map(|version| [(version, false), (version, true)]) {
            let due = if has_shaken_hands {
                [ApiKey::SaslAuthenticate; 2]
            } else {
                [ApiKey::ApiVersions, ApiKey::SaslHandshake]
            };
            if due.iter().any(|due| *due as i16 == key) {
                continue;
            }
            let mut wire = Wire::open(&port.address()).unwrap();
            if has_shaken_hands {
                assert_eq!(
                    wire.call(&with!(SaslHandshakeRequest { mechanism: text("PLAIN") }), 1).error_code,
                    0
                );
            }
            // A header, and zeros enough for any request to be read as one with nothing in it.
            wire.send_bytes(
                &[&[0, 0, 0, 104][..], &key.to_be_bytes(), &version.to_be_bytes(), &[0; 100]].concat(),
            )
            .unwrap();
            assert!(wire.receive_frame().is_err(), "request {key} v{version} was answered");
            closed += 1;
        }
    }
    assert!(closed > 400 && cluster.brokers[0].log().contains("before it had logged in"));
}

#[test]
fn a_strangers_long_name_is_cut_in_the_log() {
    let (cluster, port) = guarded(Program::Ottla);
    let (broker, name) = (&cluster.brokers[0], "x".repeat(30_000));
    let cut = format!("\"{}\"...", &name[..250]);
    let mut wire = Wire::open(&port.address()).unwrap();
    let answer = begin_login(&mut wire, "PLAIN", format!("\0{name}\0p").as_bytes()).unwrap();
    assert_ne!(answer.error_code, 0);
    await_log(broker, &format!("there is no user {cut} with that password"));

    let request = with!(DescribeGroupsRequest { groups: vec![text(&name)] });
    until("the denial to be logged", || {
        assert_eq!(codes(&broker.connect().call(&request, 0)), [GROUP].into());
        broker.log().contains(&format!("is denied Describe on Group {cut}"))
    });
}
