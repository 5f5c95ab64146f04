//! IncrementalAlterConfigs, v0 and v1. Adding to a list, or taking from it, starts from Kafka's default
//! if the resource has no value of its own.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::incremental_alter_configs_response::AlterConfigsResourceResponse;
use kafka_protocol::messages::{IncrementalAlterConfigsRequest, IncrementalAlterConfigsResponse};
use ottla_zk_schema::session::Session;

use super::{loggers, settings};
use crate::api::Call;
use crate::api::access::Operation;
use crate::api::outcome::{Access, Outcome, code_and_message, distinct, refusal};
use crate::api::services::AdminServices;
use crate::config::{Kind, Overrides, TopicKey};

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

pub(super) const SET: i8 = 0;
pub(super) const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

pub async fn handle(
    call: &Call<'_, AdminServices>,
    request: IncrementalAlterConfigsRequest,
) -> IncrementalAlterConfigsResponse {
    let mut access = Access::new(&call.services.znodes);
    let mut results = Vec::new();
    for (asked, once) in
        distinct(&request.resources, |asked| (asked.resource_type, asked.resource_name.clone()))
    {
        let lacks_value = |step: &AlterableConfig| step.value.is_none() && step.config_operation != DELETE;
        let entries = asked.configs.iter().map(|step| (&step.name, lacks_value(step)));
        let (code, message) = code_and_message(&match once.and(settings::check_entries(entries)) {
            Ok(()) if asked.resource_type == loggers::RESOURCE => {
                loggers::alter(call, asked, request.validate_only)
            }
            Ok(()) => access.with(|session| alter(call, session, asked, request.validate_only)).await,
            refused => refused,
        });
        let result = AlterConfigsResourceResponse::default().with_resource_type(asked.resource_type);
        results.push(
            result
                .with_resource_name(asked.resource_name.clone())
                .with_error_code(code)
                .with_error_message(message),
        );
    }
    IncrementalAlterConfigsResponse::default().with_responses(results)
}

async fn alter(
    call: &Call<'_, AdminServices>,
    session: Session,
    asked: &AlterConfigsResource,
    validate_only: bool,
) -> Outcome<()> {
    let AlterConfigsResource { resource_type, resource_name, configs, .. } = asked;
    let entity =
        settings::entity(call, &session, Operation::AlterConfigs, *resource_type, resource_name).await?;
    let edit = |overrides: &mut Overrides| configs.iter().try_for_each(|step| apply(overrides, step));
    let named = configs.iter().map(|step| step.name.to_string()).collect();
    settings::change(call, &session, &entity, validate_only, named, edit).await
}

fn apply(overrides: &mut Overrides, step: &AlterableConfig) -> Outcome<()> {
    let (key, value) = (step.name.as_str(), step.value.as_deref().unwrap_or_default());
    let value = match step.config_operation {
        SET => value.into(),
        DELETE => {
            overrides.remove(key);
            return Ok(());
        }
        operation @ (APPEND | SUBTRACT) => {
            let known = TopicKey::named(key)
                .or_else(|| Some(TopicKey::behind(key)?.0))
                .filter(|known| known.kind == Kind::List);
            let known = known
                .ok_or_else(|| refusal(ResponseError::InvalidConfig, format_args!("{key} is not a list")))?;
            let old = items(overrides.get(key).map_or(known.default, String::as_str));
            let given = items(value);
            let new = if operation == APPEND {
                [&old[..], &without(&given, &old)].concat()
            } else {
                without(&old, &given)
            };
            new.join(",")
        }
        other => {
            return Err(refusal(
                ResponseError::InvalidRequest,
                format_args!("{other} is not an operation on a setting"),
            ));
        }
    };
    overrides.insert(key.into(), value);
    Ok(())
}

fn items(list: &str) -> Vec<&str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
}

fn without<'a>(items: &[&'a str], unwanted: &[&str]) -> Vec<&'a str> {
    let unwanted: std::collections::HashSet<_> = unwanted.iter().collect();
    items.iter().copied().filter(|item| !unwanted.contains(item)).collect()
}
