use std::time::Instant;

use ottla_tests::{Broker, Cluster, Kafka, Load, Port, Program, ZooKeeper, ZooKeeperRelease, until};
use serde_json::json;

use super::reassigning::{MIB, await_no_faster_than, await_placement, fill, plan, plans_in, reassign, size};
use crate::storage::metrics::{http, metric};

#[test]
fn a_new_broker_takes_replicas_no_faster_than_the_throttle_and_the_move_can_be_rolled_back() {
    for kafka in Kafka::V4.tools() {
        let (zookeeper, port) = (ZooKeeper::start(ZooKeeperRelease::V3_8), Port::reserve());
        let mut cluster = Cluster::start(zookeeper, Program::Ottla, 2, &[("min.insync.replicas", "2")]);
        cluster.create_topic("live", 2, 2, &[]);
        cluster.create_topic("big", 1, 2, &[]);
        fill(cluster.broker(1), "big", 8);
        let load = Load::start(&cluster.endpoints(), "live", 2);
        let settings =
            [("ottla.metrics.listener", &*port.address()), ("offsets.topic.replication.factor", "2")];
        cluster.brokers.push(Broker::start(Program::Ottla, 3, &cluster.zookeeper, &settings));

        let place = |topic, partition, replicas| json!({"topic": topic, "partition": partition, "replicas": replicas});
        let wanted = plan([place("big", 0, [1, 3]), place("live", 0, [3, 2]), place("live", 1, [2, 3])]);
        let start = Instant::now();
        let output =
            reassign(kafka, &cluster, "--execute --throttle 50000 --reassignment-json-file", &wanted);
        await_no_faster_than(&cluster.brokers[2], "big", 1, 50_000, start);
        // The throttle is used up for twenty seconds, and both these topics are listed under it.
        load.await_progress();
        fill(&cluster.brokers[0], "big", 2);
        await_no_faster_than(&cluster.brokers[2], "big", 1, 50_000, start);
        assert_eq!(metric(&port, r#"ottla_throttle_bytes_per_second{throttle="follower"}"#), 50_000);

        reassign(
            kafka,
            &cluster,
            "--execute --additional --throttle 50000000 --reassignment-json-file",
            &wanted,
        );
        await_placement(&cluster, &wanted);
        assert!(size(&cluster.brokers[2], "big") > 10 * MIB);
        let verified = reassign(kafka, &cluster, "--verify --reassignment-json-file", &wanted);
        assert_eq!(verified.matches("is completed").count(), 3, "{verified}");
        until("the throttles to go", || {
            !http(&port, "GET /metrics").contains("ottla_throttle_bytes_per_second{")
        });
        for entity in ["topics/big", "brokers/1", "brokers/3"] {
            assert_eq!(
                cluster.zookeeper.znodes().json(&format!("/config/{entity}")).unwrap()["config"],
                json!({})
            );
        }

        // Kafka 4's tool names each replica's log directory in it.
        let rollback = plans_in(&output).remove(0);
        assert_eq!(rollback.to_string().contains("/data"), kafka == Kafka::V4, "{rollback}");
        reassign(kafka, &cluster, "--execute --reassignment-json-file", &rollback);
        await_placement(&cluster, &rollback);
        load.finish();
    }
}
