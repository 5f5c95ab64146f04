//! Replication throttles: the broker's two rates, and the replicas that each topic puts under them.

use ottla_wire::ids::BrokerId;

use super::context::ReplicaContext;
use super::partition::Partition;
use crate::config::rates::{FOLLOWER_THROTTLE, LEADER_THROTTLE, LOG_DIR_THROTTLE};
use crate::rate::Throttle;

pub struct Throttles {
    me: BrokerId,
    /// On what this broker sends to followers.
    pub leader: Throttle,
    /// On what it fetches from leaders.
    pub follower: Throttle,
}

impl Throttles {
    pub(super) fn new(me: BrokerId) -> Self {
        Self { me, leader: Throttle::default(), follower: Throttle::default() }
    }

    pub fn lists_leader(&self, partition: &Partition) -> bool {
        partition.settings().throttled_leaders.contains(partition.id.partition, self.me)
    }

    /// False while no rate is set.
    pub(super) fn lists_follower(&self, partition: &Partition) -> bool {
        self.follower.is_set()
            && partition.settings().throttled_followers.contains(partition.id.partition, self.me)
    }

    /// Takes up the rates as they are set now, with that for moves between log directories.
    pub(super) fn update(&self, context: &ReplicaContext) {
        let moves = context.storage.move_throttle();
        for (key, throttle) in
            [(LEADER_THROTTLE, &self.leader), (FOLLOWER_THROTTLE, &self.follower), (LOG_DIR_THROTTLE, moves)]
        {
            match context.topic_settings.throttle(key) {
                Ok(rate) if !throttle.set(rate) => {}
                Ok(Some(rate)) => tracing::info!("{key} is now {rate} bytes a second"),
                Ok(None) => tracing::info!("{key} is lifted"),
                Err(expected) => tracing::error!("{key} under /config/brokers is passed over: {expected}"),
            }
        }
    }
}
