//! Writing replies: small pieces are gathered, and file ranges go by `sendfile`.

use std::io;
use std::time::Duration;

use rustix::net::SendFlags;
use tokio::io::Interest;
use tokio::net::TcpStream;

use crate::api::{Piece, Reply};
use crate::log::Slice;

/// Up to this much is gathered before it is sent.
const GATHER: usize = 16 << 10;
/// Below this size, copying a file range costs less than a `sendfile` of its own.
const SMALL_RANGE: usize = 2 << 10;
/// A reply that holds shared memory has this long to make progress, so its reader cannot starve others.
const BUDGETED_PATIENCE: Duration = Duration::from_secs(30);

pub struct Outbox<'a> {
    socket: &'a TcpStream,
    gathered: Vec<u8>,
    /// How long the peer may go without taking a byte.
    patience: Duration,
}

impl<'a> Outbox<'a> {
    pub fn new(socket: &'a TcpStream, patience: Duration) -> Self {
        Self { socket, gathered: Vec::new(), patience }
    }

    pub fn is_holding(&self) -> bool {
        !self.gathered.is_empty()
    }

    /// The end of the reply may be held until [`Self::flush`].
    pub async fn send(&mut self, reply: Reply) -> io::Result<()> {
        let patience =
            if reply.memory.is_some() { self.patience.min(BUDGETED_PATIENCE) } else { self.patience };
        for piece in reply.pieces {
            match piece {
                Piece::Bytes(bytes) if bytes.len() <= GATHER => self.gathered.extend_from_slice(&bytes),
                Piece::Bytes(bytes) => {
                    self.write_gathered(SendFlags::MORE).await?;
                    self.write(&bytes, SendFlags::empty(), patience).await?;
                }
                Piece::File(slice) if slice.size() <= SMALL_RANGE => {
                    self.gathered.extend_from_slice(&slice.to_bytes().map_err(io::Error::other)?);
                    intact(&slice)?;
                }
                Piece::File(slice) => {
                    self.write_gathered(SendFlags::MORE).await?;
                    self.send_file(&slice, patience).await?;
                }
            }
            if self.gathered.len() >= GATHER {
                self.flush().await?;
            }
        }
        Ok(())
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        self.write_gathered(SendFlags::empty()).await
    }

    async fn write_gathered(&mut self, flags: SendFlags) -> io::Result<()> {
        self.write(&self.gathered, flags, self.patience).await?;
        self.gathered.clear();
        Ok(())
    }

    async fn write(&self, mut bytes: &[u8], flags: SendFlags, patience: Duration) -> io::Result<()> {
        while !bytes.is_empty() {
            let sent = self
                .when_writable(patience, || {
                    Ok(rustix::net::send(self.socket, bytes, flags | SendFlags::NOSIGNAL)?)
                })
                .await?;
            bytes = &bytes[sent..];
        }
        Ok(())
    }

    async fn send_file(&self, slice: &Slice, patience: Duration) -> io::Result<()> {
        let mut position = slice.position();
        let end = position + slice.size() as u64;
        while position < end {
            let step = || {
                intact(slice)?;
                let left = (end - position) as usize;
                Ok(rustix::fs::sendfile(self.socket, slice.file(), Some(&mut position), left)?)
            };
            if self.when_writable(patience, step).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        intact(slice)
    }

    async fn when_writable(
        &self,
        patience: Duration,
        write: impl FnMut() -> io::Result<usize>,
    ) -> io::Result<usize> {
        tokio::time::timeout(patience, self.socket.async_io(Interest::WRITABLE, write)).await?
    }
}

/// After a truncation the range may hold other records, and the frame's length is already promised.
fn intact(slice: &Slice) -> io::Result<()> {
    if slice.is_intact() { Ok(()) } else { Err(io::Error::other("the log was truncated under a fetch")) }
}
