//! InitProducerId, v0 to v5.
//!
//! An idempotent producer always gets a new id, at epoch 0. A transactional one gets its id's next epoch, once any open
//! transaction has been aborted. From v3 a producer may name the epoch that it has, to go on after an error.

use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};
use ottla_wire::ids::{ProducerId, ProducerIdAndEpoch};
use ottla_wire::since;

use super::producer;
use crate::api::Call;
use crate::api::access::Operation;
use crate::api::call::code;
use crate::api::services::TransactionServices;
use crate::transaction::machine::{Answer, Request};

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

const PATIENCE: Duration = Duration::from_secs(5);

pub async fn handle(
    call: &Call<'_, TransactionServices>,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let given = init(call, &request).await;
    InitProducerIdResponse::default()
        .with_error_code(code(&given))
        .with_producer_id(given.map_or(-1, |it| it.id.0).into())
        .with_producer_epoch(given.map_or(-1, |it| it.epoch))
}

async fn init(
    call: &Call<'_, TransactionServices>,
    request: &InitProducerIdRequest,
) -> Result<ProducerIdAndEpoch, ResponseError> {
    match &request.transactional_id {
        Some(id) => call.on_transaction(Operation::Write, id)?,
        None => call.may_write_idempotently()?,
    }
    let expected = match (request.producer_id.0, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return Err(ResponseError::InvalidRequest),
        (_, epoch) => Some(producer(request.producer_id, epoch)),
    };
    let timeout_ms = request.transaction_timeout_ms;
    let id = match &request.transactional_id {
        None => return Ok(ProducerIdAndEpoch { id: unused_id(call).await?, epoch: 0 }),
        Some(id) if id.is_empty() => return Err(ResponseError::InvalidRequest),
        Some(_) if call.services.version.protocol < since::TRANSACTIONS => {
            return Err(ResponseError::UnsupportedVersion);
        }
        Some(_) if !(1..=call.services.max_timeout_ms).contains(&timeout_ms) => {
            return Err(ResponseError::InvalidTransactionTimeout);
        }
        Some(id) => id,
    };
    let ask = |unused| call.ask_coordinator(id, Request::Init { timeout_ms, expected, unused }, 4);
    let answer = match ask(None).await? {
        Answer::NeedsProducerId => ask(Some(unused_id(call).await?)).await?,
        answer => answer,
    };
    if let Answer::Producer(given) = answer { Ok(given) } else { Err(ResponseError::UnknownServerError) }
}

async fn unused_id(call: &Call<'_, TransactionServices>) -> Result<ProducerId, ResponseError> {
    match tokio::time::timeout(PATIENCE, call.services.producer_ids.next()).await {
        Ok(Ok(id)) => return Ok(id),
        Ok(Err(error)) => tracing::warn!("no producer id can be given out: {error}"),
        Err(_) => tracing::warn!("no producer id can be given out: ZooKeeper does not answer"),
    }
    // The one error here that every client retries.
    Err(ResponseError::CoordinatorLoadInProgress)
}
