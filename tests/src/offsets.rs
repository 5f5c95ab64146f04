//! A group's coordinator and its committed offsets, as any client would find them.

use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{DescribeGroupsRequest, FindCoordinatorRequest, OffsetFetchRequest};

use crate::{Cluster, Wire, eventually, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    ZooKeeper,
    Topic,
}

impl Cluster {
    /// The id of the broker that has loaded the group, and a connection to it. No broker may be paused.
    pub fn coordinator(&self, group: &str) -> (i32, Wire) {
        eventually(&format!("a coordinator for {group}"), || {
            let find = FindCoordinatorRequest::default().with_key(text(group));
            let ask = |address: String| Wire::open(&address).ok()?.try_call(&find, 0).ok();
            let found = self
                .brokers
                .iter()
                .filter_map(|broker| ask(broker.address()))
                .find(|it| it.error_code == 0)?;
            let mut wire = Wire::open(&format!("{}:{}", found.host, found.port)).ok()?;
            let answer = wire.try_call(&fetch(group, "any", 0), 1).ok()?;
            // Error 3 is how 0.8 says "no such topic".
            matches!(answer.topics.first()?.partitions.first()?.error_code, 0 | 3)
                .then_some((found.node_id.0, wire))
        })
    }

    pub fn committed(&self, store: Store, group: &str, topic: &str, partition: i32) -> Option<i64> {
        let offset = match store {
            Store::ZooKeeper => {
                let path = format!("/consumers/{group}/offsets/{topic}/{partition}");
                self.zookeeper.znodes().get(&path)?.parse().expect("a number in an offset znode")
            }
            Store::Topic => {
                let answer = self.coordinator(group).1.call(&fetch(group, topic, partition), 1);
                answer.topics[0].partitions[0].committed_offset
            }
        };
        (offset >= 0).then_some(offset)
    }

    pub fn describe_group(&self, group: &str) -> DescribedGroup {
        let request = DescribeGroupsRequest::default().with_groups(vec![text(group)]);
        self.coordinator(group).1.call(&request, 0).groups.remove(0)
    }
}

fn fetch(group: &str, topic: &str, partition: i32) -> OffsetFetchRequest {
    let topic =
        OffsetFetchRequestTopic::default().with_name(text(topic)).with_partition_indexes(vec![partition]);
    OffsetFetchRequest::default().with_group_id(text(group)).with_topics(Some(vec![topic]))
}
