//! Reading a log in an older format than it is stored in, a piece at a time.

use std::io;

use bytes::Bytes;
use ottla_wire::ids::Offset;
use ottla_wire::records::{DownConverter, RecordError, conversion_weight};

use super::error::LogError;
use super::partition::Log;
use super::read::{Oversize, Slice};

/// A piece is made from this much of the log, or from one batch.
const PIECE_BYTES: usize = 256 << 10;

/// How one piece was made, so that its bytes need not be kept until they are sent.
#[derive(Debug)]
pub struct Conversion {
    stored: Slice,
    /// As it was before this piece.
    converter: DownConverter,
    size: usize,
}

impl ottla_server::Conversion for Conversion {
    fn size(&self) -> usize {
        self.size
    }

    /// Fails if the log has been truncated.
    fn repeat(mut self: Box<Self>) -> io::Result<Bytes> {
        self.converter.feed(&self.stored.to_bytes().map_err(io::Error::other)?).map_err(io::Error::other)?;
        let bytes = Some(self.converter.take()).filter(|bytes| bytes.len() == self.size);
        bytes.ok_or_else(|| io::Error::other(LogError::Closed))
    }
}

impl Log {
    /// Like [`Self::read`], for a consumer that the slice's contents do not suit. Gives what `keep` makes
    /// of each piece, and the offset after the last. Waits for the disk, and takes time.
    pub fn read_converted<T>(
        &self,
        converter: DownConverter,
        upto: Offset,
        keep: impl Fn(Conversion, Bytes) -> T,
    ) -> Result<(Vec<T>, Offset), LogError> {
        self.unless_truncated(|| {
            let mut converter = converter.clone().sharing(self.partition());
            let mut pieces = Vec::new();
            while let Some(next) = converter.wants()
                && let Some(stored) =
                    self.read(next, upto, converter.room().min(PIECE_BYTES), Oversize::Whole)?
            {
                pieces.extend(convert(&mut converter, &stored.to_bytes()?, stored, &keep)?);
            }
            Ok((pieces, converter.finish().next_offset))
        })
    }

    /// Like [`Self::read_converted`] for what [`Self::read`] gave, with no wait. `None` if that weighs more than is
    /// `left`, or the log would have to be read further.
    pub fn convert_if_light<T>(
        &self,
        converter: DownConverter,
        stored: Slice,
        upto: Offset,
        left: &mut usize,
        keep: impl Fn(Conversion, Bytes) -> T,
    ) -> Option<(Vec<T>, Offset)> {
        (stored.size() <= *left && stored.is_cached()).then_some(())?;
        let (mut converter, bytes) = (converter.sharing(self.partition()), stored.to_bytes().ok()?);
        *left = left.checked_sub(conversion_weight(&bytes))?;
        let piece = convert(&mut converter, &bytes, stored, keep).ok()??;
        converter
            .wants()
            .is_none_or(|next| next >= upto)
            .then(|| (vec![piece], converter.finish().next_offset))
    }
}

/// `bytes` are those of `stored`.
fn convert<T>(
    converter: &mut DownConverter,
    bytes: &[u8],
    stored: Slice,
    keep: impl Fn(Conversion, Bytes) -> T,
) -> Result<Option<T>, LogError> {
    let before = converter.clone();
    converter.feed(bytes).map_err(|error| match error {
        RecordError::Checksum { .. } => stored.damaged(error),
        // The bytes are as they were written, and so as every replica has them.
        other => other.into(),
    })?;
    let bytes = converter.take();
    Ok((!bytes.is_empty()).then(|| keep(Conversion { stored, converter: before, size: bytes.len() }, bytes)))
}
