//! Decoding of other people's bytes.
//!
//! `kafka-protocol` reserves memory for whatever count it reads, so four bytes can ask for 154 GB and
//! abort the process. Always decode through [`decode`], never with `Decodable::decode`.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::ByteBuf;

/// The most elements in one array, and the most bytes in one field. Records may be larger, so the
/// messages that carry them are read by [`crate::envelope`].
pub const MAX_COUNT: usize = 1 << 20;
/// The most lengths and small numbers in one message, which bounds nested arrays taken together.
const MAX_FIELDS: usize = 1 << 22;
/// A count this small costs little even when it is a lie, and most plain numbers are below it.
const HARMLESS_COUNT: usize = 1 << 14;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("not a valid {what} v{version}: {cause}")]
pub struct DecodeError {
    pub what: &'static str,
    pub version: i16,
    pub cause: String,
}

/// Decodes one message from the front of `bytes`, and advances past it.
pub fn decode<M: Decodable>(bytes: &mut Bytes, version: i16) -> Result<M, DecodeError> {
    let error = |cause: String| DecodeError { what: short_name::<M>(), version, cause };
    let mut trial = Trial { bytes: bytes.clone(), fields: 0, inside_varint: false, altered: false };
    let message = M::decode(&mut trial, version)
        .map_err(|_| error("it is cut short, or holds a length or text that cannot be right".into()))?;
    if trial.altered {
        // Every large number turned out to be no length, so the real values are safe to read.
        return M::decode(bytes, version).map_err(|cause| error(cause.to_string()));
    }
    *bytes = trial.bytes;
    Ok(message)
}

pub(crate) fn short_name<M>() -> &'static str {
    let path = std::any::type_name::<M>();
    path.rsplit("::").next().unwrap_or(path)
}

/// A buffer that never hands the decoder a count larger than the bytes behind it could fill.
struct Trial {
    bytes: Bytes,
    fields: usize,
    inside_varint: bool,
    altered: bool,
}

const REFUSED: TryGetError = TryGetError { requested: 1, available: 0 };

impl Trial {
    fn largest_count(&self) -> usize {
        self.bytes.len().clamp(HARMLESS_COUNT, MAX_COUNT)
    }

    fn count_field(&mut self) -> Result<(), TryGetError> {
        self.fields += 1;
        if self.fields > MAX_FIELDS { Err(REFUSED) } else { Ok(()) }
    }

    fn varint_ahead(&self) -> u64 {
        let length = self.bytes.iter().take(5).position(|byte| byte & 0x80 == 0).map_or(5, |last| last + 1);
        self.bytes.iter().take(length).rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f))
    }
}

impl Buf for Trial {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }

    fn try_get_i16(&mut self) -> Result<i16, TryGetError> {
        self.count_field()?;
        self.bytes.try_get_i16()
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        self.count_field()?;
        let number = self.bytes.try_get_i32()?;
        if usize::try_from(number).is_ok_and(|number| number > self.largest_count()) {
            // An error as a length, and harmless as a number.
            self.altered = true;
            return Ok(-2);
        }
        Ok(number)
    }

    /// Booleans and varints both come through here, so each byte is checked as the start of a varint.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        self.count_field()?;
        let limit = if self.inside_varint { MAX_COUNT } else { self.largest_count() };
        if self.varint_ahead() > limit as u64 + 1 {
            return Err(REFUSED);
        }
        let byte = self.bytes.try_get_u8()?;
        self.inside_varint = byte & 0x80 != 0;
        Ok(byte)
    }
}

impl ByteBuf for Trial {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.split_to(size)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::{FetchRequest, JoinGroupRequest, MetadataRequest, OffsetCommitRequest};
    use kafka_protocol::protocol::Encodable;

    use super::*;

    #[test]
    fn a_huge_count_is_an_error_and_not_an_allocation() {
        let mut fixed = Bytes::from_static(&[0x7f, 0xff, 0xff, 0xff]);
        assert_eq!(decode::<MetadataRequest>(&mut fixed, 0).unwrap_err().what, "MetadataRequest");
        let mut compact = Bytes::from_static(&[0xff, 0xff, 0xff, 0xff, 0x07]);
        assert!(decode::<MetadataRequest>(&mut compact, 9).is_err());
    }

    #[test]
    fn large_plain_numbers_come_through_unchanged() {
        let request = FetchRequest::default().with_max_bytes(i32::MAX).with_min_bytes(70_000);
        for version in [4, 12] {
            let mut encoded = Vec::new();
            request.encode(&mut encoded, version).unwrap();
            let mut bytes = Bytes::from(encoded);
            assert_eq!(decode::<FetchRequest>(&mut bytes, version).unwrap(), request);
            assert!(bytes.is_empty());
        }
    }

    proptest::proptest! {
        #[test]
        fn noise_is_decoded_or_refused(noise: Vec<u8>, version in 0i16..10) {
            let noise = Bytes::from(noise);
            let mut rest = noise.clone();
            if decode::<JoinGroupRequest>(&mut rest, version).is_err() {
                assert_eq!(rest, noise);
            }
            let mut rest = noise.clone();
            if decode::<OffsetCommitRequest>(&mut rest, version).is_ok() {
                assert!(rest.len() < noise.len());
            }
        }
    }
}
