//! Requests about producers and their transactions.

pub mod add_offsets_to_txn;
pub mod add_partitions_to_txn;
pub mod describe_producers;
pub mod describe_transactions;
pub mod end_txn;
pub mod init_producer_id;
pub mod list_transactions;
pub mod write_txn_markers;

use kafka_protocol::ResponseError;
use kafka_protocol::messages;
use ottla_wire::ids::{ProducerId, ProducerIdAndEpoch};

use super::Call;
use super::services::TransactionServices;
use crate::transaction::machine::{Reply, Request};

pub(super) fn producer(id: messages::ProducerId, epoch: i16) -> ProducerIdAndEpoch {
    ProducerIdAndEpoch { id: ProducerId(id.0), epoch }
}

impl Call<'_, TransactionServices> {
    /// Below version `fenced_since`, clients know a fenced producer by its older code.
    async fn ask_coordinator(&self, id: &str, request: Request, fenced_since: i16) -> Reply {
        self.services.coordinator.ask(id, request).await.map_err(|error| match error {
            ResponseError::ProducerFenced if self.version < fenced_since => {
                ResponseError::InvalidProducerEpoch
            }
            other => other,
        })
    }
}
