//! How a translation reaches Kafka: on the client's own connection, so that Kafka applies the client's rights,
//! quotas and order.

use std::time::Instant;

use bytes::Bytes;
use futures::future::BoxFuture;
use kafka_protocol::messages::{ApiKey, ResponseHeader};
use kafka_protocol::protocol::{Encodable, HeaderVersion, Request, StrBytes};
use ottla_operations::excerpt;
use ottla_server::{Closed, Outbox, RequestLine, Share};
use ottla_wire::frame::{self, EncodeError};
use ottla_wire::guard::{self, DecodeError};
use tokio::sync::{mpsc, oneshot};

/// Why a connection is closed.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("its request is cut short, or holds a length that cannot be right")]
    Short,
    #[error("request {key} v{version} is not served; is the peer speaking Kafka's protocol?")]
    Unsupported { key: i16, version: i16 },
    #[error(
        "it logs in with {} after SaslHandshake v0, and the gateway cannot tell where its tokens end",
        excerpt(.0)
    )]
    BareTokens(String),
    #[error("it logs in with Kerberos, which Kafka does not offer it")]
    NoKerberos,
    #[error("the login of its listener has run out, and cannot be repeated: {0}")]
    Renewal(ottla_client::ClientError),
    #[error("its request is {0}")]
    Request(DecodeError),
    #[error("Kafka's answer is {0}")]
    Answer(DecodeError),
    #[error("Kafka's answer is damaged: {0}")]
    Damaged(String),
    #[error("a write with acks=0 failed with {0:?}, and only a closed connection can tell it so")]
    UnacknowledgedWrite(kafka_protocol::ResponseError),
    #[error(transparent)]
    Encode(#[from] EncodeError),
    #[error(transparent)]
    Kafka(#[from] crate::kafka::KafkaError),
}

impl From<Fault> for Closed {
    fn from(fault: Fault) -> Self {
        Self::Request(fault.into())
    }
}

/// A whole frame of Kafka's, without its length, and its share of the memory for such frames.
pub type Answer = (Bytes, Share<'static>);
/// A frame for the client, in pieces.
pub type Reply = Vec<Bytes>;

/// What is to happen next on the way back to the client. These queue in the order of the requests.
pub enum Due {
    /// Kafka's next frame is the client's as it is. A login's bare token has no correlation id.
    Relay(Option<i32>),
    /// The same, with the gateway's addresses in place of the brokers'.
    Readdress { key: i16, version: i16, correlation_id: i32 },
    /// Kafka's next frame is for a translation.
    Answer(i32, oneshot::Sender<Answer>),
    /// It may wait for answers that were due before it, and for nothing else.
    Reply(BoxFuture<'static, Result<Reply, Closed>>),
    /// Tells that all before it has gone out.
    Sent(oneshot::Sender<()>),
    /// For the metrics and the request log.
    Served(ApiKey, Instant, Option<Box<RequestLine>>),
}

/// The request that is being translated.
pub struct Call {
    pub version: i16,
    pub correlation_id: i32,
    pub client_id: StrBytes,
    pub body: Bytes,
}

impl Call {
    pub fn decode<R: Request>(&self) -> Result<R, Fault> {
        guard::decode(&mut self.body.clone(), self.version).map_err(Fault::Request)
    }

    pub fn reply<R: Encodable + HeaderVersion>(&self, response: &R) -> Result<Reply, Closed> {
        Ok(vec![frame::encode_response(response, self.version, self.correlation_id).map_err(Fault::from)?])
    }
}

pub struct Link<'a> {
    pub to_kafka: Outbox<'a>,
    pub due: mpsc::Sender<Due>,
    /// Of a login that the client's listener lends it.
    pub renewal: Option<Box<ottla_client::Renewal>>,
}

impl Link<'_> {
    pub async fn expect(&mut self, due: Due) -> Result<(), Closed> {
        self.due.send(due).await.map_err(|_| gone())
    }

    /// Waits until the client has been sent all that it is owed so far.
    pub async fn drain(&mut self) -> Result<(), Closed> {
        let (tell, sent) = oneshot::channel();
        self.expect(Due::Sent(tell)).await?;
        sent.await.map_err(|_| gone())
    }

    /// For a request that has no answer.
    pub async fn tell<R: Request>(&mut self, call: &Call, request: &R, version: i16) -> Result<(), Closed> {
        let frame = frame::encode_request(request, version, call.correlation_id, &call.client_id);
        Ok(self.to_kafka.write(&frame.map_err(Fault::from)?).await?)
    }

    /// Sends a frame of the client's as it came, and gives the wait for Kafka's.
    pub async fn pass(
        &mut self,
        call: &Call,
        frame: &[u8],
    ) -> Result<impl Future<Output = Result<Answer, Closed>> + use<>, Closed> {
        let answer = self.expect_answer(call).await?;
        self.to_kafka.write(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).await?;
        Ok(answer)
    }

    /// Sends a request, and gives the wait for its answer's body.
    pub async fn send<R: Request>(
        &mut self,
        call: &Call,
        request: &R,
        version: i16,
    ) -> Result<impl Future<Output = Result<Answer, Closed>> + use<R>, Closed> {
        let answer = self.expect_answer(call).await?;
        self.tell(call, request, version).await?;
        let header_version = R::Response::header_version(version);
        Ok(async move {
            let (mut body, share) = answer.await?;
            guard::decode::<ResponseHeader>(&mut body, header_version).map_err(Fault::Answer)?;
            Ok((body, share))
        })
    }

    async fn expect_answer(
        &mut self,
        call: &Call,
    ) -> Result<impl Future<Output = Result<Answer, Closed>> + use<>, Closed> {
        let (tell, answer) = oneshot::channel();
        self.expect(Due::Answer(call.correlation_id, tell)).await?;
        Ok(async { answer.await.map_err(|_| gone()) })
    }

    /// For any request but Fetch, whose answer is too large for the guard.
    pub async fn call<R: Request>(
        &mut self,
        call: &Call,
        request: &R,
        version: i16,
    ) -> Result<R::Response, Closed> {
        let (mut body, _share) = self.send(call, request, version).await?.await?;
        Ok(guard::decode(&mut body, version).map_err(Fault::Answer)?)
    }
}

/// The way back has ended, and has said why.
fn gone() -> Closed {
    Closed::Io(std::io::ErrorKind::ConnectionAborted.into())
}
