//! DescribeClientQuotas, v0 and v1. It shows what is stored, so not the defaults of a broker's file.
//!
//! A filter that is `strict` leaves out the entities that have a part which it does not mention.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use kafka_protocol::messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};
use ottla_zk_schema::quotas::{Name, QuotaEntity};

use crate::api::Call;
use crate::api::access::Operation;
use crate::api::outcome::{Access, Outcome, code_and_message, refusal};
use crate::api::services::AdminServices;
use crate::quota::{self, Resource, Stored, UNENFORCED};

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

pub(super) const USER: &str = "user";
pub(super) const CLIENT: &str = "client-id";
pub(super) const ADDRESS: &str = "ip";

const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

/// For each type of entity, the name that it must have, or `None` for any.
type Filter<'a> = BTreeMap<&'a str, Option<Name>>;

pub async fn handle(
    call: &Call<'_, AdminServices>,
    request: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let outcome = describe(call, &request).await;
    let (code, message) = code_and_message(&outcome);
    DescribeClientQuotasResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_entries(outcome.ok())
}

async fn describe(
    call: &Call<'_, AdminServices>,
    request: &DescribeClientQuotasRequest,
) -> Outcome<Vec<EntryData>> {
    call.on_cluster(Operation::DescribeConfigs)?;
    let filter = filter(&request.components)?;
    let mut access = Access::new(&call.services.znodes);
    let all = access.with(|session| async move { Ok(quota::read_all(&session).await?) }).await?;
    let is_wanted = |stored: &&Stored| {
        let parts = parts(&stored.entity);
        let has = |(kind, wanted): (&&str, &Option<Name>)| {
            parts
                .iter()
                .any(|(part, name)| part == kind && wanted.as_ref().is_none_or(|wanted| wanted == *name))
        };
        filter.iter().all(has) && (!request.strict || parts.len() == filter.len())
    };
    all.iter().filter(is_wanted).filter_map(|stored| entry(stored).transpose()).collect()
}

fn filter(components: &[ComponentData]) -> Outcome<Filter<'_>> {
    let invalid = |why: &str| Err(refusal(ResponseError::InvalidRequest, why));
    let mut filter = Filter::new();
    for ComponentData { entity_type, match_type, _match: name, .. } in components {
        let wanted = match (*match_type, name) {
            (EXACT, Some(name)) => Some(Name::Exactly(name.to_string())),
            (DEFAULT, _) => Some(Name::Default),
            (ANY, _) => None,
            _ => return invalid("a filter matches a name, the default, or any"),
        };
        if entity_type.is_empty() || filter.insert(entity_type.as_str(), wanted).is_some() {
            return invalid("each part of a filter needs an entity type of its own");
        } else if ![USER, CLIENT, ADDRESS].contains(&entity_type.as_str()) {
            let why = format_args!("{entity_type} is not a type of entity that has quotas");
            return Err(refusal(ResponseError::UnsupportedVersion, why));
        }
    }
    if filter.contains_key(ADDRESS) && filter.len() > 1 {
        return invalid("an ip goes with no user and no client-id");
    }
    Ok(filter)
}

fn parts(entity: &QuotaEntity) -> Vec<(&'static str, &Name)> {
    match entity {
        QuotaEntity::User(user) => vec![(USER, user)],
        QuotaEntity::Client(client) => vec![(CLIENT, client)],
        QuotaEntity::Both(user, client) => vec![(USER, user), (CLIENT, client)],
        QuotaEntity::Address(address) => vec![(ADDRESS, address)],
    }
}

/// `None` for an entity with no quota.
fn entry(Stored { entity, path, settings }: &Stored) -> Outcome<Option<EntryData>> {
    let unreadable =
        |what: &str| refusal(ResponseError::UnknownServerError, format_args!("{what} {path} cannot be read"));
    let settings = settings.as_ref().ok_or_else(|| unreadable("znode"))?;
    let keys = Resource::ALL.map(Resource::key).into_iter().chain(UNENFORCED);
    let values = keys.filter_map(|key| Some((key, settings.get(key)?))).map(|(key, text)| {
        let value = Resource::parse(text).ok_or_else(|| unreadable(&format!("{key} in")))?;
        Ok(ValueData::default().with_key(key.into()).with_value(value))
    });
    let values = values.collect::<Outcome<Vec<_>>>()?;
    let part = |(kind, name): (&'static str, &Name)| {
        let name = if let Name::Exactly(name) = name { Some(name.clone().into()) } else { None };
        EntityData::default().with_entity_type(kind.into()).with_entity_name(name)
    };
    let entry = EntryData::default().with_entity(parts(entity).into_iter().map(part).collect());
    Ok((!values.is_empty()).then(|| entry.with_values(values)))
}
