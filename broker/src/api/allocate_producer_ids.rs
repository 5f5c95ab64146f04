//! AllocateProducerIds, v0. From a Kafka broker of 3.0 or later to the controller, for a block of ids.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{AllocateProducerIdsRequest, AllocateProducerIdsResponse};
use ottla_wire::ids::{BrokerEpoch, BrokerId};

use super::Call;
use super::services::ControlServices;

pub const VERSIONS: RangeInclusive<i16> = 0..=0;

pub async fn handle(
    call: &Call<'_, ControlServices>,
    request: AllocateProducerIdsRequest,
) -> AllocateProducerIdsResponse {
    let (broker, epoch) = (BrokerId(request.broker_id.0), BrokerEpoch::from_wire(request.broker_epoch));
    let response = AllocateProducerIdsResponse::default();
    let allowed = async {
        call.as_broker()?;
        call.services.controller.check_sender(broker, epoch).await
    };
    if let Err(error) = allowed.await {
        return response.with_error_code(error.code());
    }
    match call.services.producer_ids.take_block(broker).await {
        Ok(ids) => response.with_producer_id_start(ids.start.into()).with_producer_id_len(ids.count() as i32),
        Err(error) => {
            tracing::warn!("broker {broker} cannot be given producer ids: {error}");
            response.with_error_code(ResponseError::UnknownServerError.code())
        }
    }
}
