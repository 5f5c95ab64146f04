//! DeleteTopics, v0 to v6. For the controller.
//!
//! From v6 a topic is named by its name or by its id. Below v3 there is no error for "deletion is
//! disabled", and the request counts as invalid.

use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse};
use ottla_wire::ids::Topic;
use ottla_zk_schema::session::{Error, Mode, Session};
use ottla_zk_schema::{admin, topics};
use tokio::time::Instant;

use super::topics::{await_shown, check_controller};
use crate::api::Call;
use crate::api::access::Operation;
use crate::api::call::deadline;
use crate::api::outcome::{Access, Outcome, code_and_message, distinct, refusal};
use crate::api::services::AdminServices;

pub const VERSIONS: RangeInclusive<i16> = 0..=6;

/// The answer waits this long for the znodes to go, so that a client can use the name again at once.
/// It cannot wait for ever: a replica that is down holds them until it is back.
const CLEAN_UP_PATIENCE: Duration = Duration::from_secs(3);

pub async fn handle(call: &Call<'_, AdminServices>, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let deadline = deadline(request.timeout_ms);
    let by_name =
        request.topic_names.into_iter().map(|name| DeleteTopicState::default().with_name(Some(name)));
    let asked: Vec<_> = request.topics.into_iter().chain(by_name).collect();
    let mut access = Access::new(&call.services.znodes);
    let (mut results, mut outcomes) = (Vec::new(), Vec::new());
    for (asked, _) in distinct(&asked, |topic| (topic.name.clone(), topic.topic_id)) {
        let topic = find(call, asked);
        let name = topic.as_ref().ok().map(Topic::to_wire).or(asked.name.clone());
        results.push(DeletableTopicResult::default().with_name(name).with_topic_id(asked.topic_id));
        outcomes.push(match topic {
            Ok(topic) => access.with(|session| mark(call, session, topic)).await,
            Err(refusal) => Err(refusal),
        });
    }
    await_shown(call, request.timeout_ms, &mut outcomes, |view, topic| !view.topics.contains_key(topic))
        .await;
    let names_are_free = async {
        for topic in outcomes.iter().flatten() {
            access.with(|session| unmarked(session, topic)).await?;
        }
        Outcome::Ok(())
    };
    // However this ends, the topics are gone for clients, and their deletion will be finished.
    let _ = tokio::time::timeout_at(deadline.min(Instant::now() + CLEAN_UP_PATIENCE), names_are_free).await;
    for (result, outcome) in results.iter_mut().zip(&outcomes) {
        (result.error_code, result.error_message) = code_and_message(outcome);
    }
    DeleteTopicsResponse::default().with_responses(results)
}

fn find(call: &Call<'_, AdminServices>, asked: &DeleteTopicState) -> Outcome<Topic> {
    check_controller(&call.services.controller)?;
    if !call.services.config.controller.delete_topics {
        let code = if call.version < 3 {
            ResponseError::InvalidRequest
        } else {
            ResponseError::TopicDeletionDisabled
        };
        return Err(refusal(code, "delete.topic.enable is false"));
    }
    let topic: Outcome<Topic> = match (&asked.name, asked.topic_id.is_nil()) {
        (Some(name), true) => Topic::new(name).map_err(|_| ResponseError::UnknownTopicOrPartition.into()),
        (None, false) => {
            let name = call.services.metadata.view().names.get(&asked.topic_id).cloned();
            name.ok_or(ResponseError::UnknownTopicId.into())
        }
        _ => Err(refusal(ResponseError::InvalidRequest, "give either a topic's name or its id")),
    };
    topic.and_then(|topic| Ok(call.on_topic(Operation::Delete, topic.as_str()).map(|()| topic)?))
}

async fn mark(call: &Call<'_, AdminServices>, session: Session, topic: Topic) -> Outcome<Topic> {
    session.stat(&topics::assignment(&topic)).await?.ok_or(ResponseError::UnknownTopicOrPartition)?;
    match session.create(&admin::delete_topic(&topic), &[], Mode::Persistent).await {
        Ok(_) => tracing::info!("deleting topic {topic}, at the request of {}", call.peer.address),
        Err(Error::Exists(_)) => {}
        Err(error) => return Err(error.into()),
    }
    Ok(topic)
}

async fn unmarked(session: Session, topic: &Topic) -> Outcome<()> {
    while let (Some(_), changed) = session.watch_stat(&admin::delete_topic(topic)).await? {
        changed.await;
    }
    Ok(())
}
