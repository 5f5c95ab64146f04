//! The compression codecs, in the framings that Kafka's clients use.

use std::fmt;
use std::io::{Read, Write};

use bytes::{Buf, BufMut};
use libdeflater::{CompressionLvl, Compressor};

use super::{RecordError, lz4};
use crate::version::Format;

/// Above the largest request that Kafka takes by default, so no sane producer meets it.
pub const MAX_DECOMPRESSED_BYTES: usize = 128 << 20;

/// The framing of the snappy-java library: a magic, then version 1, readable by version 1.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_MAGIC: &[u8] = XERIAL_HEADER.split_at(8).0;
const XERIAL_BLOCK_BYTES: usize = 32 << 10;
/// Snappy's best case is 64 bytes from 3.
const SNAPPY_MAX_RATIO: usize = 22;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Codec {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

/// What becomes of compressed bytes, which decides how much time their size is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Stored,
    /// To consumers, and then dropped.
    Sent,
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(["none", "gzip", "snappy", "lz4", "zstd"][*self as usize])
    }
}

impl Codec {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(super) fn from_id(id: u8, format: Format) -> Result<Self, RecordError> {
        match Self::ALL.get(usize::from(id)) {
            Some(Self::Zstd) if format < Format::V2 => Err(RecordError::Zstd),
            Some(&codec) => Ok(codec),
            None => Err(RecordError::UnknownCodec(id)),
        }
    }

    /// Appends to `out`.
    pub fn compress(
        self,
        plain: &[u8],
        format: Format,
        fate: Fate,
        out: &mut Vec<u8>,
    ) -> Result<(), RecordError> {
        let done = match self {
            Self::None => out.write_all(plain).ok(),
            Self::Gzip => compress_gzip(plain, fate, out),
            Self::Snappy => compress_xerial(plain, out),
            Self::Lz4 => lz4::compress(plain, format, out),
            Self::Zstd if format < Format::V2 => return Err(RecordError::Zstd),
            Self::Zstd => zstd::bulk::compress(plain, 0).ok().map(|packed| out.extend_from_slice(&packed)),
        };
        done.ok_or(RecordError::Compress(self))
    }

    pub fn decompress(self, packed: &[u8], format: Format) -> Result<Vec<u8>, RecordError> {
        let mut plain = Plain { bytes: Vec::with_capacity(packed.len().min(1 << 18) * 4), too_large: false };
        let done = match self {
            Self::None => plain.read(packed),
            Self::Gzip => plain.read(flate2::bufread::MultiGzDecoder::new(packed)),
            Self::Snappy => decompress_snappy(packed, &mut plain),
            Self::Lz4 => lz4::decompress(packed, format, &mut plain),
            Self::Zstd => zstd::Decoder::with_buffer(packed).ok().and_then(|decoder| plain.read(decoder)),
        };
        match done {
            Some(()) => Ok(plain.bytes),
            None if plain.too_large => Err(RecordError::DecompressedTooLarge),
            None => Err(RecordError::Decompress(self)),
        }
    }
}

/// Decompressed bytes, which refuse to grow past the bound.
pub(super) struct Plain {
    pub bytes: Vec<u8>,
    too_large: bool,
}

impl Plain {
    fn within_bound(&mut self, length: usize) -> Option<()> {
        self.too_large = length > MAX_DECOMPRESSED_BYTES;
        (!self.too_large).then_some(())
    }

    fn read(&mut self, reader: impl Read) -> Option<()> {
        reader.take(MAX_DECOMPRESSED_BYTES as u64 + 1).read_to_end(&mut self.bytes).ok()?;
        self.within_bound(self.bytes.len())
    }

    /// Lets `fill` write up to `room` more bytes, and say how many it wrote.
    pub fn block(&mut self, room: usize, fill: impl FnOnce(&mut [u8]) -> Option<usize>) -> Option<()> {
        let start = self.bytes.len();
        self.within_bound(start.saturating_add(room))?;
        self.bytes.resize(start + room, 0);
        let written = fill(&mut self.bytes[start..])?;
        self.bytes.truncate(start + written);
        Some(())
    }
}

/// Level 5 of libdeflate is its lowest that keeps text and JSON within 5% of Kafka's size.
fn compress_gzip(plain: &[u8], fate: Fate, out: &mut Vec<u8>) -> Option<()> {
    let mut compressor = Compressor::new(CompressionLvl::new(if fate == Fate::Sent { 1 } else { 5 }).ok()?);
    let start = out.len();
    out.resize(start + compressor.gzip_compress_bound(plain.len()), 0);
    let length = compressor.gzip_compress(plain, &mut out[start..]).ok()?;
    out.truncate(start + length);
    Some(())
}

/// Always the xerial framing, since old Java consumers know no other.
fn compress_xerial(plain: &[u8], out: &mut Vec<u8>) -> Option<()> {
    out.put_slice(XERIAL_HEADER);
    let mut encoder = snap::raw::Encoder::new();
    for block in plain.chunks(XERIAL_BLOCK_BYTES) {
        let start = out.len() + 4;
        out.resize(start + snap::raw::max_compress_len(block.len()), 0);
        let length = encoder.compress(block, &mut out[start..]).ok()?;
        out.truncate(start + length);
        out[start - 4..start].copy_from_slice(&(length as u32).to_be_bytes());
    }
    Some(())
}

fn decompress_snappy(mut packed: &[u8], plain: &mut Plain) -> Option<()> {
    let mut raw = |block: &[u8]| {
        let claimed =
            snap::raw::decompress_len(block).ok().filter(|n| n / SNAPPY_MAX_RATIO <= block.len())?;
        plain.block(claimed, |room| snap::raw::Decoder::new().decompress(block, room).ok())
    };
    if !packed.starts_with(XERIAL_MAGIC) {
        return raw(packed);
    }
    while !packed.is_empty() {
        // Some releases of snappy-java repeat the header in mid-stream.
        if packed.starts_with(XERIAL_MAGIC) {
            packed.split_off(..XERIAL_HEADER.len())?;
        } else {
            let length = packed.try_get_u32().ok()? as usize;
            raw(packed.split_off(..length)?)?;
        }
    }
    Some(())
}
