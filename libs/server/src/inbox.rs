//! Reading requests: as many as have arrived in one call, and large ones within a shared budget.

use std::pin::{Pin, pin};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use ottla_wire::frame::FrameError;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, Sleep, sleep, timeout, timeout_at};

use crate::handler::Closed;

/// A connection reads between this much and `SMALL_REQUEST` at a time, as its traffic calls for.
const LEAST_READ: usize = 1 << 10;
/// Smaller requests skip the shared budget, so that heartbeats never queue behind large writes.
const SMALL_REQUEST: usize = 64 << 10;
/// What is only passed on is read this much at a time.
const RELAYED_READ: usize = 128 << 10;
/// A large request's buffer starts no larger than this, so a length with no bytes behind it costs little.
const FIRST_RESERVATION: usize = 2 << 20;
/// A large request holds a share of the budget, so it has this long to arrive, and a second for each MiB.
const LARGE_REQUEST_PATIENCE: Duration = Duration::from_secs(30);
/// And it may pause for this long.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// The memory for large requests, over all connections. It is taken as bytes arrive, not as they are announced.
pub struct Budget {
    bytes: Semaphore,
    /// When that is used up, one request at a time may finish regardless, or all would wait for each other.
    overdraft: Semaphore,
}

impl Budget {
    pub fn new(bytes: usize) -> Self {
        Self { bytes: Semaphore::new(bytes.min(Semaphore::MAX_PERMITS)), overdraft: Semaphore::new(1) }
    }
}

/// Given back when the request has been served.
#[derive(Default)]
pub struct Share<'a> {
    bytes: Option<SemaphorePermit<'a>>,
    overdraft: Option<SemaphorePermit<'a>>,
}

impl<'a> Share<'a> {
    pub fn end_overdraft(&mut self) {
        self.overdraft = None;
    }

    async fn grow(&mut self, budget: &'a Budget, bytes: usize) {
        if self.overdraft.is_some() {
            return;
        }
        tokio::select! {
            biased;
            Ok(more) = budget.bytes.acquire_many(bytes as u32) => match &mut self.bytes {
                Some(held) => held.merge(more),
                none => *none = Some(more),
            },
            overdraft = budget.overdraft.acquire() => self.overdraft = overdraft.ok(),
        }
    }
}

pub struct Inbox<'a, R> {
    reader: R,
    buffer: BytesMut,
    read_size: usize,
    max_frame_bytes: usize,
    max_idle: Duration,
    /// Putting a timer off takes no lock, where a new one for each request takes two that all threads share.
    idle: Pin<Box<Sleep>>,
    budget: &'a Budget,
    memory_factor: fn(&[u8]) -> usize,
}

impl<'a, R: AsyncRead + Unpin> Inbox<'a, R> {
    pub fn new(
        reader: R,
        max_frame_bytes: usize,
        max_idle: Duration,
        budget: &'a Budget,
        memory_factor: fn(&[u8]) -> usize,
    ) -> Self {
        Self {
            reader,
            buffer: BytesMut::new(),
            read_size: LEAST_READ,
            max_frame_bytes,
            max_idle,
            idle: Box::pin(sleep(max_idle)),
            budget,
            memory_factor,
        }
    }

    /// `None` when the peer has closed the connection, or left it idle for too long. The frame shares
    /// its memory with others, so whatever is kept of it should be copied.
    pub async fn next(&mut self) -> Result<Option<(Bytes, Share<'a>)>, Closed> {
        loop {
            let mut missing = 0;
            if let Some(length) = self.length_at(0)? {
                missing = (4 + length).saturating_sub(self.buffer.len());
                if missing == 0 {
                    self.buffer.advance(4);
                    return Ok(Some((self.buffer.split_to(length).freeze(), Share::default())));
                } else if length > SMALL_REQUEST {
                    // Boxed, or every connection would carry its state.
                    return Box::pin(self.large(length)).await.map(Some);
                }
            }
            if self.buffer.is_empty() && !self.buffer.try_reclaim(self.read_size) {
                self.buffer = BytesMut::new();
            }
            self.buffer.reserve(missing.max(self.read_size));
            self.idle.as_mut().reset(Instant::now() + self.max_idle);
            let read = tokio::select! {
                biased;
                read = self.reader.read_buf(&mut self.buffer) => read,
                () = &mut self.idle => return Ok(None),
            };
            match read? {
                0 => return Ok(None),
                read if read >= self.read_size => self.read_size = (2 * read).min(SMALL_REQUEST),
                _ => {}
            }
        }
    }

    /// The length of the frame that starts so far into [`Self::buffered`], once that has arrived.
    pub fn length_at(&self, start: usize) -> Result<Option<usize>, FrameError> {
        let Some(prefix) = self.buffer.get(start..).and_then(<[u8]>::first_chunk) else { return Ok(None) };
        let (announced, limit) = (i32::from_be_bytes(*prefix), self.max_frame_bytes);
        let length = usize::try_from(announced).ok().filter(|length| *length <= limit);
        length.map(Some).ok_or(FrameError::Length { length: announced, limit })
    }

    /// What has been read and not taken, for a service that passes bytes on as they come.
    pub fn buffered(&mut self) -> &mut [u8] {
        &mut self.buffer
    }

    pub fn discard(&mut self, bytes: usize) {
        self.buffer.advance(bytes);
    }

    /// Reads more into [`Self::buffered`]. False when the peer has closed the connection, or left it idle for
    /// too long. A connection that waits with nothing in hand holds no buffer.
    pub async fn fill(&mut self) -> Result<bool, Closed> {
        let Self { reader, buffer, max_idle, .. } = self;
        let read = std::future::poll_fn(|context| {
            if buffer.is_empty() && !buffer.try_reclaim(RELAYED_READ) {
                *buffer = BytesMut::with_capacity(RELAYED_READ);
            }
            buffer.reserve(SMALL_REQUEST);
            let read = pin!(reader.read_buf(buffer)).poll(context);
            if read.is_pending() && buffer.is_empty() {
                *buffer = BytesMut::new();
            }
            read
        });
        Ok(timeout(*max_idle, read).await.unwrap_or(Ok(0))? > 0)
    }

    async fn large(&mut self, length: usize) -> Result<(Bytes, Share<'a>), Closed> {
        let mut body = Vec::with_capacity(length.min(FIRST_RESERVATION));
        body.extend_from_slice(&self.buffer[4..]);
        // The next is likely to be large too, and what is read with its length has to be copied.
        self.read_size = LEAST_READ;
        self.buffer = BytesMut::new();
        let mut share = Share::default();
        let mut deadline = Instant::now() + LARGE_REQUEST_PATIENCE + Duration::from_secs(length as u64 >> 20);
        while body.len() < length {
            let missing = length - body.len();
            if body.len() == body.capacity() {
                body.reserve_exact(missing.min(body.len()));
            }
            let mut room = (&mut body).limit(missing.min(FIRST_RESERVATION));
            let read =
                timeout_at(deadline.min(Instant::now() + LONGEST_PAUSE), self.reader.read_buf(&mut room));
            let read = read.await.map_err(|_| Closed::Stalled(length))??;
            if read == 0 {
                return Err(Closed::Io(std::io::ErrorKind::UnexpectedEof.into()));
            }
            let waiting_since = Instant::now();
            share.grow(self.budget, read * (self.memory_factor)(&body)).await;
            deadline += waiting_since.elapsed();
        }
        Ok((body.into(), share))
    }
}
