//! What takes several brokers to show, and where Ottla differs from Kafka on purpose.

use kafka_protocol::messages::DescribeClusterRequest;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use ottla_tests::{Cluster, Program, ZooKeeper, ZooKeeperRelease, until};

use super::requests::*;
use crate::storage::requests::{append, list_offset, produce, records};

#[test]
fn changes_reach_every_broker_and_harmful_ones_are_refused() {
    let mut cluster = Cluster::start(
        ZooKeeper::start(ZooKeeperRelease::V3_4),
        Program::Ottla,
        2,
        &[("zookeeper.session.timeout.ms", "5000")],
    );
    let controller_id =
        cluster.broker(1).connect().call(&DescribeClusterRequest::default(), 0).controller_id.0;
    let other_id = 3 - controller_id;
    let (mut controller, mut other) =
        (cluster.broker(controller_id).connect(), cluster.broker(other_id).connect());

    let made = create([assigned("t", &[(0, &[other_id, controller_id])])]);
    assert_eq!(other.call(&made, 7).topics[0].error_code, 41);
    assert_eq!(other.call(&grow("t", 2), 3).results[0].error_code, 41);
    assert_eq!(other.call(&delete(DeleteTopicState::default()), 6).responses[0].error_code, 41);
    let id = controller.call(&made, 7).topics[0].topic_id;
    append(&mut other, "t", records(0..50));

    assert_eq!(controller.call(&set(TOPIC, "t", "max.message.bytes", "100"), 1).responses[0].error_code, 0);
    until("the leader to follow the change", || {
        produce(&mut other, "t", records(0..50), 60_000).error_code == 10
    });
    assert_eq!(controller.call(&set(BROKER, "", "num.io.threads", "9"), 1).responses[0].error_code, 42);

    // Once it is answered, the records stay deleted whichever replica leads.
    assert_eq!(controller.call(&delete_records("t", 30), 2).topics[0].partitions[0].error_code, 6);
    assert_eq!(other.call(&delete_records("t", 30), 2).topics[0].partitions[0].low_watermark, 30);
    cluster.broker(other_id).stop();
    assert_eq!(list_offset(&mut controller, "t", -2), 30);
    cluster.broker(other_id).restart();

    assert_eq!(controller.call(&create([topic("huge", i32::MAX, 1)]), 7).topics[0].error_code, 37);
    assert_eq!(controller.call(&create([topic("__consumer_offsets", 2, 1)]), 7).topics[0].error_code, 0);
    assert_eq!(controller.call(&grow("__consumer_offsets", 3), 3).results[0].error_code, 17);

    let by_id = delete(DeleteTopicState::default().with_topic_id(id));
    assert_eq!(controller.call(&by_id, 6).responses[0].error_code, 0);
    until("the name to be free", || controller.call(&made, 7).topics[0].error_code == 0);
    assert_eq!(
        append(&mut cluster.broker(other_id).connect(), "t", records(0..50)),
        0,
        "no record or setting is inherited"
    );

    cluster.zookeeper.process(0).pause();
    assert_eq!(controller.call(&describe(TOPIC, "t"), 4).results[0].error_code, 7, "and not the defaults");
}
