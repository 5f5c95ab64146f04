//! Fetch v4 to v9, sent as v10. These clients read the current format but not zstd, which Kafka 4 sends them
//! regardless, so it becomes gzip.

use std::sync::atomic::Ordering;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use ottla_server::{Closed, Share};
use ottla_wire::envelope;
use ottla_wire::ids::Offset;
use ottla_wire::records::{self, Codec, DownConverter, RecordError};

use super::errors;
use crate::kafka::FETCH_VERSION;
use crate::link::{Call, Fault, Link, Reply};
use crate::memory::{self, aside};
use crate::shared::Shared;

const FIRST_WITH_STORAGE_ERROR: i16 = 6;

pub async fn without_zstd(link: &mut Link<'_>, call: &Call, shared: &Shared) -> Result<Reply, Closed> {
    let (mut answer, _share) = ask(link, call, call.decode()?).await?;
    for topic in &mut answer.responses {
        for partition in &mut topic.partitions {
            let has_zstd =
                |stored: &Bytes| records::batches(stored).flatten().any(|it| it.header.codec == Codec::Zstd);
            let Some(stored) = partition.records.take_if(|stored| has_zstd(stored)) else { continue };
            let mut converter = DownConverter::new(call.version, Offset(0), usize::MAX, true)
                .sharing((&topic.topic, partition.partition_index));
            match aside(move || converter.feed(&stored).map(|()| converter.take())).await? {
                Ok(converted) => {
                    shared.traffic.converted_reads.fetch_add(converted.len() as u64, Ordering::Relaxed);
                    partition.records = Some(converted);
                }
                Err(error) => damaged(partition, &topic.topic, &error, shared),
            }
        }
    }
    Ok(reply(call, answer, shared))
}

/// The answer is read whole, so it is kept to a size that memory allows.
pub(super) async fn ask(
    link: &mut Link<'_>,
    call: &Call,
    mut request: FetchRequest,
) -> Result<(FetchResponse, Share<'static>), Closed> {
    request.max_bytes = request.max_bytes.min(memory::fetch_bytes() as i32);
    request.min_bytes = request.min_bytes.min(request.max_bytes);
    let (body, share) = link.send(call, &request, FETCH_VERSION).await?.await?;
    Ok((envelope::decode_fetch_response(body, FETCH_VERSION).map_err(Fault::Answer)?, share))
}

/// Only that partition fails. A closed connection would stop the client's others for as long as the batch is there.
pub(super) fn damaged(partition: &mut PartitionData, topic: &str, error: &RecordError, shared: &Shared) {
    partition.error_code = ResponseError::CorruptMessage.code();
    if shared.traffic.may_warn() {
        tracing::warn!("records of {topic:.249}-{} cannot be converted: {error}", partition.partition_index);
    }
}

/// In the client's version, with no copy of the records.
pub(super) fn reply(call: &Call, mut answer: FetchResponse, shared: &Shared) -> Reply {
    let mut all = Vec::new();
    for topic in &mut answer.responses {
        for PartitionData { error_code, records, .. } in &mut topic.partitions {
            *error_code = errors::for_records(
                *error_code,
                call.version,
                FIRST_WITH_STORAGE_ERROR,
                &topic.topic,
                &shared.traffic,
            );
            all.push(records.take().unwrap_or_default());
        }
    }
    let sizes: Vec<usize> = all.iter().map(Bytes::len).collect();
    let (framing, mut all) = (
        envelope::encode_fetch_response(&answer, &sizes, call.version, call.correlation_id),
        all.into_iter(),
    );
    framing.into_iter().flat_map(|piece| [piece, all.next().unwrap_or_default()]).collect()
}
