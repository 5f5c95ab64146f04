//! Request frames, and the Fetch response that followers and the migrator read.

use bytes::{Buf, Bytes};
use kafka_protocol::messages::fetch_request::FetchTopic;
use kafka_protocol::messages::fetch_response::FetchableTopicResponse;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Encodable;
use ottla_broker::api::SERVED;
use ottla_broker::cluster::codec;
use ottla_wire::{envelope, guard};

use crate::Parser;

pub static FRAMES: Parser = Parser { name: "frames", run, seeds };

/// A key, a version, and the rest of a header or a body.
fn run(mut bytes: &[u8]) {
    let (Ok(key), Ok(version)) = (bytes.try_get_u8(), bytes.try_get_u8()) else { return };
    let (body, version) = (Bytes::copy_from_slice(bytes), i16::from(version));
    let Some((key, _)) = SERVED.iter().find(|(it, versions)| *it as u8 == key && versions.contains(&version))
    else {
        return;
    };
    drop(guard::decode::<RequestHeader>(&mut body.clone(), key.request_header_version(version)));
    let rest = &mut body.clone();
    macro_rules! decode {
        ($($key:ident => $request:ident,)*) => {
            match key {
                ApiKey::Produce => drop(envelope::decode_produce_request(body, version)),
                ApiKey::Fetch => drop((guard::decode::<FetchRequest>(rest, version), envelope::decode_fetch_response(body, version))),
                ApiKey::LeaderAndIsr => drop(guard::decode(rest, version).map(|it| codec::read_leader_and_isr(&it))),
                ApiKey::StopReplica => drop(guard::decode(rest, version).map(|it| codec::read_stop_replica(&it))),
                ApiKey::UpdateMetadata => drop(guard::decode(rest, version).map(|it| codec::read_update_metadata(&it, version))),
                $(ApiKey::$key => drop(guard::decode::<$request>(rest, version)),)*
                // The guard is the same for every request, and those above have each of its kinds of field.
                _ => {}
            }
        };
    }
    decode! {
        Metadata => MetadataRequest,
        JoinGroup => JoinGroupRequest,
        SyncGroup => SyncGroupRequest,
        OffsetCommit => OffsetCommitRequest,
        OffsetFetch => OffsetFetchRequest,
        CreateTopics => CreateTopicsRequest,
        AlterPartition => AlterPartitionRequest,
        ApiVersions => ApiVersionsRequest,
        SaslAuthenticate => SaslAuthenticateRequest,
    }
}

fn seeds() -> Vec<Vec<u8>> {
    fn seed(key: ApiKey, version: i16, message: &impl Encodable) -> Option<Vec<u8>> {
        let mut bytes = vec![key as u8, version as u8];
        message.encode(&mut bytes, version).ok().map(|()| bytes)
    }
    let partition = PartitionProduceData::default().with_records(Some("records".into()));
    let produce = ProduceRequest::default()
        .with_topic_data(vec![TopicProduceData::default().with_partition_data(vec![partition])]);
    let fetch = FetchRequest::default()
        .with_topics(vec![FetchTopic::default().with_partitions(vec![Default::default()])]);
    let fetched = FetchResponse::default()
        .with_responses(vec![FetchableTopicResponse::default().with_partitions(vec![Default::default()])]);
    let full = (0..=17).flat_map(|v| {
        [seed(ApiKey::Produce, v, &produce), seed(ApiKey::Fetch, v, &fetch), seed(ApiKey::Fetch, v, &fetched)]
    });
    let blank = SERVED.iter().flat_map(|(key, versions)| {
        versions.clone().map(|v| [&[*key as u8, v as u8][..], &[0, 0, 0, 1].repeat(12)].concat())
    });
    full.flatten().chain(blank).collect()
}
