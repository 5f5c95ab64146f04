//! The levels of this broker's log, as the resource `BROKER_LOGGER`. Nothing is stored, and ZooKeeper is not
//! needed: it may be the very thing that is looked into.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use ottla_operations::logging::{self, Level, Levels, ROOT};

use super::incremental_alter_configs::{DELETE, SET};
use super::settings::Described;
use crate::api::Call;
use crate::api::access::Operation;
use crate::api::outcome::{Outcome, refusal};
use crate::api::services::AdminServices;

pub(super) const RESOURCE: i8 = 8;

/// The loggers that runbooks for Kafka name, and the parts that stand for them.
const KAFKAS: [(&str, &str); 3] = [
    ("kafka.authorizer.logger", "security"),
    ("kafka.controller", "controller"),
    ("kafka.request.logger", "requests"),
];

fn levels(call: &Call<'_, AdminServices>, operation: Operation, name: &str) -> Outcome<Levels> {
    call.on_cluster(operation)?;
    let me = call.services.me;
    if name.parse() != Ok(me.0) {
        return Err(refusal(
            ResponseError::InvalidRequest,
            format_args!("this is broker {me}, not {name:?}"),
        ));
    }
    logging::levels()
        .ok_or_else(|| refusal(ResponseError::UnknownServerError, "the log has not been started"))
}

pub(super) fn describe(call: &Call<'_, AdminServices>, name: &str) -> Outcome<Vec<Described>> {
    let levels = levels(call, Operation::DescribeConfigs, name)?;
    let named = levels.all().flat_map(|(part, level)| {
        let others = KAFKAS.into_iter().filter(move |(_, ours)| *ours == part).map(|(theirs, _)| theirs);
        [part].into_iter().chain(others).map(move |name| Described::logger(name, level))
    });
    Ok(named.collect())
}

pub(super) fn alter(
    call: &Call<'_, AdminServices>,
    asked: &AlterConfigsResource,
    validate_only: bool,
) -> Outcome<()> {
    let mut trial = levels(call, Operation::AlterConfigs, &asked.resource_name)?;
    let steps = asked.configs.iter().map(|step| check(&mut trial, step)).collect::<Outcome<Vec<_>>>()?;
    for (part, level) in steps.into_iter().filter(|_| !validate_only) {
        let shown = level.map_or(format!("that of {ROOT}"), |level| level.to_string());
        tracing::warn!("the log level of {part} is now {shown}, at the request of {}", call.peer.address);
        logging::change(|levels| _ = levels.set(part, level));
    }
    Ok(())
}

fn check<'a>(trial: &mut Levels, step: &'a AlterableConfig) -> Outcome<(&'a str, Option<Level>)> {
    let (name, value) = (step.name.as_str(), step.value.as_deref().unwrap_or_default());
    let part = KAFKAS.into_iter().find(|(theirs, _)| *theirs == name).map_or(name, |(_, ours)| ours);
    let level = match step.config_operation {
        SET => Some(Level::ALL.into_iter().find(|level| level.to_string() == value).ok_or_else(|| {
            let why = format!("{name} is {value:?}: expected FATAL, ERROR, WARN, INFO, DEBUG or TRACE");
            refusal(ResponseError::InvalidConfig, why)
        })?),
        DELETE if part != ROOT => None,
        DELETE => return Err(refusal(ResponseError::InvalidRequest, "the level of root cannot be deleted")),
        _ => {
            return Err(refusal(
                ResponseError::InvalidRequest,
                format_args!("{name} can only be set or deleted"),
            ));
        }
    };
    if !trial.set(part, level) {
        let known: Vec<_> = trial.all().map(|(name, _)| name).collect();
        let why = format!("there is no logger {name}, but there are {}", known.join(", "));
        return Err(refusal(ResponseError::InvalidConfig, why));
    }
    Ok((part, level))
}
