//! A group's coordinator and its committed offsets, as any client would find them.

use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{DescribeGroupsRequest, FindCoordinatorRequest, OffsetFetchRequest};

use crate::{Broker, Cluster, Wire, eventually, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Store {
    ZooKeeper,
    Topic,
}

impl Cluster {
    /// The id of the broker that has loaded the group, and a connection to it. No broker may be paused.
    pub fn coordinator(&self, group: &str) -> (i32, Wire) {
        let (id, wire, _) = self.fetch_offset(group, "any", 0);
        (id, wire)
    }

    /// Asks until a coordinator answers without an error.
    fn fetch_offset(&self, group: &str, topic: &str, partition: i32) -> (i32, Wire, i64) {
        let find = FindCoordinatorRequest::default().with_key(text(group));
        let topic =
            OffsetFetchRequestTopic::default().with_name(text(topic)).with_partition_indexes(vec![partition]);
        let fetch = OffsetFetchRequest::default().with_group_id(text(group)).with_topics(Some(vec![topic]));
        eventually(&format!("a coordinator for {group}"), || {
            let ask = |broker: &Broker| Wire::open(&broker.address()).ok()?.try_call(&find, 0).ok();
            let found = self.brokers.iter().filter_map(ask).find(|it| it.error_code == 0)?;
            let mut wire = Wire::open(&format!("{}:{}", found.host, found.port)).ok()?;
            let answer = wire.try_call(&fetch, 1).ok()?.topics.pop()?.partitions.pop()?;
            // Error 3 is how 0.8 says "no such topic".
            matches!(answer.error_code, 0 | 3).then_some((found.node_id.0, wire, answer.committed_offset))
        })
    }

    pub fn committed(&self, store: Store, group: &str, topic: &str, partition: i32) -> Option<i64> {
        let offset = match store {
            Store::ZooKeeper => {
                let path = format!("/consumers/{group}/offsets/{topic}/{partition}");
                self.zookeeper.znodes().get(&path)?.parse().expect("a number in an offset znode")
            }
            Store::Topic => self.fetch_offset(group, topic, partition).2,
        };
        (offset >= 0).then_some(offset)
    }

    pub fn describe_group(&self, group: &str) -> DescribedGroup {
        let request = DescribeGroupsRequest::default().with_groups(vec![text(group)]);
        self.coordinator(group).1.call(&request, 0).groups.remove(0)
    }
}
