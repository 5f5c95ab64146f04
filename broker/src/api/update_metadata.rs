//! UpdateMetadata, v0 to v8. From the controller.
//!
//! It lists every live broker, but only the partitions that have changed. A leader of -2 says that
//! the topic is being deleted.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{UpdateMetadataRequest, UpdateMetadataResponse};

use super::Call;
use super::call::code;
use super::services::ControlServices;
use crate::cluster::codec;

pub const VERSIONS: RangeInclusive<i16> = 0..=8;

pub async fn handle(
    call: &Call<'_, ControlServices>,
    request: UpdateMetadataRequest,
) -> UpdateMetadataResponse {
    UpdateMetadataResponse::default().with_error_code(code(&apply(call, &request).await))
}

async fn apply(
    call: &Call<'_, ControlServices>,
    request: &UpdateMetadataRequest,
) -> Result<(), ResponseError> {
    call.as_broker()?;
    let update = codec::read_update_metadata(request, call.version)
        .map_err(|_| ResponseError::InvalidTopicException)?;
    let _turn = call.services.replicas.admit(&update.stamp).await?;
    call.services.missed_deletions.note(update.stamp.controller_epoch, &update.partitions);
    call.services.metadata.update(
        update.stamp.controller,
        update.brokers,
        update.partitions,
        &update.deleted,
    );
    let deleted: BTreeSet<_> = update.deleted.iter().map(|id| &id.topic).collect();
    for topic in deleted {
        call.services.groups.topic_deleted(topic);
        call.services.transactions.topic_deleted(topic);
        call.services.topic_settings.forget(topic);
    }
    Ok(())
}
