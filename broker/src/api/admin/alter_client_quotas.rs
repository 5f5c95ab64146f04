//! AlterClientQuotas, v0 and v1. An entity's changes are made together or not at all. A null name is the default.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, alter_client_quotas_response,
};
use ottla_wire::version::ClusterVersion;
use ottla_zk_schema::configs::{self, Config, Entity};
use ottla_zk_schema::quotas::{Name, QuotaEntity};
use ottla_zk_schema::session::{Error, Mode, Session};

use super::describe_client_quotas::{ADDRESS, CLIENT, USER};
use super::settings;
use crate::api::Call;
use crate::api::access::Operation;
use crate::api::outcome::{Access, Outcome, Refusal, check_release, code_and_message, refusal};
use crate::api::services::AdminServices;
use crate::config::Overrides;
use crate::quota::{Resource, UNENFORCED};

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

pub async fn handle(
    call: &Call<'_, AdminServices>,
    request: AlterClientQuotasRequest,
) -> AlterClientQuotasResponse {
    let (mut access, mut response) =
        (Access::new(&call.services.znodes), AlterClientQuotasResponse::default());
    let allowed = call.on_cluster(Operation::AlterConfigs);
    for entry in &request.entries {
        let outcome = match allowed {
            Ok(()) => access.with(|session| alter(call, session, entry, request.validate_only)).await,
            Err(error) => Err(error.into()),
        };
        let echo = |part: &EntityData| {
            let echo = alter_client_quotas_response::EntityData::default()
                .with_entity_type(part.entity_type.clone());
            echo.with_entity_name(part.entity_name.clone())
        };
        let (code, message) = code_and_message(&outcome);
        let result = alter_client_quotas_response::EntryData::default()
            .with_entity(entry.entity.iter().map(echo).collect());
        response.entries.push(result.with_error_code(code).with_error_message(message));
    }
    response
}

fn invalid(why: impl std::fmt::Display) -> Refusal {
    refusal(ResponseError::InvalidRequest, why)
}

async fn alter(
    call: &Call<'_, AdminServices>,
    session: Session,
    entry: &EntryData,
    validate_only: bool,
) -> Outcome<()> {
    let (version, whom) = (call.services.version, entity(&entry.entity)?);
    let path = whom.path()?;
    let changes = entry.ops.iter().map(|op| Ok((op.key.as_str(), new_value(&whom, op, version)?)));
    let changes = changes.collect::<Outcome<Vec<_>>>()?;
    let edit = |settings: &mut Overrides| {
        for (key, value) in &changes {
            match value {
                Some(value) => settings.insert((*key).into(), value.clone()),
                None => settings.remove(*key),
            };
        }
        Ok(())
    };
    let stored = Entity::Other(path.clone());
    if let (QuotaEntity::Both(user, _), false) = (&whom, validate_only || version.protocol < stored.since()) {
        // Kafka reads every user's znode, and would never have left it empty.
        let (parent, none) = (QuotaEntity::User(user.clone()).path()?, Config::default().encode(version));
        match session.create_with_parents(&parent, &none, Mode::Persistent).await {
            Ok(_) | Err(Error::Exists(_)) => {}
            Err(error) => return Err(error.into()),
        }
    }
    settings::store(call.peer.address, version, &session, &stored, validate_only, edit).await?;
    // The others follow in a moment. Here the client's next request already sees the change.
    Ok(call.services.quotas.load(&session, Some(vec![path])).await?)
}

fn entity(parts: &[EntityData]) -> Outcome<QuotaEntity> {
    let mut names = [USER, CLIENT, ADDRESS].map(|kind| (kind, None));
    for EntityData { entity_type, entity_name, .. } in parts {
        let slot = names.iter_mut().find(|(kind, _)| *kind == entity_type.as_str());
        let (kind, slot) = slot
            .ok_or_else(|| invalid(format_args!("{entity_type} is not a type of entity that has quotas")))?;
        *slot = Some(match entity_name.as_deref() {
            Some("") => return Err(invalid(format_args!("the {kind} is empty"))),
            Some(name) => Name::Exactly(name.into()),
            None => Name::Default,
        });
    }
    match names.map(|(_, name)| name) {
        [Some(user), Some(client), None] => Ok(QuotaEntity::Both(user, client)),
        [Some(user), None, None] => Ok(QuotaEntity::User(user)),
        [None, Some(client), None] => Ok(QuotaEntity::Client(client)),
        [None, None, Some(address)] => Ok(QuotaEntity::Address(address)),
        _ => Err(invalid("a quota is for a user, a client-id, both of those, or an ip")),
    }
}

/// `None` removes the key. A user's znode also holds credentials, which this request must leave alone.
fn new_value(whom: &QuotaEntity, op: &OpData, version: ClusterVersion) -> Outcome<Option<String>> {
    let (key, value) = (op.key.as_str(), op.value);
    let resource =
        Resource::ALL.into_iter().find(|it| it.key() == key && !matches!(whom, QuotaEntity::Address(_)));
    let text = match resource {
        None if !UNENFORCED.contains(&key) => {
            return Err(invalid(format_args!("{key} is not a quota of that entity")));
        }
        _ if op.remove => return Ok(None),
        None => return Err(invalid(format_args!("{key} would have no effect: Ottla does not enforce it"))),
        _ if !(value > 0.0 && value.is_finite()) => {
            return Err(invalid(format_args!("{key} is {value}: expected a number above 0")));
        }
        Some(Resource::RequestTime) => format!("{value:?}"),
        Some(_) if value.fract() == 0.0 && value <= i64::MAX as f64 => (value as i64).to_string(),
        Some(_) => return Err(invalid(format_args!("{key} is {value}: expected a whole number"))),
    };
    check_release(version, configs::value_since(key, &text), key)?;
    Ok(Some(text))
}
