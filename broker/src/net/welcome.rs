//! From an accepted socket to a known client: TLS and SASL, as its listener has them.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use ottla_wire::frame::FrameError;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use tokio_rustls::TlsAcceptor;

use super::inbox::{Budget, Inbox};
use super::outbox::{Outbox, Sink};
use super::{Closed, connection, login};
use crate::api::{Peer, Services};
use crate::config::{Listener, TlsSettings};
use crate::security::principal_of_certificate;

/// For the TLS handshake and the login together, so that strangers cannot hold connections.
const PATIENCE: Duration = Duration::from_secs(30);

struct Arrival<'a> {
    peer: Peer,
    listener: &'a Listener,
    services: &'a Services,
    budget: &'a Budget,
    deadline: Instant,
}

pub async fn serve(
    stream: TcpStream,
    address: SocketAddr,
    listener: &Listener,
    services: &Services,
    budget: &Budget,
) {
    let peer = Peer::new(address, &listener.name);
    let arrival = Arrival { peer, listener, services, budget, deadline: Instant::now() + PATIENCE };
    let served = match (stream.set_nodelay(true), &listener.tls) {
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
            if services.traffic.refused_connection(matches!(cause, Closed::Login(_))) {
                tracing::warn!("closing the connection from {address}: {cause}");
            }
        }
    }
}

impl Arrival<'_> {
    async fn in_plain(mut self, mut stream: TcpStream) -> Result<(), Closed> {
        self.log_in(&mut stream).await?;
        let (reader, writer) = stream.split();
        self.converse(reader, Sink::Plain(writer.as_ref())).await
    }

    async fn over_tls(mut self, stream: TcpStream, tls: &TlsSettings) -> Result<(), Closed> {
        let accepted = timeout_at(self.deadline, TlsAcceptor::from(tls.server.clone()).accept(stream)).await;
        let mut stream = accepted.map_err(|_| too_slow())?.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidData => Closed::Login(format!("the TLS handshake failed: {error}")),
            _ => error.into(),
        })?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        if let Some(certificate) = certificate.filter(|_| self.listener.sasl.is_none()) {
            self.peer.principal =
                principal_of_certificate(certificate, &tls.name_rules).map_err(Closed::Login)?;
        }
        self.log_in(&mut stream).await?;
        let (reader, mut writer) = tokio::io::split(stream);
        self.converse(reader, Sink::Encrypted(&mut writer)).await
    }

    async fn log_in(&mut self, stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> Result<(), Closed> {
        if let Some(sasl) = &self.listener.sasl {
            let login = Box::pin(login::log_in(stream, sasl, &self.peer, self.services));
            let user = timeout_at(self.deadline, login).await.map_err(|_| too_slow())??;
            self.peer.principal = format!("User:{user}");
        }
        Ok(())
    }

    async fn converse(&self, reader: impl AsyncRead + Unpin, sink: Sink<'_>) -> Result<(), Closed> {
        let limits = &self.services.config.network;
        let (inbox, outbox) = (Inbox::new(reader, limits, self.budget), Outbox::new(sink, limits.max_idle));
        connection::run(inbox, outbox, &self.peer, self.services).await
    }
}

fn too_slow() -> Closed {
    Closed::Login(format!("it did not finish its handshake and login within {PATIENCE:?}"))
}
