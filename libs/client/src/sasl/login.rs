//! How a login's tokens travel, on a new connection and when the broker wants it repeated.

use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_protocol::messages::{
    ApiVersionsRequest, ResponseHeader, SaslAuthenticateRequest, SaslHandshakeRequest,
};
use kafka_protocol::protocol::{HeaderVersion, Request, StrBytes};
use ottla_wire::frame::{self, FrameError};
use ottla_wire::guard;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};

use super::{Mechanism, Next, Sasl, SaslError};
use crate::ClientError;

/// Nothing in a login is large, and the peer is not known to be a broker yet.
const MAX_RESPONSE_BYTES: usize = 64 << 10;
/// No mechanism needs more, so a broker cannot keep a login going.
const MAX_TOKENS: usize = 4;
/// The first SaslAuthenticate whose answer says how long the login lasts.
const WITH_LIFETIME: i16 = 1;
/// After this share of that time, as in Java. By then a token has been replaced.
const RENEWED_AT: f64 = 0.85;
/// Kafka refuses a login that follows the last one sooner.
const LEAST_PAUSE: Duration = Duration::from_millis(1050);

/// Sends a frame whose correlation id is 0, and gives the answer without its length.
pub trait Transport: Send {
    fn exchange(&mut self, frame: Bytes) -> impl Future<Output = Result<Bytes, ClientError>> + Send;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Opening {
    Handshake,
    /// Kafka 0.9 takes the first frame for a Kerberos token.
    Token,
}

/// A login that runs out.
pub struct Renewal {
    sasl: Sasl,
    host: String,
    client_id: StrBytes,
    due: Instant,
}

impl Renewal {
    pub fn is_due(&self) -> bool {
        self.due <= Instant::now()
    }

    /// Logs in again. No other request may be sent meanwhile.
    pub async fn run(self, transport: &mut impl Transport) -> Result<Option<Self>, ClientError> {
        let Self { sasl, host, client_id, .. } = &self;
        let mut login = Login { sasl, host, client_id, transport, version: Some(WITH_LIFETIME), due: None };
        login.authenticate(Opening::Handshake).await?;
        Ok(login.due.map(|due| Self { due, ..self }))
    }
}

impl Sasl {
    /// With Kerberos, [`ClientError::NoHandshake`] says to try again with [`Opening::Token`].
    pub(crate) async fn log_in(
        &self,
        stream: &mut (impl AsyncRead + AsyncWrite + Unpin + Send),
        (host, client_id): (&str, &str),
        opening: Opening,
    ) -> Result<Option<Renewal>, ClientError> {
        let (client_id, transport) = (&StrBytes::from_string(client_id.into()), &mut Direct(stream));
        let mut login = Login { sasl: self, host, client_id, transport, version: None, due: None };
        if opening == Opening::Handshake {
            let served =
                login.call(&ApiVersionsRequest::default(), 0).await.map_err(|error| match error {
                    ClientError::Closed if self.mechanism == Mechanism::Gssapi => ClientError::NoHandshake,
                    other => other,
                })?;
            let found = served.api_keys.iter().find(|api| api.api_key == SaslAuthenticateRequest::KEY);
            login.version = found.map(|api| api.max_version.clamp(0, WITH_LIFETIME));
        }
        if let Some(unanswered) = login.authenticate(opening).await? {
            login.transport.send(&bare(&unanswered)).await?;
        }
        Ok(login.due.map(|due| Renewal {
            sasl: self.clone(),
            host: host.into(),
            client_id: client_id.clone(),
            due,
        }))
    }
}

struct Login<'a, T> {
    sasl: &'a Sasl,
    host: &'a str,
    client_id: &'a StrBytes,
    transport: &'a mut T,
    /// Of SaslAuthenticate. Before Kafka 1.0 tokens travel as bare frames, and a refusal is a closed connection.
    version: Option<i16>,
    due: Option<Instant>,
}

impl<T: Transport> Login<'_, T> {
    /// Gives a bare token that is still to be sent.
    async fn authenticate(&mut self, opening: Opening) -> Result<Option<Vec<u8>>, ClientError> {
        // Before the handshake, so that a broker does not wait while the KDC does.
        let (mut steps, mut token) = self.sasl.begin(self.host).await?;
        if opening == Opening::Handshake {
            let wanted = self.sasl.mechanism.name();
            let handshake = SaslHandshakeRequest::default().with_mechanism(wanted.into());
            let answer = self.call(&handshake, self.version.map_or(0, |_| 1)).await?;
            if answer.error_code != 0 {
                let offered = answer.mechanisms.iter().map(StrBytes::to_string).collect();
                return Err(SaslError::Mechanism { wanted, offered }.into());
            }
        }
        for _ in 0..MAX_TOKENS {
            token = match steps.next(&self.token(token).await?)? {
                Next::Token(token) => token,
                Next::Last(token) if self.version.is_none() => return Ok(Some(token)),
                Next::Last(token) => return self.token(token).await.map(|_| None),
                Next::Done => return Ok(None),
            };
        }
        Err(self.sasl.refusal().into())
    }

    async fn token(&mut self, token: Vec<u8>) -> Result<Bytes, ClientError> {
        let Some(version) = self.version else {
            return self.transport.exchange(bare(&token)).await.map_err(|_| self.sasl.refusal().into());
        };
        let answer =
            self.call(&SaslAuthenticateRequest::default().with_auth_bytes(token.into()), version).await?;
        if answer.error_code != 0 {
            return Err(self.sasl.refusal().into());
        }
        let lifetime = u64::try_from(answer.session_lifetime_ms).ok().filter(|millis| *millis > 0);
        let pause = lifetime.map(|millis| Duration::from_millis(millis).mul_f64(RENEWED_AT).max(LEAST_PAUSE));
        self.due = pause.and_then(|pause| Instant::now().checked_add(pause));
        Ok(answer.auth_bytes)
    }

    async fn call<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Response, ClientError> {
        let frame = frame::encode_request(request, version, 0, self.client_id)?;
        let mut body = self.transport.exchange(frame).await?;
        guard::decode::<ResponseHeader>(&mut body, R::Response::header_version(version))?;
        Ok(guard::decode(&mut body, version)?)
    }
}

fn bare(token: &[u8]) -> Bytes {
    [&u32::try_from(token.len()).unwrap_or(u32::MAX).to_be_bytes(), token].concat().into()
}

/// A stream that nothing else uses yet.
struct Direct<'a, S>(&'a mut S);

impl<S: AsyncWrite + Unpin> Direct<'_, S> {
    async fn send(&mut self, frame: &[u8]) -> Result<(), FrameError> {
        self.0.write_all(frame).await?;
        Ok(self.0.flush().await?)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Transport for Direct<'_, S> {
    async fn exchange(&mut self, frame: Bytes) -> Result<Bytes, ClientError> {
        self.send(&frame).await?;
        let length = match frame::read_length(self.0, MAX_RESPONSE_BYTES).await {
            // A reset, or TLS with no goodbye.
            Ok(None) | Err(FrameError::Io(_)) => return Err(ClientError::Closed),
            length => length?.unwrap_or_default(),
        };
        Ok(frame::read_body(self.0, length).await.map_err(FrameError::from)?)
    }
}
