//! DeleteAcls, v0 to v3. v0 knows only literal names.

use std::ops::RangeInclusive;

use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use kafka_protocol::messages::{DeleteAclsRequest, DeleteAclsResponse};
use ottla_zk_schema::acls::{Entry, Operation, Resource};

use super::acl_filter::Filter;
use crate::api::Call;
use crate::api::outcome::{Access, Outcome, code_and_message};
use crate::api::services::SecurityServices;

pub const VERSIONS: RangeInclusive<i16> = 0..=3;

pub async fn handle(call: &Call<'_, SecurityServices>, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let (mut access, mut response) = (Access::new(&call.services.znodes), DeleteAclsResponse::default());
    for filter in request.filters {
        let mut deleted = Vec::new();
        let (code, message) = code_and_message(&delete(call, &mut access, filter, &mut deleted).await);
        let result = DeleteAclsFilterResult::default().with_error_code(code).with_error_message(message);
        response.filter_results.push(result.with_matching_acls(deleted));
    }
    response
}

async fn delete(
    call: &Call<'_, SecurityServices>,
    access: &mut Access<'_>,
    filter: DeleteAclsFilter,
    deleted: &mut Vec<DeleteAclsMatchingAcl>,
) -> Outcome<()> {
    let (authorizer, filter) = (super::authorizer(call, Operation::Alter)?, &Filter::new(filter)?);
    // An ACL that was made a moment ago on another broker must not slip through.
    access.with(|session| async move { Ok(authorizer.reload(&session).await?) }).await?;
    let is_hit = |(resource, entries): &(Resource, &[Entry])| {
        filter.takes_resource(resource) && entries.iter().any(|entry| filter.takes_entry(entry))
    };
    let resources: Vec<Resource> =
        authorizer.policy().all().filter(is_hit).map(|(resource, _)| resource).collect();
    for resource in &resources {
        let remove = |entries: &mut Vec<Entry>| entries.retain(|entry| !filter.takes_entry(entry));
        let before =
            access.with(|session| async move { Ok(authorizer.change(&session, resource, remove).await??) });
        for entry in before.await?.into_iter().filter(|entry| filter.takes_entry(entry)) {
            tracing::info!(
                "removed an ACL from {resource}: {entry}, at the request of {:?}",
                call.peer.principal
            );
            deleted.push(
                DeleteAclsMatchingAcl::default()
                    .with_error_message(None)
                    .with_resource_type(resource.kind as i8)
                    .with_resource_name(resource.name.clone().into())
                    .with_pattern_type(resource.pattern as i8)
                    .with_principal(entry.principal.into())
                    .with_host(entry.host.into())
                    .with_operation(entry.operation as i8)
                    .with_permission_type(entry.permission as i8),
            );
        }
    }
    Ok(())
}
