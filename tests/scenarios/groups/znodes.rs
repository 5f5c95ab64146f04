use kafka_protocol::ResponseError;
use kafka_protocol::messages::OffsetFetchRequest;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use ottla_tests::{Wire, text, until};

use super::{commit, weblogs};

fn fetch(wire: &mut Wire, partition: i32) -> (i64, Option<ResponseError>) {
    let topic =
        OffsetFetchRequestTopic::default().with_name(text("weblogs")).with_partition_indexes(vec![partition]);
    let answer =
        wire.call(&OffsetFetchRequest::default().with_group_id(text("g")).with_topics(Some(vec![topic])), 0);
    let partition = &answer.topics[0].partitions[0];
    (partition.committed_offset, ResponseError::try_from_code(partition.error_code))
}

#[test]
fn version_0_uses_znodes_and_never_takes_a_failure_for_no_offset() {
    let mut cluster = weblogs(0, &[]);
    let (znodes, mut wire) = (cluster.zookeeper.znodes(), cluster.brokers[0].connect());
    assert_eq!(commit(&mut wire, "g", [(0, 4), (0, 5), (1, 6)], 0), 0);
    assert_eq!(znodes.get("/consumers/g/offsets/weblogs/0").as_deref(), Some("5"));
    assert_eq!(commit(&mut wire, "g", [(1, 7)], 0), 0);
    assert_eq!(fetch(&mut wire, 1), (7, None));
    assert_eq!(commit(&mut wire, "../brokers", [(0, 1)], 0), ResponseError::InvalidGroupId.code());

    let none = (-1, Some(ResponseError::UnknownTopicOrPartition));
    znodes.set("/consumers/g/offsets/weblogs/2", "");
    znodes.set("/consumers/g/offsets/weblogs/3", "soon");
    assert_eq!(
        [2, 3, 4].map(|p| fetch(&mut wire, p)),
        [(-1, None), (-1, Some(ResponseError::UnknownServerError)), none]
    );

    cluster.zookeeper.process(0).kill();
    assert_eq!(fetch(&mut wire, 1), (-1, Some(ResponseError::RequestTimedOut)));
    assert_eq!(commit(&mut wire, "g", [(0, 9)], 0), ResponseError::RequestTimedOut.code());
    cluster.zookeeper.restart(0);
    until("ZooKeeper to be back", || fetch(&mut wire, 1) == (7, None));
}

/// They share transactions, and each new group's missing znodes fail the one that they are in.
#[test]
fn version_0_commits_at_once_are_each_stored_when_answered() {
    let cluster = weblogs(0, &[]);
    std::thread::scope(|scope| {
        for client in 0..12 {
            let (znodes, mut wire) = (cluster.zookeeper.znodes(), cluster.brokers[0].connect());
            scope.spawn(move || {
                for offset in 0..60 {
                    let group = format!("g{client}-{}", offset / (5 * client + 1));
                    assert_eq!(commit(&mut wire, &group, [(0, offset), (1, offset + client)], 0), 0);
                    let stored =
                        [0, 1].map(|n| znodes.get(&format!("/consumers/{group}/offsets/weblogs/{n}")));
                    assert_eq!(stored, [offset, offset + client].map(|offset| Some(offset.to_string())));
                }
            });
        }
    });
}
