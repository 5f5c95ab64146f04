//! `/brokers/topics` and `/isr_change_notification`.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use ottla_wire::ids::{BrokerId, ControllerEpoch, LeaderEpoch, Topic, TopicPartition};
use ottla_wire::since;
use ottla_wire::version::ClusterVersion;
use serde::Deserialize;
use serde_json::json;
use uuid::Uuid;

use crate::payload::{from_json, to_json};
use crate::{PayloadError, Unknown, ZnodePath};

pub fn all() -> ZnodePath {
    ZnodePath::fixed("/brokers/topics")
}

/// Holds an [`Assignment`].
pub fn assignment(topic: &Topic) -> ZnodePath {
    all().join(topic)
}

pub fn partitions(topic: &Topic) -> ZnodePath {
    assignment(topic).join("partitions")
}

pub fn partition(partition: &TopicPartition) -> ZnodePath {
    partitions(&partition.topic).join(partition.partition)
}

/// Holds a [`PartitionState`].
pub fn state(of: &TopicPartition) -> ZnodePath {
    partition(of).join("state")
}

/// Each child holds a [`PartitionList`].
pub fn isr_changes() -> ZnodePath {
    ZnodePath::fixed("/isr_change_notification")
}

/// For a sequential create.
pub fn new_isr_change() -> ZnodePath {
    isr_changes().join("isr_change_")
}

/// A topic or cluster id as Kafka spells it.
pub fn id_to_text(id: Uuid) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(id.as_bytes())
}

pub fn id_from_text(text: &str) -> Result<Uuid, PayloadError> {
    let id = BASE64_URL_SAFE_NO_PAD.decode(text).ok().and_then(|bytes| Uuid::from_slice(&bytes).ok());
    id.ok_or_else(|| PayloadError::new("topic id", format_args!("{text:?} is not 16 bytes in base64")))
}

/// Brokers by partition number.
pub type Replicas = BTreeMap<i32, Vec<BrokerId>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assignment {
    pub topic_id: Option<Uuid>,
    /// The first replica is the preferred leader.
    pub partitions: Replicas,
    pub adding: Replicas,
    pub removing: Replicas,
    pub unknown: Unknown,
}

impl Assignment {
    pub fn decode(data: &[u8]) -> Result<Self, PayloadError> {
        const WHAT: &str = "topic assignment";
        #[derive(Deserialize)]
        struct Stored {
            topic_id: Option<String>,
            partitions: Replicas,
            #[serde(default)]
            adding_replicas: Replicas,
            #[serde(default)]
            removing_replicas: Replicas,
            #[serde(flatten)]
            unknown: Unknown,
        }
        let mut stored: Stored = from_json(WHAT, data)?;
        if let Some(number) = stored.partitions.keys().find(|number| **number < 0) {
            return Err(PayloadError::new(WHAT, format_args!("it has a partition {number}")));
        }
        stored.unknown.shift_remove("version");
        Ok(Self {
            topic_id: stored.topic_id.as_deref().map(id_from_text).transpose()?,
            partitions: stored.partitions,
            adding: stored.adding_replicas,
            removing: stored.removing_replicas,
            unknown: stored.unknown,
        })
    }

    /// An id or a reassignment is written at any cluster version, since older releases pass over them and
    /// dropping one would harm newer ones. Whether to make an id is the caller's choice.
    pub fn encode(&self, cluster: ClusterVersion) -> Vec<u8> {
        let version = match cluster.protocol {
            release if release >= since::TOPIC_IDS => 3,
            release if release >= since::REASSIGNMENT_FIELDS => 2,
            _ => 1,
        };
        let mut known = json!({ "version": version, "partitions": self.partitions });
        if let Some(id) = self.topic_id {
            known["topic_id"] = json!(id_to_text(id));
        }
        for (key, replicas) in [("adding_replicas", &self.adding), ("removing_replicas", &self.removing)] {
            let moving: BTreeMap<_, _> = replicas.iter().filter(|(_, brokers)| !brokers.is_empty()).collect();
            if version >= 2 || !moving.is_empty() {
                known[key] = json!(moving);
            }
        }
        to_json(known, &self.unknown)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PartitionState {
    pub leader: Option<BrokerId>,
    pub leader_epoch: LeaderEpoch,
    /// In no order.
    pub isr: Vec<BrokerId>,
    /// Ours alone: replicas that left the ISR when it was too small to commit, and so still have every
    /// committed record. It lives here because it must change in one step with the ISR. Kafka drops it
    /// when it writes, which is right, as Kafka would not keep it true.
    pub eligible: Vec<BrokerId>,
    pub controller_epoch: ControllerEpoch,
    pub unknown: Unknown,
}

impl PartitionState {
    pub fn decode(data: &[u8]) -> Result<Self, PayloadError> {
        #[derive(Deserialize)]
        struct Stored {
            leader: i32,
            leader_epoch: LeaderEpoch,
            isr: Vec<BrokerId>,
            controller_epoch: ControllerEpoch,
            #[serde(flatten)]
            unknown: Unknown,
        }
        let Stored { leader, leader_epoch, isr, controller_epoch, mut unknown } =
            from_json("partition state", data)?;
        unknown.shift_remove("version");
        let ours = unknown.shift_remove("ottla").filter(|ours| ours["version"] == 1);
        // To know of none is always safe.
        let eligible = ours.and_then(|ours| Vec::deserialize(&ours["eligible"]).ok()).unwrap_or_default();
        Ok(Self {
            leader: BrokerId::from_wire(leader),
            leader_epoch,
            isr,
            eligible,
            controller_epoch,
            unknown,
        })
    }

    /// With another ISR. Records are committed only while it has `quorum` members.
    #[must_use]
    pub fn with_isr(mut self, isr: Vec<BrokerId>, quorum: usize) -> Self {
        // Kafka's mark of an unclean election. It allows the leader alone in the ISR, and nothing here needs it.
        self.unknown.shift_remove("leader_recovery_state");
        self.eligible.append(&mut self.isr);
        self.eligible.retain(|broker| isr.len() < quorum && !isr.contains(broker));
        Self { isr, ..self }
    }

    /// Every release has the same format.
    pub fn encode(&self, _: ClusterVersion) -> Vec<u8> {
        let mut known = json!({
            "controller_epoch": self.controller_epoch,
            "leader": BrokerId::to_wire(self.leader),
            "version": 1,
            "leader_epoch": self.leader_epoch,
            "isr": self.isr,
        });
        if !self.eligible.is_empty() {
            known["ottla"] = json!({"version": 1, "eligible": self.eligible});
        }
        to_json(known, &self.unknown)
    }
}

/// An ISR change notification, or a request for a preferred replica election.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct PartitionList {
    pub partitions: Vec<TopicPartition>,
}

impl PartitionList {
    pub fn decode(data: &[u8]) -> Result<Self, PayloadError> {
        from_json("list of partitions", data)
    }

    pub fn encode(&self, _: ClusterVersion) -> Vec<u8> {
        to_json(json!({ "version": 1, "partitions": self.partitions }), &Unknown::new())
    }
}
