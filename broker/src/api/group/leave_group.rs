//! LeaveGroup, v0 to v5.
//!
//! Below v3 it is about one member, whose error is the response's. From v3 it lists members.

use std::ops::RangeInclusive;

use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{LeaveGroupRequest, LeaveGroupResponse};

use super::{each, member_name};
use crate::api::Call;
use crate::api::call::code;
use crate::api::services::GroupServices;
use crate::group::machine::Request;

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

pub async fn handle(call: &Call<'_, GroupServices>, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let names = match call.version {
        ..3 => vec![member_name(&request.member_id, &None)],
        _ => request.members.iter().map(|it| member_name(&it.member_id, &it.group_instance_id)).collect(),
    };
    let outcomes = each(call.ask_group(&request.group_id, Request::Leave(names)).await);
    if call.version < 3 {
        let outcome = outcomes.and_then(|outcomes| outcomes.into_iter().collect::<Result<(), _>>());
        return LeaveGroupResponse::default().with_error_code(code(&outcome));
    }
    let members = request.members.into_iter().zip(outcomes.iter().flatten()).map(|(member, outcome)| {
        MemberResponse::default()
            .with_member_id(member.member_id)
            .with_group_instance_id(member.group_instance_id)
            .with_error_code(code(outcome))
    });
    LeaveGroupResponse::default().with_error_code(code(&outcomes)).with_members(members.collect())
}
