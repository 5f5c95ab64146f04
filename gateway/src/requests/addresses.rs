//! Finding brokers' addresses in an answer, and putting the gateway's in their place.
//!
//! Answers are walked and not decoded, so that versions newer than the library's pass with all their fields.

use std::ops::Range;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::ApiKey;
use ottla_operations::Address;
use ottla_wire::ids::BrokerId;
use ottla_wire::reader::{Reader, Writer};

use crate::brokers::Brokers;
use crate::kafka;
use crate::link::{Fault, Reply};

const SHARE_FETCH: i16 = 78;
const SHARE_ACKNOWLEDGE: i16 = 79;

enum Field {
    Fixed(usize),
    Text,
    Blob,
    Tags,
    /// In flexible versions each item ends with tagged fields.
    List(&'static [Field]),
    /// Only in these versions.
    In(Range<i16>, &'static [Field]),
    /// An id, a host and a port.
    Node,
    /// The last tagged fields, which are dropped. A client that misses a new leader's address there asks Metadata.
    Hints,
}

use Field::*;

const ON: i16 = i16::MAX;

/// Each up to its last address.
const METADATA: &[Field] = &[In(3..ON, &[Fixed(4)]), List(&[Node, In(1..ON, &[Text])])];
const COORDINATOR: &[Field] = &[
    In(0..1, &[Fixed(2), Node]),
    In(1..4, &[Fixed(6), Text, Node]),
    In(4..ON, &[Fixed(4), List(&[Text, Node, Fixed(2), Text])]),
];
const CLUSTER: &[Field] =
    &[Fixed(6), Text, In(1..ON, &[Fixed(1)]), Text, Fixed(4), List(&[Node, Text, In(2..ON, &[Fixed(1)])])];
const PRODUCE: &[Field] = &[
    List(&[In(0..13, &[Text]), In(13..ON, &[Fixed(16)]), List(&[Fixed(30), List(&[Fixed(4), Text]), Text])]),
    Fixed(4),
    Hints,
];
const SHARED_RECORDS: &[Field] = &[
    Fixed(6),
    Text,
    In(1..ON, &[Fixed(4)]),
    List(&[Fixed(16), List(&[Fixed(6), Text, Fixed(2), Text, Fixed(8), Tags, Blob, List(&[Fixed(18)])])]),
    List(&[Node, Text]),
];
const ACKNOWLEDGED: &[Field] = &[
    Fixed(6),
    Text,
    In(2..ON, &[Fixed(4)]),
    List(&[Fixed(16), List(&[Fixed(6), Text, Fixed(8), Tags])]),
    List(&[Node, Text]),
];

/// With its first flexible version.
fn layout(key: i16, version: i16) -> Option<(&'static [Field], i16)> {
    Some(match (ApiKey::try_from(key), key) {
        (Ok(ApiKey::Metadata), _) => (METADATA, 9),
        (Ok(ApiKey::FindCoordinator), _) => (COORDINATOR, 3),
        (Ok(ApiKey::DescribeCluster), _) => (CLUSTER, 0),
        (Ok(ApiKey::Produce), _) if version >= 10 => (PRODUCE, 9),
        (_, SHARE_FETCH) => (SHARED_RECORDS, 0),
        (_, SHARE_ACKNOWLEDGE) => (ACKNOWLEDGED, 0),
        _ => return None,
    })
}

pub fn are_in(key: i16, version: i16) -> bool {
    layout(key, version).is_some()
}

/// Bytes of the frame to be replaced: a broker's host and port, or with `None` the hints.
type Found = (Range<usize>, Option<(BrokerId, String)>);

struct Walk<'a> {
    reader: Reader<&'a [u8]>,
    length: usize,
    version: i16,
    found: Vec<Found>,
}

impl Walk<'_> {
    fn at(&self) -> usize {
        self.length - self.reader.left()
    }

    fn over(&mut self, fields: &[Field]) -> Option<()> {
        fields.iter().try_for_each(|field| match field {
            Fixed(bytes) => self.reader.skip(*bytes),
            Text => self.reader.skip_string(),
            Blob => self.reader.skip_bytes(),
            Tags => self.reader.skip_tags(),
            List(item) => (0..self.reader.count()?.unwrap_or(0))
                .try_for_each(|_| self.over(item).and_then(|()| self.reader.skip_tags())),
            In(versions, fields) if versions.contains(&self.version) => self.over(fields),
            In(..) => Some(()),
            Node => {
                let (id, start) = (self.reader.i32()?, self.at());
                let address = kafka::address(&self.reader.string()?.unwrap_or_default(), self.reader.i32()?);
                let place = start..self.at();
                self.found.extend(BrokerId::from_wire(id).map(|id| (place, Some((id, address)))));
                Some(())
            }
            Hints => {
                let place = self.at()..self.length;
                self.found.extend((place.len() > 1).then_some((place, None)));
                self.reader.skip_tags()
            }
        })
    }
}

/// Also whether the version is flexible.
fn find(key: i16, version: i16, frame: &[u8]) -> Option<(Vec<Found>, bool)> {
    let (fields, first_flexible) = layout(key, version)?;
    let reader = Reader::new(frame, version >= first_flexible);
    let mut walk = Walk { reader, length: frame.len(), version, found: Vec::new() };
    walk.over(&[Fixed(4), Tags])?;
    walk.over(fields)?;
    Some((walk.found, walk.reader.flexible))
}

/// `frame` has no length before it, and the result has. The ports that it names are open by then.
pub async fn replace(
    brokers: &Brokers,
    listener: usize,
    key: i16,
    version: i16,
    frame: Bytes,
) -> Result<Reply, Fault> {
    let (found, flexible) = find(key, version, &frame).ok_or_else(|| {
        Fault::Damaged(format!("the brokers in it cannot be read (request {key} v{version})"))
    })?;
    for (id, address) in found.iter().filter_map(|(_, node)| node.as_ref()) {
        brokers.learn(*id, address).await;
    }
    // Nobody can connect to port 0, and any other might lead to a stranger.
    let nowhere = || Address { host: "unserved.invalid".into(), port: 0 };
    Ok(splice(&frame, found, flexible, |id| brokers.advertised(id, listener).unwrap_or_else(nowhere)))
}

fn splice(frame: &Bytes, found: Vec<Found>, flexible: bool, ours: impl Fn(BrokerId) -> Address) -> Reply {
    let (mut pieces, mut done) = (vec![Bytes::new()], 0);
    for (place, node) in found {
        let mut instead = Writer { bytes: Vec::new(), flexible };
        match node.map(|(id, _)| ours(id)) {
            Some(Address { host, port }) => {
                instead.string(&host);
                instead.bytes.put_i32(port.into());
            }
            None => instead.no_tags(),
        }
        pieces.extend([frame.slice(done..place.start), instead.bytes.into()]);
        done = place.end;
    }
    pieces.push(frame.slice(done..));
    let length = pieces.iter().map(Bytes::len).sum::<usize>() as u32;
    pieces[0] = Bytes::copy_from_slice(&length.to_be_bytes());
    pieces
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::produce_response::{
        NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
    };
    use kafka_protocol::messages::{
        FindCoordinatorResponse, MetadataResponse, ProduceResponse, find_coordinator_response,
        metadata_response,
    };
    use kafka_protocol::protocol::{Encodable, HeaderVersion};
    use ottla_wire::frame::encode_response;

    use super::*;

    /// `answer` is given a host and a port.
    fn check<R: Encodable + HeaderVersion>(
        key: ApiKey,
        version: i16,
        answer: impl Fn(&'static str, i32) -> R,
    ) {
        let frame = encode_response(&answer("kafka", 9092), version, 7).unwrap().slice(4..);
        let (found, flexible) = find(key as i16, version, &frame).unwrap();
        let ours = splice(&frame, found, flexible, |_| Address { host: "gateway".into(), port: 1 });
        assert_eq!(
            ours.concat(),
            encode_response(&answer("gateway", 1), version, 7).unwrap(),
            "{key:?} v{version}"
        );
    }

    #[test]
    fn addresses_are_replaced_and_all_else_is_kept() {
        for version in 0..=12 {
            check(ApiKey::Metadata, version, |host, port| {
                let broker = metadata_response::MetadataResponseBroker::default().with_host(host.into());
                MetadataResponse::default().with_brokers(vec![broker.with_port(port); 2])
            });
        }
        for version in 0..=6 {
            check(ApiKey::FindCoordinator, version, |host, port| {
                let found = find_coordinator_response::Coordinator::default().with_host(host.into());
                let none = find_coordinator_response::Coordinator::default().with_node_id((-1).into());
                match FindCoordinatorResponse::default() {
                    answer if version < 4 => answer.with_host(host.into()).with_port(port),
                    answer => answer.with_coordinators(vec![none, found.with_port(port)]),
                }
            });
        }
        check(ApiKey::Produce, 11, |host, _| {
            let hints = (host == "kafka").then(|| NodeEndpoint::default().with_host(host.into()));
            let mut moved = PartitionProduceResponse::default().with_error_message(Some("moved".into()));
            moved.current_leader.leader_id = 2.into();
            let topic = TopicProduceResponse::default().with_partition_responses(vec![moved]);
            ProduceResponse::default().with_responses(vec![topic]).with_node_endpoints(Vec::from_iter(hints))
        });
    }

    proptest::proptest! {
        #[test]
        fn noise_is_walked_or_refused(
            noise in proptest::collection::vec(proptest::prop_oneof![0u8..4, 0u8..], 0..200),
            key in proptest::sample::select(&[0, 3, 10, 60, SHARE_FETCH, SHARE_ACKNOWLEDGE][..]),
            version in 0i16..14,
        ) {
            if let Some((found, flexible)) = find(key, version, &noise) {
                let pieces = splice(&noise.into(), found, flexible, |_| Address { host: "g".into(), port: 1 }).concat();
                assert_eq!(pieces[..4], (pieces.len() as u32 - 4).to_be_bytes());
            }
        }
    }
}
