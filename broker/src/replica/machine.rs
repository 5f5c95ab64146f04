//! One replica's role, and how the controller's orders change it. No I/O.

use std::cmp::Ordering;
use std::time::Duration;

use kafka_protocol::ResponseError;
use ottla_wire::ids::{BrokerId, LeaderEpoch, Offset};

use super::follower::{Cut, Follower, LogShape};
use super::leader::{Leader, Uptime};
use crate::cluster::{PartitionInfo, Stop};

#[derive(Clone, Debug)]
pub enum Role {
    /// Stopped, or the partition has no leader.
    Idle,
    Leader(Leader),
    Follower(Follower),
}

/// What the shell does after an order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    /// The role and the epoch are as they were.
    None,
    /// Record that this epoch starts at the log's end, before any append.
    Lead(LeaderEpoch),
    /// Make the cut, then start asking the leader.
    Follow(BrokerId, Option<Cut>),
    Idle,
}

#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub me: BrokerId,
    pub max_lag: Duration,
    pub peers_know_epochs: bool,
}

#[derive(Clone, Debug)]
pub struct Replica {
    /// Never goes back. `None` before the first order.
    epoch: Option<LeaderEpoch>,
    pub role: Role,
}

impl Default for Replica {
    fn default() -> Self {
        Self { epoch: None, role: Role::Idle }
    }
}

impl Replica {
    pub fn epoch(&self) -> Option<LeaderEpoch> {
        self.epoch
    }

    pub fn assign(
        &mut self,
        info: &PartitionInfo,
        log: &impl LogShape,
        rules: &Rules,
        now: Uptime,
    ) -> Result<Transition, ResponseError> {
        match (Some(info.leader_epoch).cmp(&self.epoch), &mut self.role) {
            (Ordering::Less, _) => return Err(ResponseError::StaleControllerEpoch),
            (Ordering::Equal, Role::Leader(leader)) => {
                leader.restate(info, now);
                return Ok(Transition::None);
            }
            (Ordering::Equal, Role::Follower(_)) => return Ok(Transition::None),
            // A stopped leader may have changed the ISR since this order was made.
            (Ordering::Equal, Role::Idle) if info.leader == Some(rules.me) => return Ok(Transition::None),
            _ => self.epoch = Some(info.leader_epoch),
        }
        let (role, transition) = match info.leader {
            None => (Role::Idle, Transition::Idle),
            Some(leader) if leader == rules.me => {
                let leader = Leader::new(rules.me, info, log.end(), rules.max_lag, now);
                (Role::Leader(leader), Transition::Lead(info.leader_epoch))
            }
            Some(leader) => {
                let (follower, cut) = Follower::new(leader, log, rules.peers_know_epochs);
                (Role::Follower(follower), Transition::Follow(leader, cut))
            }
        };
        self.role = role;
        Ok(transition)
    }

    pub fn stop(&mut self, stop: &Stop) -> Result<(), ResponseError> {
        if stop.leader_epoch.is_some() && stop.leader_epoch < self.epoch {
            return Err(ResponseError::FencedLeaderEpoch);
        }
        self.role = Role::Idle;
        Ok(())
    }

    /// The leader's state, for a request that believes in `epoch`, if it names one.
    pub fn leader(&mut self, epoch: Option<LeaderEpoch>) -> Result<&mut Leader, ResponseError> {
        self.serving(epoch)?.ok_or(ResponseError::NotLeaderOrFollower)
    }

    /// Like [`Self::leader`], for a request that a follower may serve too. A follower gives `None`.
    pub fn serving(&mut self, epoch: Option<LeaderEpoch>) -> Result<Option<&mut Leader>, ResponseError> {
        match (epoch.map(|epoch| Some(epoch).cmp(&self.epoch)), &mut self.role) {
            (Some(Ordering::Less), _) => Err(ResponseError::FencedLeaderEpoch),
            (Some(Ordering::Greater), _) => Err(ResponseError::UnknownLeaderEpoch),
            (_, Role::Leader(leader)) => Ok(Some(leader)),
            (_, Role::Follower(_)) => Ok(None),
            (_, Role::Idle) => Err(ResponseError::NotLeaderOrFollower),
        }
    }

    /// The follower's state, for an answer to a question that was asked in `epoch`.
    pub fn follower(&mut self, epoch: LeaderEpoch) -> Option<&mut Follower> {
        match &mut self.role {
            Role::Follower(follower) if self.epoch == Some(epoch) => Some(follower),
            _ => None,
        }
    }

    /// What to tell an `acks=all` write that ends at `end`, or `None` while it has to wait.
    ///
    /// Ask after every change of role: a replica that follows may cut the write and lead again.
    pub fn verdict(
        &self,
        end: Offset,
        high_watermark: Offset,
        min_insync: usize,
    ) -> Option<Result<(), ResponseError>> {
        match &self.role {
            Role::Leader(_) if end <= high_watermark => Some(Ok(())),
            Role::Leader(leader) if leader.has_quorum(min_insync) => None,
            Role::Leader(_) => Some(Err(ResponseError::NotEnoughReplicasAfterAppend)),
            _ => Some(Err(ResponseError::NotLeaderOrFollower)),
        }
    }
}
