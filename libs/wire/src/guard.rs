//! Decoding of other people's bytes.
//!
//! `kafka-protocol` reserves memory for whatever count it reads, so four bytes can ask for 154 GB and
//! abort the process. Always decode through [`decode`], never with `Decodable::decode`.
//!
//! It also refuses text that is not UTF-8, which Kafka takes, with U+FFFD for each stray byte.

use std::borrow::Cow;
use std::ops::Range;
use std::str::Utf8Error;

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
/// About how many bytes may be decoded again in search of a message's stray text.
const RETRY_BYTES: usize = 1 << 20;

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
    // In flexible versions text and bytes look alike, so text shows itself only when decoding fails on it.
    let mut stray_texts = Vec::new();
    let (message, trial) = loop {
        let mut trial = Trial::new(bytes, &stray_texts, true);
        let decoded = M::decode(&mut trial, version);
        let may_retry = || stray_texts.len() < (RETRY_BYTES / bytes.len().max(1)).clamp(4, 64);
        match (decoded, trial.last_field) {
            (Ok(message), _) => break (message, trial),
            (Err(cause), Some(place)) if cause.is::<Utf8Error>() && may_retry() => stray_texts.push(place),
            _ => return Err(error("it is cut short, or holds a length or text that cannot be right".into())),
        }
    };
    if !trial.altered {
        *bytes = trial.bytes;
        return Ok(message);
    }
    // Every large number turned out to be no length, so the real values are safe to read.
    let mut real = Trial::new(bytes, &stray_texts, false);
    let message = M::decode(&mut real, version).map_err(|cause| error(cause.to_string()))?;
    *bytes = real.bytes;
    Ok(message)
}

/// The text as Java decodes it. If that would be too long to send back, it is left to be refused.
pub(crate) fn mend_text(text: Bytes) -> Bytes {
    match String::from_utf8_lossy(&text) {
        Cow::Owned(mended) if i16::try_from(mended.len()).is_ok() => mended.into(),
        _ => text,
    }
}

pub(crate) fn short_name<M>() -> &'static str {
    let path = std::any::type_name::<M>();
    path.rsplit("::").next().unwrap_or(path)
}

/// A buffer that never hands the decoder a count larger than the bytes behind it could fill.
struct Trial<'a> {
    bytes: Bytes,
    hides_large_numbers: bool,
    fields: usize,
    inside_varint: bool,
    altered: bool,
    /// Places in the message, here and below, are told by the number of bytes left.
    stray_texts: &'a [usize],
    last_field: Option<usize>,
    /// Only text has a length of two bytes.
    after_short: Option<usize>,
}

const REFUSED: TryGetError = TryGetError { requested: 1, available: 0 };

impl<'a> Trial<'a> {
    fn new(bytes: &Bytes, stray_texts: &'a [usize], hides_large_numbers: bool) -> Self {
        Self {
            bytes: bytes.clone(),
            hides_large_numbers,
            fields: 0,
            inside_varint: false,
            altered: false,
            stray_texts,
            last_field: None,
            after_short: None,
        }
    }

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

impl Buf for Trial<'_> {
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
        self.after_short = self.bytes.len().checked_sub(2);
        self.bytes.try_get_i16()
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        self.count_field()?;
        let number = self.bytes.try_get_i32()?;
        if self.hides_large_numbers
            && usize::try_from(number).is_ok_and(|number| number > self.largest_count())
        {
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

impl ByteBuf for Trial<'_> {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        let place = self.bytes.len();
        self.last_field = Some(place);
        let field = self.bytes.split_to(size);
        if self.after_short == Some(place) || self.stray_texts.contains(&place) {
            mend_text(field)
        } else {
            field
        }
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
    use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
    use kafka_protocol::messages::{FetchRequest, JoinGroupRequest, MetadataRequest, OffsetCommitRequest};
    use kafka_protocol::protocol::{Encodable, StrBytes};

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

    /// The encoded message, with a Latin-1 `é` for each `~`.
    fn in_latin1(message: &impl Encodable, version: i16) -> Bytes {
        let mut encoded = Vec::new();
        message.encode(&mut encoded, version).unwrap();
        encoded.into_iter().map(|byte| if byte == b'~' { 0xe9 } else { byte }).collect()
    }

    #[test]
    fn stray_bytes_in_text_are_replaced_as_in_java_and_other_bytes_are_kept() {
        let join = |text: &'static str, metadata: &'static [u8]| {
            let protocol =
                JoinGroupRequestProtocol::default().with_name(text.into()).with_metadata(metadata.into());
            JoinGroupRequest::default()
                .with_group_id(StrBytes::from(text).into())
                .with_session_timeout_ms(i32::MAX)
                .with_protocols(vec![protocol; 2])
        };
        for version in 0..=9 {
            let mut bytes = in_latin1(&join("caf~s", b"~"), version);
            assert_eq!(decode(&mut bytes, version), Ok(join("caf\u{fffd}s", b"\xe9")), "v{version}");
            assert!(bytes.is_empty());
        }
    }

    #[test]
    fn stray_text_is_refused_where_mending_it_would_cost_too_much() {
        let asks_for = |names: Vec<String>, version| {
            let topic =
                |name| MetadataRequestTopic::default().with_name(Some(StrBytes::from_string(name).into()));
            let request =
                MetadataRequest::default().with_topics(Some(names.into_iter().map(topic).collect()));
            decode::<MetadataRequest>(&mut in_latin1(&request, version), version).is_ok()
        };
        assert!(asks_for(vec!["~".into(); 1000], 1) && asks_for(vec!["~".into(); 64], 9));
        assert!(!asks_for(vec!["~".into(); 65], 9) && !asks_for(vec!["~".repeat(20_000)], 1));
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
