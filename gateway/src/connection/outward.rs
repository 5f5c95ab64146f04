//! From Kafka to the client, in the order of the requests.

use bytes::Buf;
use ottla_server::{Closed, Outbox};
use ottla_wire::frame::FrameError;
use tokio::io::AsyncRead;
use tokio::sync::mpsc;

use super::Relay;
use super::pipe::{Next, Pipe};
use crate::link::{Due, Fault};
use crate::requests::addresses;

/// Ends when Kafka closes its connection, or when nothing more can be due.
pub async fn run(
    relay: &Relay,
    mut pipe: Pipe<'static, impl AsyncRead + Unpin>,
    mut client: Outbox<'_>,
    mut queued: mpsc::Receiver<Due>,
) -> Result<(), Closed> {
    let ended = serve(relay, &mut pipe, &mut client, &mut queued).await;
    if matches!(ended, Err(Closed::Request(_))) {
        // The answers before the damage were sound.
        pipe.finish(&mut client).await?;
    }
    ended
}

async fn serve(
    relay: &Relay,
    pipe: &mut Pipe<'static, impl AsyncRead + Unpin>,
    client: &mut Outbox<'_>,
    queued: &mut mpsc::Receiver<Due>,
) -> Result<(), Closed> {
    while let Some(due) = next_due(pipe, client, queued).await? {
        match due {
            Due::Relay(correlation_id) => {
                let Some(length) = next_answer(pipe, client, correlation_id).await? else { break };
                pipe.pass(length);
            }
            Due::Readdress { key, version, correlation_id } => {
                let Some(_) = next_answer(pipe, client, Some(correlation_id)).await? else { break };
                let (frame, _) = pipe.whole(client).await?;
                let pieces = addresses::replace(&relay.shared.brokers, relay.listener, key, version, frame);
                for piece in Box::pin(pieces).await? {
                    client.send_bytes(&piece).await?;
                }
            }
            Due::Answer(correlation_id, tell) => {
                let Some(_) = next_answer(pipe, client, Some(correlation_id)).await? else { break };
                // Shared memory must not be held while earlier answers wait for the client.
                pipe.finish(client).await?;
                drop(tell.send(pipe.whole(client).await?));
            }
            Due::Reply(reply) => {
                let pieces = reply.await?;
                pipe.finish(client).await?;
                for piece in pieces {
                    client.send_bytes(&piece).await?;
                }
            }
            Due::Sent(tell) => {
                pipe.finish(client).await?;
                _ = tell.send(());
            }
            Due::Served(key, arrived, line) => {
                relay.shared.traffic.answered(key, arrived.elapsed());
                line.inspect(|line| line.write(arrived));
            }
        }
    }
    Ok(())
}

/// While nothing is due, Kafka may still close the connection, which is how `acks=0` is told of an error.
async fn next_due(
    pipe: &mut Pipe<'static, impl AsyncRead + Unpin>,
    client: &mut Outbox<'_>,
    queued: &mut mpsc::Receiver<Due>,
) -> Result<Option<Due>, Closed> {
    if let Ok(due) = queued.try_recv() {
        return Ok(Some(due));
    }
    pipe.finish(client).await?;
    tokio::select! {
        biased;
        due = queued.recv() => Ok(due),
        has_bytes = pipe.stirs() => match (has_bytes?, queued.try_recv()) {
            (_, Ok(due)) => Ok(Some(due)),
            (true, Err(_)) => Err(Fault::Damaged("nothing was asked".into()).into()),
            (false, Err(_)) => Ok(None),
        },
    }
}

/// The length of Kafka's next frame, or `None` if it has closed the connection.
async fn next_answer(
    pipe: &mut Pipe<'static, impl AsyncRead + Unpin>,
    client: &mut Outbox<'_>,
    expected: Option<i32>,
) -> Result<Option<usize>, Closed> {
    let correlation_id =
        |mut start: &[u8]| expected.map_or(Some(None), |_| start.try_get_i32().ok().map(Some));
    let damage = match pipe.next(client, correlation_id).await {
        Ok(Next::Frame(found, length)) if found == expected => return Ok(Some(length)),
        Ok(Next::End) => return Ok(None),
        Ok(Next::Frame(..)) => "it is not to the request that is next; check kafka.security.protocol".into(),
        Ok(Next::Unreadable) => "it is too short to be one".into(),
        Err(Closed::Frame(error @ FrameError::Length { .. })) => error.to_string(),
        Err(other) => return Err(other),
    };
    Err(Fault::Damaged(damage).into())
}
