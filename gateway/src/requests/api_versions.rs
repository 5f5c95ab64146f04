//! ApiVersions: Kafka's own answer, with the dropped versions added and those that are unknown here taken out.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse};
use ottla_server::Closed;
use ottla_wire::{frame, guard};

use super::{floor, is_known, newest};
use crate::link::{Call, Fault, Link, Reply};
use crate::shared::Shared;

const KEY: i16 = ApiKey::ApiVersions as i16;
/// The library's last. The answer to v5 has the same fields.
const LAST_LAYOUT: i16 = 4;

pub async fn translate(
    link: &mut Link<'_>,
    call: &Call,
    frame: &Bytes,
    shared: &Shared,
) -> Result<Reply, Closed> {
    let too_new = ResponseError::UnsupportedVersion.code();
    let mut answer = if is_known(KEY, call.version) {
        let (frame, _share) = link.pass(call, frame).await?.await?;
        // A refusal of the version has the layout of v0. Every version has the oldest header.
        let mut body = frame.slice(4..);
        let layout = if body.starts_with(&too_new.to_be_bytes()) { 0 } else { call.version.min(LAST_LAYOUT) };
        guard::decode(&mut body, layout).map_err(Fault::Answer)?
    } else {
        let own = ApiVersion::default().with_api_key(KEY).with_max_version(i16::MAX);
        ApiVersionsResponse::default().with_error_code(too_new).with_api_keys(vec![own])
    };
    answer.api_keys.retain_mut(|served| {
        match ApiKey::try_from(served.api_key) {
            Ok(ApiKey::OffsetCommit | ApiKey::OffsetFetch) if shared.znode_offsets.is_none() => {
                served.min_version = 1
            }
            Ok(key) if floor(key) > 0 => served.min_version = 0,
            _ => {}
        }
        served.max_version = served.max_version.min(newest(served.api_key).unwrap_or(-1));
        served.min_version <= served.max_version
    });
    let layout = if answer.error_code == too_new { 0 } else { call.version.min(LAST_LAYOUT) };
    Ok(vec![frame::encode_response(&answer, layout, call.correlation_id).map_err(Fault::from)?])
}
