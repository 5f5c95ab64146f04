//! One connection: requests in, answers out, in the same order.
//!
//! A Produce starts as soon as the Produce before it is appended, without waiting for its replicas.
//! Any other request waits for all earlier ones, so a client never sees that they overlapped.

use std::collections::VecDeque;
use std::io;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::future::{BoxFuture, OptionFuture};
use kafka_protocol::messages::ApiKey;
use ottla_wire::frame::{self, FrameError};
use tokio::io::{AsyncRead, BufReader};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::outbox::Outbox;
use crate::api::{Call, Hangup, Peer, Reply, Services};
use crate::config::NetworkSettings;

/// Produce requests that may wait for their replicas at once.
const MAX_WAITING: usize = 64;
/// Smaller requests skip the shared budget, so that heartbeats never queue behind large writes.
const SMALL_REQUEST: usize = 64 << 10;
/// A large request holds its share of the budget, so it has this long to arrive, and a second for each MiB.
const LARGE_REQUEST_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
enum Closed {
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Hangup(#[from] Hangup),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("a request of {0} bytes was announced and did not arrive in time")]
    Stalled(usize),
}

pub async fn serve(mut stream: TcpStream, peer: &Peer, services: &Services, memory: &Semaphore) {
    match run(&mut stream, peer, services, memory).await {
        Ok(()) => {}
        // Clients go away all the time.
        Err(Closed::Io(error) | Closed::Frame(FrameError::Io(error))) => {
            tracing::debug!("lost {}: {error}", peer.address)
        }
        Err(cause) => tracing::warn!("closing the connection from {}: {cause}", peer.address),
    }
}

async fn run(
    stream: &mut TcpStream,
    peer: &Peer,
    services: &Services,
    memory: &Semaphore,
) -> Result<(), Closed> {
    stream.set_nodelay(true)?;
    let limits = &services.config.network;
    let (reader, writer) = stream.split();
    let mut outbox = Outbox::new(writer.as_ref(), limits.max_idle);
    // As a stream, a read that loses a `select!` is carried on and not lost.
    let mut frames = pin!(futures::stream::unfold(BufReader::new(reader), |mut reader| async move {
        next_frame(&mut reader, limits, memory).await.transpose().map(|frame| (frame, reader))
    }));
    let mut waiting: VecDeque<BoxFuture<'static, Result<Reply, Hangup>>> = VecDeque::new();
    let ended = loop {
        let has_room = waiting.len() < MAX_WAITING;
        let frame = tokio::select! {
            biased;
            Some(reply) = OptionFuture::from(waiting.front_mut()) => {
                waiting.pop_front();
                outbox.send(reply?).await?;
                continue;
            }
            frame = frames.next(), if has_room => frame,
            // Only when there is nothing else to do, so that answers which are ready share a packet.
            () = std::future::ready(()), if outbox.is_holding() => {
                outbox.flush().await?;
                continue;
            }
        };
        let Some(frame) = frame else { break Ok(()) };
        let parsed = frame.and_then(|(frame, share)| Ok((Call::parse(services, peer, frame)?, share)));
        let (call, _share) = match parsed {
            Ok(parsed) => parsed,
            Err(cause) => break Err(cause),
        };
        if call.key == ApiKey::Produce {
            match call.append().await {
                Ok(reply) => waiting.extend(reply),
                Err(cause) => break Err(cause.into()),
            }
        } else {
            drain(&mut waiting, &mut outbox).await?;
            outbox.send(call.answer().await?).await?;
        }
    };
    // Earlier requests were sound, and their writes are made.
    drain(&mut waiting, &mut outbox).await?;
    ended
}

async fn drain(
    waiting: &mut VecDeque<BoxFuture<'static, Result<Reply, Hangup>>>,
    outbox: &mut Outbox<'_>,
) -> Result<(), Closed> {
    outbox.flush().await?;
    for reply in waiting.drain(..) {
        outbox.send(reply.await?).await?;
        outbox.flush().await?;
    }
    Ok(())
}

/// `None` when the peer has closed the connection, or left it idle for too long.
async fn next_frame<'a>(
    reader: &mut (impl AsyncRead + Unpin),
    limits: &NetworkSettings,
    memory: &'a Semaphore,
) -> Result<Option<(Bytes, Option<SemaphorePermit<'a>>)>, Closed> {
    let length =
        tokio::time::timeout(limits.max_idle, frame::read_length(reader, limits.max_request_bytes)).await;
    let Some(length) = length.unwrap_or(Ok(None))? else { return Ok(None) };
    let (share, patience) = if length <= SMALL_REQUEST {
        (None, limits.max_idle)
    } else {
        (
            memory.acquire_many(length as u32).await.ok(),
            LARGE_REQUEST_PATIENCE + Duration::from_secs(length as u64 >> 20),
        )
    };
    let body = tokio::time::timeout(patience, frame::read_body(reader, length)).await;
    Ok(Some((body.map_err(|_| Closed::Stalled(length))??, share)))
}
