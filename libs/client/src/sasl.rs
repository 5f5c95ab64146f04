//! Logging in to a broker with SASL PLAIN or SCRAM.

use std::fmt;

use bytes::Bytes;
use kafka_protocol::messages::{
    ApiVersionsRequest, ResponseHeader, SaslAuthenticateRequest, SaslHandshakeRequest,
};
use kafka_protocol::protocol::{HeaderVersion, Request, StrBytes};
use ottla_wire::frame::{self, FrameError};
use ottla_wire::guard;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use crate::ClientError;
use crate::scram::{self, Hash};

/// Nothing in a login is large, and the peer is not known to be a broker yet.
const MAX_RESPONSE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
}

impl Mechanism {
    pub const ALL: [Self; 3] = [Self::Plain, Self::ScramSha256, Self::ScramSha512];

    /// `None` for PLAIN.
    pub fn hash(self) -> Option<Hash> {
        match self {
            Self::Plain => None,
            Self::ScramSha256 => Some(Hash::Sha256),
            Self::ScramSha512 => Some(Hash::Sha512),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct Sasl {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: String,
}

impl fmt::Debug for Sasl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sasl").field("mechanism", &self.mechanism).finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SaslError {
    #[error("this listener does not take SASL {wanted}; it offers {offered:?}")]
    Mechanism { wanted: &'static str, offered: Vec<String> },
    #[error("the broker refused the user name or password")]
    Refused,
    #[error("the broker's SCRAM challenge is malformed, or asks for too few or too many iterations")]
    Challenge,
    #[error("the broker could not prove that it knows the password")]
    Impostor,
}

struct Login<'a, S> {
    stream: &'a mut S,
    client_id: StrBytes,
    /// Before Kafka 1.0 tokens travel as bare frames, and a refusal is a closed connection.
    bare_tokens: bool,
}

impl Sasl {
    pub(crate) async fn log_in<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: &mut S,
        client_id: &str,
    ) -> Result<(), ClientError> {
        let mut login =
            Login { stream, client_id: StrBytes::from_string(client_id.into()), bare_tokens: false };
        let versions = login.call(&ApiVersionsRequest::default(), 0).await?;
        login.bare_tokens = !versions.api_keys.iter().any(|api| api.api_key == SaslAuthenticateRequest::KEY);
        let wanted = self.mechanism.name();
        let handshake = SaslHandshakeRequest::default().with_mechanism(wanted.into());
        let answer = login.call(&handshake, if login.bare_tokens { 0 } else { 1 }).await?;
        if answer.error_code != 0 {
            let offered = answer.mechanisms.iter().map(StrBytes::to_string).collect();
            return Err(SaslError::Mechanism { wanted, offered }.into());
        }
        let Some(hash) = self.mechanism.hash() else {
            return login.token(format!("\0{}\0{}", self.user, self.password)).await.map(drop);
        };
        let scram = scram::Client::new(hash, &self.user, uuid::Uuid::new_v4().simple().to_string());
        let challenge = login.token(scram.first_message()).await?;
        let (proof, expected) = scram.prove(&self.password, &challenge).ok_or(SaslError::Challenge)?;
        let verdict = login.token(proof).await?;
        if verdict.split(|byte| *byte == b',').next() != Some(expected.as_bytes()) {
            return Err(SaslError::Impostor.into());
        }
        Ok(())
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Login<'_, S> {
    async fn token(&mut self, token: String) -> Result<Bytes, ClientError> {
        if self.bare_tokens {
            let length = u32::try_from(token.len()).unwrap_or(u32::MAX).to_be_bytes();
            let answer = self.exchange(&[&length, token.as_bytes()].concat()).await;
            return answer.map_err(|_| SaslError::Refused.into());
        }
        let answer = self.call(&SaslAuthenticateRequest::default().with_auth_bytes(token.into()), 0).await?;
        if answer.error_code == 0 { Ok(answer.auth_bytes) } else { Err(SaslError::Refused.into()) }
    }

    async fn call<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Response, ClientError> {
        let mut body = self.exchange(&frame::encode_request(request, version, 0, &self.client_id)?).await?;
        guard::decode::<ResponseHeader>(&mut body, R::Response::header_version(version))?;
        Ok(guard::decode(&mut body, version)?)
    }

    async fn exchange(&mut self, frame: &[u8]) -> Result<Bytes, ClientError> {
        self.stream.write_all(frame).await.map_err(FrameError::from)?;
        self.stream.flush().await.map_err(FrameError::from)?;
        let length = frame::read_length(self.stream, MAX_RESPONSE_BYTES).await?.ok_or(ClientError::Closed)?;
        Ok(frame::read_body(self.stream, length).await.map_err(FrameError::from)?)
    }
}
