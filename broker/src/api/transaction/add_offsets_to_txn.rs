//! AddOffsetsToTxn, v0 to v4. It adds the group's partition of the offsets topic.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};
use ottla_wire::ids::Topic;

use super::producer;
use crate::api::Call;
use crate::api::access::Operation;
use crate::api::call::code;
use crate::api::services::TransactionServices;
use crate::transaction::machine::{Reply, Request};

pub const VERSIONS: RangeInclusive<i16> = 0..=4;

pub async fn handle(
    call: &Call<'_, TransactionServices>,
    request: AddOffsetsToTxnRequest,
) -> AddOffsetsToTxnResponse {
    AddOffsetsToTxnResponse::default().with_error_code(code(&add(call, &request).await))
}

async fn add(call: &Call<'_, TransactionServices>, request: &AddOffsetsToTxnRequest) -> Reply {
    call.on_transaction(Operation::Write, &request.transactional_id)?;
    call.on_group(Operation::Read, &request.group_id)?;
    // A producer looks for the group's coordinator only after this.
    call.services.auto_create.ensure_internal(&Topic::offsets(), call.peer.address).await;
    let number = call.services.groups.partition_of(&request.group_id).await;
    let partition = Topic::offsets().partition(number.ok_or(ResponseError::CoordinatorLoadInProgress)?);
    let add = Request::Add(producer(request.producer_id, request.producer_epoch), [partition].into());
    call.ask_coordinator(&request.transactional_id, add, 2).await
}
