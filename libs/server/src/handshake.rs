//! From an accepted socket to a known client: TLS and SASL, as its listener has them.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use ottla_client::Rejection;
use ottla_wire::frame::FrameError;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::config::{NetworkSettings, TlsSettings};
use crate::handler::{Closed, Conversation, LoginStream, Peer, Service, Stream};
use crate::inbox::{Budget, Inbox};
use crate::listener::Port;
use crate::outbox::{Outbox, Sink};
use crate::principal::{ANONYMOUS, principal_of_certificate};

/// For the TLS handshake and the login together, so that strangers cannot hold connections.
const PATIENCE: Duration = Duration::from_secs(30);

/// What the connections of one listener share.
pub struct Shared<H> {
    pub handler: Arc<H>,
    pub listener: Port,
    pub settings: NetworkSettings,
    pub budget: Arc<Budget>,
}

struct Arrival<'a, H: Service> {
    peer: Peer<H::State>,
    shared: &'a Shared<H>,
    deadline: Instant,
}

pub async fn serve<H: Service>(stream: TcpStream, address: SocketAddr, shared: &Shared<H>) {
    let mut arrival = Arrival::new(address, shared);
    let served = match (stream.set_nodelay(true), &shared.listener.tls) {
        (Err(error), _) => Err(error.into()),
        // Boxed, or plain connections would carry its buffers too.
        (_, Some(tls)) => Box::pin(arrival.over_tls(stream, tls)).await,
        (_, None) => arrival.in_plain(stream).await,
    };
    match served {
        Ok(()) => {}
        // Clients go away all the time.
        Err(Closed::Io(error) | Closed::Frame(FrameError::Io(error))) => {
            tracing::debug!("lost {address}: {error}")
        }
        Err(cause) => {
            if shared.handler.count_refusal(matches!(cause, Closed::Login(_))) {
                tracing::warn!("closing the connection from {address}: {cause}");
            }
        }
    }
}

// Methods borrow it, as a future keeps two copies of what it is given by value.
impl<'s, H: Service> Arrival<'s, H> {
    fn new(address: SocketAddr, shared: &'s Shared<H>) -> Self {
        let peer = Peer {
            address,
            listener: shared.listener.name.clone(),
            principal: ANONYMOUS.into(),
            hung_up: CancellationToken::new(),
            state: H::State::default(),
        };
        Self { peer, shared, deadline: Instant::now() + PATIENCE }
    }

    async fn in_plain(&mut self, mut stream: TcpStream) -> Result<(), Closed> {
        self.log_in(&mut stream).await?;
        let (reader, writer) = stream.split();
        self.converse(reader, Sink::Plain(writer.as_ref()), writer.as_ref()).await
    }

    async fn over_tls(&mut self, mut stream: TcpStream, tls: &TlsSettings) -> Result<(), Closed> {
        let (reader, writer) = stream.split();
        let socket = writer.as_ref();
        let accepting = tls.acceptor().accept(tokio::io::join(reader, Writer(socket)));
        let accepted = timeout_at(self.deadline, accepting).await;
        let mut stream = accepted.map_err(|_| too_slow())?.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => {
                Closed::Login(format!("the TLS handshake failed: {}", Rejection(&error)))
            }
            _ => error.into(),
        })?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        if let Some(certificate) = certificate.filter(|_| self.shared.listener.sasl.is_none()) {
            self.peer.principal =
                principal_of_certificate(certificate, &tls.name_rules).map_err(Closed::Login)?;
        }
        self.log_in(&mut stream).await?;
        let (reader, mut writer) = tokio::io::split(stream);
        self.converse(reader, Sink::Encrypted(&mut writer), socket).await
    }

    async fn log_in(&mut self, stream: &mut dyn Stream) -> Result<(), Closed> {
        if let Some(sasl) = &self.shared.listener.sasl {
            let login = Box::pin(self.shared.handler.log_in(&self.peer, sasl, LoginStream(stream)));
            let user = timeout_at(self.deadline, login).await.map_err(|_| too_slow())??;
            self.peer.principal = format!("User:{user}");
        }
        Ok(())
    }

    async fn converse<'a>(
        &'a self,
        reader: impl AsyncRead + Unpin + Send,
        sink: Sink<'a>,
        socket: &'a TcpStream,
    ) -> Result<(), Closed> {
        let Shared { handler, settings, budget, .. } = self.shared;
        let inbox =
            Inbox::new(reader, settings.max_request_bytes, settings.max_idle, budget, H::memory_factor);
        let outbox = Outbox::new(sink, settings.max_idle);
        handler.converse(Conversation { peer: &self.peer, inbox, outbox, socket }).await
    }
}

fn too_slow() -> Closed {
    Closed::Login(format!("it did not finish its handshake and login within {PATIENCE:?}"))
}

/// Lets TLS write through a shared reference, so that the pipeline can watch the socket too.
struct Writer<'a>(&'a TcpStream);

impl AsyncWrite for Writer<'_> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.0.poll_write_ready(context))?;
            match self.0.try_write_vectored(pieces) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                written => return Poll::Ready(written),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(rustix::net::shutdown(self.0, rustix::net::Shutdown::Write)?))
    }
}
