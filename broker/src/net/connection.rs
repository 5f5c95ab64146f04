//! One connection: requests in, answers out, in the same order.
//!
//! A Produce starts as soon as the Produce before it is appended, without waiting for its replicas.
//! Any other request waits for all earlier ones, so a client never sees that they overlapped.

use std::collections::VecDeque;
use std::pin::pin;
use std::time::Instant;

use futures::StreamExt;
use futures::future::{BoxFuture, OptionFuture};
use kafka_protocol::messages::ApiKey;
use tokio::io::AsyncRead;

use super::Closed;
use super::inbox::Inbox;
use super::outbox::Outbox;
use crate::api::{Call, Hangup, Peer, Reply, Services};

/// Produce requests that may wait for their replicas at once.
const MAX_WAITING: usize = 64;

/// Each with when it arrived.
type Waiting = VecDeque<(BoxFuture<'static, Result<Reply, Hangup>>, Instant)>;

pub async fn run(
    inbox: Inbox<'_, impl AsyncRead + Unpin>,
    mut outbox: Outbox<'_>,
    peer: &Peer,
    services: &Services,
) -> Result<(), Closed> {
    // As a stream, a read that loses a `select!` is carried on and not lost.
    let mut frames = pin!(futures::stream::unfold(inbox, |mut inbox| async move {
        inbox.next().await.transpose().map(|frame| (frame, inbox))
    }));
    let mut waiting = Waiting::new();
    let ended = loop {
        let has_room = waiting.len() < MAX_WAITING;
        let frame = tokio::select! {
            biased;
            Some(reply) = OptionFuture::from(waiting.front_mut().map(|(reply, _)| reply)) => {
                if let Some((_, arrived)) = waiting.pop_front() {
                    services.traffic.answered(ApiKey::Produce, arrived.elapsed());
                }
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
        let arrived = Instant::now();
        let parsed = frame.and_then(|(frame, share)| Ok((Call::parse(services, peer, frame)?, share)));
        let (call, mut share) = match parsed {
            Ok(parsed) => parsed,
            Err(cause) => break Err(cause),
        };
        let key = call.key;
        if key == ApiKey::Produce {
            match call.append().await {
                Ok(reply) => waiting.extend(reply.map(|reply| (reply, arrived))),
                Err(cause) => break Err(cause.into()),
            }
        } else {
            // A long poll or a join may take minutes, and others must be able to finish meanwhile.
            share.end_overdraft();
            drain(&mut waiting, &mut outbox, services).await?;
            let reply = call.answer().await?;
            services.traffic.answered(key, arrived.elapsed());
            outbox.send(reply).await?;
        }
    };
    // Earlier requests were sound, and their writes are made.
    drain(&mut waiting, &mut outbox, services).await?;
    ended
}

async fn drain(waiting: &mut Waiting, outbox: &mut Outbox<'_>, services: &Services) -> Result<(), Closed> {
    outbox.flush().await?;
    for (reply, arrived) in waiting.drain(..) {
        let reply = reply.await?;
        services.traffic.answered(ApiKey::Produce, arrived.elapsed());
        outbox.send(reply).await?;
        outbox.flush().await?;
    }
    Ok(())
}
