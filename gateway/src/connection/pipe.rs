//! Frames on their way from one socket to another. Those that need no change go on as their bytes arrive, so a
//! frame of any size takes no more memory than one read.

use std::io;

use bytes::Bytes;
use ottla_server::{Closed, Inbox, Outbox, Share};
use tokio::io::AsyncRead;

/// Two strings of the greatest length, and the fields between them.
const MAX_HEAD_BYTES: usize = 80 << 10;

pub enum Next<T> {
    /// What its first bytes say, and its length.
    Frame(T, usize),
    Unreadable,
    End,
}

pub struct Pipe<'a, R> {
    inbox: Inbox<'a, R>,
    /// So many bytes, read or still to come, belong to frames that have been let through.
    passed: usize,
}

impl<'a, R: AsyncRead + Unpin> Pipe<'a, R> {
    pub fn new(inbox: Inbox<'a, R>) -> Self {
        Self { inbox, passed: 0 }
    }

    /// Looks at the start of the next frame, with more of it each time that `parse` gives `None`. What has been
    /// let through goes to `out` before any wait, and so frames that came together leave together.
    pub async fn next<T>(
        &mut self,
        out: &mut Outbox<'_>,
        parse: impl Fn(&[u8]) -> Option<T>,
    ) -> Result<Next<T>, Closed> {
        loop {
            if let Some(length) = self.inbox.length_at(self.passed)? {
                let start = self.start();
                let start = &start[..start.len().min(length)];
                match parse(start) {
                    Some(head) => return Ok(Next::Frame(head, length)),
                    None if start.len() >= length.min(MAX_HEAD_BYTES) => return Ok(Next::Unreadable),
                    None => {}
                }
            }
            self.send(out).await?;
            if !self.inbox.fill().await? {
                return Ok(Next::End);
            }
        }
    }

    /// What has arrived of the frame that [`Self::next`] found, and of those after it.
    pub fn start(&mut self) -> &mut [u8] {
        &mut self.inbox.buffered()[self.passed + 4..]
    }

    /// Lets that frame through.
    pub fn pass(&mut self, length: usize) {
        self.passed += 4 + length;
    }

    /// Sends all that has been let through, waiting for the rest of the last frame.
    pub async fn finish(&mut self, out: &mut Outbox<'_>) -> Result<(), Closed> {
        self.send(out).await?;
        while self.passed > 0 {
            if !self.inbox.fill().await? {
                return Err(cut_off());
            }
            self.send(out).await?;
        }
        Ok(())
    }

    /// Takes that frame out, without its length.
    pub async fn whole(&mut self, out: &mut Outbox<'_>) -> Result<(Bytes, Share<'a>), Closed> {
        if self.passed > 0 {
            self.finish(out).await?;
        }
        self.inbox.next().await?.ok_or_else(cut_off)
    }

    /// After [`Self::finish`], waits for a byte or, giving false, the end. Nothing is lost if it is dropped.
    pub async fn stirs(&mut self) -> Result<bool, Closed> {
        Ok(!self.inbox.buffered().is_empty() || self.inbox.fill().await?)
    }

    async fn send(&mut self, out: &mut Outbox<'_>) -> io::Result<()> {
        let ready = self.passed.min(self.inbox.buffered().len());
        out.write(&self.inbox.buffered()[..ready]).await?;
        self.inbox.discard(ready);
        self.passed -= ready;
        Ok(())
    }
}

fn cut_off() -> Closed {
    Closed::Io(io::ErrorKind::UnexpectedEof.into())
}
