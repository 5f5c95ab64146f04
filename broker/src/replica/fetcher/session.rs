//! The follower's side of a fetch session.

use std::collections::BTreeSet;

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::ForgottenTopic;
use ottla_wire::ids::TopicPartition;

use crate::cluster::codec::by_topic;

/// It starts closed. While it is, each request lists every partition and asks for a session.
#[derive(Default)]
pub(super) struct Session {
    id: i32,
    epoch: i32,
    forgotten: BTreeSet<TopicPartition>,
}

impl Session {
    pub fn is_open(&self) -> bool {
        self.id != 0
    }

    pub fn forget(&mut self, id: TopicPartition) {
        if self.is_open() {
            self.forgotten.insert(id);
        }
    }

    /// For a partition that is back before the leader has heard that it was gone.
    pub fn keep(&mut self, id: &TopicPartition) {
        self.forgotten.remove(id);
    }

    pub fn enrol(&mut self, request: FetchRequest) -> FetchRequest {
        let gone = std::mem::take(&mut self.forgotten).into_iter();
        let gone = by_topic(gone.map(|id| (id.topic, id.partition))).into_iter().map(|(topic, numbers)| {
            ForgottenTopic::default().with_topic(topic.to_wire()).with_partitions(numbers)
        });
        request
            .with_session_id(self.id)
            .with_session_epoch(self.epoch)
            .with_forgotten_topics_data(gone.collect())
    }

    /// A leader that keeps no session for us answers with 0.
    pub fn answered(&mut self, id: i32) {
        (self.id, self.epoch) = (id, if id == 0 { 0 } else { self.epoch.checked_add(1).unwrap_or(1) });
    }
}
