//! One of the two brokers, and the record of what it answered.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::ops::RangeInclusive;

use kafka_protocol::messages::{ApiKey, MetadataRequest};
use kafka_protocol::protocol::Request;
use ottla_tests::{Cluster, Wire, text};

use super::tree::Tree;

pub type Advertised = BTreeMap<i16, RangeInclusive<i16>>;

#[derive(Debug)]
pub struct Exchange {
    pub api: ApiKey,
    pub version: i16,
    pub case: String,
    pub answer: Tree,
}

pub struct Side<'a> {
    pub cluster: &'a Cluster,
    /// The broker's, or that of a gateway in front of it.
    address: String,
    pub wire: Wire,
    pub exchanges: Vec<Exchange>,
    pub covered: BTreeSet<(i16, i16)>,
    advertised: &'a Advertised,
    /// Text that differs between any two brokers, and what stands in for it.
    aliases: Vec<(String, &'static str)>,
}

impl<'a> Side<'a> {
    pub fn new(cluster: &'a Cluster, address: String, advertised: &'a Advertised) -> Self {
        let broker = &cluster.brokers[0];
        let mut wire = Wire::open(&address).unwrap();
        let port = address.rsplit_once(':').unwrap().1;
        let cluster_id = wire.call(&MetadataRequest::default(), 2).cluster_id.unwrap();
        let aliases = vec![
            (format!("port: {port},"), "port: <port>,"),
            (cluster_id.to_string(), "<cluster id>"),
            (broker.data_folder().display().to_string(), "<data>"),
        ];
        Self { cluster, address, wire, exchanges: Vec::new(), covered: BTreeSet::new(), advertised, aliases }
    }

    /// The versions that are compared, which may be none.
    pub fn versions<R: Request>(&self) -> RangeInclusive<i16> {
        self.advertised.get(&R::KEY).cloned().unwrap_or(RangeInclusive::new(1, 0))
    }

    /// Sends a request and notes the answer. `None` if the broker hung up instead.
    pub fn ask<R: Request<Response: Debug>>(
        &mut self,
        case: &str,
        request: &R,
        version: i16,
    ) -> Option<R::Response> {
        let answer = self.try_call(request, version);
        self.note::<R>(case, version, &answer);
        answer
    }

    pub fn try_call<R: Request>(&mut self, request: &R, version: i16) -> Option<R::Response> {
        let answer = self.wire.try_call(request, version);
        if let Err(error) = &answer {
            use std::io::ErrorKind::{ConnectionReset, UnexpectedEof};
            assert!(
                matches!(error.kind(), UnexpectedEof | ConnectionReset),
                "request {} v{version}: {error}",
                R::KEY
            );
            self.wire = Wire::open(&self.address).unwrap();
        }
        answer.ok()
    }

    pub fn note<R: Request>(&mut self, case: &str, version: i16, answer: &impl Debug) {
        let text =
            self.aliases.iter().fold(format!("{answer:#?}"), |text, (from, to)| text.replace(from, to));
        self.covered.insert((R::KEY, version));
        self.exchanges.push(Exchange {
            api: ApiKey::try_from(R::KEY).unwrap(),
            version,
            case: case.into(),
            answer: Tree::parse(&text),
        });
    }

    pub fn assert_all_covered(&self) {
        let all = self
            .advertised
            .iter()
            .flat_map(|(key, versions)| versions.clone().map(|version| (*key, version)));
        let missed: Vec<_> = all.filter(|pair| !self.covered.contains(pair)).collect();
        assert_eq!(missed, [], "these requests and versions are advertised but were not compared");
    }

    pub fn topic_id(&mut self, topic: &str) -> uuid::Uuid {
        let topics = self.wire.call(&MetadataRequest::default().with_topics(None), 10).topics;
        let found = topics.iter().find(|it| it.name == Some(text(topic)));
        found.map_or(uuid::Uuid::from_u128(7), |it| it.topic_id)
    }
}
