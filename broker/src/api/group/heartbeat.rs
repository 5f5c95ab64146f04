//! Heartbeat, v0 to v4.
//!
//! From v3 the member may be static.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};

use super::caller;
use crate::api::Call;
use crate::api::call::code;
use crate::api::services::GroupServices;
use crate::group::machine::Request;

pub const VERSIONS: RangeInclusive<i16> = 0..=4;

pub async fn handle(call: &Call<'_, GroupServices>, request: HeartbeatRequest) -> HeartbeatResponse {
    let caller = caller(&request.member_id, &request.group_instance_id, request.generation_id);
    let reply = call.ask_group(&request.group_id, Request::Heartbeat(caller)).await;
    HeartbeatResponse::default().with_error_code(code(&reply))
}
