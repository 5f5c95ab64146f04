//! CreatePartitions, v0 to v3. For the controller.
//!
//! `count` is the new total. Unlike Kafka we refuse to grow an internal topic: groups are placed by
//! its partition count, so every group would lose its offsets.

use std::ops::{Range, RangeInclusive};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::{CreatePartitionsRequest, CreatePartitionsResponse};
use ottla_wire::ids::{BrokerId, Topic};
use ottla_zk_schema::session::{Error, Session};
use ottla_zk_schema::topics::{Assignment, Replicas};
use ottla_zk_schema::{admin, topics};

use super::topics::{await_shown, check_controller, check_partition_count, has_leaders, replica_list};
use crate::api::Call;
use crate::api::access::Operation;
use crate::api::outcome::{Access, Outcome, code_and_message, distinct, refusal};
use crate::api::services::AdminServices;
use crate::cluster::topics::CreateError;
use crate::cluster::{placement, znodes};

pub const VERSIONS: RangeInclusive<i16> = 0..=3;

pub async fn handle(
    call: &Call<'_, AdminServices>,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let mut access = Access::new(&call.services.znodes);
    let (mut names, mut outcomes) = (Vec::new(), Vec::new());
    for (asked, once) in distinct(&request.topics, |topic| topic.name.clone()) {
        names.push(asked.name.clone());
        let allowed = call.on_topic(Operation::Alter, &asked.name).map_err(Into::into);
        outcomes.push(match allowed.and(check_controller(&call.services.controller)).and(once) {
            Ok(()) => access.with(|session| grow(call, session, asked, request.validate_only)).await,
            Err(refusal) => Err(refusal),
        });
    }
    if !request.validate_only {
        let shown =
            |view: &_, (topic, new): &(Topic, Range<i32>)| has_leaders(view, topic.as_str(), new.clone());
        await_shown(call, request.timeout_ms, &mut outcomes, shown).await;
    }
    let results = names.into_iter().zip(&outcomes).map(|(name, outcome)| {
        let (code, message) = code_and_message(outcome);
        CreatePartitionsTopicResult::default()
            .with_name(name)
            .with_error_code(code)
            .with_error_message(message)
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

/// Gives the numbers of the new partitions.
async fn grow(
    call: &Call<'_, AdminServices>,
    session: Session,
    asked: &CreatePartitionsTopic,
    validate_only: bool,
) -> Outcome<(Topic, Range<i32>)> {
    let unknown =
        || refusal(ResponseError::UnknownTopicOrPartition, format_args!("there is no topic {}", *asked.name));
    let topic = Topic::new(&asked.name).map_err(|_| unknown())?;
    let path = topics::assignment(&topic);
    loop {
        let (mut assignment, stat) =
            znodes::read(&session, &path, Assignment::decode).await?.ok_or_else(unknown)?;
        if session.stat(&admin::delete_topic(&topic)).await?.is_some() {
            return Err(refusal(ResponseError::InvalidTopicException, "the topic is marked for deletion"));
        }
        if assignment.adding.values().chain(assignment.removing.values()).any(|brokers| !brokers.is_empty()) {
            return Err(refusal(
                ResponseError::ReassignmentInProgress,
                "the topic's partitions are being moved",
            ));
        }
        let new =
            assignment.partitions.last_key_value().map_or(0, |(last, _)| last.saturating_add(1))..asked.count;
        if new.is_empty() {
            return Err(refusal(
                ResponseError::InvalidPartitions,
                format_args!("the topic already has {} partitions", new.start),
            ));
        }
        check_partition_count(asked.count)?;
        if topic.is_internal() {
            return Err(refusal(
                ResponseError::InvalidTopicException,
                "more partitions would part every group from its offsets",
            ));
        }
        let first = assignment.partitions.values().next().cloned().unwrap_or_default();
        assignment.partitions.extend(place(call, asked, new.clone(), &first)?);
        if validate_only {
            return Ok((topic, new));
        }
        match session.set(&path, &assignment.encode(call.services.version), Some(stat.version)).await {
            Err(Error::BadVersion(_)) => continue,
            written => written?,
        };
        tracing::info!(
            "topic {topic} now has {} partitions, at the request of {}",
            new.end,
            call.peer.address
        );
        return Ok((topic, new));
    }
}

/// `first` holds the replicas of partition 0, from which the round of leaders goes on.
fn place(
    call: &Call<'_, AdminServices>,
    asked: &CreatePartitionsTopic,
    new: Range<i32>,
    first: &[BrokerId],
) -> Outcome<Replicas> {
    let brokers: Vec<_> = call.services.metadata.view().brokers.values().cloned().collect();
    let Some(lists) = &asked.assignments else {
        let start = brokers.iter().position(|broker| Some(&broker.id) == first.first()).unwrap_or(0);
        return Ok(placement::place(&brokers, new, first.len().max(1), start).map_err(CreateError::from)?);
    };
    let wrong = |why: String| Err(refusal(ResponseError::InvalidReplicaAssignment, why));
    let mut named = lists.iter().flat_map(|list| &list.broker_ids);
    if let Some(id) = named.find(|id| brokers.iter().all(|broker| broker.id.0 != id.0)) {
        return wrong(format!("broker {} is not running", id.0));
    }
    if lists.len() != new.len() {
        return wrong(format!("there are {} assignments for {} new partitions", lists.len(), new.len()));
    }
    new.zip(lists).map(|(number, list)| Ok((number, replica_list(&list.broker_ids, first.len())?))).collect()
}
