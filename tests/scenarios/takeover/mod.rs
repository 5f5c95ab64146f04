//! Ottla takes over a running Apache Kafka cluster, one broker at a time, and hands it back.

mod check;
mod footprint;
mod hand_back;
mod mixed;
mod requests;
mod rolling;
mod secured;
mod stage;

use ottla_tests::{Client, Cluster, Finished, Kafka, Setup, Store, until};

use secured::Security;

/// Those that `OTTLA_RELEASES` names, such as `0.9,2.8` or `all`, or else the usual ones.
fn releases(usual: &[Kafka]) -> Vec<Kafka> {
    let Ok(names) = std::env::var("OTTLA_RELEASES") else { return usual.to_vec() };
    if names == "all" {
        return Kafka::WITH_ZOOKEEPER.to_vec();
    }
    let find = |name| Kafka::WITH_ZOOKEEPER.into_iter().find(|kafka| kafka.version().starts_with(name));
    names.split(',').map(|name| find(name).expect("a release in OTTLA_RELEASES")).collect()
}

#[track_caller]
fn assert_says(finished: &Finished, code: i32, phrases: &[&str]) {
    let said = format!("{}{}", finished.stdout, finished.stderr);
    assert_eq!(finished.code, Some(code), "{said}");
    phrases.iter().for_each(|phrase| assert!(said.contains(phrase), "{phrase}: {said}"));
}

/// The one client that speaks to every release, secured or not. With Kerberos it is Java's.
fn librdkafka(cluster: &Cluster, kafka: Kafka, security: Option<&Security>) -> Setup {
    let mut setup = match security {
        Some(security) => security.client(cluster),
        None => Client::Librdkafka.at(&cluster.endpoints()),
    };
    if kafka < Kafka::V0_10 {
        setup = setup.with("api.version.request", false).with("broker.version.fallback", kafka.version());
    }
    // Its usual 45 s are more than old brokers allow.
    setup.with("session.timeout.ms", 20_000).with("topic.metadata.refresh.interval.ms", 1000)
}

/// Kafka makes the topic, takes idempotent writes if it has them, and coordinates a new group.
fn write_and_read_a_new_topic(cluster: &Cluster, kafka: Kafka, client: Setup) {
    let mut producer = client.clone().with("enable.idempotence", kafka >= Kafka::V1_1).producer("new");
    producer.send_numbered(0..10, 1);
    producer.flush();
    let (client, store) = match kafka {
        Kafka::V0_8 => (Client::Scala(kafka).at(&cluster.endpoints()), Store::ZooKeeper),
        _ => (client, Store::Topic),
    };
    let mut consumer = client.auto_commit().consumer("of-new", "new");
    consumer.wait_for_records(10);
    until("a commit", || cluster.committed(store, "of-new", "new", 0) >= Some(10));
}
