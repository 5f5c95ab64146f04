//! LZ4 frames as Kafka's Java clients take them: independent blocks, and an end mark.
//!
//! The library's own frame reader accepts frames that would stop those clients, and cannot be told
//! about format v0, whose header checksum wrongly covers the magic too.

use bytes::{Buf, BufMut};
use twox_hash::XxHash32;

use super::codec::Plain;
use crate::version::Format;

const MAGIC: [u8; 4] = 0x184D_2204u32.to_le_bytes();
/// Frame version 1, with independent blocks.
const REQUIRED_FLAGS: u8 = 0x60;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
const BLOCKS_OF_64_KIB: u8 = 0x40;
const STORED_BLOCK: u32 = 1 << 31;
/// One length byte stands for 255 bytes at most.
const MAX_RATIO: usize = 255;

fn header_checksum(covered: &[u8]) -> u8 {
    (XxHash32::oneshot(0, covered) >> 8) as u8
}

pub(super) fn compress(plain: &[u8], format: Format, out: &mut Vec<u8>) -> Option<()> {
    let start = out.len() + if format == Format::V0 { 0 } else { MAGIC.len() };
    out.put_slice(&MAGIC);
    out.put_slice(&[REQUIRED_FLAGS, BLOCKS_OF_64_KIB]);
    out.push(header_checksum(&out[start..]));
    for block in plain.chunks(64 << 10) {
        let start = out.len() + 4;
        out.resize(start + lz4_flex::block::get_maximum_output_size(block.len()), 0);
        let length = lz4_flex::block::compress_into(block, &mut out[start..]).ok()?;
        if length < block.len() {
            out.truncate(start + length);
            out[start - 4..start].copy_from_slice(&(length as u32).to_le_bytes());
        } else {
            out.truncate(start - 4);
            out.put_u32_le(block.len() as u32 | STORED_BLOCK);
            out.put_slice(block);
        }
    }
    out.put_u32_le(0);
    Some(())
}

pub(super) fn decompress(packed: &[u8], format: Format, plain: &mut Plain) -> Option<()> {
    let mut rest = packed.strip_prefix(&MAGIC)?;
    let (flags, block_code) = (*rest.first()?, *rest.get(1)?);
    let descriptor = rest.split_off(..if flags & CONTENT_SIZE == 0 { 2 } else { 10 })?;
    // Clients disagree on the checksum in format v0, so Kafka takes any.
    let checksum_is_right = rest.try_get_u8().ok()? == header_checksum(descriptor) || format == Format::V0;
    let known = flags & !(BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM) == REQUIRED_FLAGS;
    if !checksum_is_right || !known || !matches!(block_code, 0x40 | 0x50 | 0x60 | 0x70) {
        return None;
    }
    let block_bytes = 1usize << (8 + 2 * (block_code >> 4));
    loop {
        let word = rest.try_get_u32_le().ok()?;
        let length = (word & !STORED_BLOCK) as usize;
        if length == 0 {
            // The batch's own checksum covers the content, and Kafka skips this one as well.
            return (flags & CONTENT_CHECKSUM == 0 || rest.len() >= 4).then_some(());
        }
        let block = rest.split_off(..length).filter(|_| length <= block_bytes)?;
        if flags & BLOCK_CHECKSUMS != 0 && rest.try_get_u32_le().ok()? != XxHash32::oneshot(0, block) {
            return None;
        }
        if word & STORED_BLOCK == 0 {
            let room = block_bytes.min(length * MAX_RATIO);
            plain.block(room, |room| lz4_flex::block::decompress_into(block, room).ok())?;
        } else {
            plain.block(length, |room| {
                room.copy_from_slice(block);
                Some(length)
            })?;
        }
    }
}
