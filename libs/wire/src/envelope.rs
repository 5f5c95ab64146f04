//! The two messages that carry records: the Produce request and the Fetch response.
//!
//! Records are larger than [`crate::guard`] lets a field be, and too large to copy, so these have a
//! reader and a writer of their own.

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::fetch_response::{AbortedTransaction, FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchResponse, ProduceRequest};

use crate::guard::DecodeError;
use crate::reader::{Reader, Writer};

const FIRST_FLEXIBLE_PRODUCE: i16 = 9;
const FIRST_FLEXIBLE_FETCH: i16 = 12;
const FIRST_FETCH_BY_TOPIC_ID: i16 = 13;

/// Reads a Produce request. Its records are slices of `bytes`.
pub fn decode_produce_request(bytes: Bytes, version: i16) -> Result<ProduceRequest, DecodeError> {
    let mut reader = Reader::new(bytes, version >= FIRST_FLEXIBLE_PRODUCE);
    read_produce(&mut reader, version).ok_or_else(|| damaged("ProduceRequest", version))
}

/// Reads a Fetch response, without its tagged fields. Its records are slices of `bytes`.
pub fn decode_fetch_response(bytes: Bytes, version: i16) -> Result<FetchResponse, DecodeError> {
    let mut reader = Reader::new(bytes, version >= FIRST_FLEXIBLE_FETCH);
    read_fetch(&mut reader, version).ok_or_else(|| damaged("FetchResponse", version))
}

fn damaged(what: &'static str, version: i16) -> DecodeError {
    DecodeError { what, version, cause: "it is cut short, or holds a length that cannot be right".into() }
}

fn read_produce(reader: &mut Reader, version: i16) -> Option<ProduceRequest> {
    let mut request = ProduceRequest::default();
    if version >= 3 {
        request.transactional_id = reader.string()?.map(Into::into);
    }
    request.acks = reader.i16()?;
    request.timeout_ms = reader.i32()?;
    request.topic_data = reader.array(|reader| {
        let name = reader.string()??;
        let partitions = reader.array(|reader| {
            Some(PartitionProduceData::default().with_index(reader.i32()?).with_records(reader.bytes()?))
        })??;
        Some(TopicProduceData::default().with_name(name.into()).with_partition_data(partitions))
    })??;
    reader.skip_tags()?;
    Some(request)
}

fn read_fetch(reader: &mut Reader, version: i16) -> Option<FetchResponse> {
    let mut response = FetchResponse::default();
    if version >= 1 {
        response.throttle_time_ms = reader.i32()?;
    }
    if version >= 7 {
        response.error_code = reader.i16()?;
        response.session_id = reader.i32()?;
    }
    response.responses = reader.array(|reader| {
        let mut topic = FetchableTopicResponse::default();
        if version >= FIRST_FETCH_BY_TOPIC_ID {
            topic.topic_id = uuid::Uuid::from_u128(reader.bytes.try_get_u128().ok()?);
        } else {
            topic.topic = reader.string()??.into();
        }
        topic.partitions = reader.array(|reader| read_fetched_partition(reader, version))??;
        Some(topic)
    })??;
    reader.skip_tags()?;
    Some(response)
}

fn read_fetched_partition(reader: &mut Reader, version: i16) -> Option<PartitionData> {
    let mut partition = PartitionData::default()
        .with_partition_index(reader.i32()?)
        .with_error_code(reader.i16()?)
        .with_high_watermark(reader.i64()?);
    if version >= 4 {
        partition.last_stable_offset = reader.i64()?;
        if version >= 5 {
            partition.log_start_offset = reader.i64()?;
        }
        partition.aborted_transactions = reader.array(|reader| {
            let aborted = AbortedTransaction::default().with_producer_id(reader.i64()?.into());
            Some(aborted.with_first_offset(reader.i64()?))
        })?;
    }
    if version >= 11 {
        partition.preferred_read_replica = reader.i32()?.into();
    }
    partition.records = reader.bytes()?;
    Some(partition)
}

/// Encodes a whole Fetch response frame around its records, which `response` itself does not hold.
///
/// `record_sizes` has one entry for each partition, in order. The result has one piece more: the
/// frame is piece 0, the first partition's records, piece 1, and so on.
pub fn encode_fetch_response(
    response: &FetchResponse,
    record_sizes: &[usize],
    version: i16,
    correlation_id: i32,
) -> Vec<Bytes> {
    let mut out = Writer { bytes: Vec::with_capacity(128), flexible: version >= FIRST_FLEXIBLE_FETCH };
    out.bytes.put_i32(0);
    out.bytes.put_i32(correlation_id);
    out.no_tags();
    if version >= 1 {
        out.bytes.put_i32(response.throttle_time_ms);
    }
    if version >= 7 {
        out.bytes.put_i16(response.error_code);
        out.bytes.put_i32(response.session_id);
    }
    let mut sizes = record_sizes.iter().copied();
    let mut holes = Vec::with_capacity(record_sizes.len());
    out.length(Some(response.responses.len()));
    for topic in &response.responses {
        if version >= FIRST_FETCH_BY_TOPIC_ID {
            out.bytes.put_slice(topic.topic_id.as_bytes());
        } else {
            out.string(&topic.topic);
        }
        out.length(Some(topic.partitions.len()));
        for partition in &topic.partitions {
            out.fetched_partition(partition, version);
            out.length(Some(sizes.next().unwrap_or(0)));
            holes.push(out.bytes.len());
            out.fetched_partition_tags(partition);
        }
        out.no_tags();
    }
    out.no_tags();

    let length = out.bytes.len() - 4 + record_sizes.iter().sum::<usize>();
    out.bytes[..4].copy_from_slice(&(length as u32).to_be_bytes());
    let bytes = Bytes::from(out.bytes);
    holes.push(bytes.len());
    let mut start = 0;
    holes.into_iter().map(|end| bytes.slice(std::mem::replace(&mut start, end)..end)).collect()
}

impl Writer {
    fn fetched_partition_tags(&mut self, partition: &PartitionData) {
        let diverging = &partition.diverging_epoch;
        if !self.flexible || diverging.end_offset < 0 {
            return self.no_tags();
        }
        // One field, with tag 0 and 13 bytes.
        self.bytes.put_slice(&[1, 0, 13]);
        self.bytes.put_i32(diverging.epoch);
        self.bytes.put_i64(diverging.end_offset);
        self.no_tags();
    }

    fn fetched_partition(&mut self, partition: &PartitionData, version: i16) {
        self.bytes.put_i32(partition.partition_index);
        self.bytes.put_i16(partition.error_code);
        self.bytes.put_i64(partition.high_watermark);
        if version >= 4 {
            self.bytes.put_i64(partition.last_stable_offset);
            if version >= 5 {
                self.bytes.put_i64(partition.log_start_offset);
            }
            self.length(partition.aborted_transactions.as_ref().map(Vec::len));
            for aborted in partition.aborted_transactions.iter().flatten() {
                self.bytes.put_i64(aborted.producer_id.0);
                self.bytes.put_i64(aborted.first_offset);
                self.no_tags();
            }
        }
        if version >= 11 {
            self.bytes.put_i32(partition.preferred_read_replica.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::protocol::{Encodable, StrBytes};

    use super::*;
    use crate::frame;
    use crate::guard::MAX_COUNT;

    fn large_records() -> Bytes {
        vec![5; MAX_COUNT + 200].into()
    }

    #[test]
    fn produce_requests_read_as_the_library_wrote_them_and_no_prefix_of_one_does() {
        for (version, records) in (0..=11).flat_map(|v| [(v, large_records()), (v, Bytes::from("ab"))]) {
            let partitions = [Some(records), None].map(|r| PartitionProduceData::default().with_records(r));
            let topic = TopicProduceData::default().with_name(StrBytes::from("t").into());
            let request = ProduceRequest::default()
                .with_acks(-1)
                .with_timeout_ms(30_000)
                .with_topic_data(vec![topic.with_partition_data(partitions.into())]);
            let mut encoded = Vec::new();
            request.encode(&mut encoded, version).unwrap();
            let encoded = Bytes::from(encoded);
            assert_eq!(decode_produce_request(encoded.clone(), version).unwrap(), request);
            for cut in 0..encoded.len().min(64) {
                assert!(decode_produce_request(encoded.slice(..cut), version).is_err());
            }
        }
    }

    #[test]
    fn a_diverging_epoch_is_written_as_the_library_writes_it() {
        let mut partition = PartitionData::default();
        (partition.diverging_epoch.epoch, partition.diverging_epoch.end_offset) = (3, 40);
        let response = FetchResponse::default()
            .with_responses(vec![FetchableTopicResponse::default().with_partitions(vec![partition])]);
        assert_eq!(
            encode_fetch_response(&response, &[0], 12, 7).concat(),
            frame::encode_response(&response, 12, 7).unwrap()
        );
    }

    #[test]
    fn fetch_responses_match_the_library_byte_for_byte() {
        for version in 0..=17 {
            let records = [large_records(), Bytes::new()];
            let partitions = records.clone().map(|records| {
                let aborted =
                    (version >= 4).then(|| vec![AbortedTransaction::default().with_first_offset(3)]);
                let mut partition =
                    PartitionData::default().with_high_watermark(9).with_records(Some(records));
                partition.aborted_transactions = aborted.or(partition.aborted_transactions);
                partition
            });
            let mut topic = FetchableTopicResponse::default().with_partitions(partitions.into());
            if version < FIRST_FETCH_BY_TOPIC_ID {
                topic.topic = StrBytes::from("t").into();
            }
            let response = FetchResponse::default().with_responses(vec![topic]);

            let pieces = encode_fetch_response(&response, &[records[0].len(), 0], version, 7);
            let ours = [&pieces[0][..], &records[0], &pieces[1], &pieces[2]].concat();
            assert!(ours == frame::encode_response(&response, version, 7).unwrap(), "v{version}");

            let body = Bytes::from(ours).slice(if version >= FIRST_FLEXIBLE_FETCH { 9 } else { 8 }..);
            assert!(decode_fetch_response(body, version).unwrap() == response, "v{version}");
        }
    }
}
