//! One connection: requests in, answers out, in the same order.
//!
//! A pipelined request starts as soon as the one before it has started, without waiting for its reply.
//! Any other request waits for all earlier ones, so a client never sees that they overlapped.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use futures::future::OptionFuture;
use futures::{FutureExt, StreamExt};
use tokio::io::{AsyncRead, Interest};

use crate::handler::{Closed, Conversation, Handler, Peer, Pending};
use crate::outbox::Outbox;
use crate::reply::Reply;

/// Pipelined requests that may wait for their replies at once.
const MAX_WAITING: usize = 64;

pub async fn pipeline<H: Handler>(
    Conversation { peer, inbox, mut outbox, socket }: Conversation<'_, H::State, impl AsyncRead + Unpin>,
    handler: &Arc<H>,
) -> Result<(), Closed> {
    // As a stream, a read that loses a `select!` is carried on and not lost.
    let mut frames = pin!(futures::stream::unfold(inbox, |mut inbox| async move {
        inbox.next().await.transpose().map(|frame| (frame, inbox))
    }));
    // The socket is not registered for priority data, so only the peer's close ends this wait. Unlike a
    // read, it sees the close behind requests that have yet to be read.
    let mut closing = pin!(socket.ready(Interest::PRIORITY).fuse());
    let mut waiting = VecDeque::<Pending>::new();
    // It begins between two frames, so a muted connection holds nothing of the shared budget.
    let mut muted = None;
    let ended = loop {
        let has_room = waiting.len() < MAX_WAITING;
        muted.take_if(|_| peer.hung_up.is_cancelled());
        let is_muted = muted.is_some();
        let frame = tokio::select! {
            biased;
            Some(reply) = OptionFuture::from(waiting.front_mut()) => {
                waiting.pop_front();
                outbox.send(reply?).await?;
                continue;
            }
            frame = frames.next(), if has_room && !is_muted => frame,
            Some(()) = OptionFuture::from(muted.as_mut()) => {
                muted = None;
                continue;
            }
            _ = &mut closing, if is_muted => {
                peer.hung_up.cancel();
                continue;
            }
            // Only when there is nothing else to do, so that answers which are ready share a packet.
            () = std::future::ready(()), if outbox.is_holding() => {
                outbox.flush().await?;
                continue;
            }
        };
        let (frame, mut share) = match frame {
            None => break Ok(()),
            Some(Err(cause)) => break Err(cause),
            Some(Ok(frame)) => frame,
        };
        let arrived = Instant::now();
        if H::is_pipelined(&frame) {
            match handler.start(peer, frame, arrived).await {
                Ok(reply) => waiting.extend(reply),
                Err(cause) => break Err(cause),
            }
            muted = handler.mute(peer);
            continue;
        }
        // A long poll or a join may take minutes, and others must be able to finish meanwhile.
        share.end_overdraft();
        drain(&mut waiting, &mut outbox).await?;
        let reply = answer(&**handler, peer, frame, arrived, &mut closing).await?;
        // The reply goes out at the client's pace, which must not hold up other clients' requests.
        drop(share);
        muted = handler.mute(peer);
        outbox.send(reply).await?;
    };
    // Earlier requests were sound, and their writes are made.
    drain(&mut waiting, &mut outbox).await?;
    ended
}

/// Apart from the pipeline, whose future would otherwise keep room for this beside its other steps.
async fn answer<H: Handler>(
    handler: &H,
    peer: &Peer<H::State>,
    frame: Bytes,
    arrived: Instant,
    closing: impl Future,
) -> Result<Reply, Closed> {
    let mut answer = pin!(handler.answer(peer, frame, arrived));
    tokio::select! {
        biased;
        reply = &mut answer => reply,
        // The request is not dropped: it may be half done, and a peer that only stopped sending reads on.
        _ = closing => {
            peer.hung_up.cancel();
            answer.await
        }
    }
}

async fn drain(waiting: &mut VecDeque<Pending>, outbox: &mut Outbox<'_>) -> Result<(), Closed> {
    outbox.flush().await?;
    for reply in waiting.drain(..) {
        outbox.send(reply.await?).await?;
        outbox.flush().await?;
    }
    Ok(())
}
