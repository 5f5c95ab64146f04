//! Kafka's protocol as the server's [`Handler`]: reads each request's header, and passes it on.

use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use bytes::{Buf, Bytes};
use futures::FutureExt;
use futures::future::BoxFuture;
use kafka_protocol::messages::{ApiKey, RequestHeader};
use ottla_server::traffic::Traffic;
use ottla_server::{Closed, Conversation, Handler, LoginStream, Pending, Reply, Service};
use ottla_wire::guard;
use tokio::io::AsyncRead;

use super::call::{Call, ConnectionState, Hangup, Peer};
use super::table::{self, Families};
use super::{login, produce};
use crate::config::SaslSettings;
use crate::quota::Quotas;
use crate::security::Authorizer;

/// Records stay as they came, but any other request takes about this many times its size once it is decoded.
const DECODED_GROWTH: usize = 32;
/// For ZooKeeper, other brokers, checkpoints and the cleaner.
const OTHER_FILES: usize = 64;
/// Its active segment, and an older one that is being read.
const FILES_PER_REPLICA: usize = 2;

pub struct Api {
    pub families: Families,
    /// `None` if every client may do everything.
    pub authorizer: Option<Arc<Authorizer>>,
    pub traffic: Arc<Traffic>,
    pub quotas: Arc<Quotas>,
}

impl Api {
    fn parse<'a>(&'a self, peer: &'a Peer, mut frame: Bytes) -> Result<Call<'a>, Hangup> {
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
        let call = Call {
            services: &(),
            authorizer: self.authorizer.as_deref(),
            traffic: &self.traffic,
            peer,
            key,
            version,
            client_id: client_id.unwrap_or_default(),
            correlation_id,
            body: frame,
            account: None,
        };
        self.traffic.count(key, version, &call.client_id, peer.address.ip(), &peer.state.noted);
        Ok(call)
    }
}

impl Service for Api {
    type State = ConnectionState;

    fn memory_factor(frame: &[u8]) -> usize {
        if Self::is_pipelined(frame) { 1 } else { DECODED_GROWTH }
    }

    async fn log_in(
        &self,
        peer: &Peer,
        settings: &SaslSettings,
        stream: LoginStream<'_>,
    ) -> Result<String, Closed> {
        let users = &self.families.security.users;
        let (user, lease) = login::log_in(stream, settings, users, |frame| self.parse(peer, frame)).await?;
        if let Some(lease) = lease {
            peer.state.lease.get_or_init(|| lease.into());
        }
        Ok(user)
    }

    fn converse(
        self: &Arc<Self>,
        conversation: Conversation<'_, ConnectionState, impl AsyncRead + Unpin + Send>,
    ) -> impl Future<Output = Result<(), Closed>> + Send {
        ottla_server::pipeline(conversation, self)
    }

    fn count_refusal(&self, at_login: bool) -> bool {
        self.traffic.refused_connection(at_login)
    }

    fn files_needed(&self) -> usize {
        OTHER_FILES + FILES_PER_REPLICA * self.families.records.replicas.count()
    }
}

impl Handler for Api {
    /// A Produce need not wait for the replicas of the one before it.
    fn is_pipelined(frame: &[u8]) -> bool {
        frame.starts_with(&(ApiKey::Produce as i16).to_be_bytes())
    }

    async fn start(
        self: &Arc<Self>,
        peer: &Peer,
        frame: Bytes,
        arrived: Instant,
    ) -> Result<Option<Pending>, Closed> {
        let size = frame.len();
        peer.state.lease.get().map(|lease| lease.admit(ApiKey::Produce)).transpose()?;
        let call = self.parse(peer, frame)?.metered(&self.quotas).served_from(&self.families.records);
        let line = call.log_line();
        let appending = pin!(produce::append(&call, size));
        let Some(committing) = peer.state.metering.timed(call.account.clone(), appending).await? else {
            line.inspect(|line| line.write(arrived));
            return Ok(None);
        };
        let this = self.clone();
        let reply = async move {
            let response = committing.await?;
            this.traffic.answered(ApiKey::Produce, arrived.elapsed());
            line.inspect(|line| line.write(arrived));
            Ok(response.into())
        };
        Ok(Some(reply.boxed()))
    }

    async fn answer(&self, peer: &Peer, frame: Bytes, arrived: Instant) -> Result<Reply, Closed> {
        let call = self.parse(peer, frame)?;
        if let Some(lease) = peer.state.lease.get() {
            lease.admit(call.key)?;
            if let Some(reply) = lease.serve(&call, &self.families.security.users).await? {
                return Ok(reply.into());
            }
        }
        let call = call.metered(&self.quotas);
        let (key, line, account) = (call.key, call.log_line(), call.account.clone());
        let reply = peer.state.metering.timed(account, pin!(table::dispatch(&self.families, call))).await?;
        self.traffic.answered(key, arrived.elapsed());
        line.inspect(|line| line.write(arrived));
        Ok(reply)
    }

    fn mute(&self, peer: &Peer) -> Option<BoxFuture<'static, ()>> {
        peer.state.metering.mute(&self.quotas)
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::tcp::ReadHalf;

    use super::*;

    /// A future is as large as its largest step, in an idle connection too. Box a step that outgrows this.
    #[test]
    fn a_connections_pipeline_is_small() {
        fn size_of_result<A, F>(_: impl Fn(A, &'static Arc<Api>) -> F) -> usize {
            size_of::<F>()
        }
        let size = size_of_result(|plain: Conversation<'_, _, ReadHalf<'_>>, api| api.converse(plain));
        assert!(size <= 2560, "it takes {size} bytes");
    }
}
