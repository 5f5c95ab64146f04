//! One request on its way from a frame to its handler.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};
use ottla_server::Closed;
use ottla_server::traffic::{Noted, Traffic};
use ottla_wire::frame::{self, EncodeError};
use ottla_wire::guard::{self, DecodeError};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::metering::Metering;
use super::reauthentication::Lease;
use crate::fetch::Session;
use crate::quota::Account;
use crate::security::Authorizer;

pub(super) type Peer = ottla_server::Peer<ConnectionState>;

#[derive(Default)]
pub struct ConnectionState {
    pub(super) fetch_session: Mutex<Option<Box<Session>>>,
    pub(super) noted: Noted,
    pub(super) metering: Metering,
    /// Set if its login runs out.
    pub(super) lease: OnceLock<Box<Lease>>,
}

/// Why a request costs its sender the connection.
#[derive(Debug, thiserror::Error)]
pub(super) enum Hangup {
    #[error("a request is shorter than its header")]
    Short,
    #[error("request {key} v{version} is not one that this broker serves")]
    Unsupported { key: i16, version: i16 },
    #[error(transparent)]
    Damaged(#[from] DecodeError),
    #[error(transparent)]
    Encode(#[from] EncodeError),
    #[error("a write with acks=0 failed, and there is no other way to say so: {0}")]
    UnacknowledgedWrite(ResponseError),
}

impl From<Hangup> for Closed {
    fn from(cause: Hangup) -> Self {
        Self::Request(cause.into())
    }
}

/// `S` is what the request's family is served from.
pub(super) struct Call<'a, S = ()> {
    pub services: &'a S,
    pub authorizer: Option<&'a Authorizer>,
    pub traffic: &'a Traffic,
    pub peer: &'a Peer,
    pub key: ApiKey,
    pub version: i16,
    pub client_id: StrBytes,
    pub correlation_id: i32,
    pub body: Bytes,
    /// `None` for a request that no quota applies to.
    pub account: Option<Arc<Account>>,
}

impl<'a> Call<'a> {
    pub fn served_from<S>(self, services: &'a S) -> Call<'a, S> {
        let Self {
            authorizer, traffic, peer, key, version, client_id, correlation_id, body, account, ..
        } = self;
        Call { services, authorizer, traffic, peer, key, version, client_id, correlation_id, body, account }
    }
}

impl<S> Call<'_, S> {
    /// `None` while the request log is off.
    pub fn log_line(&self) -> Option<Box<ottla_server::RequestLine>> {
        let (request, bytes) = ((self.key, self.version), self.body.len());
        ottla_server::RequestLine::begin(self.peer, request, self.correlation_id, &self.client_id, bytes)
    }

    pub fn decode<R: Decodable>(&self) -> Result<R, Hangup> {
        Ok(guard::decode(&mut self.body.clone(), self.version)?)
    }

    pub fn reply<R: Encodable + HeaderVersion>(&self, response: &R) -> Result<Bytes, Hangup> {
        Ok(frame::encode_response(response, self.version, self.correlation_id)?)
    }
}

/// When a request's own timeout runs out.
/// Kafka waits for its controller whatever the request allows, and some clients allow nothing.
pub(super) fn controller_deadline(timeout_ms: i32) -> Instant {
    const LEAST_MS: i32 = 10_000;
    deadline(timeout_ms.max(LEAST_MS))
}

pub(super) fn deadline(timeout_ms: i32) -> Instant {
    Instant::now() + Duration::from_millis(timeout_ms.try_into().unwrap_or(0))
}

/// 0 for success.
pub(super) fn code<T>(result: &Result<T, ResponseError>) -> i16 {
    result.as_ref().err().map_or(0, ResponseError::code)
}
