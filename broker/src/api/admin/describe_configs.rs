//! DescribeConfigs, v0 to v4.
//!
//! v0 says only whether a value is a default; from v1 the answer names its source. A broker shows the
//! keys that it honours, and has no documentation to send.

use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};
use ottla_zk_schema::configs::Entity;
use ottla_zk_schema::session::Session;

use super::settings::{self, BrokerLayers, Described, Source};
use super::{loggers, old_clients};
use crate::api::Call;
use crate::api::access::Operation;
use crate::api::outcome::{Access, Outcome, code_and_message, distinct};
use crate::api::services::AdminServices;

pub const VERSIONS: RangeInclusive<i16> = 0..=4;
const BROKER: i8 = 4;

pub async fn handle(
    call: &Call<'_, AdminServices>,
    request: DescribeConfigsRequest,
) -> DescribeConfigsResponse {
    let mut access = Access::new(&call.services.znodes);
    let mut layers = None;
    let mut response = DescribeConfigsResponse::default();
    // Each answer is large, so one resource is not described over and over.
    for (resource, _) in
        distinct(&request.resources, |resource| (resource.resource_type, resource.resource_name.clone()))
    {
        let is_logger = resource.resource_type == loggers::RESOURCE;
        if !is_logger && layers.is_none() {
            layers =
                Some(access.with(|session| async move { BrokerLayers::read(call, &session).await }).await);
        }
        let outcome = match layers.as_ref().filter(|_| !is_logger) {
            Some(Ok(layers)) => access.with(|session| describe(call, session, layers, resource)).await,
            Some(Err(refusal)) => Err(refusal.clone()),
            None => loggers::describe(call, &resource.resource_name),
        };
        let (code, message) = code_and_message(&outcome);
        let keys = resource.configuration_keys.as_deref().unwrap_or_default();
        let wanted = outcome
            .into_iter()
            .flatten()
            .filter(|setting| keys.is_empty() || keys.iter().any(|key| **key == setting.name));
        let mut result = DescribeConfigsResult::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name.clone())
            .with_configs(
                wanted.map(|setting| entry(setting, call.version, request.include_synonyms)).collect(),
            );
        if code == 0 && resource.resource_type == BROKER && keys.iter().any(|key| **key == *old_clients::KEY)
        {
            result.configs.extend(old_clients::entries(call.traffic));
        }
        response.results.push(result.with_error_code(code).with_error_message(message));
    }
    response
}

async fn describe(
    call: &Call<'_, AdminServices>,
    session: Session,
    layers: &BrokerLayers<'_>,
    resource: &DescribeConfigsResource,
) -> Outcome<Vec<Described>> {
    Ok(
        match settings::entity(
            call,
            &session,
            Operation::DescribeConfigs,
            resource.resource_type,
            &resource.resource_name,
        )
        .await?
        {
            topic @ Entity::Topic(_) => layers.describe_topic(&settings::overrides(&session, &topic).await?),
            Entity::AllBrokers => layers.describe_all_brokers(),
            _ => layers.describe_broker(),
        },
    )
}

fn entry(setting: Described, version: i16, with_synonyms: bool) -> DescribeConfigsResourceResult {
    let with_synonyms = with_synonyms && setting.source() != Source::Logger;
    let synonyms = setting.synonyms.iter().filter(|_| with_synonyms).map(|(source, key, value)| {
        let synonym =
            DescribeConfigsSynonym::default().with_name(key.clone().into()).with_source(*source as i8);
        synonym.with_value(setting.kind.map(|_| value.clone().into()))
    });
    DescribeConfigsResourceResult::default()
        .with_value(setting.value())
        .with_read_only(setting.read_only)
        .with_is_default(version == 0 && setting.source() == Source::Default)
        .with_config_source(setting.source() as i8)
        .with_is_sensitive(setting.kind.is_none())
        .with_config_type(
            setting.kind.filter(|_| setting.source() != Source::Logger).map_or(0, |kind| kind as i8),
        )
        .with_documentation(None)
        .with_synonyms(synonyms.collect())
        .with_name(setting.name.into())
}
