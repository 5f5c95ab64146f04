//! Each side of a throttle alone, set as the old tools set it.

use std::time::Instant;

use ottla_tests::{Cluster, Program, ZooKeeper, ZooKeeperRelease, until};
use serde_json::json;

use super::reassigning::{MIB, await_no_faster_than, await_placement, fill, plan, size, store};
use crate::admin::requests::{BROKER, TOPIC, set};

#[test]
fn either_side_alone_holds_a_move_to_its_rate_and_neither_holds_back_the_isr_or_another_topic() {
    // At 0.10.1 fetches have no sessions.
    for (side, throttled, version) in [("leader", 1, "3.9"), ("follower", 3, "3.9"), ("leader", 1, "0.10.1")]
    {
        let zookeeper = ZooKeeper::start(ZooKeeperRelease::V3_8);
        let cluster =
            Cluster::start(zookeeper, Program::Ottla, 3, &[("inter.broker.protocol.version", version)]);
        let (znodes, brokers) = (cluster.zookeeper.znodes(), &cluster.brokers);
        let (rate, replicas) =
            (format!("{side}.replication.throttled.rate"), format!("{side}.replication.throttled.replicas"));
        let set_rate = |entity: &str, value: i64| {
            store(&znodes, entity, json!({&rate: value.to_string()}));
            until("the rate", || brokers[throttled - 1].log().contains(&format!("{rate} is now {value} ")));
        };
        cluster.create_topic("listed", 1, 2, &[(&replicas, "0:1, 0:2,0:3"), ("min.insync.replicas", "2")]);
        cluster.create_topic("free", 1, 2, &[(&replicas, "1:1,1:3,0:2")]);
        set_rate("brokers/<default>", 0);
        ["listed", "free"].iter().for_each(|topic| fill(&brokers[0], topic, 10));

        let place = |topic| json!({"topic": topic, "partition": 0, "replicas": [1, 2, 3]});
        znodes.set("/admin/reassign_partitions", plan(["listed", "free"].map(place)).to_string());
        await_placement(&cluster, &plan([place("free")]));
        until("the other topic", || size(&brokers[2], "free") > 10 * MIB);
        assert_eq!(size(&brokers[2], "listed"), 0);

        let start = Instant::now();
        set_rate(&format!("brokers/{throttled}"), 4 * MIB);
        await_no_faster_than(&brokers[2], "listed", 10 * MIB, 4 * MIB, start);
        until("the move to end", || znodes.get("/admin/reassign_partitions").is_none());

        // Now that it is in the ISR, no rate holds it back.
        set_rate(&format!("brokers/{throttled}"), 1);
        fill(&brokers[0], "listed", 3);
        assert!(size(&brokers[2], "listed") > 13 * MIB);

        for (kind, name, key, value, code) in
            [(BROKER, "1", &rate, "-1", 42), (TOPIC, "listed", &replicas, "0-1", 40)]
        {
            let answer = brokers[0].connect().call(&set(kind, name, key, value), 1).responses.remove(0);
            assert!(
                answer.error_code == code && answer.error_message.unwrap().contains(key.as_str()),
                "{key}"
            );
        }
    }
}
