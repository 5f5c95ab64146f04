//! What the server asks of whoever gives its frames their meaning.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures::future::BoxFuture;
use ottla_wire::frame::{self, FrameError};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use crate::config::SaslSettings;
use crate::inbox::Inbox;
use crate::outbox::Outbox;
use crate::reply::Reply;

/// Active Directory's tickets list a user's groups, and it keeps them under 64 KiB.
const MAX_LOGIN_FRAME_BYTES: usize = 80 << 10;

/// The reply to a request that has been started.
pub type Pending = BoxFuture<'static, Result<Reply, Closed>>;

pub trait Service: Send + Sync + 'static {
    /// What it keeps for each connection.
    type State: Default + Send + Sync;

    /// How many times its own size the request that begins with these bytes takes while it is served.
    fn memory_factor(frame: &[u8]) -> usize;

    /// Carries out SASL on a new connection to a port that has it, and gives the user's name.
    fn log_in(
        &self,
        _: &Peer<Self::State>,
        _: &SaslSettings,
        _: LoginStream<'_>,
    ) -> impl Future<Output = Result<String, Closed>> + Send {
        async { Err(Closed::Login("this server checks no passwords".into())) }
    }

    /// Serves a connection to its end.
    fn converse(
        self: &Arc<Self>,
        conversation: Conversation<'_, Self::State, impl AsyncRead + Unpin + Send>,
    ) -> impl Future<Output = Result<(), Closed>> + Send;

    /// Counts a connection that was refused or closed for a fault, and says whether that may be logged.
    fn count_refusal(&self, at_login: bool) -> bool;

    /// How many files it may need open at once. Connections leave that many descriptors free.
    fn files_needed(&self) -> usize;
}

/// A service that answers requests itself, in a [`crate::pipeline`].
pub trait Handler: Service {
    /// Whether the request that begins with these bytes is for [`Self::start`], and not [`Self::answer`].
    fn is_pipelined(frame: &[u8]) -> bool;

    /// Does the part of a request that the next one must wait for. `None` if there is to be no reply.
    fn start(
        self: &Arc<Self>,
        peer: &Peer<Self::State>,
        frame: Bytes,
        arrived: Instant,
    ) -> impl Future<Output = Result<Option<Pending>, Closed>> + Send;

    /// Serves a request, once all earlier ones of its connection are answered.
    fn answer(
        &self,
        peer: &Peer<Self::State>,
        frame: Bytes,
        arrived: Instant,
    ) -> impl Future<Output = Result<Reply, Closed>> + Send;

    /// Asked after each request: how long the connection is not to be read from. Replies still go out.
    fn mute(&self, _peer: &Peer<Self::State>) -> Option<BoxFuture<'static, ()>> {
        None
    }
}

/// A connection, after its handshake and login.
pub struct Conversation<'a, S, R> {
    pub peer: &'a Peer<S>,
    pub inbox: Inbox<'a, R>,
    pub outbox: Outbox<'a>,
    /// Only to be watched.
    pub socket: &'a TcpStream,
}

/// The other end of a connection.
pub struct Peer<S> {
    pub address: SocketAddr,
    /// The name of the listener that it came in on.
    pub listener: String,
    /// Such as `User:alice`.
    pub principal: String,
    /// Cancelled if it closes its end during [`Handler::answer`], which should then stop waiting.
    pub hung_up: CancellationToken,
    pub state: S,
}

/// Why a connection ends early.
#[derive(Debug, thiserror::Error)]
pub enum Closed {
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Request(Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("a frame of {0} bytes was announced and did not arrive in time")]
    Stalled(usize),
    #[error("{0}")]
    Login(String),
}

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

/// A connection before its login: small frames, one at a time.
pub struct LoginStream<'a>(pub(super) &'a mut dyn Stream);

impl LoginStream<'_> {
    pub async fn receive(&mut self) -> Result<Bytes, Closed> {
        let length = frame::read_length(&mut self.0, MAX_LOGIN_FRAME_BYTES).await?;
        let length = length.ok_or(Closed::Io(io::ErrorKind::UnexpectedEof.into()))?;
        Ok(frame::read_body(&mut self.0, length).await?)
    }

    pub async fn send(&mut self, frame: Bytes) -> Result<(), Closed> {
        self.0.write_all(&frame).await?;
        Ok(self.0.flush().await?)
    }
}
