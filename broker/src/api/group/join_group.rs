//! JoinGroup, v0 to v9.
//!
//! v0 has no rebalance timeout. From v4 a newcomer is first told its id, from v5 it may be static, and
//! at v9 a restarted static leader is told to skip the assignment. Below v7 the protocol cannot be null.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use kafka_protocol::protocol::StrBytes;

use super::{error_of, member_name};
use crate::api::Call;
use crate::api::services::GroupServices;
use crate::group::machine::{Answer, Join, Joined, Request};

pub const VERSIONS: RangeInclusive<i16> = 0..=9;

pub async fn handle(call: &Call<'_, GroupServices>, request: JoinGroupRequest) -> JoinGroupResponse {
    let has_own_timeout = request.rebalance_timeout_ms >= 0;
    let join = Join {
        name: member_name(&request.member_id, &request.group_instance_id),
        client_id: call.client_id.to_string(),
        client_host: format!("/{}", call.peer.address.ip().to_canonical()),
        session_timeout_ms: request.session_timeout_ms,
        rebalance_timeout_ms: if has_own_timeout {
            request.rebalance_timeout_ms
        } else {
            request.session_timeout_ms
        },
        protocol_type: request.protocol_type.to_string(),
        protocols: request.protocols.into_iter().map(|it| (it.name.to_string(), it.metadata)).collect(),
        can_join_again: call.version >= 4,
        can_skip_assignment: call.version >= 9,
    };
    let (error, member_id) = match call.ask_group(&request.group_id, Request::Join(join)).await {
        Ok(Answer::Joined(joined)) => return welcome(joined),
        Ok(Answer::JoinAgainAs(id)) => (ResponseError::MemberIdRequired, id.into()),
        other => (error_of(&other), request.member_id),
    };
    JoinGroupResponse::default()
        .with_error_code(error.code())
        .with_generation_id(-1)
        .with_protocol_name((call.version < 7).then(StrBytes::default))
        .with_member_id(member_id)
}

fn welcome(joined: Joined) -> JoinGroupResponse {
    let members = joined.members.into_iter().map(|member| {
        JoinGroupResponseMember::default()
            .with_member_id(member.id.into())
            .with_group_instance_id(member.instance_id.map(Into::into))
            .with_metadata(member.subscription)
    });
    JoinGroupResponse::default()
        .with_generation_id(joined.generation)
        .with_protocol_type(Some(joined.protocol_type.into()))
        .with_protocol_name(Some(joined.protocol.into()))
        .with_leader(joined.leader.into())
        .with_skip_assignment(joined.skip_assignment)
        .with_member_id(joined.member_id.into())
        .with_members(members.collect())
}
