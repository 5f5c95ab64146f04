//! The zigzag varints of format v2.

#[inline(always)]
pub(super) fn read(bytes: &mut &[u8]) -> Option<i64> {
    // Nearly every number in a record takes one byte or two.
    let raw = match **bytes {
        [low @ ..0x80, ref rest @ ..] => {
            *bytes = rest;
            low.into()
        }
        [low, high @ ..0x80, ref rest @ ..] => {
            *bytes = rest;
            u64::from(low & 0x7f) | u64::from(high) << 7
        }
        _ => {
            let (raw, length) = read_long(bytes)?;
            *bytes = &bytes[length..];
            raw
        }
    };
    Some((raw >> 1).cast_signed() ^ -(raw & 1).cast_signed())
}

/// With its length.
fn read_long(bytes: &[u8]) -> Option<(u64, usize)> {
    let mut raw = 0u64;
    for (index, &byte) in bytes.iter().take(10).enumerate() {
        raw |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((raw, index + 1));
        }
    }
    None
}

/// Java reads at most five bytes for an int, so a longer spelling would stop its consumers.
#[inline(always)]
pub(super) fn read_int(bytes: &mut &[u8]) -> Option<i32> {
    let before = bytes.len();
    let value = read(bytes)?.try_into().ok()?;
    (before - bytes.len() <= 5).then_some(value)
}

/// A length and that many bytes. The outer `None` is damage, and the inner one is null.
#[inline(always)]
pub(super) fn read_bytes<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(read_int(bytes)?) {
        Ok(length) => bytes.split_off(..length).map(Some),
        Err(_) => Some(None),
    }
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)).cast_unsigned()
}

#[inline]
pub(super) fn write(out: &mut Vec<u8>, value: i64) {
    let mut rest = zigzag(value);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

#[inline]
pub(super) fn write_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    write(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}

#[inline]
pub(super) fn size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline]
pub(super) fn size_of_bytes(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| size(bytes.len() as i64) + bytes.len())
}
