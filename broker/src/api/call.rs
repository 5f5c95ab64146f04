//! One request on its way from a frame to its handler.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::future::BoxFuture;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, RequestHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};
use ottla_wire::frame::{self, EncodeError};
use ottla_wire::guard::{self, DecodeError};
use ottla_wire::version::ClusterVersion;
use ottla_zk_schema::session::Zookeeper;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::traffic::{Noted, Traffic};
use super::{ConversionBudget, FetchSession, Reply, SessionBudget, produce, table};
use crate::cluster::{Dialer, LiveSettings, Membership, Metadata, ProducerIds};
use crate::config::Config;
use crate::controller::ControllerHandle;
use crate::group::{Coordinator, ZnodeOffsets};
use crate::log::Storage;
use crate::replica::Replicas;
use crate::security::{ANONYMOUS, Authorizer, Doorman, Users};

/// The parts of the broker that requests are translated for. Nothing below `api` sees this.
pub struct Services {
    pub config: Config,
    pub version: ClusterVersion,
    pub cluster_id: String,
    pub membership: Membership,
    pub metadata: Metadata,
    pub dialer: Dialer,
    pub topic_settings: Arc<LiveSettings>,
    pub zookeeper: Zookeeper,
    pub storage: Arc<Storage>,
    pub replicas: Arc<Replicas>,
    pub groups: Arc<Coordinator>,
    pub znode_offsets: ZnodeOffsets,
    pub controller: ControllerHandle,
    pub producer_ids: ProducerIds,
    pub conversions: ConversionBudget,
    pub fetch_sessions: SessionBudget,
    pub authorizer: Option<Arc<Authorizer>>,
    pub users: Arc<Users>,
    pub doorman: Doorman,
    pub traffic: Traffic,
}

/// The other end of a connection.
pub struct Peer {
    pub address: SocketAddr,
    /// The name of the listener that it came in on.
    pub listener: String,
    /// Such as `User:alice`.
    pub principal: String,
    pub(super) fetch_session: Mutex<Option<FetchSession>>,
    pub(super) noted: Noted,
}

impl Peer {
    pub fn new(address: SocketAddr, listener: &str) -> Self {
        let (fetch_session, noted) = Default::default();
        Self { address, listener: listener.into(), principal: ANONYMOUS.into(), fetch_session, noted }
    }
}

/// Why a request costs its sender the connection.
#[derive(Debug, thiserror::Error)]
pub enum Hangup {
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

pub struct Call<'a> {
    pub services: &'a Services,
    pub peer: &'a Peer,
    pub key: ApiKey,
    pub version: i16,
    pub client_id: StrBytes,
    pub(super) correlation_id: i32,
    pub(super) body: Bytes,
}

impl<'a> Call<'a> {
    pub fn parse(services: &'a Services, peer: &'a Peer, mut frame: Bytes) -> Result<Self, Hangup> {
        let mut fixed = frame.get(..8).ok_or(Hangup::Short)?;
        let (number, version, correlation_id) = (fixed.get_i16(), fixed.get_i16(), fixed.get_i32());
        let served = |key: &ApiKey| *key == ApiKey::ApiVersions || table::serves(*key, version);
        let key = ApiKey::try_from(number)
            .ok()
            .filter(served)
            .ok_or(Hangup::Unsupported { key: number, version })?;
        if !matches!(key, ApiKey::Produce | ApiKey::Fetch) {
            // Parts of it may be kept for long, and would keep the connection's whole buffer with them.
            frame = Bytes::copy_from_slice(&frame);
        }
        let client_id = if key == ApiKey::ControlledShutdown && version == 0 || !table::serves(key, version) {
            // The one request without a client id, or an ApiVersions whose header we cannot know.
            frame.advance(8);
            None
        } else {
            guard::decode::<RequestHeader>(&mut frame, key.request_header_version(version))?.client_id
        };
        let call = Self {
            services,
            peer,
            key,
            version,
            client_id: client_id.unwrap_or_default(),
            correlation_id,
            body: frame,
        };
        services.traffic.count(&call);
        Ok(call)
    }

    /// Serves any request but Produce.
    pub async fn answer(self) -> Result<Reply, Hangup> {
        table::dispatch(&self).await
    }

    /// Appends a Produce request's records, and gives the wait for its reply, if it is to have one.
    pub async fn append(self) -> Result<Option<BoxFuture<'static, Result<Reply, Hangup>>>, Hangup> {
        produce::append(&self).await
    }

    pub fn decode<R: Decodable>(&self) -> Result<R, DecodeError> {
        guard::decode(&mut self.body.clone(), self.version)
    }

    pub fn reply<R: Encodable + HeaderVersion>(&self, response: &R) -> Result<Reply, Hangup> {
        Ok(frame::encode_response(response, self.version, self.correlation_id)?.into())
    }
}

/// When a request's own timeout runs out.
pub(super) fn deadline(timeout_ms: i32) -> Instant {
    Instant::now() + Duration::from_millis(timeout_ms.try_into().unwrap_or(0))
}

/// 0 for success.
pub(super) fn code<T>(result: &Result<T, ResponseError>) -> i16 {
    result.as_ref().err().map_or(0, ResponseError::code)
}
