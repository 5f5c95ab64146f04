//! CreateTopics, v0 to v7. For the controller.
//!
//! -1 for the partitions or the replication factor means the broker's default. An explicit assignment
//! may name brokers that are not running. From v5 the answer holds the settings, and from v7 the id.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use kafka_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use ottla_wire::ids::Topic;
use ottla_zk_schema::acls::Kind;
use ottla_zk_schema::session::Session;
use ottla_zk_schema::topics::Replicas;
use uuid::Uuid;

use super::settings::{self, BrokerLayers, Described};
use super::topics::{await_shown, check_controller, check_partition_count, has_leaders, replica_list};
use crate::api::Call;
use crate::api::access::Operation;
use crate::api::outcome::{Access, Outcome, code_and_message, distinct, refusal};
use crate::api::services::AdminServices;
use crate::cluster::topics::{self, CreateError};
use crate::config::Overrides;

pub const VERSIONS: RangeInclusive<i16> = 0..=7;

struct Created {
    topic: Topic,
    id: Option<Uuid>,
    partitions: i32,
    replication_factor: i16,
    settings: Vec<Described>,
}

pub async fn handle(call: &Call<'_, AdminServices>, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let mut access = Access::new(&call.services.znodes);
    let (mut names, mut outcomes) = (Vec::new(), Vec::new());
    for (asked, once) in distinct(&request.topics, |topic| topic.name.clone()) {
        names.push(asked.name.clone());
        let allowed = call.may_create(&asked.name).map_err(Into::into);
        outcomes.push(match allowed.and(check_controller(&call.services.controller)).and(once) {
            Ok(()) => access.with(|session| create(call, session, asked, request.validate_only)).await,
            Err(refusal) => Err(refusal),
        });
    }
    if !request.validate_only {
        let shown =
            |view: &_, created: &Created| has_leaders(view, created.topic.as_str(), 0..created.partitions);
        await_shown(call, request.timeout_ms, &mut outcomes, shown).await;
    }
    let results = names.into_iter().zip(outcomes).map(|(name, outcome)| {
        let (code, message) = code_and_message(&outcome);
        let result =
            CreatableTopicResult::default().with_name(name).with_error_code(code).with_error_message(message);
        let Ok(created) = outcome else { return result };
        let result = result.with_topic_id(created.id.unwrap_or_default());
        if !call.allows(Operation::DescribeConfigs, Kind::Topic, created.topic.as_str()) {
            return result.with_topic_config_error_code(ResponseError::TopicAuthorizationFailed.code());
        }
        let entry = |setting: Described| {
            let entry = CreatableTopicConfigs::default()
                .with_value(setting.value())
                .with_config_source(setting.source() as i8);
            entry.with_name(setting.name.into())
        };
        result
            .with_num_partitions(created.partitions)
            .with_replication_factor(created.replication_factor)
            .with_configs(Some(created.settings.into_iter().map(entry).collect()))
    });
    CreateTopicsResponse::default().with_topics(results.collect())
}

async fn create(
    call: &Call<'_, AdminServices>,
    session: Session,
    asked: &CreatableTopic,
    validate_only: bool,
) -> Outcome<Created> {
    let topic = Topic::new(&asked.name)?;
    topics::check_free(&session, &topic).await?;
    let replicas = assignment(call, asked)?;
    let mut overrides = Overrides::new();
    for entry in &asked.configs {
        let null = || refusal(ResponseError::InvalidConfig, format_args!("{} has no value", entry.name));
        let value = entry.value.as_ref().ok_or_else(null)?;
        settings::check_for_topic(call.services.version, &entry.name, value)?;
        overrides.insert(entry.name.to_string(), value.to_string());
    }
    let mut created = Created {
        id: None,
        partitions: replicas.len() as i32,
        replication_factor: replicas.values().next().map_or(0, |brokers| brokers.len() as i16),
        settings: BrokerLayers::read(call, &session).await?.describe_topic(&overrides),
        topic,
    };
    if !validate_only {
        created.id =
            topics::create(&session, call.services.version, &created.topic, replicas, overrides).await?;
        let Created { topic, partitions, .. } = &created;
        tracing::info!(
            "created topic {topic} with {partitions} partitions, at the request of {}",
            call.peer.address
        );
    }
    Ok(created)
}

fn assignment(call: &Call<'_, AdminServices>, asked: &CreatableTopic) -> Outcome<Replicas> {
    let Some(first) = asked.assignments.first() else {
        let defaults = &call.services.config.topics;
        let partitions = if asked.num_partitions == -1 { defaults.partitions } else { asked.num_partitions };
        check_partition_count(partitions)?;
        let factor = match asked.replication_factor {
            -1 => defaults.replication_factor,
            factor @ 1.. => factor,
            _ => {
                return Err(refusal(
                    ResponseError::InvalidReplicationFactor,
                    "the replication factor must be at least 1",
                ));
            }
        };
        return Ok(
            topics::place(&call.services.metadata.view(), partitions, factor).map_err(CreateError::from)?
        );
    };
    if (asked.num_partitions, asked.replication_factor) != (-1, -1) {
        let why = "give either an assignment, or a number of partitions and a replication factor";
        return Err(refusal(ResponseError::InvalidRequest, why));
    }
    let lists = asked
        .assignments
        .iter()
        .map(|a| Ok((a.partition_index, replica_list(&a.broker_ids, first.broker_ids.len())?)));
    let replicas = lists.collect::<Outcome<Replicas>>()?;
    if !replicas.keys().copied().eq((0..).take(asked.assignments.len())) {
        return Err(refusal(
            ResponseError::InvalidReplicaAssignment,
            "partitions must be numbered 0, 1, 2 and so on",
        ));
    }
    Ok(replicas)
}
