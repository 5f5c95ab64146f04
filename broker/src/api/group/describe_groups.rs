//! DescribeGroups, v0 to v5.
//!
//! An unknown group is "Dead", with no error. From v3 it may ask what the client is allowed to do.

use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::{DescribeGroupsRequest, DescribeGroupsResponse};
use ottla_zk_schema::acls::Kind;

use super::{distinct, error_of, for_each_group};
use crate::api::Call;
use crate::api::services::GroupServices;
use crate::group::machine::{Answer, Description, Request};

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

pub async fn handle(
    call: &Call<'_, GroupServices>,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let with_operations = request.include_authorized_operations;
    let groups = distinct(request.groups, |name| name).map(|name| async move {
        let group = match call.ask_group(&name, Request::Describe).await {
            Ok(Answer::Description(found)) if with_operations => {
                described(found).with_authorized_operations(call.operations(Kind::Group, &name))
            }
            Ok(Answer::Description(found)) => described(found),
            other => DescribedGroup::default().with_error_code(error_of(&other).code()),
        };
        group.with_group_id(name)
    });
    DescribeGroupsResponse::default().with_groups(for_each_group(groups.collect()).await)
}

fn described(group: Description) -> DescribedGroup {
    let members = group.members.into_iter().map(|member| {
        DescribedGroupMember::default()
            .with_member_id(member.id.into())
            .with_group_instance_id(member.instance_id.map(Into::into))
            .with_client_id(member.client_id.into())
            .with_client_host(member.client_host.into())
            .with_member_metadata(member.subscription)
            .with_member_assignment(member.assignment)
    });
    DescribedGroup::default()
        .with_group_state(group.state.to_string().into())
        .with_protocol_type(group.protocol_type.into())
        .with_protocol_data(group.protocol.into())
        .with_members(members.collect())
}
