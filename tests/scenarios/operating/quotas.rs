//! Quotas by hand. Times are checked from below only, which no slow machine can break.

use std::time::{Duration, Instant};

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{AlterClientQuotasRequest, MetadataRequest, ProduceRequest};
use kafka_protocol::protocol::Request;
use ottla_tests::{
    Broker, Client, Cluster, Endpoints, Kafka, Port, Program, Record, Tool, Wire, ZooKeeper,
    ZooKeeperRelease, text, until,
};
use ottla_wire::envelope::decode_fetch_response;
use ottla_wire::frame;
use ottla_wire::version::Format;
use serde_json::json;

use super::reassigning::{fill, filler, notify, store};
use crate::storage::metrics::metric;
use crate::storage::requests::{fetch_request, list_offset};

/// `None` for a name is the default, and for a value removes the key.
pub fn quota(entity: &[(&str, Option<&str>)], changes: &[(&str, Option<f64>)]) -> AlterClientQuotasRequest {
    let part = |(kind, name): &(&str, Option<&str>)| {
        EntityData::default().with_entity_type(text(kind)).with_entity_name(name.map(text))
    };
    let change = |(key, value): &(&str, Option<f64>)| {
        OpData::default()
            .with_key(text(key))
            .with_value(value.unwrap_or_default())
            .with_remove(value.is_none())
    };
    let entry = EntryData::default().with_entity(entity.iter().map(part).collect());
    AlterClientQuotasRequest::default()
        .with_entries(vec![entry.with_ops(changes.iter().map(change).collect())])
}

#[track_caller]
pub fn set_quota(broker: &Broker, entity: &[(&str, Option<&str>)], key: &str, value: Option<f64>) {
    let answer = broker.connect().call(&quota(entity, &[(key, value)]), 1).entries.remove(0);
    assert_eq!(answer.error_code, 0, "{:?}", answer.error_message);
}

fn send<R: Request>(wire: &mut Wire, client: &str, request: &R, version: i16) {
    wire.send_bytes(&frame::encode_request(request, version, 0, &text(client)).unwrap()).unwrap();
}

pub fn write(topic: &str, format: Format, bytes: usize, acks: i16) -> ProduceRequest {
    let partition = PartitionProduceData::default().with_records(Some(filler(format, bytes)));
    let topic = TopicProduceData::default().with_name(text(topic)).with_partition_data(vec![partition]);
    ProduceRequest::default().with_acks(acks).with_timeout_ms(60_000).with_topic_data(vec![topic])
}

/// What a client is told to wait after it has written so much.
pub fn throttle_time(broker: &Broker, topic: &str, client: &str, bytes: usize) -> i32 {
    let mut wire = broker.connect();
    send(&mut wire, client, &write(topic, Format::V0, bytes, -1), 1);
    let answer = wire.receive::<ProduceRequest>(1).unwrap();
    assert_eq!(answer.responses[0].partition_responses[0].error_code, 0);
    answer.throttle_time_ms
}

#[test]
fn clients_that_ignore_the_throttle_time_or_get_no_answer_are_held_to_the_defaults_of_the_file() {
    let settings = [
        ("quota.producer.default", "200000"),
        ("quota.consumer.default", "200000"),
        ("quota.window.num", "2"),
    ];
    let cluster = Cluster::single(Program::Ottla, &settings);
    cluster.create_topic("t", 1, 1, &[]);
    let broker = &cluster.brokers[0];
    // Of 600 kB, a second's worth is saved up and the last 50 kB are paid for afterwards.
    let takes_long = |work: &dyn Fn(&mut Wire)| {
        let start = Instant::now();
        work(&mut broker.connect());
        assert!(start.elapsed() > Duration::from_millis(1700), "{:?}", start.elapsed());
    };
    list_offset(&mut broker.connect(), "t", -1);
    std::thread::scope(|scope| {
        for (client, acks) in [("waits", 1), ("", 0)] {
            scope.spawn(move || {
                takes_long(&|wire| {
                    (0..11).for_each(|_| send(wire, client, &write("t", Format::V0, 50_000, acks), 0));
                    send(wire, client, &write("t", Format::V0, 50_000, 1), 0);
                    (0..1 + 11 * acks).for_each(|_| drop(wire.receive::<ProduceRequest>(0).unwrap()));
                })
            });
        }
    });
    assert_eq!(list_offset(&mut broker.connect(), "t", -1), 24);
    std::thread::scope(|scope| {
        // The last takes a new connection for each fetch, and so is never muted.
        for (version, reconnects) in [(0, false), (11, false), (4, true)] {
            scope.spawn(move || {
                takes_long(&|wire| {
                    for offset in 0..12 {
                        until("a record", || {
                            if reconnects {
                                *wire = broker.connect();
                            }
                            send(wire, &format!("v{version}"), &fetch_request("t", offset, 50_100), version);
                            let answer =
                                decode_fetch_response(wire.receive_frame().unwrap().slice(4..), version)
                                    .unwrap();
                            answer.responses[0].partitions[0]
                                .records
                                .as_ref()
                                .is_some_and(|it| it.len() > 50_000)
                        });
                    }
                })
            });
        }
    });
}

#[test]
fn a_muted_client_delays_neither_other_clients_nor_followers_and_goes_on_once_its_quota_is_lifted() {
    let zookeeper = ZooKeeper::start(ZooKeeperRelease::V3_8);
    let cluster = Cluster::start(zookeeper, Program::Ottla, 2, &[("queued.max.request.bytes", "100000")]);
    cluster.create_topic("t", 1, 2, &[("min.insync.replicas", "2")]);
    let (broker, everyone) = (&cluster.brokers[0], [("user", None)]);
    set_quota(broker, &[("client-id", Some("slow"))], "producer_byte_rate", Some(1.0));
    set_quota(broker, &everyone, "consumer_byte_rate", Some(1.0));
    let end = list_offset(&mut broker.connect(), "t", -1);

    let mut muted: Vec<_> = (0..3).map(|_| broker.connect()).collect();
    for wire in &mut muted {
        send(wire, "slow", &write("t", Format::V2, 70_000, -1), 7);
        assert!(wire.receive::<ProduceRequest>(7).unwrap().throttle_time_ms > 60_000_000);
        send(wire, "slow", &write("t", Format::V2, 70_000, -1), 7);
    }
    fill(broker, "t", 1);
    assert_eq!(list_offset(&mut broker.connect(), "t", -1), end + 3 + 16);
    // The other broker stores it, and this one hears of it through ZooKeeper.
    set_quota(&cluster.brokers[1], &[("client-id", Some("slow"))], "producer_byte_rate", None);
    muted
        .iter_mut()
        .for_each(|wire| assert_eq!(wire.receive::<ProduceRequest>(7).unwrap().throttle_time_ms, 0));

    set_quota(broker, &everyone, "request_percentage", Some(1e-6));
    let (mut wire, metadata) = (broker.connect(), MetadataRequest::default());
    let start = Instant::now();
    let told = [(); 3].map(|()| wire.call(&metadata, 9).throttle_time_ms);
    assert!(told[1..] == [1000, 1000] && start.elapsed() >= Duration::from_secs(1), "{told:?}");
    // The controller's requests and the follower's fetches are of the same user.
    cluster.create_topic("new", 1, 2, &[("min.insync.replicas", "2")]);
    assert_eq!(throttle_time(broker, "new", "any", 500_000) / 1001, 0);
}

#[test]
fn quotas_are_taken_from_znodes_as_each_release_writes_them_and_a_bad_request_changes_nothing() {
    let mut cluster = Cluster::single(Program::Ottla, &[]);
    cluster.create_topic("t", 1, 1, &[]);
    let (znodes, broker) = (cluster.zookeeper.znodes(), &cluster.brokers[0]);
    list_offset(&mut broker.connect(), "t", -1);
    let is_slowed = |broker: &Broker, client: &str| throttle_time(broker, "t", client, 5000) > 0;
    let (slow, fast) = (json!({"producer_byte_rate": "10"}), json!({"producer_byte_rate": "1000000000"}));

    znodes.set("/config/clients/old", json!({"version": 1, "config": slow}).to_string());
    notify(&znodes, json!({"version": 1, "entity_type": "clients", "entity_name": "old"}));
    until("the quota of 0.9", || is_slowed(broker, "old"));
    let arguments = "--alter --entity-type users --entity-name ANONYMOUS --entity-type clients --entity-default \
                     --add-config producer_byte_rate=10";
    Kafka::V0_10
        .tool(Tool::Configs, &format!("--zookeeper {} {arguments}", cluster.zookeeper.connect_string()))
        .success();
    until("the quota of 0.10", || is_slowed(broker, "a b/c"));
    store(&znodes, "users/ANONYMOUS/clients/a%20b%2Fc", fast);
    until("the stronger quota", || !is_slowed(broker, "a b/c"));
    store(&znodes, "users/ANONYMOUS/clients/<default>", json!({"producer_byte_rate": "fast"}));
    until("the bad value to be named", || {
        broker.log().contains(r#"producer_byte_rate in /config/users/ANONYMOUS/clients/<default> is "fast""#)
    });
    assert!(is_slowed(broker, "other"));

    let user = [("user", Some("alice"))];
    store(&znodes, "users/alice", json!({"SCRAM-SHA-256": "secret"}));
    let before = znodes.get("/config/users/alice");
    for (key, value) in [
        ("producer_byte_rate", Some(0.5)),
        ("producer_byte_rate", Some(-1.0)),
        ("producer_byte_rate", Some(1e30)),
        ("request_percentage", Some(f64::NAN)),
        ("controller_mutation_rate", Some(5.0)),
        ("speed", Some(5.0)),
        ("SCRAM-SHA-256", None),
    ] {
        let request = quota(&user, &[("consumer_byte_rate", Some(5.0)), (key, value)]);
        let answer = broker.connect().call(&request, 1).entries.remove(0);
        assert!(answer.error_code == 42 && answer.error_message.unwrap().contains(key), "{key}");
    }
    assert_eq!(znodes.get("/config/users/alice"), before);

    cluster.broker(1).stop();
    cluster.broker(1).restart();
    list_offset(&mut cluster.broker(1).connect(), "t", -1);
    assert!(is_slowed(cluster.broker(1), "old") && !is_slowed(cluster.broker(1), "a b/c"));
}

#[test]
fn in_a_cluster_of_0_9_only_what_that_release_knows_is_stored() {
    let cluster = Cluster::single(Program::Ottla, &[("inter.broker.protocol.version", "0.9.0")]);
    let (znodes, broker) = (cluster.zookeeper.znodes(), &cluster.brokers[0]);
    set_quota(broker, &[("client-id", Some("c"))], "producer_byte_rate", Some(1024.0));
    let notice = znodes.json("/config/changes/config_change_0000000000");
    assert_eq!(notice, Some(json!({"version": 1, "entity_type": "clients", "entity_name": "c"})));
    for (entity, key) in [
        (&[("user", Some("u")), ("client-id", Some("c"))][..], "producer_byte_rate"),
        (&[("client-id", None)], "producer_byte_rate"),
        (&[("client-id", Some("c"))], "request_percentage"),
    ] {
        assert_eq!(broker.connect().call(&quota(entity, &[(key, Some(1.0))]), 1).entries[0].error_code, 35);
    }
    assert_eq!((znodes.get("/config/users"), znodes.children("/config/clients")), (None, vec!["c".into()]));
}

#[test]
fn a_user_who_has_logged_in_shares_one_quota_over_its_client_ids_and_cannot_pass_for_a_broker() {
    let (zookeeper, [secured, metrics]) =
        (ZooKeeper::start(ZooKeeperRelease::V3_8), [Port::reserve(), Port::reserve()]);
    let logins = "org.apache.kafka.common.security.plain.PlainLoginModule required user_alice=p;";
    let settings = [
        ("authorizer.class.name", "kafka.security.authorizer.AclAuthorizer"),
        ("super.users", "User:ANONYMOUS"),
        ("sasl.enabled.mechanisms", "PLAIN"),
        ("listener.name.sasl_plaintext.plain.sasl.jaas.config", logins),
        ("ottla.metrics.listener", &metrics.address()),
        // The file of Kafka 3 may hold anything here.
        ("quota.consumer.default", "-1"),
    ];
    let acl =
        json!({"principal": "User:alice", "permissionType": "Allow", "operation": "Write", "host": "*"});
    zookeeper.znodes().set("/kafka-acl/Topic/t", json!({"version": 1, "acls": [acl]}).to_string());
    let mut broker = Broker::configure(Program::Ottla, 1, &zookeeper, &settings);
    broker
        .set("listeners", format!("PLAINTEXT://{},SASL_PLAINTEXT://{}", broker.address(), secured.address()));
    broker.restart();
    assert!(broker.log().contains("quota.consumer.default is passed over"));
    let cluster = Cluster { brokers: vec![broker], zookeeper };
    cluster.create_topic("t", 1, 1, &[("leader.replication.throttled.replicas", "junk")]);
    set_quota(&cluster.brokers[0], &[("user", Some("alice"))], "producer_byte_rate", Some(10.0));

    let alice = Client::Librdkafka.at(&Endpoints { bootstrap: secured.address(), ..cluster.endpoints() });
    let alice = alice.with("security.protocol", "SASL_PLAINTEXT").with("sasl.mechanism", "PLAIN");
    let alice = alice.with("sasl.username", "alice").with("sasl.password", "p");
    for (client, bytes) in [("first", 100_000), ("broker-2-fetcher", 1)] {
        let mut producer = alice.clone().with("client.id", client).producer("t");
        producer.send([Record { partition: 0, key: None, value: Some(vec![0; bytes]) }]);
        producer.flush();
        let total = |name| {
            metric(&metrics, &format!(r#"ottla_client_{name}_total{{user="alice",client="{client}"}}"#))
        };
        assert!(total("throttled_milliseconds") > 5_000_000 && total("requests") > 1, "{client}");
    }
    assert_eq!(throttle_time(&cluster.brokers[0], "t", "first", 100_000), 0);
    assert!(!cluster.brokers[0].log().contains("none of its records is deleted"));
}
