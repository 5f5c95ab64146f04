//! ListTransactions, v0 and v1. From v1 it may ask only for those that began long ago.

use std::collections::{BTreeSet, HashSet};
use std::ops::RangeInclusive;

use kafka_protocol::messages::list_transactions_response::TransactionState;
use kafka_protocol::messages::{ListTransactionsRequest, ListTransactionsResponse};
use kafka_protocol::protocol::StrBytes;
use ottla_wire::ids::Timestamp;
use ottla_wire::transactions_topic::State;
use ottla_zk_schema::acls::Kind;

use crate::api::Call;
use crate::api::access::Operation;
use crate::api::services::TransactionServices;
use crate::transaction::machine::Listed;

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

/// Kafka passes through these in memory, and nothing here is ever in one.
const UNSTORED_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

pub async fn handle(
    call: &Call<'_, TransactionServices>,
    request: ListTransactionsRequest,
) -> ListTransactionsResponse {
    let (listed, whole) = call.services.coordinator.list(false).await;
    if let Err(error) = whole {
        return ListTransactionsResponse::default().with_error_code(error.code());
    }
    let states: BTreeSet<StrBytes> = request.state_filters.into_iter().collect();
    let producers: HashSet<i64> = request.producer_id_filters.iter().map(|id| id.0).collect();
    let now = Timestamp::now();
    let shown = |it: Listed| {
        let state = StrBytes::from(it.state.to_string());
        let is_wanted = (states.is_empty() || states.contains(&state))
            && (producers.is_empty() || producers.contains(&it.producer.0))
            && (request.duration_filter < 0
                || it.started_at.is_some_and(|at| now.0.saturating_sub(at.0) > request.duration_filter))
            && call.allows(Operation::Describe, Kind::TransactionalId, &it.id);
        let shown =
            TransactionState::default().with_producer_id(it.producer.0.into()).with_transaction_state(state);
        is_wanted.then(|| shown.with_transactional_id(StrBytes::from(it.id).into()))
    };
    let transactions = listed.into_iter().filter_map(shown).collect();
    let is_known =
        |name: &str| UNSTORED_STATES.contains(&name) || State::ALL.iter().any(|it| it.to_string() == name);
    ListTransactionsResponse::default()
        .with_transaction_states(transactions)
        .with_unknown_state_filters(states.into_iter().filter(|name| !is_known(name)).collect())
}
