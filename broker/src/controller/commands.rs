//! Requests that only the controller can serve.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use ottla_wire::ids::{BrokerEpoch, BrokerId, TopicPartition};
use ottla_wire::version::ClusterVersion;
use ottla_zk_schema::topics::PartitionState;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::machine::{Controller, INELIGIBLE_REPLICA, Placement, Proposal, Stored};
use crate::cluster::versions;

const MAX_QUEUED: usize = 64;

/// Runs on the machine before a round, and gives what runs on it after the round.
pub(super) type Command = Box<dyn FnOnce(&mut Controller) -> Reply + Send>;
pub(super) type Reply = Box<dyn FnOnce(&Controller) + Send>;

/// A partition and the brokers that should hold it, or `None` to call its move off.
pub type Move = (TopicPartition, Option<Vec<BrokerId>>);

/// A proposal for a partition, or why it has already failed.
type Proposed = Result<(TopicPartition, Proposal), ResponseError>;

/// Every call gives `NotController` unless this broker is the controller from its start to its end.
#[derive(Clone, Default)]
pub struct ControllerHandle(Arc<Mutex<Option<mpsc::Sender<Command>>>>);

impl ControllerHandle {
    /// The term lasts until the receiver is dropped.
    pub(super) fn open(&self) -> mpsc::Receiver<Command> {
        let (sender, receiver) = mpsc::channel(MAX_QUEUED);
        *self.0.lock() = Some(sender);
        receiver
    }

    pub fn is_active(&self) -> bool {
        self.0.lock().as_ref().is_some_and(|sender| !sender.is_closed())
    }

    async fn round<A: Send + 'static, B: Send + 'static>(
        &self,
        before: impl FnOnce(&mut Controller) -> A + Send + 'static,
        after: impl FnOnce(&Controller, A) -> B + Send + 'static,
    ) -> Result<B, ResponseError> {
        let sender = self.0.lock().clone().ok_or(ResponseError::NotController)?;
        let (reply, answer) = oneshot::channel();
        let command: Command = Box::new(|machine| {
            let begun = before(machine);
            Box::new(|machine| drop(reply.send(after(machine, begun))))
        });
        sender.send(command).await.map_err(|_| ResponseError::NotController)?;
        answer.await.map_err(|_| ResponseError::NotController)
    }

    /// Gives the partitions whose leadership could not be moved.
    pub async fn shut_down(
        &self,
        broker: BrokerId,
        epoch: Option<BrokerEpoch>,
    ) -> Result<Vec<TopicPartition>, ResponseError> {
        let before = move |machine: &mut Controller| machine.shut_down(broker, epoch);
        self.round(before, move |machine, begun| begun.map(|()| machine.led_by(broker))).await?
    }

    pub async fn check_sender(
        &self,
        broker: BrokerId,
        epoch: Option<BrokerEpoch>,
    ) -> Result<(), ResponseError> {
        self.round(move |machine| machine.check_sender(broker, epoch), |_, checked| checked).await?
    }

    /// One result for each of a leader's proposals, in their order.
    pub async fn alter_isrs(
        &self,
        leader: BrokerId,
        epoch: Option<BrokerEpoch>,
        proposals: Vec<Proposed>,
        version: ClusterVersion,
    ) -> Result<Vec<Result<Stored<PartitionState>, ResponseError>>, ResponseError> {
        let takes_back = versions::leaders_take_back_isr_changes(version);
        let before = move |machine: &mut Controller| {
            machine.check_sender(leader, epoch)?;
            let propose = |proposed: Proposed| {
                let (id, proposal) = proposed?;
                match machine.propose(leader, &id, proposal.clone()) {
                    Err(INELIGIBLE_REPLICA) if !takes_back => {
                        machine.fence_proposal(&id);
                        Err(ResponseError::FencedLeaderEpoch)
                    }
                    taken => taken.map(|()| (id, proposal)),
                }
            };
            let taken: Vec<Proposed> = proposals.into_iter().map(propose).collect();
            // Such a leader looks for another controller only if the whole request fails.
            if !takes_back && taken.iter().any(|it| matches!(it, Err(ResponseError::NotController))) {
                return Err(ResponseError::NotController);
            }
            Ok(taken)
        };
        let after = |machine: &Controller, taken: Result<Vec<Proposed>, ResponseError>| {
            let answer =
                |proposed: Proposed| proposed.and_then(|(id, proposal)| machine.answer_to(&id, &proposal));
            Ok(taken?.into_iter().map(answer).collect())
        };
        self.round(before, after).await?
    }

    /// Starts elections. With no list, one is held for every partition, and those that need none are left out.
    pub async fn elect(
        &self,
        partitions: Option<Vec<TopicPartition>>,
        forced: bool,
    ) -> Result<Vec<(TopicPartition, Result<(), ResponseError>)>, ResponseError> {
        let before = move |machine: &mut Controller| {
            let named = partitions.is_some();
            let partitions = partitions.unwrap_or_else(|| machine.partitions().collect());
            let begun = partitions.into_iter().map(|id| (id.clone(), machine.elect(&id, forced)));
            begun.filter(|(_, result)| named || *result != Err(ResponseError::ElectionNotNeeded)).collect()
        };
        self.round(before, |_, begun| begun).await
    }

    /// One result for each move, in their order.
    pub async fn reassign(&self, moves: Vec<Move>) -> Result<Vec<Result<(), ResponseError>>, ResponseError> {
        let before =
            |machine: &mut Controller| moves.into_iter().map(|(id, to)| machine.reassign(&id, to)).collect();
        self.round(before, |_, results| results).await
    }

    pub async fn reassignments(&self) -> Result<Vec<(TopicPartition, Placement)>, ResponseError> {
        let moving = |machine: &Controller, ()| {
            let placed =
                machine.partitions().filter_map(|id| machine.placement(&id).map(|placement| (id, placement)));
            placed.filter(|(_, placement)| placement.is_moving()).collect()
        };
        self.round(|_| (), moving).await
    }
}
