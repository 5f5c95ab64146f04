//! FindCoordinator, v0 to v6.
//!
//! v0 is 0.8's ConsumerMetadata. From v1 it may ask about a transaction, and from v4 about many keys.
//! The first one of each kind creates its coordinator's topic.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{FindCoordinatorRequest, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;
use ottla_wire::ids::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC, Topic};
use ottla_zk_schema::acls::Kind;

use crate::api::Call;
use crate::api::access::Operation;
use crate::api::services::GroupServices;

pub const VERSIONS: RangeInclusive<i16> = 0..=6;

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;
const SHARE: i8 = 2;
const NO_TRANSACTIONS: &str = "transactions need inter.broker.protocol.version 0.11 or later";

pub async fn handle(
    call: &Call<'_, GroupServices>,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let keys = if call.version < 4 { std::slice::from_ref(&request.key) } else { &request.coordinator_keys };
    let wanted = match request.key_type {
        GROUP => Some((Kind::Group, Topic::offsets())),
        TRANSACTION => Some((Kind::TransactionalId, Topic::transactions())),
        _ => None,
    };
    if let Some((kind, topic)) = wanted
        && call.services.auto_create.can_have(&topic)
        && keys.iter().any(|key| call.allows(Operation::Describe, kind, key))
    {
        call.services.auto_create.ensure_internal(&topic, call.peer.address).await;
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
        GROUP => {
            leader(call, OFFSETS_TOPIC, call.services.groups.partition_of(key).await).unwrap_or_else(|| {
                refusal(
                    ResponseError::CoordinatorNotAvailable,
                    "the group's partition of the offsets topic has no leader yet",
                )
            })
        }
        TRANSACTION if let Err(error) = call.on_transaction(Operation::Describe, key) => {
            refusal(error, "no ACL allows this transactional id")
        }
        TRANSACTION if call.services.auto_create.can_have(&Topic::transactions()) => {
            let found = leader(call, TRANSACTIONS_TOPIC, call.services.transactions.partition_of(key).await);
            found.unwrap_or_else(|| {
                refusal(
                    ResponseError::CoordinatorNotAvailable,
                    "the id's partition of __transaction_state has no leader yet",
                )
            })
        }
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

fn leader(call: &Call<'_, GroupServices>, topic: &str, partition: Option<i32>) -> Option<Coordinator> {
    let view = call.services.metadata.view();
    let leader = view.partition(topic, partition?)?.leader?;
    let endpoint = view.brokers.get(&leader)?.endpoint(&call.peer.listener)?;
    let found = Coordinator::default().with_node_id(leader.0.into()).with_error_message(None);
    Some(found.with_host(endpoint.host.clone().into()).with_port(endpoint.port.into()))
}
