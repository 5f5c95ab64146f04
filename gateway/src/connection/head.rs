//! As much of a request as must be known to pass it on.

use std::ops::Range;

use kafka_protocol::messages::ApiKey;
use ottla_wire::reader::Reader;

const FIRST_FLEXIBLE_PRODUCE: i16 = 9;

#[derive(Debug, PartialEq, Eq)]
pub struct Head {
    pub key: i16,
    pub version: i16,
    pub correlation_id: i32,
    /// Where in the frame it is.
    pub client_id: Range<usize>,
    /// False for a Produce with `acks=0`.
    pub is_answered: bool,
    /// The mechanism of a SaslHandshake v0, after which tokens travel as frames of their own.
    pub bare_tokens_of: Option<String>,
}

impl Head {
    /// `None` if these bytes are too few, or damaged.
    pub fn parse(frame: &[u8]) -> Option<Self> {
        let mut reader = Reader::new(frame, false);
        let (key, version, correlation_id) = (reader.i16()?, reader.i16()?, reader.i32()?);
        let mut head =
            Self { key, version, correlation_id, client_id: 0..0, is_answered: true, bare_tokens_of: None };
        if !crate::requests::is_known(key, version) {
            // Its header may be of any shape.
            return Some(head);
        }
        reader.skip_string()?;
        head.client_id = 10..frame.len() - reader.left();
        if key == ApiKey::Produce as i16 {
            reader.flexible = version >= FIRST_FLEXIBLE_PRODUCE;
            reader.skip_tags()?;
            if version >= 3 {
                reader.skip_string()?;
            }
            head.is_answered = reader.i16()? != 0;
        } else if (key, version) == (ApiKey::SaslHandshake as i16, 0) {
            head.bare_tokens_of = Some(reader.string()??.to_string());
        }
        Some(head)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::ProduceRequest;
    use kafka_protocol::protocol::StrBytes;
    use ottla_wire::frame;

    use super::*;

    #[test]
    fn a_write_with_no_answer_is_known_at_every_version_and_from_no_shorter_start() {
        for (version, acks) in (0..=11).flat_map(|version| [(version, 0), (version, -1)]) {
            let transaction = (version >= 3).then(|| StrBytes::from("orders").into());
            let request = ProduceRequest::default().with_acks(acks).with_transactional_id(transaction);
            let frame = frame::encode_request(&request, version, 7, &"me".into()).unwrap().slice(4..);
            let head = Head::parse(&frame).unwrap();
            assert_eq!((head.is_answered, &frame[head.client_id.clone()]), (acks != 0, &b"me"[..]));
            assert!((0..frame.len()).all(|cut| Head::parse(&frame[..cut]).is_none_or(|early| early == head)));
        }
    }
}
