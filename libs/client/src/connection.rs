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

use crate::sasl::Opening;
use crate::{Rejection, Renewal, Sasl, SaslError, Tls, Transport, host_of};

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
    #[error("the connection was closed before the login")]
    NoHandshake,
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
        let Dialed { reader, writer, renewal } = dial(address, options).await?;
        let (requests, queued) = mpsc::channel(MAX_IN_FLIGHT);
        let (sent, unanswered) = mpsc::channel(MAX_IN_FLIGHT);
        let client_id = StrBytes::from_string(options.client_id.clone());
        let options = options.clone();
        tokio::spawn(async move {
            tokio::select! {
                () = write_requests(Outgoing { writer: BufWriter::new(writer), sent }, queued, renewal, options.timeout) => {}
                () = read_responses(BufReader::new(reader), unanswered, &options) => {}
            }
        });
        Ok(Self { requests, client_id, next_id: Arc::default() })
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

/// A stream on which requests may be sent.
pub struct Dialed {
    pub reader: Box<dyn AsyncRead + Unpin + Send>,
    pub writer: Box<dyn AsyncWrite + Unpin + Send>,
    pub renewal: Option<Renewal>,
}

/// Connects to `host:port` and logs in, for a caller that writes frames of its own.
pub async fn dial(address: &str, options: &ConnectionOptions) -> Result<Dialed, ClientError> {
    let dialing = async {
        match connect(address, options, Opening::Handshake).await {
            Err(ClientError::NoHandshake) => Box::pin(connect(address, options, Opening::Token)).await,
            dialed => dialed,
        }
    };
    tokio::time::timeout(options.timeout, dialing).await.map_err(|_| ClientError::Timeout(options.timeout))?
}

async fn connect(
    address: &str,
    options: &ConnectionOptions,
    opening: Opening,
) -> Result<Dialed, ClientError> {
    let stream = TcpStream::connect(address).await.and_then(|stream| {
        stream.set_nodelay(true)?;
        options.resets_on_close.then(|| stream.set_zero_linger()).transpose().map(|_| stream)
    });
    let mut stream = stream.map_err(|error| ClientError::Connect(Arc::new(error)))?;
    let Some(tls) = &options.tls else {
        let renewal = log_in(&mut stream, address, options, opening).await?;
        let (reader, writer) = stream.into_split();
        return Ok(Dialed { reader: Box::new(reader), writer: Box::new(writer), renewal });
    };
    let mut stream = tls.connect(address, stream).await.map_err(|e| ClientError::Tls(Arc::new(e)))?;
    let renewal = log_in(&mut stream, address, options, opening).await?;
    let (reader, writer) = tokio::io::split(stream);
    Ok(Dialed { reader: Box::new(reader), writer: Box::new(writer), renewal })
}

async fn log_in(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin + Send),
    address: &str,
    options: &ConnectionOptions,
    opening: Opening,
) -> Result<Option<Renewal>, ClientError> {
    match &options.sasl {
        Some(sasl) => Box::pin(sasl.log_in(stream, (host_of(address), &options.client_id), opening)).await,
        None => Ok(None),
    }
}

struct Outgoing<W> {
    writer: W,
    sent: mpsc::Sender<Reply>,
}

impl<W: AsyncWrite + Unpin> Outgoing<W> {
    async fn send(&mut self, frame: &[u8], reply: Reply, is_last: impl Fn() -> bool) -> Option<()> {
        // The reader's clock starts before the write, so a peer that stops reading times out too.
        self.sent.send(reply).await.ok()?;
        self.writer.write_all(frame).await.ok()?;
        if is_last() || self.sent.capacity() == 0 {
            self.writer.flush().await.ok()?;
        }
        Some(())
    }
}

impl<W: AsyncWrite + Unpin + Send> Transport for Outgoing<W> {
    async fn exchange(&mut self, frame: Bytes) -> Result<Bytes, ClientError> {
        let (reply, answer) = oneshot::channel();
        self.send(&frame, reply, || true).await.ok_or(ClientError::Closed)?;
        answer.await.map_err(|_| ClientError::Closed)?
    }
}

/// Ends when the last handle is dropped or a write fails; callers then see `Closed`.
async fn write_requests(
    mut out: Outgoing<impl AsyncWrite + Unpin + Send>,
    mut queued: mpsc::Receiver<(Bytes, Reply)>,
    mut renewal: Option<Renewal>,
    timeout: Duration,
) {
    while let Some((frame, reply)) = queued.recv().await {
        if let Some(due) = renewal.take_if(|renewal| renewal.is_due()) {
            // Requests that are ahead of it have their own time.
            let ahead = (MAX_IN_FLIGHT - out.sent.capacity()) as u32;
            let renewed = tokio::time::timeout(timeout * (ahead + 1), Box::pin(due.run(&mut out))).await;
            match renewed.unwrap_or(Err(ClientError::Timeout(timeout))) {
                Ok(next) => renewal = next,
                Err(error) => return drop(reply.send(Err(error))),
            }
        }
        if out.send(&frame, reply, || queued.is_empty()).await.is_none() {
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
