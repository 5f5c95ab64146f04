//! Brokers together with their ZooKeeper.

use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::{CreateTopicsRequest, MetadataResponse};
use serde_json::json;

use crate::{Broker, Endpoints, Kafka, Program, ZooKeeper, ZooKeeperRelease, text, until};

#[derive(Debug)]
pub struct Cluster {
    /// Their ids are 1, 2 and so on.
    pub brokers: Vec<Broker>,
    pub zookeeper: ZooKeeper,
}

impl Cluster {
    /// One broker, on the ZooKeeper of its time.
    pub fn single(program: Program, settings: &[(&str, &str)]) -> Self {
        let release = match program {
            Program::Kafka(kafka) => kafka.zookeeper(),
            Program::Ottla | Program::Released => ZooKeeperRelease::V3_8,
        };
        Self::start(ZooKeeper::start(release), program, 1, settings)
    }

    /// Returns once every broker knows all the others. Internal topics get up to three replicas.
    pub fn start(zookeeper: ZooKeeper, program: Program, size: usize, settings: &[(&str, &str)]) -> Self {
        Self::start_with(zookeeper, program, size, settings, |_| {})
    }

    /// Like [`Self::start`], with each broker given to `prepare` first.
    pub fn start_with(
        zookeeper: ZooKeeper,
        program: Program,
        size: usize,
        settings: &[(&str, &str)],
        prepare: impl FnMut(&mut Broker),
    ) -> Self {
        let replicas = size.min(3).to_string();
        let internal = [
            ("offsets.topic.replication.factor", replicas.as_str()),
            ("transaction.state.log.replication.factor", replicas.as_str()),
            ("transaction.state.log.min.isr", if size < 3 { "1" } else { "2" }),
        ];
        let settings = [&internal, settings].concat();
        let brokers =
            (1..).take(size).map(|id| Broker::configure(program, id, &zookeeper, &settings)).collect();
        let mut cluster = Self { brokers, zookeeper };
        if program == Program::Kafka(Kafka::V4) {
            let controller = cluster.brokers[0].spare_address();
            cluster.brokers[1..].iter_mut().for_each(|broker| broker.follow_controller(1, &controller));
        }
        cluster.brokers.iter_mut().for_each(prepare);
        cluster.brokers.iter_mut().for_each(Broker::launch);
        cluster.brokers.iter_mut().for_each(Broker::wait_ready);
        if !matches!(program, Program::Kafka(Kafka::V0_8 | Kafka::V0_9)) {
            cluster.until_all("the brokers to know each other", |answer| answer.brokers.len() == size);
        }
        cluster
    }

    pub fn broker(&mut self, id: i32) -> &mut Broker {
        self.brokers.iter_mut().find(|broker| broker.id() == id).expect("a broker with that id")
    }

    pub fn bootstrap(&self) -> String {
        self.brokers.iter().map(Broker::address).collect::<Vec<_>>().join(",")
    }

    pub fn endpoints(&self) -> Endpoints {
        Endpoints { bootstrap: self.bootstrap(), zookeeper: self.zookeeper.connect_string() }
    }

    /// Creates a topic as `kafka-topics --zookeeper` does, and waits until every broker knows its
    /// leaders. Partition `p` prefers broker `p % size + 1`, but on 4.x, which is asked by request.
    #[track_caller]
    pub fn create_topic(&self, name: &str, partitions: usize, replicas: usize, config: &[(&str, &str)]) {
        if self.brokers[0].program() == Program::Kafka(Kafka::V4) {
            self.create_by_request(name, partitions, replicas, config);
        } else {
            let ids = self.brokers.iter().map(Broker::id).cycle();
            let placed = |p: usize| (p.to_string(), ids.clone().skip(p).take(replicas).collect());
            let assignment: serde_json::Map<_, _> = (0..partitions).map(placed).collect();
            let config: serde_json::Map<_, _> = config.iter().map(|(k, v)| ((*k).into(), json!(v))).collect();
            let znodes = self.zookeeper.znodes();
            znodes
                .set(&format!("/config/topics/{name}"), json!({"version": 1, "config": config}).to_string());
            let topic = json!({"version": 1, "partitions": assignment});
            znodes.set(&format!("/brokers/topics/{name}"), topic.to_string());
        }
        self.until_all(&format!("leaders for {name}"), |answer| {
            let topic = answer.topics.iter().find(|topic| topic.name == Some(text(name)));
            topic.is_some_and(|topic| {
                topic.partitions.iter().filter(|p| p.leader_id.0 >= 0).count() == partitions
            })
        });
    }

    fn create_by_request(&self, name: &str, partitions: usize, replicas: usize, config: &[(&str, &str)]) {
        let entry = |(key, value): &(&str, &str)| {
            CreatableTopicConfig::default().with_name(text(key)).with_value(Some(text(value)))
        };
        let topic = CreatableTopic::default()
            .with_name(text(name))
            .with_num_partitions(partitions.try_into().expect("a partition count"))
            .with_replication_factor(replicas.try_into().expect("a replication factor"))
            .with_configs(config.iter().map(entry).collect());
        let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(60_000);
        assert_eq!(self.brokers[0].connect().call(&request, 4).topics[0].error_code, 0);
    }

    #[track_caller]
    fn until_all(&self, what: &str, condition: impl Fn(&MetadataResponse) -> bool) {
        for broker in &self.brokers {
            until(what, || broker.metadata().as_ref().is_some_and(&condition));
        }
    }
}
