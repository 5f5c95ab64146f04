//! Logins that are not plain requests: a client's bare tokens, and the repeating of one that its listener lends it.

use bytes::Bytes;
use kafka_protocol::messages::SaslHandshakeRequest;
use ottla_client::{ClientError, Mechanism, Transport};
use ottla_server::Closed;
use tokio::io::AsyncRead;

use super::inward::expect;
use super::pipe::{Next, Pipe};
use crate::link::{Call, Due, Fault, Link};

/// The most that any mechanism sends.
const MAX_TOKENS: usize = 3;

pub fn mechanism(name: &str) -> Result<Mechanism, Fault> {
    Mechanism::ALL.into_iter().find(|it| it.name() == name).ok_or_else(|| Fault::BareTokens(name.into()))
}

/// After SaslHandshake v0 tokens have no header, so only their order tells them from requests.
pub async fn pass_tokens(
    mechanism: Mechanism,
    pipe: &mut Pipe<'_, impl AsyncRead + Unpin>,
    link: &mut Link<'_>,
) -> Result<(), Closed> {
    for number in 1..=MAX_TOKENS {
        let Next::Frame((), length) = pipe.next(&mut link.to_kafka, |_| Some(())).await? else { break };
        let is_last = match mechanism {
            Mechanism::Plain | Mechanism::OauthBearer => true,
            Mechanism::ScramSha256 | Mechanism::ScramSha512 => number == 2,
            // An empty token comes between the two if the client wanted the broker's proof.
            Mechanism::Gssapi => number > 1 && length > 0,
        };
        if !(is_last && mechanism == Mechanism::Gssapi) {
            expect(pipe, link, Due::Relay(None)).await?;
        }
        pipe.pass(length);
        if is_last {
            break;
        }
    }
    Ok(())
}

/// Clients of 0.9 begin with their Kerberos ticket, and Kafka 4 wants a handshake first.
pub async fn pass_unannounced_ticket(
    pipe: &mut Pipe<'_, impl AsyncRead + Unpin>,
    link: &mut Link<'_>,
) -> Result<(), Closed> {
    pipe.finish(&mut link.to_kafka).await?;
    let handshake = SaslHandshakeRequest::default().with_mechanism(Mechanism::Gssapi.name().into());
    if link.call(&own_call(), &handshake, 0).await?.error_code != 0 {
        return Err(Fault::NoKerberos.into());
    }
    pass_tokens(Mechanism::Gssapi, pipe, link).await
}

/// Between two requests, and unseen by the client.
pub async fn renew_if_due(
    pipe: &mut Pipe<'_, impl AsyncRead + Unpin>,
    link: &mut Link<'_>,
) -> Result<(), Closed> {
    if let Some(due) = link.renewal.take_if(|renewal| renewal.is_due()) {
        pipe.finish(&mut link.to_kafka).await?;
        link.renewal = Box::pin(due.run(link)).await.map_err(Fault::Renewal)?.map(Box::new);
    }
    Ok(())
}

impl Transport for Link<'_> {
    async fn exchange(&mut self, frame: Bytes) -> Result<Bytes, ClientError> {
        let answer = async { self.pass(&own_call(), &frame[4..]).await?.await };
        answer.await.map(|(body, _)| body).map_err(|_: Closed| ClientError::Closed)
    }
}

fn own_call() -> Call {
    Call { version: 0, correlation_id: 0, client_id: "ottla-gateway".into(), body: Bytes::new() }
}
