//! Who waits for a group's writes, and what they are told when one fails.

use kafka_protocol::ResponseError;

use super::committed::Logged;
use super::messages::Answer;
use crate::coordinator::{self, Ticket};

pub type Writes = coordinator::Writes<Logged, Waiter>;

/// Who waits for a write.
#[derive(Debug)]
pub enum Waiter {
    Client(Ticket, Answer),
    /// The members of this generation, for their assignments.
    Generation(i32),
    /// A static member that took its own place in a stable group.
    Replacement {
        member_id: String,
        leader_before: String,
        can_skip_assignment: bool,
    },
}

/// Tells a failed write in the terms that make a group's client do the right thing.
pub fn for_client(error: ResponseError) -> ResponseError {
    use ResponseError::*;
    match error {
        UnknownTopicOrPartition | NotEnoughReplicas | NotEnoughReplicasAfterAppend => CoordinatorNotAvailable,
        NotLeaderOrFollower | KafkaStorageError | FencedLeaderEpoch => NotCoordinator,
        MessageTooLarge | RecordListTooLarge => InvalidCommitOffsetSize,
        other => other,
    }
}

/// The same for JoinGroup and SyncGroup, whose clients know fewer errors.
pub fn for_member(error: ResponseError) -> ResponseError {
    match for_client(error) {
        ResponseError::RequestTimedOut => ResponseError::RebalanceInProgress,
        ResponseError::InvalidCommitOffsetSize => ResponseError::UnknownServerError,
        other => other,
    }
}
