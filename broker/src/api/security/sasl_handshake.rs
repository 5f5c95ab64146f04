//! SaslHandshake, v0 and v1.
//!
//! `api::login` and `api::reauthentication` serve it where a login is due. Anywhere else it is out of place.

use std::ops::RangeInclusive;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslHandshakeRequest, SaslHandshakeResponse};

use crate::api::Call;
use crate::api::services::SecurityServices;

pub const VERSIONS: RangeInclusive<i16> = 0..=1;

pub async fn handle(_: &Call<'_, SecurityServices>, _: SaslHandshakeRequest) -> SaslHandshakeResponse {
    SaslHandshakeResponse::default().with_error_code(ResponseError::IllegalSaslState.code())
}
