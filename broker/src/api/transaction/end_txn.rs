//! EndTxn, v0 to v4. It is answered once the outcome is replicated, and the markers follow.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{EndTxnRequest, EndTxnResponse};

use super::producer;
use crate::api::Call;
use crate::api::access::Operation;
use crate::api::call::code;
use crate::api::services::TransactionServices;
use crate::transaction::machine::Request;

pub const VERSIONS: RangeInclusive<i16> = 0..=4;

pub async fn handle(call: &Call<'_, TransactionServices>, request: EndTxnRequest) -> EndTxnResponse {
    let producer = producer(request.producer_id, request.producer_epoch);
    let ended = async {
        call.on_transaction(Operation::Write, &request.transactional_id)?;
        call.ask_coordinator(
            &request.transactional_id,
            Request::End { producer, commit: request.committed },
            2,
        )
        .await
    };
    EndTxnResponse::default().with_error_code(code(&ended.await))
}
