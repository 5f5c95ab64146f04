//! SaslAuthenticate, v0 to v2.
//!
//! `api::login` and `api::reauthentication` serve it where a login is due. Anywhere else it is out of place.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse};

use crate::api::Call;
use crate::api::services::SecurityServices;

pub const VERSIONS: RangeInclusive<i16> = 0..=2;

pub async fn handle(_: &Call<'_, SecurityServices>, _: SaslAuthenticateRequest) -> SaslAuthenticateResponse {
    SaslAuthenticateResponse::default()
        .with_error_code(ResponseError::IllegalSaslState.code())
        .with_error_message(Some("this listener has no SASL, or the client has already logged in".into()))
}
