//! InitProducerId, v0 to v5.
//!
//! An idempotent producer always gets a new id, at epoch 0. Transactions are not supported, and are
//! refused with an error that clients do not retry.

use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse};

use super::Call;
use super::services::RecordServices;

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

const PATIENCE: Duration = Duration::from_secs(5);

pub async fn handle(
    call: &Call<'_, RecordServices>,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let refusal = |error: ResponseError| {
        InitProducerIdResponse::default().with_error_code(error.code()).with_producer_epoch(-1)
    };
    let half_given = (request.producer_id.0 == -1) != (request.producer_epoch == -1);
    match request.transactional_id {
        Some(id) if !id.is_empty() => return refusal(ResponseError::UnsupportedVersion),
        Some(_) => return refusal(ResponseError::InvalidRequest),
        None if half_given => return refusal(ResponseError::InvalidRequest),
        None => {}
    }
    if let Err(error) = call.may_write_idempotently() {
        return refusal(error);
    }
    match tokio::time::timeout(PATIENCE, call.services.producer_ids.next()).await {
        Ok(Ok(id)) => return InitProducerIdResponse::default().with_producer_id(id.0.into()),
        Ok(Err(error)) => tracing::warn!("no producer id can be given out: {error}"),
        Err(_) => tracing::warn!("no producer id can be given out: ZooKeeper does not answer"),
    }
    // The one error here that every client retries.
    refusal(ResponseError::CoordinatorLoadInProgress)
}
