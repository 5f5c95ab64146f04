//! Requests out and responses in, matched by their order.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{FetchRequest, FetchResponse, ResponseHeader};
use kafka_protocol::protocol::{HeaderVersion, Request, StrBytes};
use ottla_wire::envelope;
use ottla_wire::frame::{self, EncodeError, FrameError};
use ottla_wire::guard::{self, DecodeError};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};

use crate::{Rejection, Sasl, SaslError, Tls};

/// Callers wait once this many requests are queued, or unanswered.
const MAX_IN_FLIGHT: usize = 1024;

#[derive(Clone, Debug)]
pub struct ConnectionOptions {
    pub client_id: String,
    /// For connecting, and for each response once those before it have come.
    pub timeout: Duration,
    pub max_response_bytes: usize,
    pub tls: Option<Tls>,
    pub sasl: Option<Sasl>,
    /// Whether what is unsent at the close is dropped. The system would otherwise go on trying, for minutes.
    pub resets_on_close: bool,
}

impl ConnectionOptions {
    pub fn new(client_id: &str) -> Self {
        Self {
            client_id: client_id.into(),
            timeout: Duration::from_secs(30),
            max_response_bytes: 256 << 20,
            tls: None,
            sasl: None,
            resets_on_close: false,
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot connect: {0}")]
    Connect(Arc<io::Error>),
    #[error("the TLS handshake failed: {}", Rejection(.0))]
    Tls(Arc<io::Error>),
    #[error(transparent)]
    Sasl(#[from] SaslError),
    #[error("no answer within {0:?}")]
    Timeout(Duration),
    #[error("the connection was closed")]
    Closed,
    #[error(transparent)]
    Frame(Arc<FrameError>),
    #[error("the answer is to request {got}, not to request {expected}")]
    Correlation { expected: i32, got: i32 },
    #[error(transparent)]
    Encode(#[from] EncodeError),
    #[error(transparent)]
    Decode(#[from] DecodeError),
}

impl From<FrameError> for ClientError {
    fn from(error: FrameError) -> Self {
        Self::Frame(Arc::new(error))
    }
}

type Reply = oneshot::Sender<Result<Bytes, ClientError>>;

/// Requests that are awaited together are pipelined. After any failure in transit the connection is
/// closed for good. It also closes when its last clone is dropped.
#[derive(Clone, Debug)]
pub struct Connection {
    requests: mpsc::Sender<(Bytes, Reply)>,
    client_id: StrBytes,
    next_id: Arc<std::sync::atomic::AtomicI32>,
}

impl Connection {
    /// Connects to `host:port`, and logs in if the options say so.
    pub async fn open(address: &str, options: &ConnectionOptions) -> Result<Self, ClientError> {
        let (reader, writer) = dial(address, options).await?;
        Ok(Self::over(reader, writer, options))
    }

    fn over(
        reader: impl AsyncRead + Unpin + Send + 'static,
        writer: impl AsyncWrite + Unpin + Send + 'static,
        options: &ConnectionOptions,
    ) -> Self {
        let (requests, queued) = mpsc::channel(MAX_IN_FLIGHT);
        let (sent, unanswered) = mpsc::channel(MAX_IN_FLIGHT);
        let client_id = StrBytes::from_string(options.client_id.clone());
        let options = options.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = write_requests(BufWriter::new(writer), queued, sent) => {}
                () = read_responses(BufReader::new(reader), unanswered, &options) => {}
            }
        });
        Self { requests, client_id, next_id: Arc::default() }
    }

    pub fn is_closed(&self) -> bool {
        self.requests.is_closed()
    }

    /// Sends any request but Fetch, whose response is too large for the guard: see [`Self::fetch`].
    pub async fn call<R: Request>(&self, request: &R, version: i16) -> Result<R::Response, ClientError> {
        Ok(guard::decode(&mut self.exchange(request, version).await?, version)?)
    }

    pub async fn fetch(&self, request: &FetchRequest, version: i16) -> Result<FetchResponse, ClientError> {
        Ok(envelope::decode_fetch_response(self.exchange(request, version).await?, version)?)
    }

    async fn exchange<R: Request>(&self, request: &R, version: i16) -> Result<Bytes, ClientError> {
        let expected = self.next_id.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        let frame = frame::encode_request(request, version, expected, &self.client_id)?;
        let (reply, answer) = oneshot::channel();
        self.requests.send((frame, reply)).await.map_err(|_| ClientError::Closed)?;
        let mut body = answer.await.map_err(|_| ClientError::Closed)??;
        let header: ResponseHeader = guard::decode(&mut body, R::Response::header_version(version))?;
        if header.correlation_id != expected {
            return Err(ClientError::Correlation { expected, got: header.correlation_id });
        }
        Ok(body)
    }
}

/// The two directions of a stream.
pub type Halves = (Box<dyn AsyncRead + Unpin + Send>, Box<dyn AsyncWrite + Unpin + Send>);

/// Connects to `host:port` and logs in, for a caller that writes frames of its own.
pub async fn dial(address: &str, options: &ConnectionOptions) -> Result<Halves, ClientError> {
    let connect = async {
        let stream = TcpStream::connect(address).await;
        let stream = stream.and_then(|stream| {
            stream.set_nodelay(true)?;
            options.resets_on_close.then(|| stream.set_zero_linger()).transpose().map(|_| stream)
        });
        let mut stream = stream.map_err(|error| ClientError::Connect(Arc::new(error)))?;
        let Some(tls) = &options.tls else {
            log_in(&mut stream, options).await?;
            let (reader, writer) = stream.into_split();
            return Ok::<Halves, _>((Box::new(reader), Box::new(writer)));
        };
        let mut stream = tls.connect(address, stream).await.map_err(|e| ClientError::Tls(Arc::new(e)))?;
        log_in(&mut stream, options).await?;
        let (reader, writer) = tokio::io::split(stream);
        Ok((Box::new(reader), Box::new(writer)))
    };
    tokio::time::timeout(options.timeout, connect).await.map_err(|_| ClientError::Timeout(options.timeout))?
}

async fn log_in(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    options: &ConnectionOptions,
) -> Result<(), ClientError> {
    match &options.sasl {
        Some(sasl) => sasl.log_in(stream, &options.client_id).await,
        None => Ok(()),
    }
}

/// Ends when the last handle is dropped or a write fails; callers then see `Closed`.
async fn write_requests(
    mut writer: impl AsyncWrite + Unpin,
    mut queued: mpsc::Receiver<(Bytes, Reply)>,
    sent: mpsc::Sender<Reply>,
) {
    while let Some((frame, reply)) = queued.recv().await {
        // The reader's clock starts before the write, so a peer that stops reading times out too.
        if sent.send(reply).await.is_err() || writer.write_all(&frame).await.is_err() {
            return;
        }
        if (queued.is_empty() || sent.capacity() == 0) && writer.flush().await.is_err() {
            return;
        }
    }
}

async fn read_responses(
    mut reader: impl AsyncRead + Unpin,
    mut unanswered: mpsc::Receiver<Reply>,
    options: &ConnectionOptions,
) {
    while let Some(reply) = unanswered.recv().await {
        let read = async {
            let length = frame::read_length(&mut reader, options.max_response_bytes).await?;
            let body = frame::read_body(&mut reader, length.ok_or(ClientError::Closed)?).await;
            Ok(body.map_err(FrameError::from)?)
        };
        let result = tokio::time::timeout(options.timeout, read).await;
        let result = result.unwrap_or(Err(ClientError::Timeout(options.timeout)));
        let failed = result.is_err();
        // A caller that gave up no longer wants its answer.
        let _ = reply.send(result);
        if failed {
            return;
        }
    }
}
