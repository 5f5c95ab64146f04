//! FindCoordinator, v0 to v6.
//!
//! v0 is 0.8's ConsumerMetadata. From v1 it may ask about a transaction, and from v4 about many keys.
//! The first one creates the offsets topic.

use std::ops::RangeInclusive;
use std::sync::Once;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;
use ottla_wire::ids::{OFFSETS_TOPIC, Topic};
use ottla_zk_schema::acls::Kind;

use crate::api::Call;
use crate::api::access::Operation;
use crate::api::services::GroupServices;
use crate::cluster::topics::CreateError;

pub const VERSIONS: RangeInclusive<i16> = 0..=6;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const SHARE: i8 = 2;
const NO_TRANSACTIONS: &str = "this broker does not support transactions; remove transactional.id";

pub async fn handle(
    call: &Call<'_, GroupServices>,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let keys = if call.version < 4 { std::slice::from_ref(&request.key) } else { &request.coordinator_keys };
    if request.key_type == GROUP && keys.iter().any(|key| call.allows(Operation::Describe, Kind::Group, key))
    {
        create_offsets_topic(call).await;
    }
    if call.version < 4 {
        let Coordinator { error_code, error_message, node_id, host, port, .. } =
            find(call, request.key_type, &request.key).await;
        let response =
            FindCoordinatorResponse::default().with_error_code(error_code).with_error_message(error_message);
        return response.with_node_id(node_id).with_host(host).with_port(port);
    }
    let mut coordinators = Vec::new();
    for key in request.coordinator_keys {
        coordinators.push(find(call, request.key_type, &key).await.with_key(key));
    }
    FindCoordinatorResponse::default().with_coordinators(coordinators)
}

async fn find(call: &Call<'_, GroupServices>, kind: i8, key: &str) -> Coordinator {
    let refusal = |error: ResponseError, message: &'static str| {
        let nobody = Coordinator::default().with_node_id((-1).into()).with_port(-1);
        nobody.with_error_code(error.code()).with_error_message(Some(StrBytes::from_static_str(message)))
    };
    match kind {
        GROUP if let Err(error) = call.on_group(Operation::Describe, key) => {
            refusal(error, "no ACL allows this group")
        }
        GROUP => leader(call, key).await.unwrap_or_else(|| {
            refusal(
                ResponseError::CoordinatorNotAvailable,
                "the group's partition of the offsets topic has no leader yet",
            )
        }),
        // librdkafka, which asks at v2, gives up on this error alone. The Java client would not show our text with it.
        TRANSACTION if call.version <= 2 => {
            refusal(ResponseError::TransactionalIdAuthorizationFailed, NO_TRANSACTIONS)
        }
        TRANSACTION => refusal(ResponseError::UnsupportedVersion, NO_TRANSACTIONS),
        SHARE if call.version >= 6 => {
            refusal(ResponseError::CoordinatorNotAvailable, "this broker has no share groups")
        }
        _ => refusal(ResponseError::InvalidRequest, "there is no such kind of coordinator"),
    }
}

async fn leader(call: &Call<'_, GroupServices>, group: &str) -> Option<Coordinator> {
    let partition = call.services.groups.partition_of(group).await?;
    let view = call.services.metadata.view();
    let leader = view.partition(OFFSETS_TOPIC, partition)?.leader?;
    let endpoint = view.brokers.get(&leader)?.endpoint(&call.peer.listener)?;
    let found = Coordinator::default().with_node_id(leader.0.into()).with_error_message(None);
    Some(found.with_host(endpoint.host.clone().into()).with_port(endpoint.port.into()))
}

async fn create_offsets_topic(call: &Call<'_, GroupServices>) {
    // Clients ask many times a second.
    static TOO_FEW_BROKERS: Once = Once::new();
    let is_missing = {
        let view = call.services.metadata.view();
        view.controller.is_some() && !view.topics.contains_key(OFFSETS_TOPIC)
    };
    if !is_missing {
        return;
    }
    match call.services.auto_create.create(&Topic::offsets(), call.peer.address).await {
        Ok(()) | Err(CreateError::Exists(_)) => {}
        Err(CreateError::Brokers(error)) => TOO_FEW_BROKERS.call_once(|| {
            let wanted = call.services.settings.topic_replication_factor;
            tracing::warn!("groups must wait for more brokers, since offsets.topic.replication.factor is {wanted}: {error}");
        }),
        Err(error) => tracing::warn!("{OFFSETS_TOPIC} cannot be created yet: {error}"),
    }
}
