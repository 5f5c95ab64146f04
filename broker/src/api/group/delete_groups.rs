//! DeleteGroups, v0 to v2.
//!
//! It is answered once the deletion is replicated. A group's znodes stay.

use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::{DeleteGroupsRequest, DeleteGroupsResponse};

use super::{distinct, for_each_group};
use crate::api::Call;
use crate::api::call::code;
use crate::api::services::GroupServices;
use crate::group::machine::Request;

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

pub async fn handle(call: &Call<'_, GroupServices>, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let results = distinct(request.groups_names, |name| name).map(|name| async move {
        let reply = call.ask_group(&name, Request::Delete).await;
        DeletableGroupResult::default().with_group_id(name).with_error_code(code(&reply))
    });
    DeleteGroupsResponse::default().with_results(for_each_group(results.collect()).await)
}
