//! What clients ask of a coordinator and what it answers, free of protocol versions.

use std::collections::BTreeSet;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use ottla_bridge::{Plan, Seen};
use ottla_wire::ids::{LeaderEpoch, Offset, ProducerIdAndEpoch, Timestamp, Topic, TopicPartition};
use ottla_wire::offsets_topic::{Commit, MemberRecord};
use ottla_wire::records::Marker;

use super::committed::Logged;
use crate::coordinator;

pub type Event = coordinator::Event<Logged, Request, Notice>;
pub type Effect = coordinator::Effect<Answer, Logged, Report>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    TopicDeleted(Topic),
    /// Every group of the cluster whose bridge is its coordinator's to run. It must come before `Loaded`, and with each change.
    Bridged(BTreeSet<String>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Report {
    /// For the operator's log.
    Entered {
        group: String,
        state: State,
        generation: i32,
        reason: String,
    },
    /// These are for the shell of a bridged group, which is to ask for a new plan.
    MembersChanged(String),
    OffsetsChanged(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request {
    /// Answered with [`Answer::Joined`] or [`Answer::JoinAgainAs`].
    Join(Join),
    /// Answered with [`Answer::Synced`].
    Sync(Sync),
    /// Answered with [`Answer::Done`].
    Heartbeat(Caller),
    /// Answered with [`Answer::Each`]. A static member may be named by its instance id alone.
    Leave(Vec<MemberName>),
    /// Answered with [`Answer::Done`], once the offsets are replicated.
    Commit { caller: Caller, retention: Option<Duration>, offsets: Vec<NewOffset> },
    /// Likewise. They count once the producer's transaction commits.
    CommitInTransaction { caller: Caller, producer: ProducerIdAndEpoch, offsets: Vec<NewOffset> },
    /// Likewise, for all groups whatever the key.
    EndTransaction(ProducerIdAndEpoch, Marker),
    /// Answered with [`Answer::Offsets`]. `None` asks for all partitions.
    Fetch { partitions: Option<Vec<TopicPartition>>, require_stable: bool },
    /// Answered with [`Answer::Description`].
    Describe,
    /// Answered with [`Answer::Done`].
    Delete,
    /// Answered with [`Answer::Each`].
    DeleteOffsets(Vec<TopicPartition>),
    /// Answered with [`Answer::Listed`], for all groups whatever the key.
    List,
    /// From the bridge's shell, and no client. Answered with [`Answer::Bridge`].
    Bridge(Box<Seen>),
}

pub type Reply = Result<Answer, ResponseError>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Done,
    Joined(Joined),
    JoinAgainAs(String),
    Synced(Synced),
    /// One outcome for each item of the request, in its order.
    Each(Vec<Result<(), ResponseError>>),
    Offsets(Vec<Fetched>),
    Description(Description),
    Listed(Vec<Listed>),
    Bridge(Plan),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberName {
    /// Empty from a client that has none yet, or that is no member.
    pub id: String,
    pub instance_id: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Caller {
    pub name: MemberName,
    /// `None` from a client that commits without being a member.
    pub generation: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Join {
    pub name: MemberName,
    pub client_id: String,
    pub client_host: String,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    pub protocol_type: String,
    /// Names and subscriptions, the preferred one first.
    pub protocols: Vec<(String, Bytes)>,
    /// The client can be told its id first, so that a join which it gives up leaves no ghost.
    pub can_join_again: bool,
    /// The client can be told that it leads and yet must not assign.
    pub can_skip_assignment: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Joined {
    pub member_id: String,
    pub generation: i32,
    pub protocol_type: String,
    pub protocol: String,
    pub leader: String,
    /// Only the leader is told.
    pub members: Vec<MemberRecord>,
    pub skip_assignment: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sync {
    pub caller: Caller,
    pub protocol_type: Option<String>,
    pub protocol: Option<String>,
    /// By member id, from the leader.
    pub assignments: Vec<(String, Bytes)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Synced {
    pub protocol_type: String,
    pub protocol: String,
    pub assignment: Bytes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewOffset {
    pub partition: TopicPartition,
    pub offset: Offset,
    pub leader_epoch: Option<LeaderEpoch>,
    pub metadata: String,
    /// Only OffsetCommit v1 lets the client say.
    pub committed_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fetched {
    pub partition: TopicPartition,
    pub commit: Result<Option<Commit>, ResponseError>,
}

/// The variants are named as the protocol names them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Empty,
    PreparingRebalance,
    CompletingRebalance,
    Stable,
    #[default]
    Dead,
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}

/// The protocol, subscriptions and assignments are empty unless the group is stable.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Description {
    pub state: State,
    pub protocol_type: String,
    pub protocol: String,
    pub members: Vec<MemberRecord>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub group: String,
    pub state: State,
    pub protocol_type: String,
}
