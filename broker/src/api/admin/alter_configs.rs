//! AlterConfigs, v0 to v2. It replaces all of a resource's overrides: one that is left out is removed.

use std::ops::RangeInclusive;

use kafka_protocol::messages::alter_configs_request::AlterConfigsResource;
use kafka_protocol::messages::alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{AlterConfigsRequest, AlterConfigsResponse};
use ottla_zk_schema::session::Session;

use super::settings;
use crate::api::Call;
use crate::api::access::Operation;
use crate::api::outcome::{Access, Outcome, code_and_message, distinct};
use crate::api::services::AdminServices;
use crate::config::Overrides;

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

pub async fn handle(call: &Call<'_, AdminServices>, request: AlterConfigsRequest) -> AlterConfigsResponse {
    let mut access = Access::new(&call.services.znodes);
    let mut response = AlterConfigsResponse::default();
    for (resource, once) in
        distinct(&request.resources, |resource| (resource.resource_type, resource.resource_name.clone()))
    {
        let outcome = access
            .with(|session| replace(call, session, once.map(|()| resource), request.validate_only))
            .await;
        let (error_code, error_message) = code_and_message(&outcome);
        let mut result = AlterConfigsResourceResponse::default()
            .with_error_code(error_code)
            .with_error_message(error_message);
        (result.resource_type, result.resource_name) =
            (resource.resource_type, resource.resource_name.clone());
        response.responses.push(result);
    }
    response
}

async fn replace(
    call: &Call<'_, AdminServices>,
    session: Session,
    resource: Outcome<&AlterConfigsResource>,
    validate_only: bool,
) -> Outcome<()> {
    let resource = resource?;
    settings::check_entries(resource.configs.iter().map(|entry| (&entry.name, entry.value.is_none())))?;
    let entity = settings::entity(
        call,
        &session,
        Operation::AlterConfigs,
        resource.resource_type,
        &resource.resource_name,
    )
    .await?;
    let edit = |overrides: &mut Overrides| {
        let pairs = resource
            .configs
            .iter()
            .filter_map(|entry| Some((entry.name.to_string(), entry.value.as_ref()?.to_string())));
        *overrides = pairs.collect();
        Ok(())
    };
    let named = resource.configs.iter().map(|entry| entry.name.to_string()).collect();
    settings::change(call, &session, &entity, validate_only, named, edit).await
}
