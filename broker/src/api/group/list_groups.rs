//! ListGroups, v0 to v5.
//!
//! It lists this broker's groups only. From v4 it may choose by state, and at v5 by type, which here
//! is always "classic".

use std::ops::RangeInclusive;

use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{GroupId, ListGroupsRequest, ListGroupsResponse};
use kafka_protocol::protocol::StrBytes;
use ottla_zk_schema::acls::Kind;

use crate::api::Call;
use crate::api::access::Operation;
use crate::api::call::code;
use crate::api::services::GroupServices;

pub const VERSIONS: RangeInclusive<i16> = 0..=5;

const TYPE: &str = "classic";

pub async fn handle(call: &Call<'_, GroupServices>, request: ListGroupsRequest) -> ListGroupsResponse {
    let passes = |filter: &[StrBytes], value: &str| {
        filter.is_empty() || filter.iter().any(|it| it.eq_ignore_ascii_case(value))
    };
    let (groups, outcome) = call.services.groups.list().await;
    let sees_all = call.allows_on_cluster(Operation::Describe);
    let groups = groups
        .into_iter()
        .filter(|it| sees_all || call.allows(Operation::Describe, Kind::Group, &it.group))
        .map(|listed| {
            ListedGroup::default()
                .with_group_id(GroupId(listed.group.into()))
                .with_protocol_type(listed.protocol_type.into())
                .with_group_state(listed.state.to_string().into())
                .with_group_type(StrBytes::from_static_str(TYPE))
        });
    let chosen = groups
        .filter(|it| passes(&request.states_filter, &it.group_state) && passes(&request.types_filter, TYPE));
    ListGroupsResponse::default().with_error_code(code(&outcome)).with_groups(chosen.collect())
}
