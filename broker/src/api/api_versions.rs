//! ApiVersions, v0 to v4.
//!
//! A version that is too new is answered in the layout of v0, with error 35 and the versions that
//! this request has, so that the client can try again.

use std::ops::RangeInclusive;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};
use ottla_wire::frame;

use super::call::{Call, Hangup};

pub const VERSIONS: RangeInclusive<i16> = 0..=4;

pub fn handle(
    call: &Call,
    served: &[(ApiKey, RangeInclusive<i16>)],
    throttle_ms: i32,
) -> Result<Bytes, Hangup> {
    let entry = |(key, versions): &(ApiKey, RangeInclusive<i16>)| {
        ApiVersion::default()
            .with_api_key(*key as i16)
            .with_min_version(*versions.start())
            .with_max_version(*versions.end())
    };
    if !VERSIONS.contains(&call.version) {
        let refusal = ApiVersionsResponse::default()
            .with_error_code(ResponseError::UnsupportedVersion.code())
            .with_api_keys(vec![entry(&(ApiKey::ApiVersions, VERSIONS))]);
        return Ok(frame::encode_response(&refusal, 0, call.correlation_id)?);
    }
    call.decode::<ApiVersionsRequest>()?;
    let mut entries: Vec<ApiVersion> = served.iter().map(entry).collect();
    entries.sort_by_key(|entry| entry.api_key);
    call.reply(&ApiVersionsResponse::default().with_api_keys(entries).with_throttle_time_ms(throttle_ms))
}
