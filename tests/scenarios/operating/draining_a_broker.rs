use ottla_tests::{Cluster, Kafka, Load, Program, Store, ZooKeeper, ZooKeeperRelease, until};
use serde_json::json;

use super::reassigning::{MIB, await_placement, fill, plans_in, reassign, size};
use crate::groups::commit;
use crate::storage::files_in;

#[test]
fn a_broker_is_drained_under_a_throttle_and_stopped_for_good_with_no_record_or_offset_lost() {
    for kafka in Kafka::V3_9.tools() {
        let zookeeper = ZooKeeper::start(ZooKeeperRelease::V3_8);
        let mut cluster = Cluster::start(zookeeper, Program::Ottla, 4, &[("min.insync.replicas", "2")]);
        cluster.create_topic("weblogs", 4, 3, &[]);
        cluster.create_topic("big", 1, 3, &[]);
        fill(cluster.broker(1), "big", 6);
        assert_eq!(commit(&mut cluster.coordinator("g").1, "g", [(0, 7)], 2), 0);
        let load = Load::start(&cluster.endpoints(), "weblogs", 4);

        let topics = ["weblogs", "big", "__consumer_offsets"].map(|topic| json!({"topic": topic}));
        let topics = json!({"version": 1, "topics": topics});
        let proposed =
            reassign(kafka, &cluster, "--generate --broker-list 2,3,4 --topics-to-move-json-file", &topics);
        let wanted = plans_in(&proposed).remove(1);
        reassign(kafka, &cluster, "--execute --throttle 3000000 --reassignment-json-file", &wanted);
        await_placement(&cluster, &wanted);
        let verified = reassign(kafka, &cluster, "--verify --reassignment-json-file", &wanted);
        assert!(
            verified.contains("Clearing broker-level throttles") && !verified.contains("in progress"),
            "{verified}"
        );

        let folder = [cluster.broker(1).data_folder()];
        until("the drained broker to hold no log", || !files_in(&folder).any(|path| path.is_dir()));
        assert!(cluster.brokers.remove(0).stop().success());
        assert!(size(cluster.broker(4), "big") > 6 * MIB);
        assert_eq!(cluster.committed(Store::Topic, "g", "weblogs", 0), Some(7));
        load.finish();
    }
}
