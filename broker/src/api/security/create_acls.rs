//! CreateAcls, v0 to v3. v0 knows only literal names.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::{CreateAclsRequest, CreateAclsResponse};
use ottla_wire::since;
use ottla_zk_schema::acls::{CLUSTER, Entry, Kind, Operation, Pattern, Permission, Resource, WILDCARD};

use crate::api::Call;
use crate::api::outcome::{Access, Outcome, check_release, code_and_message, refusal};
use crate::api::services::SecurityServices;

pub const VERSIONS: RangeInclusive<i16> = 0..=3;

pub async fn handle(call: &Call<'_, SecurityServices>, request: CreateAclsRequest) -> CreateAclsResponse {
    let (mut access, mut response) = (Access::new(&call.services.znodes), CreateAclsResponse::default());
    for asked in &request.creations {
        let (code, message) = code_and_message(&create(call, &mut access, asked).await);
        response.results.push(AclCreationResult::default().with_error_code(code).with_error_message(message));
    }
    response
}

async fn create(
    call: &Call<'_, SecurityServices>,
    access: &mut Access<'_>,
    asked: &AclCreation,
) -> Outcome<()> {
    let authorizer = super::authorizer(call, Operation::Alter)?;
    let (resource, entry) = &read(asked).map_err(|why| refusal(ResponseError::InvalidRequest, why))?;
    let since = resource.pattern.since().max(resource.kind.since()).max(entry.operation.since());
    // Kafka 0.8 has no authorizer, and never looks at ACLs.
    if since > since::ACLS {
        check_release(call.services.version, since, "this ACL")?;
    }
    let add = |entries: &mut Vec<Entry>| entries.extend((!entries.contains(entry)).then(|| entry.clone()));
    access.with(|session| async move { Ok(authorizer.change(&session, resource, add).await??) }).await?;
    tracing::info!("added an ACL to {resource}: {entry}, at the request of {:?}", call.peer.principal);
    Ok(())
}

fn read(asked: &AclCreation) -> Result<(Resource, Entry), &'static str> {
    let resource = Resource {
        kind: Kind::from_code(asked.resource_type).ok_or("there is no such type of resource")?,
        pattern: Pattern::from_code(asked.resource_pattern_type)
            .ok_or("the pattern must be literal or prefixed")?,
        name: asked.resource_name.to_string(),
    };
    let entry = Entry {
        principal: asked.principal.to_string(),
        permission: Permission::from_code(asked.permission_type)
            .ok_or("the permission must be allow or deny")?,
        operation: Operation::from_code(asked.operation).ok_or("there is no such operation")?,
        host: asked.host.to_string(),
    };
    if resource.kind == Kind::Cluster && resource.name != CLUSTER {
        Err("the cluster's name is always kafka-cluster")
    } else if !entry.principal.contains(':') {
        Err("a principal is a type and a name, such as User:alice")
    } else if entry.host != WILDCARD && entry.host.parse::<IpAddr>().is_err() {
        Err("the host must be * or an IP address, since a name would never match")
    } else {
        Ok((resource, entry))
    }
}
