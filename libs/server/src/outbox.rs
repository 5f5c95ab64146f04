//! Writing replies: small pieces are gathered, and file ranges go by `sendfile` unless there is TLS.

use std::io;
use std::os::unix::fs::FileExt;
use std::pin::pin;
use std::time::Duration;

use rustix::net::SendFlags;
use tokio::io::{AsyncWrite, AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};

use crate::reply::{FileRange, Piece, Reply};

/// Up to this much is gathered before it is sent.
const GATHER: usize = 16 << 10;
/// Below this size, copying a file range costs less than a `sendfile` of its own.
const SMALL_RANGE: usize = 2 << 10;
/// Under TLS a file range is read this much at a time.
const ENCRYPTED_CHUNK: usize = 64 << 10;
/// A reply that is not out by then gives back the shared memory in which it caches converted records.
const CACHE_PATIENCE: Duration = Duration::from_millis(500);

pub enum Sink<'a> {
    Plain(&'a TcpStream),
    Encrypted(&'a mut (dyn AsyncWrite + Unpin + Send)),
}

impl Sink<'_> {
    /// `patience` is how long the peer may go without taking a byte.
    async fn write(&mut self, mut bytes: &[u8], has_more: bool, patience: Duration) -> io::Result<()> {
        let flags = SendFlags::NOSIGNAL | if has_more { SendFlags::MORE } else { SendFlags::empty() };
        while !bytes.is_empty() {
            let sent = match self {
                Self::Plain(socket) => {
                    let send = || Ok(rustix::net::send(*socket, bytes, flags)?);
                    timeout(patience, socket.async_io(Interest::WRITABLE, send)).await??
                }
                Self::Encrypted(stream) => timeout(patience, stream.write(bytes)).await??,
            };
            bytes = bytes.get(sent..).filter(|_| sent > 0).ok_or(io::ErrorKind::WriteZero)?;
        }
        match self {
            Self::Encrypted(stream) if !has_more => timeout(patience, stream.flush()).await?,
            _ => Ok(()),
        }
    }

    async fn send_file(&mut self, slice: &dyn FileRange, patience: Duration) -> io::Result<()> {
        let (mut position, mut chunk) = (slice.position(), Vec::new());
        let end = position + slice.size() as u64;
        while position < end {
            let left = (end - position) as usize;
            if let Self::Plain(socket) = self {
                let step = || {
                    intact(slice)?;
                    Ok(rustix::fs::sendfile(*socket, slice.file(), Some(&mut position), left)?)
                };
                if timeout(patience, socket.async_io(Interest::WRITABLE, step)).await?? == 0 {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            } else {
                chunk.resize(left.min(ENCRYPTED_CHUNK), 0);
                slice.file().read_exact_at(&mut chunk, position)?;
                intact(slice)?;
                position += chunk.len() as u64;
                self.write(&chunk, position < end, patience).await?;
            }
        }
        intact(slice)
    }
}

pub struct Outbox<'a> {
    sink: Sink<'a>,
    gathered: Vec<u8>,
    patience: Duration,
}

impl<'a> Outbox<'a> {
    pub fn new(sink: Sink<'a>, patience: Duration) -> Self {
        Self { sink, gathered: Vec::new(), patience }
    }

    /// For a stream that files are never sent to.
    pub fn over(writer: &'a mut (dyn AsyncWrite + Unpin + Send), patience: Duration) -> Self {
        Self::new(Sink::Encrypted(writer), patience)
    }

    pub fn is_holding(&self) -> bool {
        !self.gathered.is_empty()
    }

    /// The end of the reply may be held until [`Self::flush`].
    pub async fn send(&mut self, Reply(pieces): Reply) -> io::Result<()> {
        let mut cached_until = pieces.iter().any(Piece::is_cached).then(|| Instant::now() + CACHE_PATIENCE);
        let mut pieces = pieces.into_iter();
        while let Some(piece) = pieces.next() {
            let mut sending = pin!(self.send_piece(piece));
            if let Some(deadline) = cached_until {
                if let Ok(sent) = timeout_at(deadline, &mut sending).await {
                    sent?;
                    continue;
                }
                pieces.as_mut_slice().iter_mut().for_each(Piece::drop_cache);
                cached_until = None;
            }
            sending.await?;
        }
        Ok(())
    }

    async fn send_piece(&mut self, piece: Piece) -> io::Result<()> {
        match piece {
            Piece::Bytes(bytes) => self.send_bytes(&bytes).await?,
            Piece::File(slice) if slice.size() <= SMALL_RANGE => {
                let start = self.gathered.len();
                self.gathered.resize(start + slice.size(), 0);
                slice.file().read_exact_at(&mut self.gathered[start..], slice.position())?;
                intact(&*slice)?;
            }
            Piece::File(slice) => {
                self.write_gathered(true).await?;
                self.sink.send_file(&*slice, self.patience).await?;
            }
            // The piece in hand is the connection's own, and counts against no budget.
            Piece::Converted { conversion, cached } => {
                let bytes = match cached.map(|(bytes, _share)| bytes) {
                    Some(bytes) => bytes,
                    None => tokio::task::spawn_blocking(move || conversion.repeat()).await??,
                };
                self.send_bytes(&bytes).await?;
            }
        }
        if self.gathered.len() >= GATHER {
            self.flush().await?;
        }
        Ok(())
    }

    pub async fn send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        if bytes.len() <= GATHER {
            self.gathered.extend_from_slice(bytes);
            return Ok(());
        }
        self.write_gathered(true).await?;
        self.sink.write(bytes, false, self.patience).await
    }

    /// Sends what is held and then these bytes, with no copy of them.
    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write_gathered(!bytes.is_empty()).await?;
        if bytes.is_empty() { Ok(()) } else { self.sink.write(bytes, false, self.patience).await }
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        self.write_gathered(false).await
    }

    async fn write_gathered(&mut self, has_more: bool) -> io::Result<()> {
        if self.is_holding() {
            self.sink.write(&self.gathered, has_more, self.patience).await?;
            self.gathered.clear();
        }
        Ok(())
    }
}

/// After a truncation the range may hold other records, and the frame's length is already promised.
fn intact(slice: &dyn FileRange) -> io::Result<()> {
    if slice.is_intact() { Ok(()) } else { Err(io::Error::other("the log was truncated under a fetch")) }
}
