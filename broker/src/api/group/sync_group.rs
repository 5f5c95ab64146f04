//! SyncGroup, v0 to v5.
//!
//! From v3 the member may be static. At v5 both sides must name the protocol.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::{caller, error_of};
use crate::api::Call;
use crate::api::services::GroupServices;
use crate::group::machine::{Answer, Request, Sync};

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

pub async fn handle(call: &Call<'_, GroupServices>, request: SyncGroupRequest) -> SyncGroupResponse {
    let sync = Sync {
        caller: caller(&request.member_id, &request.group_instance_id, request.generation_id),
        protocol_type: request.protocol_type.map(|name| name.to_string()),
        protocol: request.protocol_name.map(|name| name.to_string()),
        assignments: request
            .assignments
            .into_iter()
            .map(|it| (it.member_id.to_string(), it.assignment))
            .collect(),
    };
    let reply = if call.version >= 5 && (sync.protocol_type.is_none() || sync.protocol.is_none()) {
        Err(ResponseError::InconsistentGroupProtocol)
    } else {
        call.ask_group(&request.group_id, Request::Sync(sync)).await
    };
    match reply {
        Ok(Answer::Synced(synced)) => SyncGroupResponse::default()
            .with_protocol_type(Some(synced.protocol_type.into()))
            .with_protocol_name(Some(synced.protocol.into()))
            .with_assignment(synced.assignment),
        other => SyncGroupResponse::default().with_error_code(error_of(&other).code()),
    }
}
