//! ControlledShutdown, v0 to v3. From a broker that is about to stop, to the controller.
//!
//! v0 has no client id in its header. From v2 it names the broker's epoch.

use std::ops::RangeInclusive;

use kafka_protocol::messages::controlled_shutdown_response::RemainingPartition;
use kafka_protocol::messages::{ControlledShutdownRequest, ControlledShutdownResponse};
use ottla_wire::ids::{BrokerEpoch, BrokerId};

use super::Call;
use super::call::code;
use super::services::ControlServices;

pub const VERSIONS: RangeInclusive<i16> = 0..=3;

pub async fn handle(
    call: &Call<'_, ControlServices>,
    request: ControlledShutdownRequest,
) -> ControlledShutdownResponse {
    let (broker, epoch) = (BrokerId(request.broker_id.0), BrokerEpoch::from_wire(request.broker_epoch));
    let remaining = async {
        call.as_broker()?;
        call.services.controller.shut_down(broker, epoch).await
    };
    let remaining = remaining.await;
    let entries = remaining.iter().flatten().map(|id| {
        RemainingPartition::default().with_topic_name(id.topic.to_wire()).with_partition_index(id.partition)
    });
    ControlledShutdownResponse::default()
        .with_error_code(code(&remaining))
        .with_remaining_partitions(entries.collect())
}
