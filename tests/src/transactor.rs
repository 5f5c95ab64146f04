//! A transactional producer by hand, which stops wherever a test wants it to.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, FindCoordinatorRequest,
    InitProducerIdRequest, ProduceRequest, TxnOffsetCommitRequest,
};
use kafka_protocol::protocol::Request;
use ottla_wire::ids::{ProducerId, Timestamp};
use ottla_wire::records::{BatchBuilder, Codec, Producer, Record};
use ottla_wire::version::Format;

use crate::{Cluster, Wire, eventually, text};

/// Loading, not available, not the coordinator, and concurrent transactions.
const PASSING: [i16; 4] = [14, 15, 16, 51];

/// The requests of one producer.
#[derive(Clone, Debug)]
pub struct Identity {
    pub id: String,
    pub producer: i64,
    pub epoch: i16,
}

impl Identity {
    pub fn init(id: &str, timeout_ms: i32) -> InitProducerIdRequest {
        InitProducerIdRequest::default()
            .with_transactional_id(Some(text(id)))
            .with_transaction_timeout_ms(timeout_ms)
    }

    /// For versions up to 3.
    pub fn add(&self, partitions: &[(&str, i32)]) -> AddPartitionsToTxnRequest {
        let mut topics = BTreeMap::<_, Vec<_>>::new();
        partitions.iter().for_each(|(topic, number)| topics.entry(topic).or_default().push(*number));
        let topic = |(name, numbers): (&&str, _)| {
            AddPartitionsToTxnTopic::default().with_name(text(name)).with_partitions(numbers)
        };
        AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(text(&self.id))
            .with_v3_and_below_producer_id(self.producer.into())
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(topics.into_iter().map(topic).collect())
    }

    /// Of one record, whose key and value are the number.
    pub fn produce(
        &self,
        (topic, partition): (&str, i32),
        first_sequence: i32,
        number: u64,
    ) -> ProduceRequest {
        let producer = Producer { id: ProducerId(self.producer), epoch: self.epoch, first_sequence };
        let mut batch =
            BatchBuilder::new(Format::V2, Codec::None).with_producer(Some(producer)).in_transaction(false);
        let digits = number.to_string();
        let digits = Some(digits.as_bytes());
        batch.push(&Record {
            key: digits,
            value: digits,
            timestamp: Some(Timestamp::now()),
            ..Record::default()
        });
        let data = PartitionProduceData::default().with_index(partition).with_records(batch.finish().ok());
        ProduceRequest::default()
            .with_transactional_id(Some(text(&self.id)))
            .with_acks(-1)
            .with_timeout_ms(60_000)
            .with_topic_data(vec![
                TopicProduceData::default().with_name(text(topic)).with_partition_data(vec![data]),
            ])
    }

    pub fn add_offsets(&self, group: &str) -> AddOffsetsToTxnRequest {
        AddOffsetsToTxnRequest::default()
            .with_transactional_id(text(&self.id))
            .with_producer_id(self.producer.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(text(group))
    }

    pub fn commit_offset(
        &self,
        group: &str,
        (topic, partition): (&str, i32),
        offset: i64,
    ) -> TxnOffsetCommitRequest {
        let partition = TxnOffsetCommitRequestPartition::default()
            .with_partition_index(partition)
            .with_committed_offset(offset);
        TxnOffsetCommitRequest::default()
            .with_transactional_id(text(&self.id))
            .with_producer_id(self.producer.into())
            .with_producer_epoch(self.epoch)
            .with_group_id(text(group))
            .with_topics(vec![
                TxnOffsetCommitRequestTopic::default()
                    .with_name(text(topic))
                    .with_partitions(vec![partition]),
            ])
    }

    pub fn end(&self, commit: bool) -> EndTxnRequest {
        EndTxnRequest::default()
            .with_transactional_id(text(&self.id))
            .with_producer_id(self.producer.into())
            .with_producer_epoch(self.epoch)
            .with_committed(commit)
    }
}

/// Each call gives the first error code that is not a passing one, or 0.
#[derive(Debug)]
pub struct Transactor<'a> {
    pub identity: Identity,
    /// After CONCURRENT_TRANSACTIONS. The Java client's and librdkafka's is 20 ms.
    pub pause: Duration,
    cluster: &'a Cluster,
    coordinator: Wire,
    leaders: BTreeMap<i32, Wire>,
    sequences: BTreeMap<(String, i32), i32>,
}

impl<'a> Transactor<'a> {
    pub fn start(cluster: &'a Cluster, id: &str, timeout_ms: i32) -> Self {
        let mut this = Self::resume(cluster, Identity { id: id.into(), producer: -1, epoch: -1 });
        let mut given = (-1, -1);
        let code = this.ask(&Identity::init(id, timeout_ms), |answer| {
            given = (answer.producer_id.0, answer.producer_epoch);
            answer.error_code
        });
        assert_eq!(code, 0);
        (this.identity.producer, this.identity.epoch) = given;
        this
    }

    /// It has forgotten its sequence numbers.
    pub fn resume(cluster: &'a Cluster, identity: Identity) -> Self {
        let (coordinator, pause) = (find(cluster, &identity.id), Duration::from_millis(20));
        Self { identity, pause, cluster, coordinator, leaders: BTreeMap::new(), sequences: BTreeMap::new() }
    }

    fn ask<R: Request>(&mut self, request: &R, mut code: impl FnMut(R::Response) -> i16) -> i16 {
        let start = std::time::Instant::now();
        loop {
            match code(self.coordinator.call(request, 2)) {
                code if !PASSING.contains(&code) || start.elapsed() > crate::patience() => return code,
                51 => {}
                _ => self.coordinator = find(self.cluster, &self.identity.id),
            }
            std::thread::sleep(self.pause);
        }
    }

    pub fn add(&mut self, partitions: &[(&str, i32)]) -> i16 {
        self.ask(&self.identity.add(partitions), |answer| {
            answer.results_by_topic_v3_and_below[0].results_by_partition[0].partition_error_code
        })
    }

    /// The partition's preferred replica must lead it.
    pub fn write(&mut self, (topic, partition): (&str, i32), number: u64) -> i16 {
        let (brokers, sequence) =
            (&self.cluster.brokers, self.sequences.entry((topic.into(), partition)).or_default());
        let broker = &brokers[partition as usize % brokers.len()];
        let leader = self.leaders.entry(broker.id()).or_insert_with(|| broker.connect());
        let request = self.identity.produce((topic, partition), *sequence, number);
        let code = eventually("a leader that can verify", || {
            Some(leader.call(&request, 8).responses[0].partition_responses[0].error_code)
                .filter(|it| ![3, 6, 19].contains(it))
        });
        *sequence += i32::from(code == 0);
        code
    }

    pub fn commit_offset(&mut self, group: &str, partition: (&str, i32), offset: i64) -> i16 {
        let mut coordinator = self.cluster.coordinator(group).1;
        assert_eq!(self.ask(&self.identity.add_offsets(group), |answer| answer.error_code), 0);
        coordinator.call(&self.identity.commit_offset(group, partition, offset), 2).topics[0].partitions[0]
            .error_code
    }

    pub fn end(&mut self, commit: bool) -> i16 {
        self.ask(&self.identity.end(commit), |answer| answer.error_code)
    }
}

fn find(cluster: &Cluster, id: &str) -> Wire {
    let request = FindCoordinatorRequest::default().with_key(text(id)).with_key_type(1);
    eventually("a transaction coordinator", || {
        let found = Some(cluster.brokers[0].connect().call(&request, 1)).filter(|it| it.error_code == 0)?;
        Wire::open(&format!("{}:{}", found.host, found.port)).ok()
    })
}
