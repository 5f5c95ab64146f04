//! The same things are done to a cluster of Kafka's and to one that Ottla took over. What they leave in
//! ZooKeeper and on the disk must be the same, but for what `listed` has.

mod listed;
mod snapshot;

use std::collections::BTreeSet;

use bytes::Bytes;
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, DeleteRecordsRequest, InitProducerIdRequest,
};
use ottla_tests::{Broker, Cluster, Kafka, Program, text, until};
use ottla_zk_schema::acls::{Kind, Operation};
use snapshot::Snapshot;

use super::releases;
use super::requests::{BROKER, TOPIC, ask_for, commit, configure, deny, write};
use super::secured::authorizer;

const UNSUPPORTED_VERSION: i16 = 35;

/// Something that an operator may ask for, the first of our peers to have it, and a call that gives the error.
type Wish = (&'static str, Kafka, fn(&Broker) -> i16);

/// Kafka is asked only for what it has. Ottla is asked for all, and must refuse the rest.
const WISHES: &[Wish] = &[
    ("an ACL on a transactional id", Kafka::V1_1, |to| {
        deny(to, "User:a", Operation::Write, Kind::TransactionalId, "x")
    }),
    ("an ACL for idempotent writes", Kafka::V1_1, |to| {
        deny(to, "User:a", Operation::IdempotentWrite, Kind::Topic, "x")
    }),
    ("a prefixed ACL", Kafka::V2_4, |to| deny(to, "User:a", Operation::Read, Kind::Group, "x*")),
    ("an ACL on a user", Kafka::V3_4, |to| deny(to, "User:a", Operation::CreateTokens, Kind::User, "User:b")),
    ("a default for all brokers", Kafka::V1_1, |to| {
        configure(to, BROKER, "", "log.retention.ms", "100000000")
    }),
    ("zstd", Kafka::V2_4, |to| configure(to, TOPIC, "before", "compression.type", "zstd")),
];

fn add_credential(broker: &Broker) -> i16 {
    let credential = ScramCredentialUpsertion::default()
        .with_name(text("ann"))
        .with_mechanism(1)
        .with_iterations(4096)
        .with_salt(Bytes::from_static(b"salt"))
        .with_salted_password(Bytes::from_static(&[7; 32]));
    let request = AlterUserScramCredentialsRequest::default().with_upsertions(vec![credential]);
    broker.connect().call(&request, 0).results[0].error_code
}

/// Kafka runs first, and then `second`.
fn footprint(kafka: Kafka, second: Program) -> Snapshot {
    let mut settings = vec![("delete.topic.enable", "true"), ("auto.leader.rebalance.enable", "false")];
    if kafka > Kafka::V0_8 {
        settings.extend([authorizer(kafka), ("allow.everyone.if.no.acl.found", "true")]);
    }
    let mut cluster = Cluster::single(Program::Kafka(kafka), &settings);
    for topic in ["before", "doomed"] {
        cluster.create_topic(topic, 1, 1, &[]);
        write(&cluster.brokers[0], topic);
    }
    cluster.broker(1).stop();
    // With no Kafka running to ask, its znodes and files tell its release only roughly.
    if kafka > Kafka::V0_10 {
        cluster.broker(1).set("inter.broker.protocol.version", kafka.version().rsplit_once('.').unwrap().0);
    }
    cluster.broker(1).set_program(second);
    cluster.broker(1).restart();

    let (broker, znodes) = (&cluster.brokers[0], cluster.zookeeper.znodes());
    until("a topic to be made", || ask_for(broker, "after") == 0);
    ["before", "after"].into_iter().for_each(|topic| write(broker, topic));
    commit(&cluster, "old", "after", 1, 0);
    commit(&cluster, "new", "after", 1, 1);
    znodes.set("/admin/delete_topics/doomed", "");
    until("the topic to go", || znodes.get("/admin/delete_topics/doomed").is_none());
    for (what, since, ask) in WISHES {
        if kafka >= *since {
            assert_eq!(ask(broker), 0, "{what}");
        } else if second == Program::Ottla && kafka > Kafka::V0_8 {
            assert_eq!(ask(broker), UNSUPPORTED_VERSION, "{what}");
        }
    }
    if kafka >= Kafka::V2_8 {
        assert_eq!(add_credential(broker), 0);
    } else if second == Program::Ottla && kafka < Kafka::V0_10 {
        assert_eq!(add_credential(broker), UNSUPPORTED_VERSION);
    }
    // Ottla serves these under any release, and must leave no trace that the release would not.
    if kafka >= Kafka::V1_1 || second == Program::Ottla {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        until("a producer id", || broker.connect().call(&request, 0).error_code == 0);
        let topic = DeleteRecordsTopic::default()
            .with_name(text("before"))
            .with_partitions(vec![DeleteRecordsPartition::default().with_offset(1)]);
        let request = DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000);
        assert_eq!(broker.connect().call(&request, 0).topics[0].partitions[0].error_code, 0);
    }

    let mut left = snapshot::of_zookeeper(&cluster.zookeeper);
    cluster.broker(1).stop();
    left.extend(snapshot::of_files(&cluster.broker(1).data_folder()));
    left
}

#[test]
fn ottla_leaves_in_zookeeper_and_on_the_disk_what_kafka_would_have() {
    let mut unlisted = Vec::new();
    for kafka in releases(&[Kafka::V0_9]) {
        let [kafkas, ours] = [Program::Kafka(kafka), Program::Ottla].map(|second| footprint(kafka, second));
        let keys: BTreeSet<&String> = kafkas.keys().chain(ours.keys()).collect();
        eprintln!("Kafka {}: {} znodes, fields and files compared", kafka.version(), keys.len());
        for key in keys {
            let [kafkas, ours] =
                [&kafkas, &ours].map(|left| left.get(key).map_or(listed::ABSENT, String::as_str));
            if kafkas != ours && !listed::has(key, kafkas, ours) {
                unlisted.push(format!(
                    "{}: {key} is {kafkas:?} with Kafka, and {ours:?} with Ottla",
                    kafka.version()
                ));
            }
        }
    }
    assert!(unlisted.is_empty(), "{}", unlisted.join("\n"));
}
