//! From the client to Kafka: each request is passed on as it is, or translated.

use std::time::Instant;

use bytes::Bytes;
use futures::FutureExt;
use kafka_protocol::messages::ApiKey;
use ottla_server::traffic::Noted;
use ottla_server::{Closed, Peer, RequestLine, Share};
use tokio::io::{AsyncRead, Interest};
use tokio::net::TcpStream;

use super::head::Head;
use super::pipe::{Next, Pipe};
use super::{Relay, logins};
use crate::link::{Call, Due, Fault, Link};
use crate::memory::Held;
use crate::requests::{self, Outcome, Translator, Treatment};

/// A larger request takes shared memory, which must not wait for this client to read its earlier answers.
const SMALL_REQUEST: usize = 64 << 10;

pub async fn run(
    relay: &Relay,
    peer: &Peer<Noted>,
    mut pipe: Pipe<'_, impl AsyncRead + Unpin>,
    mut link: Link<'_>,
    socket: &TcpStream,
) -> Result<(), Closed> {
    let ended = serve(relay, peer, &mut pipe, &mut link, socket).await;
    if ended.is_err() {
        // The answers to earlier requests are waited for, so Kafka must have had them.
        pipe.finish(&mut link.to_kafka).await?;
    }
    ended
}

async fn serve(
    relay: &Relay,
    peer: &Peer<Noted>,
    pipe: &mut Pipe<'_, impl AsyncRead + Unpin>,
    link: &mut Link<'_>,
    socket: &TcpStream,
) -> Result<(), Closed> {
    let mut translator: Option<Box<Translator>> = None;
    loop {
        let (head, length) = match pipe.next(&mut link.to_kafka, Head::parse).await? {
            Next::Frame(head, length) => (head, length),
            Next::Unreadable => return Err(Fault::Short.into()),
            Next::End => return Ok(()),
        };
        if ottla_kerberos::is_first_token(pipe.start()) {
            Box::pin(logins::pass_unannounced_ticket(pipe, link)).await?;
            continue;
        }
        logins::renew_if_due(pipe, link).await?;
        let Head { key, version, correlation_id, .. } = head;
        let served = count(relay, peer, &head, pipe.start(), length);
        match requests::treatment(key, version) {
            None => return Err(Fault::Unsupported { key, version }.into()),
            Some(Treatment::Translate(key)) => {
                pipe.finish(&mut link.to_kafka).await?;
                if length > SMALL_REQUEST {
                    link.drain().await?;
                }
                let (frame, share) = pipe.whole(&mut link.to_kafka).await?;
                let translator = translator.get_or_insert_with(|| Translator::new(&relay.shared).into());
                // Boxed, or every connection would carry the largest translation's state.
                let translating = Box::pin(translate(translator, link, key, &head, frame, share));
                tokio::select! {
                    biased;
                    translated = translating => translated?,
                    // The socket is not registered for priority data, so only the peer's close ends this wait.
                    // Writes are carried out regardless: with `acks=0` a client need not stay for them.
                    _ = socket.ready(Interest::PRIORITY), if key != ApiKey::Produce => return Ok(()),
                }
            }
            Some(Treatment::Relay { version: sent, has_addresses }) => {
                let mechanism = head.bare_tokens_of.as_deref().map(logins::mechanism).transpose()?;
                if head.is_answered {
                    let due = match has_addresses {
                        true => Due::Readdress { key, version, correlation_id },
                        false => Due::Relay(Some(correlation_id)),
                    };
                    expect(pipe, link, due).await?;
                }
                pipe.start()[2..4].copy_from_slice(&sent.to_be_bytes());
                pipe.pass(length);
                if let Some(mechanism) = mechanism {
                    logins::pass_tokens(mechanism, pipe, link).await?;
                }
            }
        }
        if let Some(served) = served {
            expect(pipe, link, served).await?;
        }
    }
}

/// `None` for a request that is too new to have a name here.
fn count(relay: &Relay, peer: &Peer<Noted>, head: &Head, start: &[u8], length: usize) -> Option<Due> {
    let (key, client_id) =
        (ApiKey::try_from(head.key).ok()?, String::from_utf8_lossy(&start[head.client_id.clone()]));
    relay.shared.traffic.count(key, head.version, &client_id, peer.address.ip(), &peer.state);
    let body_bytes = length - head.client_id.end;
    let line = RequestLine::begin(peer, (key, head.version), head.correlation_id, &client_id, body_bytes);
    Some(Due::Served(key, Instant::now(), line))
}

/// A full queue empties only once Kafka has the requests that fill it.
pub(super) async fn expect(
    pipe: &mut Pipe<'_, impl AsyncRead + Unpin>,
    link: &mut Link<'_>,
    due: Due,
) -> Result<(), Closed> {
    if link.due.capacity() == 0 {
        pipe.finish(&mut link.to_kafka).await?;
    }
    link.expect(due).await
}

async fn translate(
    translator: &mut Translator,
    link: &mut Link<'_>,
    key: ApiKey,
    head: &Head,
    frame: Bytes,
    mut share: Share<'_>,
) -> Result<(), Closed> {
    // Kafka may keep this request waiting, and others must be able to finish meanwhile.
    share.end_overdraft();
    // Parts of it may be kept for long, and would keep the connection's whole buffer with them.
    let frame = if key == ApiKey::Produce { frame } else { Bytes::copy_from_slice(&frame) };
    let call = Call {
        version: head.version,
        correlation_id: head.correlation_id,
        client_id: String::from_utf8_lossy(&frame[head.client_id.clone()]).into_owned().into(),
        body: frame.slice(head.client_id.end..),
    };
    let outcome = translator.translate(link, key, &call, &frame).await?;
    drop((share, call, frame));
    match outcome {
        Outcome::Silence => Ok(()),
        Outcome::Later(reply) => link.expect(Due::Reply(reply)).await,
        // One at a time, or a client that reads nothing could have any number made for it.
        Outcome::Now(reply) => {
            let _held = Held::new(reply.iter().map(Bytes::len).sum());
            link.expect(Due::Reply(std::future::ready(Ok(reply)).boxed())).await?;
            link.drain().await
        }
    }
}
