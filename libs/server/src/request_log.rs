//! A line for each request that is answered, with nothing of its body, which may be secret.

use std::time::Instant;

use kafka_protocol::messages::ApiKey;
use ottla_operations::logging::REQUESTS;
use tracing::Level;

use crate::Peer;

pub struct RequestLine {
    key: ApiKey,
    version: i16,
    correlation_id: i32,
    client_id: String,
    principal: String,
    listener: String,
    address: String,
    bytes: usize,
}

impl RequestLine {
    /// `None` while the request log is off. `bytes` is the size of the request's body.
    pub fn begin<S>(
        peer: &Peer<S>,
        (key, version): (ApiKey, i16),
        correlation_id: i32,
        client_id: &str,
        bytes: usize,
    ) -> Option<Box<Self>> {
        tracing::enabled!(target: REQUESTS, Level::DEBUG).then(|| {
            Box::new(Self {
                key,
                version,
                correlation_id,
                client_id: client_id.into(),
                principal: peer.principal.clone(),
                listener: peer.listener.clone(),
                address: peer.address.to_string(),
                bytes,
            })
        })
    }

    pub fn write(&self, arrived: Instant) {
        tracing::debug!(
            target: REQUESTS,
            request = ?self.key,
            version = self.version,
            correlation_id = self.correlation_id,
            client_id = self.client_id,
            principal = self.principal,
            listener = self.listener,
            address = self.address,
            bytes = self.bytes,
            micros = arrived.elapsed().as_micros() as u64,
            "served"
        );
    }
}
