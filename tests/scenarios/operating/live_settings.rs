//! Limits on connections and the cleaner's settings, changed while the broker runs.

use kafka_protocol::messages::ApiVersionsRequest;
use ottla_tests::{Broker, Cluster, Port, Program, Wire, ZooKeeper, ZooKeeperRelease, until};
use serde_json::json;

use super::steps::{alter, reload};
use crate::admin::requests::{BROKER, describe, set, unset};
use crate::storage::metrics::metric;
use crate::storage::requests::{append, contents, fetch, records};

fn lets_in(address: &str) -> bool {
    Wire::open(address).unwrap().try_call(&ApiVersionsRequest::default(), 0).is_ok()
}

/// Its value, and where that comes from.
fn shown(wire: &mut Wire, key: &str) -> (String, i8) {
    let all = wire.call(&describe(BROKER, "1"), 1).results.remove(0).configs;
    let entry = all.into_iter().find(|entry| *entry.name == *key).unwrap();
    (entry.value.unwrap().to_string(), entry.config_source)
}

#[test]
fn limits_change_by_request_by_znode_and_by_sighup() {
    let (zookeeper, port) = (ZooKeeper::start(ZooKeeperRelease::V3_8), Port::reserve());
    let mut cluster = Cluster::start_with(zookeeper, Program::Ottla, 2, &[], |broker: &mut Broker| {
        broker.set(
            "listeners",
            format!("PLAINTEXT://{},OUTSIDE://{}", broker.address(), broker.spare_address()),
        );
        broker.set("listener.security.protocol.map", "PLAINTEXT:PLAINTEXT,OUTSIDE:PLAINTEXT");
        if broker.id() == 1 {
            broker.set("ottla.metrics.listener", port.number());
        }
    });
    let (inside, outside) = (cluster.broker(1).address(), cluster.broker(1).spare_address());
    let (mut open, mut other) = (Wire::open(&outside).unwrap(), cluster.broker(2).connect());
    assert_eq!(shown(&mut open, "max.connections"), ("100000".into(), 5));

    assert_eq!(alter(&mut other, &set(BROKER, "", "max.connections", "1")).0, 0);
    until("the other broker to follow", || !lets_in(&outside));
    assert!(lets_in(&inside), "replication goes on");
    assert_eq!(shown(&mut open, "max.connections"), ("1".into(), 3));
    assert_eq!(alter(&mut other, &unset(BROKER, "", "max.connections")).0, 0);
    until("the limit to be gone", || lets_in(&outside));

    for (key, value) in [
        ("max.connections.per.ip", "1"),
        ("max.connections.per.ip.overrides", "127.0.0.1:1"),
        ("listener.name.outside.max.connections", "1"),
    ] {
        assert_eq!(alter(&mut open, &set(BROKER, "1", key, value)).0, 0);
        assert!(!lets_in(&outside), "{key}");
        assert_eq!(shown(&mut open, key), (value.into(), 2));
        assert_eq!(alter(&mut open, &unset(BROKER, "1", key)).0, 0);
        assert!(lets_in(&outside), "{key}");
    }
    // The first comes at once, and each of the others a second later. Nothing can make that faster.
    assert_eq!(alter(&mut open, &set(BROKER, "1", "max.connection.creation.rate", "1")).0, 0);
    let start = std::time::Instant::now();
    assert!((0..3).all(|_| lets_in(&outside)) && start.elapsed().as_secs() >= 2);
    assert_eq!(alter(&mut open, &unset(BROKER, "1", "max.connection.creation.rate")).0, 0);

    let broker = cluster.broker(1);
    broker.set("max.connections", 1);
    broker.set("num.partitions", 7);
    reload(broker);
    assert!(!lets_in(&outside) && broker.log().contains("count from the next start: num.partitions"));
    assert_eq!(shown(&mut open, "max.connections"), ("1".into(), 4));
    broker.set("max.connections", "many");
    assert!(reload(broker).contains(r#"max.connections is "many""#) && !lets_in(&outside));
    broker.set("max.connections", 1000);
    reload(broker);
    assert!(lets_in(&outside));

    // As `kafka-configs --zookeeper` writes, with no broker to check it.
    let znodes = cluster.zookeeper.znodes();
    let stored = json!({"version": 1, "config": {"max.connections": "-5", "num.io.threads": "4"}});
    znodes.set("/config/brokers/1", stored.to_string());
    znodes.set("/config/changes/config_change_9000000000", r#"{"version":2,"entity_path":"brokers/1"}"#);
    let refused = || metric(&port, r#"ottla_settings_refused{source="zookeeper"}"#);
    until("the refusal", || refused() == 1);
    assert!(lets_in(&outside));
    // Kafka 3.9's tool alters nothing while a stored value is withheld.
    assert_eq!(shown(&mut open, "num.io.threads"), ("4".into(), 2));
    assert_eq!(alter(&mut open, &unset(BROKER, "1", "max.connections")).0, 0);
    assert_eq!(refused(), 0);
}

#[test]
fn bad_values_are_refused_by_name_and_a_good_one_wakes_the_cleaner() {
    let settings = [("log.cleaner.backoff.ms", "86400000"), ("inter.broker.protocol.version", "2.4")];
    let mut cluster = Cluster::single(Program::Ottla, &settings);
    let mut wire = cluster.broker(1).connect();
    for (name, key, value, code) in [
        ("1", "max.connections", "-1", 42),
        ("", "max.connections.per.ip", "0", 42),
        ("1", "max.connections.per.ip.overrides", "127.0.0.1", 42),
        ("1", "listener.name.nowhere.max.connections", "1", 42),
        ("1", "log.cleaner.dedupe.buffer.size", "1024", 42),
        ("1", "ssl.keystore.location", "/a", 42),
        ("1", "listener.name.plaintext.ssl.keystore.password", "hush", 42),
        ("", "listener.name.ssl.ssl.keystore.password", "hush", 42),
        ("1", "listeners", "PLAINTEXT://:1", 42),
        ("1", "max.connection.creation.rate", "5", 35),
    ] {
        let (found, message) = alter(&mut wire, &set(BROKER, name, key, value));
        assert!(
            found == code && message.contains(key) && !message.contains("hush"),
            "{key}: {found} {message}"
        );
    }
    assert_eq!(cluster.zookeeper.znodes().children("/config/brokers"), [""; 0]);

    let compacted =
        [("segment.bytes", "200"), ("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0")];
    cluster.create_topic("t", 1, 1, &compacted);
    (0..3).for_each(|_| _ = append(&mut wire, "t", records(0..10)));
    let first = |wire: &mut Wire| contents(&fetch(wire, 11, "t", 0, 999)).first().map(|first| first.0);
    assert_eq!(first(&mut wire), Some(0));
    assert_eq!(alter(&mut wire, &set(BROKER, "", "log.cleaner.backoff.ms", "100")).0, 0);
    until("a compaction", || first(&mut wire) == Some(10));
}
