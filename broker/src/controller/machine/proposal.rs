//! ISR changes that Kafka's leaders ask for. From 2.7 on they no longer write the znode themselves.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use ottla_wire::ids::{BrokerEpoch, BrokerId, LeaderEpoch, TopicPartition, ZnodeVersion};
use ottla_zk_schema::topics::PartitionState;

use super::{Controller, Stored};

/// `kafka-protocol` has no name for it.
pub const INELIGIBLE_REPLICA: ResponseError = ResponseError::Unknown(107);

#[derive(Clone, Debug)]
pub struct Proposal {
    pub leader_epoch: LeaderEpoch,
    /// Of the state that the leader knows.
    pub version: ZnodeVersion,
    pub isr: Vec<BrokerId>,
    /// The registration under which a member fetched, where the leader says.
    pub epochs: Vec<(BrokerId, BrokerEpoch)>,
}

impl Proposal {
    fn is_met_by(&self, state: &PartitionState) -> bool {
        let members = |isr: &[BrokerId]| isr.iter().copied().collect::<BTreeSet<_>>();
        state.leader_epoch == self.leader_epoch && members(&state.isr) == members(&self.isr)
    }
}

impl Controller {
    /// Whether a request comes from the broker's present registration.
    pub fn check_sender(&self, broker: BrokerId, epoch: Option<BrokerEpoch>) -> Result<(), ResponseError> {
        let known = self.brokers.get(&broker).ok_or(ResponseError::BrokerIdNotRegistered)?;
        (epoch == Some(known.registered.epoch)).then_some(()).ok_or(ResponseError::StaleBrokerEpoch)
    }

    /// Takes the proposal into this round. See [`Self::answer_to`] for what became of it.
    pub fn propose(
        &mut self,
        from: BrokerId,
        id: &TopicPartition,
        proposal: Proposal,
    ) -> Result<(), ResponseError> {
        let (replicas, partition) = self.find(id)?;
        let Stored { value: state, version } =
            partition.state.as_ref().ok_or(ResponseError::UnknownTopicOrPartition)?;
        let has_left =
            |(broker, epoch): &(BrokerId, BrokerEpoch)| self.check_sender(*broker, Some(*epoch)).is_err();
        let mut added = proposal.isr.iter().filter(|broker| !state.isr.contains(broker));
        if proposal.leader_epoch > state.leader_epoch || proposal.version > *version {
            // The leader has heard from a later controller.
            return Err(ResponseError::NotController);
        } else if proposal.leader_epoch < state.leader_epoch {
            return Err(ResponseError::FencedLeaderEpoch);
        } else if proposal.is_met_by(state) {
            return Ok(());
        } else if proposal.version < *version {
            return Err(ResponseError::InvalidUpdateVersion);
        } else if state.leader != Some(from) || !proposal.isr.contains(&from) {
            return Err(ResponseError::InvalidRequest);
        } else if added.any(|broker| !replicas.contains(broker) || !self.is_steady(*broker, id))
            || proposal.epochs.iter().filter(|(broker, _)| !state.isr.contains(broker)).any(has_left)
        {
            return Err(INELIGIBLE_REPLICA);
        }
        self.unsettle(id, |partition| partition.proposal = Some(proposal));
        Ok(())
    }

    /// Gives the partition a new leader epoch, which ends whatever its leader has proposed.
    pub fn fence_proposal(&mut self, id: &TopicPartition) {
        self.unsettle(id, |partition| partition.reasons.refused_proposal = true);
    }

    /// After the round: the state that holds the proposal, unless something else got there first.
    pub fn answer_to(
        &self,
        id: &TopicPartition,
        proposal: &Proposal,
    ) -> Result<Stored<PartitionState>, ResponseError> {
        match self.state(id).ok_or(ResponseError::UnknownTopicOrPartition)? {
            stored if proposal.is_met_by(&stored.value) => Ok(stored.clone()),
            stored if stored.value.leader_epoch != proposal.leader_epoch => {
                Err(ResponseError::FencedLeaderEpoch)
            }
            _ => Err(ResponseError::InvalidUpdateVersion),
        }
    }
}
