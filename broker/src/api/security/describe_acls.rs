//! DescribeAcls, v0 to v3. v0 knows only literal names.

use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse};
use ottla_zk_schema::acls::{Entry, Operation};

use super::acl_filter::Filter;
use crate::api::Call;
use crate::api::outcome::{Outcome, code_and_message};
use crate::api::services::SecurityServices;

pub const VERSIONS: RangeInclusive<i16> = 0..=3;

pub async fn handle(call: &Call<'_, SecurityServices>, request: DescribeAclsRequest) -> DescribeAclsResponse {
    let found = describe(call, request);
    let (code, message) = code_and_message(&found);
    let response = DescribeAclsResponse::default().with_error_code(code).with_error_message(message);
    response.with_resources(found.unwrap_or_default())
}

fn describe(
    call: &Call<'_, SecurityServices>,
    request: DescribeAclsRequest,
) -> Outcome<Vec<DescribeAclsResource>> {
    let authorizer = super::authorizer(call, Operation::Describe)?;
    let filter = Filter::new(
        DeleteAclsFilter::default()
            .with_resource_type_filter(request.resource_type_filter)
            .with_resource_name_filter(request.resource_name_filter)
            .with_pattern_type_filter(request.pattern_type_filter)
            .with_principal_filter(request.principal_filter)
            .with_host_filter(request.host_filter)
            .with_operation(request.operation)
            .with_permission_type(request.permission_type),
    )?;
    let described = |entry: &Entry| {
        AclDescription::default()
            .with_principal(entry.principal.clone().into())
            .with_host(entry.host.clone().into())
            .with_operation(entry.operation as i8)
            .with_permission_type(entry.permission as i8)
    };
    let policy = authorizer.policy();
    let resources =
        policy.all().filter(|(resource, _)| filter.takes_resource(resource)).map(|(resource, entries)| {
            DescribeAclsResource::default()
                .with_resource_type(resource.kind as i8)
                .with_resource_name(resource.name.into())
                .with_pattern_type(resource.pattern as i8)
                .with_acls(entries.iter().filter(|entry| filter.takes_entry(entry)).map(described).collect())
        });
    Ok(resources.filter(|resource| !resource.acls.is_empty()).collect())
}
